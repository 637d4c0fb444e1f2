//! One comparison: reading its value, and judging it.

use std::cmp::Ordering;

use bytesize::ByteSize;
use itertools::Itertools;
use jiff::Timestamp;
use regex::{Regex, RegexBuilder};
use strum::IntoEnumIterator;

use super::Verdict;
use super::field::{Field, Operator};
use super::figures::{Figures, Key};
use crate::events::Kind;
use crate::events::note::Names;
use crate::wire::{MessageId, TopicName};

const MAX_PATTERN_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(super) enum Term {
    Kinds(Vec<Kind>),
    /// A bare word. Unless it has a slash it is not looked for in `persistent://public/default/`, where `fault` or
    /// `pub` would find every topic.
    Search {
        text: Text,
        has_slash: bool,
    },
    Text(Field, Text),
    Id(Operator, MessageId),
    Number(Field, Operator, i128),
}

#[derive(Debug, Clone)]
pub(super) enum Text {
    Exactly(String),
    /// The topic, or a partition of it.
    Topic(TopicName),
    /// The function's full name, or its last part.
    Function(String),
    Pattern(Regex),
}

impl Text {
    fn pattern(pattern: &str) -> Result<Self, String> {
        let regex = RegexBuilder::new(pattern).case_insensitive(true).size_limit(MAX_PATTERN_BYTES).build();
        regex.map(Self::Pattern).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{cause}; a pattern is a regular expression, in which `.*` stands for any text")
        })
    }

    fn matches(&self, text: Option<&str>) -> bool {
        text.is_some_and(|text| match self {
            Self::Exactly(wanted) => text == wanted,
            Self::Topic(topic) => text.strip_prefix(topic.as_str()).is_some_and(|rest| {
                rest.is_empty() || TopicName::parse(text).is_ok_and(|partition| partition.base() == *topic)
            }),
            Self::Function(wanted) => text == wanted || text.rsplit('/').next() == Some(wanted),
            Self::Pattern(regex) => regex.is_match(text),
        })
    }
}

impl Term {
    pub fn search(word: &str) -> Result<Self, String> {
        Text::pattern(&regex::escape(word)).map(|text| Self::Search { text, has_slash: word.contains('/') })
    }

    pub fn compare(field: Field, operator: Operator, value: &str) -> Result<Self, String> {
        let is_pattern = matches!(operator, Operator::Matches | Operator::NotMatches);
        let unreadable = || format!("cannot read `{value}`; expected {}", field.help());
        Ok(match field {
            Field::Kind => Self::Kinds(kinds(value, is_pattern)?),
            _ if is_pattern => Self::Text(field, Text::pattern(value)?),
            Field::Topic => Self::Text(field, Text::Topic(TopicName::parse(value).map_err(|error| error.to_string())?)),
            Field::Function => Self::Text(field, Text::Function(value.to_owned())),
            Field::Id => Self::Id(operator, value.parse().map_err(|_| unreadable())?),
            _ if field.is_ordered() => Self::Number(field, operator, number(field, value).ok_or_else(unreadable)?),
            _ => Self::Text(field, Text::Exactly(value.to_owned())),
        })
    }

    pub fn needs_figures(&self) -> bool {
        matches!(self, Self::Id(..) | Self::Number(..) | Self::Text(Field::Key, _))
    }

    /// For a term that needs no figures.
    pub fn holds_for(&self, kind: Kind, names: &Names<'_>, detail: Option<&str>) -> bool {
        let value = |field| match field {
            Field::Topic => names.topic.map(TopicName::as_str),
            Field::Subscription => names.subscription,
            Field::Producer => names.producer,
            Field::Consumer => names.consumer,
            Field::Function => names.function,
            Field::Connection => names.connection,
            Field::Detail => detail,
            _ => None,
        };
        match self {
            Self::Kinds(kinds) => kinds.contains(&kind),
            Self::Search { text, has_slash } => Field::NAMES.into_iter().any(|field| {
                text.matches(match field {
                    Field::Topic if !has_slash => names.topic.map(TopicName::short),
                    Field::Function if !has_slash => {
                        names.function.map(|name| name.trim_start_matches("public/default/"))
                    }
                    _ => value(field),
                })
            }),
            // So that `^orders` finds the topic as it is shown.
            Self::Text(Field::Topic, text @ Text::Pattern(_)) => {
                text.matches(value(Field::Topic)) || text.matches(names.topic.map(TopicName::short))
            }
            Self::Text(field, text) => text.matches(value(*field)),
            Self::Id(..) | Self::Number(..) => false,
        }
    }

    /// For a term that needs figures.
    #[inline]
    pub fn judge(&self, figures: &Figures<'_>) -> Verdict {
        match *self {
            Self::Id(operator, id) => figures.ids.as_ref().map_or(Verdict::No, |(ledger, entries)| {
                between(operator, (*ledger, entries.start), (*ledger, entries.end - 1), (id.ledger, id.entry))
            }),
            Self::Number(field, operator, wanted) => {
                let exactly = |value: u64| (i128::from(value), i128::from(value));
                let bounds = match field {
                    Field::Size => figures.sizes.map(|(low, high)| (low.into(), high.into())),
                    Field::Latency => figures.latency_us.map(exactly),
                    Field::Count => Some(exactly(figures.count)),
                    Field::Redeliveries => Some(exactly(figures.redeliveries)),
                    _ => Some((figures.time_us.into(), figures.time_us.into())),
                };
                bounds.map_or(Verdict::No, |(low, high)| between(operator, low, high, wanted))
            }
            Self::Text(_, ref text) => match figures.key {
                Key::InTheLog => Verdict::Maybe,
                Key::Known(key) => text.matches(key).into(),
            },
            Self::Kinds(_) | Self::Search { .. } => Verdict::Maybe,
        }
    }
}

/// Compares a value of which only the bounds are known.
#[inline]
fn between<T: Ord>(operator: Operator, low: T, high: T, wanted: T) -> Verdict {
    let (low, high) = (low.cmp(&wanted), high.cmp(&wanted));
    let inside = if low == high { low } else { Ordering::Equal };
    match [low, inside, high].map(|ordering| operator.accepts(ordering)) {
        [true, true, true] => Verdict::Yes,
        [false, false, false] => Verdict::No,
        _ => Verdict::Maybe,
    }
}

fn kinds(value: &str, is_pattern: bool) -> Result<Vec<Kind>, String> {
    let pattern = is_pattern.then(|| Text::pattern(value)).transpose()?;
    let is_named = |name: &str| match &pattern {
        Some(pattern) => pattern.matches(Some(name)),
        None => [name, name.trim_start_matches("message_")].iter().any(|name| name.eq_ignore_ascii_case(value)),
    };
    let kinds: Vec<Kind> = Kind::iter().filter(|kind| is_named(kind.into())).collect();
    if kinds.is_empty() {
        return Err(format!("there is no kind `{value}`; {}", suggestion(value, Kind::iter().map(Into::into))));
    }
    Ok(kinds)
}

fn number(field: Field, value: &str) -> Option<i128> {
    let micros = |text: &str| humantime::parse_duration(text).ok()?.as_micros().try_into().ok();
    match (field, value.strip_prefix('-')) {
        (Field::Size, _) => value.parse::<ByteSize>().ok().map(|size| size.as_u64().into()),
        (Field::Latency, _) => micros(value),
        (Field::Time, Some(ago)) => Some(i128::from(Timestamp::now().as_microsecond()) - micros(ago)?),
        (Field::Time, None) => value.parse::<Timestamp>().ok().map(|time| time.as_microsecond().into()),
        _ => value.parse::<u64>().ok().map(Into::into),
    }
}

/// The likeliest of `known`, or else all of them.
pub(super) fn suggestion(typed: &str, mut known: impl Iterator<Item = &'static str> + Clone) -> String {
    let typed = typed.to_lowercase();
    let likeness =
        |name: &str| strsim::jaro_winkler(typed.trim_start_matches("message_"), name.trim_start_matches("message_"));
    let scored = known.clone().map(|name| (likeness(name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.8.., name)) => format!("did you mean `{name}`?"),
        _ => format!("use one of {}", known.join(", ")),
    }
}
