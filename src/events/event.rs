//! One thing that happened, as plain data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use strum::{Display, EnumCount, EnumIter, IntoStaticStr};

use super::filter::Field;
use super::link::Link;
use crate::wire::{MessageId, TopicName};

/// Far more than a trace follows. A recording may claim any number.
const MAX_OUTPUTS: usize = 100_000;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumCount,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    MessageProduced,
    MessageDispatched,
    MessageAcked,
    RedeliveryRequested,
    DuplicateDropped,
    SendRefused,
    MessageExpired,
    MessageSkipped,
    MessageEvicted,
    FunctionProcessed,
    ConnectionCreated,
    ConnectionClosed,
    ProducerCreated,
    ProducerClosed,
    ConsumerCreated,
    ConsumerClosed,
    CursorMoved,
    LedgerOpened,
    LedgerTrimmed,
    AdminChanged,
    InterceptorFailed,
    /// Stands for events that the recorder dropped before this reader came to them.
    #[default]
    Gap,
}

impl Kind {
    /// Rare events are kept after the traffic around them has left the recorder.
    pub fn is_rare(self) -> bool {
        (Self::ConnectionCreated..Self::Gap).contains(&self)
    }
}

/// An event about messages covers a run of consecutive entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    #[serde(serialize_with = "with_microseconds")]
    pub time: Timestamp,
    pub topic: Option<TopicName>,
    pub subscription: Option<String>,
    /// The first entry.
    pub message_id: Option<MessageId>,
    /// How many messages.
    #[serde(default)]
    pub count: u64,
    /// How many entries, from `message_id` on.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub entries: u64,
    /// The bytes of all the entries, headers included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The bytes of the largest entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest: Option<u64>,
    /// Produced: from the socket to the disk. Dispatched: since it reached the broker. Processed: the batch's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub producer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<String>,
    /// `tenant/namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The client's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// Set only where a filter or a trace looked the key up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub redeliveries: u64,
    /// Of a duplicate or a refused send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_id: Option<i64>,
    /// How many ids the ack command listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_ids: Option<u32>,
    /// After an ack of part of a batch, a set bit for each message that is still unacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ack_set: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_topic: Option<TopicName>,
    /// Which of a function's outputs came from which input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Arc<[Link]>>,
    /// A gap's messages, by the kind of event that was missed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub missed: BTreeMap<Kind, u64>,
    /// What a new producer or consumer said of itself.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The place in the recorder. It rises, across restarts too. Pieces that a filter cut from one run share it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub seq: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// With a fixed width, times sort as text.
fn with_microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

/// The time at so many microseconds since the Unix epoch.
pub fn timestamp(time_us: u64) -> Timestamp {
    i64::try_from(time_us).ok().and_then(|time| Timestamp::from_microsecond(time).ok()).unwrap_or(Timestamp::MAX)
}

impl Event {
    pub fn new(kind: Kind, time_us: u64) -> Self {
        Self { kind, time: timestamp(time_us), ..Self::default() }
    }

    /// The entry ids that the event covers.
    pub fn entry_ids(&self) -> Range<i64> {
        self.message_id.map_or(0..0, |first| first.entry..first.entry.saturating_add_unsigned(self.entries))
    }

    /// Whether this is an ack of part of a batch that leaves the message at `batch_index` unacked.
    /// Without an index, whether it leaves any.
    pub fn leaves_unacked(&self, batch_index: Option<u32>) -> bool {
        let is_set =
            |index: u32| self.ack_set.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1);
        batch_index.map_or(!self.ack_set.is_empty(), is_set)
    }

    /// What a function made of `input`, if this event has its links.
    pub fn outputs_of(&self, input: MessageId) -> impl Iterator<Item = (TopicName, MessageId)> {
        let ids = self.links.iter().flat_map(|links| links.iter()).flat_map(move |link| link.outputs_of(input));
        ids.take(MAX_OUTPUTS).filter_map(|id| Some((self.output_topic.clone()?, id)))
    }

    /// `3:17`, or `3:17..20` for the entries 17 to 20.
    pub fn ids_text(&self) -> Option<String> {
        let first = self.message_id?;
        Some(if self.entries > 1 { format!("{first}..{}", self.entry_ids().end - 1) } else { first.to_string() })
    }

    /// The values that the event has, each spelled so that [`super::filter::term`] makes a filter of it.
    pub fn fields(&self) -> Vec<(Field, String)> {
        let positive = |number: u64| (number > 0).then(|| number.to_string());
        let fields = [
            (Field::Kind, Some(self.kind.to_string())),
            (Field::Time, Some(self.time.to_string())),
            (Field::Topic, self.topic.as_ref().map(|topic| topic.short().to_owned())),
            (Field::Subscription, self.subscription.clone()),
            (Field::Producer, self.producer.clone()),
            (Field::Consumer, self.consumer.clone()),
            (Field::Function, self.function.clone()),
            (Field::Connection, self.connection.clone()),
            (Field::Id, self.message_id.map(|id| id.to_string())),
            (Field::Key, self.key.clone()),
            (Field::Count, positive(self.count)),
            (Field::Size, self.largest.map(|bytes| bytes.to_string())),
            (Field::Latency, self.latency_us.map(|micros| format!("{micros}us"))),
            (Field::Redeliveries, positive(self.redeliveries)),
            (Field::Detail, self.detail.clone()),
        ];
        fields.into_iter().filter_map(|(field, value)| Some((field, value?))).collect()
    }

    /// In a few words, what the kind, time, topic, subscription and ids leave out. Holds users' text unescaped.
    pub fn summary(&self) -> String {
        let labelled = |label: &str, value: &Option<String>| value.as_ref().map(|value| format!("{label} {value}"));
        let client = self.producer.is_some() || self.consumer.is_some();
        let parts = [
            labelled("function", &self.function)
                .or_else(|| labelled("producer", &self.producer))
                .or_else(|| labelled("consumer", &self.consumer)),
            self.connection.clone().filter(|_| !client),
            self.output_topic.as_ref().map(|topic| format!("to {}", topic.short())),
            labelled("key", &self.key),
            self.size.map(|bytes| ByteSize(bytes).to_string()),
            self.latency_us.map(|micros| format!("after {:.1?}", Duration::from_micros(micros))),
            (self.redeliveries > 0).then(|| format!("redelivery {}", self.redeliveries)),
            self.sequence_id.map(|id| format!("sequence id {id}")),
            self.detail.clone(),
            self.leaves_unacked(None).then(|| "part of the batch".to_owned()),
            self.ack_ids.filter(|&ids| ids > 1).map(|ids| format!("{ids} ids in the command")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// Roughly, the memory that the event holds on to.
    pub(super) fn bytes(&self) -> usize {
        let texts =
            [&self.subscription, &self.producer, &self.consumer, &self.function, &self.connection, &self.detail];
        let texts = texts.into_iter().flatten().chain(self.metadata.iter().flat_map(|(key, value)| [key, value]));
        size_of::<Self>()
            + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
            + self.links.as_deref().map_or(0, size_of_val)
    }
}
