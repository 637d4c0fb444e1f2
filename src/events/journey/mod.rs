//! Where did a message go? The recorder tells what it saw; the log and the cursors fill in the rest.

mod dead_letters;
mod fate;
mod search;
mod tracer;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use fate::{Fate, Outcome};
pub use tracer::trace;

use super::{Event, Log, NoLog};
use crate::wire::{MessageId, TopicName};

/// What a broker knows of its topics, whether or not the recorder saw it happen.
pub trait Evidence: Log {
    /// The topic's log, or its partitions' logs. None if there is no such topic.
    fn extents(&self, topic: &TopicName) -> Vec<Extent>;

    /// When the entry reached the broker, in microseconds since the Unix epoch.
    fn stored_us(&self, topic: &TopicName, id: MessageId) -> Option<u64>;

    /// Where each subscription stands with this message now.
    fn standings(&self, topic: &TopicName, id: MessageId) -> Vec<(String, Standing)>;
}

impl Evidence for NoLog {
    fn extents(&self, _: &TopicName) -> Vec<Extent> {
        Vec::new()
    }

    fn stored_us(&self, _: &TopicName, _: MessageId) -> Option<u64> {
        None
    }

    fn standings(&self, _: &TopicName, _: MessageId) -> Vec<(String, Standing)> {
        Vec::new()
    }
}

/// The entries that a topic still stores.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    pub topic: TopicName,
    pub ledger: i64,
    pub entries: Range<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    Delivered {
        consumer: String,
    },
    /// Out of the backlog, for whatever reason.
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Id(MessageId),
    /// The newest messages with this key.
    Key(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// In time order, across functions.
    pub steps: Vec<Step>,
    /// The messages asked for, then those that were made of them.
    pub messages: Vec<Message>,
    /// What could not be known, and where a search stopped.
    pub notes: Vec<String>,
}

/// An event, cut down to one message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    #[serde(flatten)]
    pub event: Event,
    /// Its place in [`Trace::messages`].
    pub message: usize,
    /// Since the step before it on the same journey.
    pub elapsed_us: u64,
    /// False for a step that is known from the log alone.
    pub recorded: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub topic: TopicName,
    pub message_id: MessageId,
    pub key: Option<String>,
    /// Counts the messages that were asked for from 0; what was made of one shares its number.
    pub journey: usize,
    /// How many functions or dead-letter topics lie between the start of the journey and this message.
    pub hop: usize,
    pub subscriptions: Vec<Fate>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(String);

#[cfg(test)]
mod tests;
