//! A received message. Its metadata stays encoded until it is asked for.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::acks::{Position, Target};
use super::metadata::{Value, all, find};
use crate::client::{Error, Result, Unreadable};
use crate::wire::{MessageId, TopicName};

/// A field's number in an entry's metadata, and in that of a message inside a batch.
type Field = (u32, u32);

const PROPERTY: Field = (4, 1);
const KEY: Field = (6, 2);
const KEY_IS_BASE64: Field = (17, 6);
const KEY_IS_NULL: Field = (30, 10);
const EVENT_TIME: Field = (12, 5);
const ORDERING_KEY: Field = (18, 7);
const SEQUENCE_ID: Field = (2, 8);
const VALUE_IS_NULL: Field = (25, 9);
const PRODUCER_NAME: u32 = 1;
const PUBLISH_TIME: u32 = 3;
const SCHEMA_VERSION: u32 = 16;

/// All that it takes to acknowledge a message, so that the message itself can be dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AckId {
    pub(super) target: Target,
    /// The id of the topic's consumer on its connection.
    pub(super) source: u64,
    /// See `Source::era`.
    pub(super) era: u32,
}

impl AckId {
    /// For a chunked message this is its last chunk.
    pub fn message_id(&self) -> MessageId {
        let batch_index = (self.target.batch_size > 0).then_some(self.target.batch_index);
        MessageId { batch_index, ..entry_at(self.target.position) }
    }
}

impl From<&Message> for AckId {
    fn from(message: &Message) -> Self {
        message.ack_id
    }
}

pub fn position_of(id: MessageId) -> Position {
    Position::from(id.ledger.cast_unsigned()) << 64 | Position::from(id.entry.cast_unsigned())
}

pub fn entry_at(position: Position) -> MessageId {
    MessageId::new((position >> 64) as i64, position as i64)
}

/// A message. It shares the buffer that it arrived in, so copy the payload out if you keep few of many.
#[derive(Clone)]
pub struct Message {
    pub(super) topic: TopicName,
    pub(super) ack_id: AckId,
    pub(super) entry_metadata: Bytes,
    /// The message's own metadata if it came in a batch, then its payload.
    pub(super) body: Bytes,
    pub(super) payload_start: u32,
    pub(super) redelivery_count: u32,
    pub(super) oddity: Option<Arc<Oddity>>,
}

/// What few messages have, kept out of line.
pub enum Oddity {
    FirstChunk(MessageId),
    /// This stands in the queue for an entry that cannot be read.
    Unreadable(Arc<Unreadable>),
}

impl Message {
    pub fn payload(&self) -> &[u8] {
        &self.body[self.payload_start as usize..]
    }

    /// The payload, without a copy.
    pub fn payload_bytes(&self) -> Bytes {
        self.body.slice(self.payload_start as usize..)
    }

    /// Whether the value is null, rather than empty.
    pub fn is_null(&self) -> bool {
        self.flag(VALUE_IS_NULL)
    }

    /// The topic's full name, with its partition.
    pub fn topic(&self) -> &str {
        self.topic.as_str()
    }

    pub fn topic_name(&self) -> &TopicName {
        &self.topic
    }

    /// For a chunked message this is its first chunk, from where it can be read again.
    pub fn id(&self) -> MessageId {
        match self.oddity.as_deref() {
            Some(Oddity::FirstChunk(id)) => *id,
            _ => self.ack_id.message_id(),
        }
    }

    /// How many messages its batch has, if it came in one.
    pub fn batch_size(&self) -> Option<u32> {
        Some(self.ack_id.target.batch_size).filter(|size| *size > 0)
    }

    pub fn ack_id(&self) -> AckId {
        self.ack_id
    }

    /// Counted on Shared and Key_Shared subscriptions only.
    pub fn redelivery_count(&self) -> u32 {
        self.redelivery_count
    }

    /// `None` also for a key that is not UTF-8, which the protocol does not allow.
    pub fn key(&self) -> Option<&str> {
        self.own(KEY).and_then(Value::text).filter(|_| !self.flag(KEY_IS_NULL))
    }

    /// Whether [`Self::key`] is the Base64 of a binary key.
    pub fn key_is_base64(&self) -> bool {
        self.flag(KEY_IS_BASE64)
    }

    pub fn ordering_key(&self) -> Option<&[u8]> {
        self.own(ORDERING_KEY).and_then(Value::bytes)
    }

    /// In the order they were sent. One that is not UTF-8 is left out.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let (metadata, wanted) = self.own_metadata(PROPERTY);
        all(metadata, wanted).filter_map(|pair| {
            let part = |number| find(pair.bytes()?, number)?.text();
            part(1).zip(part(2))
        })
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Milliseconds since the Unix epoch, if the producer gave one.
    pub fn event_time(&self) -> Option<u64> {
        self.own(EVENT_TIME).and_then(Value::number).filter(|time| *time > 0)
    }

    /// Milliseconds since the Unix epoch, by the producer's clock.
    pub fn publish_time(&self) -> u64 {
        find(&self.entry_metadata, PUBLISH_TIME).and_then(Value::number).unwrap_or(0)
    }

    pub fn sequence_id(&self) -> u64 {
        let of_batch = || find(&self.entry_metadata, SEQUENCE_ID.0).and_then(Value::number).unwrap_or(0);
        let counted = || of_batch().wrapping_add(self.ack_id.target.batch_index.into());
        self.own(SEQUENCE_ID).and_then(Value::number).unwrap_or_else(counted)
    }

    pub fn producer_name(&self) -> &str {
        find(&self.entry_metadata, PRODUCER_NAME).and_then(Value::text).unwrap_or_default()
    }

    /// For [`crate::client::Client::schema`].
    pub fn schema_version(&self) -> Option<&[u8]> {
        find(&self.entry_metadata, SCHEMA_VERSION).and_then(Value::bytes).filter(|version| !version.is_empty())
    }

    pub(super) fn check_readable(&self) -> Result<()> {
        match self.oddity.as_deref() {
            Some(Oddity::Unreadable(entry)) => Err(Error::Unreadable(Arc::clone(entry))),
            _ => Ok(()),
        }
    }

    fn own_metadata(&self, (of_entry, in_batch): Field) -> (&[u8], u32) {
        match self.batch_size() {
            Some(_) => (&self.body[..self.payload_start as usize], in_batch),
            None => (&self.entry_metadata, of_entry),
        }
    }

    fn own(&self, field: Field) -> Option<Value<'_>> {
        let (metadata, wanted) = self.own_metadata(field);
        find(metadata, wanted)
    }

    fn flag(&self, field: Field) -> bool {
        self.own(field).and_then(Value::number).is_some_and(|flag| flag != 0)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Message({} on {}, {} bytes)", self.id(), self.topic, self.payload().len())
    }
}
