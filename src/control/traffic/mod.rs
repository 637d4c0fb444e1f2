//! Recorded events, and the journeys of messages.

mod entry;
mod recording;
mod source;

use serde::{Deserialize, Serialize};

pub use entry::{Content, EntryDetail, MessageDetail};
pub use recording::{Recording, write_event};
pub use source::{Source, Store};

pub use crate::events::journey::{self, Step, Target, Trace};
pub use crate::events::{Cursor, Event, InterceptorStatus, Kind, MAX_PAGE, Page, Position, RecorderStatus, filter};
pub use crate::wire::{MessageId, TopicName};

area! {
    /// Recorded events, and the journeys of messages. Nothing here creates a subscription or moves a cursor.
    pub trait Traffic at "traffic" {
        /// One page of the events that pass a filter.
        read fn events(query: Query) -> Page;
        /// A stored entry, opened and decoded. With a batch index, only that message of it.
        read fn entry(topic: String, id: MessageId) -> EntryDetail;
        /// What became of a message, on each subscription and onward through functions.
        read fn trace(topic: String, target: Target) -> Trace;
        /// The books of each subscription of a topic, or of all topics.
        read fn books(topic: Option<String>) -> Vec<Books>;
        /// The recorder's reach, the interceptors with their failures, and the payload processors.
        read fn observers() -> Observers;
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    pub filter: String,
    pub position: Position,
    /// At most [`MAX_PAGE`].
    pub limit: usize,
    /// Whether functions' events come with their [`Event::links`], which can be long.
    pub links: bool,
}

impl Default for Query {
    fn default() -> Self {
        Self { filter: String::new(), position: Position::Oldest, limit: 1000, links: false }
    }
}

/// In messages. They balance when `produced = acked + pending + expired + skipped`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Books {
    pub topic: TopicName,
    pub subscription: String,
    pub produced: u64,
    pub acked: u64,
    /// What the cursor has yet to finish, counted apart from the other figures; and the entries that hold it.
    pub pending: u64,
    pub pending_entries: u64,
    pub expired: u64,
    /// By an operator, or evicted by a backlog quota.
    pub skipped: u64,
}

impl Books {
    /// Says by how much they are out, if they are.
    pub fn imbalance(&self) -> Option<String> {
        let Self { topic, subscription, produced, .. } = self;
        let sum = self.acked + self.pending + self.expired + self.skipped;
        (sum != *produced).then(|| {
            format!("the books of {subscription} on {topic} do not balance: {produced} produced, {sum} accounted for")
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Observers {
    pub recorder: RecorderStatus,
    /// In the order in which they are called.
    pub interceptors: Vec<InterceptorStatus>,
    /// Those that write now, in order.
    pub processors: Vec<String>,
}
