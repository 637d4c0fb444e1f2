//! The broker's observation points.
//!
//! Callbacks run on the hot path while the broker's state is locked, in the order in which things happened.
//! They borrow everything, must not wait, and must not call the broker. Those about messages come once per
//! run of consecutive entries. `time_us` is microseconds since the Unix epoch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::wire::{AccessMode, MessageId, ServerError, SubType, TopicName};

/// Sees what the broker does. Every callback does nothing unless overridden.
#[allow(unused_variables)]
pub trait Interceptor: Send + Sync {
    fn connection_created(&self, time_us: u64, connection: &Arc<ConnectionInfo>) {}
    fn connection_closed(&self, time_us: u64, connection: &Arc<ConnectionInfo>, reason: &str) {}
    fn producer_created(&self, time_us: u64, producer: &Arc<ProducerInfo>) {}
    fn producer_closed(&self, time_us: u64, producer: &Arc<ProducerInfo>, reason: &str) {}
    fn consumer_created(&self, time_us: u64, consumer: &Arc<ConsumerInfo>) {}
    fn consumer_closed(&self, time_us: u64, consumer: &Arc<ConsumerInfo>, reason: &str) {}
    /// The entries are on disk and their receipts are on the way. Comes before any dispatch of them.
    fn message_produced(&self, time_us: u64, produced: &Produced<'_>) {}
    fn message_dispatched(&self, time_us: u64, dispatched: &Dispatched<'_>) {}
    /// Once per ack command, even one that changed nothing.
    fn message_acked(&self, time_us: u64, acked: &Acked<'_>) {}
    fn redelivery_requested(&self, time_us: u64, consumer: &Arc<ConsumerInfo>, spans: &[Span]) {}
    fn duplicate_dropped(&self, time_us: u64, producer: &Arc<ProducerInfo>, sequence_id: i64, messages: u32) {}
    fn send_refused(&self, time_us: u64, refused: &Refused<'_>) {}
    /// Messages left a subscription's backlog without an ack.
    fn message_removed(&self, time_us: u64, subscription: &Arc<SubscriptionInfo>, why: Removal, spans: &[Span]) {}
    /// A seek or a reset: `to` is delivered next.
    fn cursor_moved(&self, time_us: u64, subscription: &Arc<SubscriptionInfo>, from: MessageId, to: MessageId) {}
    /// A topic was created.
    fn ledger_opened(&self, time_us: u64, topic: &TopicName, ledger: i64) {}
    /// Retention deleted a topic's oldest entries.
    fn ledger_trimmed(&self, time_us: u64, topic: &TopicName, span: &Span) {}
    /// `action` reads like `delete topic`; `subject` is the topic, namespace or tenant.
    fn admin_changed(&self, time_us: u64, action: &str, subject: &str, detail: &str) {}
}

/// Connections, producers and consumers share one series of `id`s, unique while the broker runs.
#[derive(Debug)]
pub struct ConnectionInfo {
    pub id: u64,
    pub address: String,
    pub client_version: String,
    pub protocol_version: i32,
    pub connected_ms: u64,
}

#[derive(Debug)]
pub struct ProducerInfo {
    pub id: u64,
    pub name: Arc<str>,
    pub topic: TopicName,
    pub access_mode: AccessMode,
    pub metadata: BTreeMap<String, String>,
    pub connection: Arc<ConnectionInfo>,
    pub connected_ms: u64,
}

#[derive(Debug)]
pub struct SubscriptionInfo {
    pub name: Arc<str>,
    pub topic: TopicName,
    /// False for a reader.
    pub durable: bool,
}

#[derive(Debug)]
pub struct ConsumerInfo {
    pub id: u64,
    pub name: Arc<str>,
    pub subscription: Arc<SubscriptionInfo>,
    pub sub_type: SubType,
    pub priority_level: i32,
    pub metadata: BTreeMap<String, String>,
    pub connection: Arc<ConnectionInfo>,
    pub connected_ms: u64,
}

/// Consecutive entries of one topic. A non-persistent topic numbers its entries here, though not on the wire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub ledger: i64,
    pub entries: Range<i64>,
    /// How many messages the callback is about: all of these entries' but those acked earlier by batch index.
    pub messages: u64,
}

impl Span {
    pub fn first(&self) -> MessageId {
        MessageId::new(self.ledger, self.entries.start)
    }
}

/// The bytes of a span's entries.
pub trait EntryBytes {
    /// The entry with this id, for [`crate::wire::Entry::parse`]. Only ids of the span may be asked for.
    fn entry(&self, entry_id: i64) -> &[u8];

    /// The size of the largest of these entries, in one call instead of one for each.
    fn largest(&self, entry_ids: Range<i64>) -> usize {
        entry_ids.map(|id| self.entry(id).len()).max().unwrap_or(0)
    }
}

pub struct Produced<'a> {
    pub producer: &'a Arc<ProducerInfo>,
    pub span: Span,
    pub bytes: u64,
    pub entries: &'a dyn EntryBytes,
    /// When the first of the sends was read from the socket.
    pub started_us: u64,
    /// Messages a second, lately.
    pub producer_rate: f64,
}

pub struct Dispatched<'a> {
    pub consumer: &'a Arc<ConsumerInfo>,
    pub span: Span,
    pub bytes: u64,
    pub entries: &'a dyn EntryBytes,
    pub redelivery_count: u32,
    /// When the entries reached the broker, to the millisecond.
    pub stored_ms: u64,
}

pub struct Acked<'a> {
    pub consumer: &'a Arc<ConsumerInfo>,
    pub cumulative: bool,
    /// How many ids the command listed.
    pub ids: u32,
    /// The entries that this command finished. A cumulative ack is resolved to all that it newly covers.
    pub spans: &'a [Span],
    /// Batches of which this command acked some messages, leaving others.
    pub partial: &'a [PartialAck],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartialAck {
    pub id: MessageId,
    /// How many messages were newly acked.
    pub messages: u32,
    /// A set bit for each message that is still unacked.
    pub unacked: Vec<i64>,
}

pub struct Refused<'a> {
    pub producer: &'a Arc<ProducerInfo>,
    pub sequence_id: i64,
    pub messages: u32,
    pub error: ServerError,
    pub reason: &'a str,
}

/// Why messages left a backlog unacked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// By a TTL, or an operator's expiry.
    Expired,
    /// By an operator.
    Skipped,
    /// By a backlog quota.
    Evicted,
}
