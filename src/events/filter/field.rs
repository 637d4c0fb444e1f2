//! What a filter can ask about, and how it can compare.

use std::cmp::Ordering;

use strum::{Display, EnumIter, EnumString, IntoStaticStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Field {
    Kind,
    Topic,
    Subscription,
    Producer,
    Consumer,
    Function,
    Connection,
    Key,
    #[strum(to_string = "id", serialize = "message_id")]
    Id,
    Size,
    Latency,
    Count,
    Redeliveries,
    Time,
    Detail,
}

impl Field {
    /// The fields that a bare word searches.
    pub const NAMES: [Self; 6] =
        [Self::Topic, Self::Subscription, Self::Producer, Self::Consumer, Self::Function, Self::Connection];

    pub fn help(self) -> &'static str {
        match self {
            Self::Kind => "what happened",
            Self::Topic => "a topic, with its partitions",
            Self::Subscription => "a subscription's name",
            Self::Producer => "a producer's name",
            Self::Consumer => "a consumer's name",
            Self::Function => "a function, with its producers and consumers",
            Self::Connection => "a client's address",
            Self::Key => "a message's key, read from the log",
            Self::Id => "a message id, such as 3:17",
            Self::Size => "an entry's size, such as 512 or 4KiB",
            Self::Latency => "how long the step took, such as 5ms",
            Self::Count => "how many messages the event covers",
            Self::Redeliveries => "how often the entry was delivered before",
            Self::Time => "when, such as -5m or 2027-01-02T03:00:00Z",
            Self::Detail => "the event's detail text",
        }
    }

    pub(super) fn is_ordered(self) -> bool {
        matches!(self, Self::Id | Self::Size | Self::Latency | Self::Count | Self::Redeliveries | Self::Time)
    }

    pub(super) fn operators(self) -> &'static [Operator] {
        use Operator::*;
        if self.is_ordered() {
            &[Equal, NotEqual, Less, AtMost, Greater, AtLeast]
        } else {
            &[Equal, NotEqual, Matches, NotMatches]
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString)]
pub(super) enum Operator {
    #[strum(to_string = "==", serialize = "=")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = "~", serialize = "=~")]
    Matches,
    #[strum(to_string = "!~")]
    NotMatches,
    #[strum(to_string = "<")]
    Less,
    #[strum(to_string = "<=")]
    AtMost,
    #[strum(to_string = ">")]
    Greater,
    #[strum(to_string = ">=")]
    AtLeast,
}

impl Operator {
    /// A negative operator is parsed as `not` around its positive twin.
    pub fn is_negative(self) -> bool {
        matches!(self, Self::NotEqual | Self::NotMatches)
    }

    pub fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
            _ => ordering.is_eq(),
        }
    }

    pub fn help(self) -> &'static str {
        match self {
            Self::Equal => "is",
            Self::NotEqual => "is not",
            Self::Matches => "contains the pattern",
            Self::NotMatches => "lacks the pattern",
            Self::Less => "is below",
            Self::AtMost => "is at most",
            Self::Greater => "is above",
            Self::AtLeast => "is at least",
        }
    }
}
