//! Stored entries, read with no subscription.
//!
//! Pulsar answers with the payload uncompressed and the metadata as headers, so the entry is put together again. Its
//! codec is the stored one; its size is what that codec gives here.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use reqwest::header::HeaderMap;

use super::admin::{Admin, IN_FLIGHT, topic_path};
use crate::control::Result;
use crate::wire::proto::{EncryptionKey, KeyValue, MessageMetadata};
use crate::wire::{CompressionType, MessageId, TopicName, compression, entry};

/// Loads the topic.
pub async fn read(admin: &Admin, topic: &TopicName, id: MessageId) -> Result<Bytes> {
    let response = admin.fetch(&format!("{}/ledger/{}/entry/{}", topic_path(topic), id.ledger, id.entry)).await?;
    let metadata = Headers(response.headers()).metadata();
    let body = admin.bytes(response).await?;
    // Pulsar cannot uncompress these, and passes them on as they are.
    let is_as_stored = !metadata.encryption_keys.is_empty() || metadata.num_chunks_from_msg() > 1;
    let codec = if is_as_stored { CompressionType::None } else { metadata.compression() };
    let mut bytes = Vec::new();
    entry::write(&mut bytes, &metadata, &compression::compress(codec, &body));
    Ok(bytes.into())
}

/// In the order of `ids`, several at a time.
pub fn read_many<'a>(
    admin: &'a Admin,
    topic: &'a TopicName,
    ids: Vec<MessageId>,
) -> impl Stream<Item = (MessageId, Result<Bytes>)> + 'a {
    stream::iter(ids).map(move |id| async move { (id, read(admin, topic, id).await) }).buffered(IN_FLIGHT)
}

struct Headers<'a>(&'a HeaderMap);

impl Headers<'_> {
    /// Pulsar's web server writes headers in Latin-1.
    fn text(&self, name: &str) -> Option<String> {
        Some(self.0.get(format!("x-pulsar-{name}"))?.as_bytes().iter().copied().map(char::from).collect())
    }

    fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    fn millis(&self, name: &str) -> Option<i64> {
        self.parsed(name).map(Timestamp::as_millisecond)
    }

    fn binary(&self, name: &str) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.text(&format!("base64-{name}"))?).ok()
    }

    fn metadata(&self) -> MessageMetadata {
        let properties: Option<BTreeMap<String, String>> =
            self.text("property").and_then(|it| serde_json::from_str(&it).ok());
        let is_encrypted = self.parsed("is-encrypted") == Some(true);
        MessageMetadata {
            producer_name: self.text("producer-name").unwrap_or_default(),
            sequence_id: self.parsed("sequence-id").unwrap_or_default(),
            highest_sequence_id: self.parsed("highest-sequence-id"),
            publish_time: self.millis("publish-time").unwrap_or_default().unsigned_abs(),
            event_time: self.millis("event-time").map(i64::unsigned_abs),
            deliver_at_time: self.millis("deliver-at-time"),
            properties: KeyValue::list(properties.unwrap_or_default()),
            partition_key: self.text("partition-key"),
            partition_key_b64_encoded: self.parsed("partition-key-b64-encoded"),
            ordering_key: self.binary("ordering-key"),
            compression: self
                .text("compression")
                .and_then(|name| CompressionType::from_str_name(&name))
                .map(Into::into),
            uncompressed_size: self.parsed("uncompressed-size"),
            num_messages_in_batch: self.parsed("num-batch-message"),
            null_value: self.parsed("null-value"),
            schema_version: self.binary("schema-version"),
            uuid: self.text("uuid"),
            num_chunks_from_msg: self.parsed("num-chunks-from-msg"),
            chunk_id: self.parsed("chunk-id"),
            total_chunk_msg_size: self.parsed("total-chunk-msg-size"),
            encryption_keys: is_encrypted.then(EncryptionKey::default).into_iter().collect(),
            ..MessageMetadata::default()
        }
    }
}
