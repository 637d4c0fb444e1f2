//! The cluster as an operator sees it. Nothing here depends on the back end.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::figures::counted;
use crate::wire::{MessageId, TopicName};

/// A counter, and how fast it grows each second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub total: u64,
    pub rate: f64,
    pub basis: Basis,
    /// The total when the rate was worked out.
    #[serde(skip)]
    pub(super) rated_total: u64,
}

/// How much of a [`Flow`] a back end knows. What it does not know is zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The back end gives the total, and the rate is worked out from it.
    #[default]
    Counted,
    /// The back end gives both.
    Given,
    RateOnly,
    Unknown,
}

impl From<u64> for Flow {
    fn from(total: u64) -> Self {
        Self { total, rate: 0.0, basis: Basis::Counted, rated_total: total }
    }
}

impl Flow {
    pub const UNKNOWN: Self = Self { total: 0, rate: 0.0, basis: Basis::Unknown, rated_total: 0 };

    pub fn rated(rate: f64) -> Self {
        Self { rate, basis: Basis::RateOnly, ..Self::UNKNOWN }
    }

    pub fn given(total: u64, rate: f64) -> Self {
        Self { total, rate, basis: Basis::Given, rated_total: total }
    }

    pub fn known_rate(self) -> Option<f64> {
        (self.basis != Basis::Unknown).then_some(self.rate)
    }

    pub fn known_total(self) -> Option<u64> {
        matches!(self.basis, Basis::Counted | Basis::Given).then_some(self.total)
    }

    /// How many of these there are for each one of `other`: lately if it is moving, otherwise in all.
    pub fn per(self, other: Self) -> Option<f64> {
        let ratio = |these: f64, those: f64| (those > 0.0).then(|| these / those);
        ratio(self.known_rate()?, other.known_rate()?)
            .or_else(|| ratio(self.known_total()? as f64, other.known_total()? as f64))
    }
}

/// Each tenant's namespaces, as `tenant/namespace`.
pub type Tenants = BTreeMap<String, Vec<String>>;

/// Everything that a back end knows at one moment.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub time: Timestamp,
    pub topics: Vec<Topic>,
    pub subscriptions: Vec<Subscription>,
    pub producers: Vec<Producer>,
    pub connections: Vec<Connection>,
    pub disk: Option<Disk>,
    /// The 99th percentile of the time that syncs took since the last snapshot, if there were any.
    pub sync_seconds: Option<f64>,
    /// The same for the time from a send to its receipt.
    pub receipt_seconds: Option<f64>,
}

impl Snapshot {
    /// Those of one topic or, without one, of all. A partitioned topic stands for its partitions.
    pub fn subscriptions_of(&self, topic: Option<&TopicName>) -> Vec<Subscription> {
        let is_wanted = |it: &&Subscription| topic.is_none_or(|topic| *topic == it.topic || *topic == it.topic.base());
        self.subscriptions.iter().filter(is_wanted).cloned().collect()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub name: TopicName,
    /// Pulsar knows no figures of a topic that no broker has loaded.
    pub loaded: bool,
    pub messages_in: Flow,
    pub bytes_in: Flow,
    pub messages_out: Flow,
    pub stored_bytes: u64,
    /// The messages that its subscriptions have yet to ack, summed.
    pub backlog: u64,
    pub producers: u64,
    pub subscriptions: u64,
    pub last_publish: Option<Timestamp>,
    pub last_entry: Option<MessageId>,
}

impl Topic {
    /// `place` is a `tenant/namespace`, or a whole `tenant`.
    pub fn is_within(&self, place: &str) -> bool {
        place == self.name.namespace() || place == self.name.tenant()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum SubscriptionType {
    Exclusive,
    Failover,
    Shared,
    #[serde(rename = "Key_Shared")]
    #[strum(serialize = "Key_Shared")]
    KeyShared,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: TopicName,
    pub name: String,
    /// Unknown until a consumer has connected.
    pub kind: Option<SubscriptionType>,
    pub durable: bool,
    /// Pulsar counts only entries.
    pub backlog_messages: Option<u64>,
    pub backlog_entries: u64,
    pub backlog_bytes: u64,
    /// Entries of the backlog that are not due yet.
    pub delayed: u64,
    /// Entries that wait for the consumer that their key belongs to, or that still holds it.
    pub waiting_for_key: u64,
    pub dispatched: Flow,
    pub acked: Flow,
    pub ack_commands: Flow,
    pub redelivered: Flow,
    /// The most times that any entry of the backlog has been redelivered.
    pub most_redeliveries: u32,
    pub oldest: Option<Unacked>,
    pub acks: Option<AckMap>,
    /// Since when the oldest unacked entry has been the same one, with no more of its batch acked.
    pub stalled_since: Option<Timestamp>,
    /// Why dispatch has stopped, if an entry cannot be read.
    pub read_error: Option<String>,
    pub consumers: Vec<Consumer>,
}

impl Subscription {
    /// Entries that are due and have not been sent to any consumer.
    pub fn undispatched(&self) -> u64 {
        self.acks.as_ref().map_or(0, |acks| acks.entries.saturating_sub(acks.read)) + self.waiting_for_key
    }

    /// In messages or, where those are not known, in entries.
    pub fn backlog(&self) -> u64 {
        self.backlog_messages.unwrap_or(self.backlog_entries)
    }

    pub fn backlog_in_words(&self) -> String {
        counted(self.backlog(), if self.backlog_messages.is_some() { "message" } else { "entry" })
    }

    pub fn unacked(&self) -> u64 {
        self.consumers.iter().map(|consumer| consumer.unacked).sum()
    }

    /// How many consumers are in the state that matters most, such as "1/3 not acking", and that state.
    pub fn consumers_in_words(&self) -> (String, Option<ConsumerState>) {
        let states = self.consumers.iter().map(|consumer| consumer.state);
        let Some(state) = states.clone().min_by_key(|state| (!state.is_trouble(), *state as u8)) else {
            return ("none".into(), None);
        };
        let (some, all) = (states.filter(|it| *it == state).count(), self.consumers.len());
        (if some == all { format!("{all} {state}") } else { format!("{some}/{all} {state}") }, Some(state))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unacked {
    pub id: MessageId,
    /// How many messages of its batch are acked, where the back end knows.
    #[serde(default)]
    pub acked_within: u32,
    pub published: Option<Timestamp>,
    /// Looked up only where it explains a stall.
    pub key: Option<String>,
}

/// Which entries are acked, from the oldest unacked one to the end of the topic.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AckMap {
    /// Runs of unacked entries that have an acked one after them.
    pub holes: u64,
    pub entries: u64,
    /// How many of the entries have been read for dispatch.
    pub read: u64,
    /// Half-open ranges of acked entries, counted from the oldest unacked. Only the first ones if there are many.
    pub acked: Vec<(u64, u64)>,
}

/// The other end of a producer, a consumer or a connection.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub connection: u64,
    pub address: String,
    pub version: String,
    pub since: Timestamp,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Consumer {
    pub topic: TopicName,
    pub subscription: String,
    pub name: String,
    /// Unique within its connection.
    pub id: u64,
    pub client: Client,
    /// Lower goes first.
    pub priority: Option<i32>,
    pub permits: i64,
    pub unacked: u64,
    pub at_unacked_limit: bool,
    /// A Failover consumer that is not the active one.
    pub standing_by: bool,
    pub holds_oldest: bool,
    /// Entries for other consumers that wait until this one acks an earlier one with their key.
    pub blocking: u64,
    pub dispatched: Flow,
    pub acked: Flow,
    pub ack_commands: Flow,
    pub last_ack: Option<Timestamp>,
    pub state: ConsumerState,
}

/// Whether a consumer is getting messages, and if not, why.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum ConsumerState {
    #[strum(serialize = "receiving")]
    Receiving,
    #[strum(serialize = "working")]
    Working,
    #[default]
    #[strum(serialize = "caught up")]
    CaughtUp,
    #[strum(serialize = "not acking")]
    NotAcking,
    #[strum(serialize = "unacked limit")]
    UnackedLimit,
    #[strum(serialize = "no permits")]
    NoPermits,
    #[strum(serialize = "unreadable")]
    Unreadable,
    #[strum(serialize = "standing by")]
    StandingBy,
    #[strum(serialize = "outranked")]
    Outranked,
    #[strum(serialize = "other keys")]
    OtherKeys,
}

impl ConsumerState {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Receiving => "Messages are being dispatched to it.",
            Self::Working => "It has yet to ack what it was sent, and there is nothing more to dispatch.",
            Self::CaughtUp => "Idle: there is nothing left to dispatch.",
            Self::NotAcking => "It holds the oldest unacked message, and has not acked it.",
            Self::UnackedLimit => "Idle: it holds as many unacked messages as the broker allows.",
            Self::NoPermits => "Idle: its receiver queue is full, so the application is not taking messages.",
            Self::Unreadable => "Idle: the broker cannot read the next entry, so dispatch has stopped.",
            Self::StandingBy => "Idle: another consumer is the active one of this Failover subscription.",
            Self::Outranked => "Idle: a consumer of higher priority has permits, and gets every message.",
            Self::OtherKeys => "Idle: the waiting messages have keys that belong to other consumers.",
        }
    }

    pub fn is_trouble(self) -> bool {
        matches!(self, Self::NotAcking | Self::UnackedLimit | Self::NoPermits | Self::Unreadable)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub topic: TopicName,
    pub name: String,
    /// Unique within its connection.
    pub id: u64,
    pub client: Client,
    pub messages: Flow,
    pub entries: Flow,
    pub bytes: Flow,
    /// Whether its entries are batches. Looked up only where they hold one message each.
    pub batching: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub client: Client,
    /// Made by Parkes itself, for its functions.
    pub internal: bool,
    pub producers: u64,
    pub consumers: u64,
    /// What waits for the client to read it.
    pub unsent_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    /// What the log takes.
    pub used: u64,
    /// What its file system has left.
    pub free: u64,
    /// Sends are being refused.
    pub full: bool,
    /// At the pace of the last minutes, if the backlog is growing.
    pub seconds_to_full: Option<f64>,
}

/// The whole cluster's figures at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Timestamp,
    pub messages_in: f64,
    pub messages_out: f64,
    pub bytes_in: f64,
    pub backlog: u64,
    pub backlog_bytes: u64,
    pub sync_seconds: Option<f64>,
    pub receipt_seconds: Option<f64>,
}
