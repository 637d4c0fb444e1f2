//! A stored entry, opened for an operator.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::Blob;
use crate::events::timestamp;
use crate::schema::{Allowance, Decoder, SchemaInfo, SchemaType};
use crate::wire::entry::Unpacked;
use crate::wire::proto::{KeyValue, MessageMetadata};
use crate::wire::{self, CompressionType, Entry, MessageId, TopicName, batch};

/// The payloads of one entry are shown up to this many bytes together.
const MAX_SHOWN_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EntryDetail {
    pub topic: TopicName,
    pub id: MessageId,
    /// As it came over the wire, headers included.
    pub size: usize,
    pub producer: String,
    pub sequence_id: i64,
    pub publish_time: jiff::Timestamp,
    pub deliver_at: Option<jiff::Timestamp>,
    pub compression: CompressionType,
    /// Of the payload, before and after the producer compressed it.
    pub uncompressed_size: usize,
    pub compressed_size: usize,
    /// How many messages, if the entry is a batch.
    pub batch_size: Option<u32>,
    /// Which chunk this is, from 0, and of how many.
    pub chunk: Option<(u32, u32)>,
    pub schema_version: Option<u64>,
    pub schema_type: Option<SchemaType>,
    /// Why the entry could not be taken apart. `messages` then holds its payload as it is.
    pub sealed: Option<String>,
    pub messages: Vec<MessageDetail>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MessageDetail {
    pub id: MessageId,
    pub key: Option<String>,
    pub ordering_key: Option<Blob>,
    pub properties: Vec<(String, String)>,
    pub event_time: Option<jiff::Timestamp>,
    /// Of the whole payload.
    pub size: usize,
    /// Uncompressed, and cut short if it is huge.
    pub payload: Blob,
    pub content: Content,
    /// Why the topic's schema could not decode the payload.
    pub schema_error: Option<String>,
}

/// The most telling form of a payload.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// No value at all, as opposed to an empty one.
    Null,
    /// Decoded by the schema or, without one, JSON as it was sent.
    Json(Value),
    Text(String),
    /// Only [`MessageDetail::payload`] can be shown.
    Binary,
}

impl EntryDetail {
    /// `schema` finds a version of the topic's schema.
    pub(super) fn open(
        topic: TopicName,
        id: MessageId,
        bytes: &[u8],
        schema: impl FnOnce(u64) -> Option<SchemaInfo>,
    ) -> Result<Self, wire::Error> {
        let entry = Entry::parse(bytes)?;
        let metadata = entry.metadata()?;
        let (unpacked, sealed) = match entry.messages() {
            Ok((_, messages)) => (messages, None),
            Err(error) => (vec![as_it_is(&metadata, entry.payload)], Some(error.to_string())),
        };
        let chunk = (metadata.num_chunks_from_msg() > 1)
            .then(|| (metadata.chunk_id().unsigned_abs(), metadata.num_chunks_from_msg().unsigned_abs()));
        let schema_version = metadata.schema_version().try_into().ok().map(u64::from_be_bytes);
        let schema = schema_version.and_then(schema);
        let decoder =
            schema.as_ref().filter(|schema| schema.kind != SchemaType::None && sealed.is_none() && chunk.is_none());
        let decoder = decoder.map(|schema| Decoder::new(schema).map_err(|error| error.to_string()));
        let is_split = metadata.num_messages_in_batch.is_some() && sealed.is_none();
        // For a message that is not in a batch, Java and Go print the partition in the place of the index.
        let wanted = id.batch_index.filter(|&index| is_split || Some(index) != topic.partition_index());
        let (mut room, mut allowance) = (MAX_SHOWN_BYTES, Allowance::default());
        let messages = (0..)
            .zip(unpacked)
            .filter(|&(index, _)| sealed.is_some() || wanted.is_none_or(|wanted| wanted == index))
            .map(|(index, message)| {
                let id = MessageId { batch_index: is_split.then_some(index), ..id };
                MessageDetail::open(id, message, decoder.as_ref(), &mut room, &mut allowance)
            })
            .collect();
        Ok(Self {
            topic,
            id: id.whole_entry(),
            size: bytes.len(),
            sequence_id: metadata.sequence_id,
            publish_time: time(metadata.publish_time),
            deliver_at: metadata.deliver_at_time.and_then(|millis| millis.try_into().ok()).map(time),
            compression: metadata.compression(),
            uncompressed_size: metadata.uncompressed_size.map_or(entry.payload.len(), |size| size as usize),
            compressed_size: entry.payload.len(),
            batch_size: metadata.num_messages_in_batch.map(i32::unsigned_abs),
            chunk,
            schema_version,
            schema_type: schema.map(|schema| schema.kind),
            sealed,
            messages,
            producer: metadata.producer_name,
        })
    }
}

impl MessageDetail {
    fn open(
        id: MessageId,
        message: Unpacked,
        decoder: Option<&Result<Decoder, String>>,
        room: &mut usize,
        allowance: &mut Allowance,
    ) -> Self {
        let Unpacked { metadata, mut payload } = message;
        let size = payload.len();
        payload.truncate(*room);
        *room -= payload.len();
        let key_bytes = metadata.partition_key.as_ref().map(|key| match metadata.partition_key_b64_encoded() {
            true => BASE64_STANDARD.decode(key).unwrap_or_default(),
            false => key.clone().into_bytes(),
        });
        let decoded = decoder.filter(|_| payload.len() == size && !metadata.null_value()).map(|decoder| {
            decoder
                .as_ref()
                .map_err(String::clone)?
                .decode(key_bytes.as_deref(), &payload, allowance)
                .map_err(|error| error.to_string())
        });
        let (content, schema_error) = match decoded.transpose() {
            _ if metadata.null_value() => (Content::Null, None),
            Ok(Some(Value::String(text))) => (Content::Text(text), None),
            Ok(Some(value)) if depth(&value) > MAX_DEPTH => {
                (Content::without_schema(&payload), Some(format!("it has over {MAX_DEPTH} levels")))
            }
            Ok(Some(value)) => (Content::Json(value), None),
            undecoded => (Content::without_schema(&payload), undecoded.err()),
        };
        Self {
            id,
            event_time: metadata.event_time.filter(|&millis| millis > 0).map(time),
            key: metadata.partition_key,
            ordering_key: metadata.ordering_key.map(Blob),
            properties: KeyValue::collect(metadata.properties),
            size,
            payload: Blob(payload),
            content,
            schema_error,
        }
    }
}

impl Content {
    fn without_schema(payload: &[u8]) -> Self {
        match (serde_json::from_slice(payload), str::from_utf8(payload)) {
            (Ok(value @ (Value::Object(_) | Value::Array(_))), _) if depth(&value) <= MAX_DEPTH => Self::Json(value),
            (_, Ok(text)) => Self::Text(text.to_owned()),
            _ => Self::Binary,
        }
    }
}

/// Leaves room for the reply around a value, within the 128 levels that a JSON reader takes.
const MAX_DEPTH: usize = 100;

fn depth(value: &Value) -> usize {
    let children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    1 + children.map(depth).max().unwrap_or(0)
}

fn as_it_is(metadata: &MessageMetadata, payload: &[u8]) -> Unpacked {
    Unpacked { metadata: batch::as_single(metadata, payload.len()), payload: payload.to_vec() }
}

fn time(millis: u64) -> jiff::Timestamp {
    timestamp(millis.saturating_mul(1000))
}
