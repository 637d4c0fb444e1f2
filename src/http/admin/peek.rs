//! Reading one stored entry: its payload as the body, and its metadata as headers.

use std::convert::Infallible;
use std::sync::OnceLock;

use axum::body::Bytes;
use axum::http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::call::Call;
use super::reply::{Refusal, Reply, Result, iso_time};
use super::{Router, TOPIC};
use crate::broker::StoredEntry;
use crate::wire::proto::MessageMetadata;
use crate::wire::{CompressionType, Entry, MessageId, compression};

/// In bytes, for all the payloads that clients have yet to read. A small entry can decompress to a huge one.
static ROOM: Semaphore = Semaphore::const_new(compression::MAX_UNCOMPRESSED_SIZE + (64 << 20));

/// Keeps its room until the reply has been sent.
struct Payload {
    bytes: Vec<u8>,
    _room: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn routes() -> Router {
    Router::new()
        .route(&format!("{TOPIC}/subscription/{{subscription}}/position/{{position}}"), get(peek))
        .route(&format!("{TOPIC}/examinemessage"), get(examine))
        .route(&format!("{TOPIC}/ledger/{{ledger}}/entry/{{entry}}"), get(by_id))
}

/// Where Pulsar would create a missing subscription, this reads as one at the earliest message would.
async fn peek(call: Call) -> Reply {
    let (topic, name) = (call.topic()?, call.subscription()?);
    let before = entries_before(call.number(7)?)?;
    let id = {
        let mut state = call.state();
        if state.subscriptions(&topic)?.contains(&name) {
            state.unacked_ids(&topic, &name, before as u64, 1)?.pop()
        } else {
            let (ledger, mut stored) = state.stored_range(&topic)?;
            stored.nth(before).map(|entry| MessageId::new(ledger, entry.cast_signed()))
        }
    };
    respond(&call, id).await
}

async fn examine(call: Call) -> Reply {
    let before = entries_before(call.parameter("messagePosition")?.unwrap_or(1))?;
    let (ledger, mut stored) = call.state().stored_range(&call.topic()?)?;
    let entry = match call.parameter::<String>("initialPosition")?.map(|end| end.to_lowercase()).as_deref() {
        Some("earliest") => stored.nth(before),
        Some("latest") | None => stored.nth_back(before),
        Some(_) => return Err(Refusal::bad_value("initialPosition is earliest or latest")),
    };
    respond(&call, entry.map(|entry| MessageId::new(ledger, entry.cast_signed()))).await
}

async fn by_id(call: Call) -> Reply {
    respond(&call, Some(MessageId::new(call.number(5)?, call.number(7)?))).await
}

fn entries_before(position: usize) -> Result<usize> {
    position.checked_sub(1).ok_or_else(|| Refusal::bad_value("Positions count from 1"))
}

async fn respond(call: &Call, id: Option<MessageId>) -> Reply {
    let id = id.ok_or_else(|| Refusal::not_found("Message not found"))?;
    let stored = call.state().read_entry(&call.topic()?, id)?;
    let entry = Entry::parse(&stored.bytes)?;
    let metadata = entry.metadata()?;
    let is_opaque = !metadata.encryption_keys.is_empty() || metadata.num_chunks_from_msg() > 1;
    let codec = if is_opaque { CompressionType::None } else { metadata.compression() };
    let size = if codec == CompressionType::None { entry.payload.len() } else { metadata.uncompressed_size() as usize };
    let busy = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "Other large messages are being read: try again");
    let room = ROOM.try_acquire_many(size.min(compression::MAX_UNCOMPRESSED_SIZE) as u32).map_err(busy)?;
    let sent = stored.bytes.slice_ref(entry.payload);
    let open =
        move || compression::decompress(codec, &sent, size).map(|bytes| Payload { bytes: bytes.into(), _room: room });
    let failed = |error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    let payload = tokio::task::spawn_blocking(open).await.map_err(failed)??;
    Ok((header_spelling().await, headers(&stored, &metadata), Bytes::from_owner(payload)).into_response())
}

/// The Java admin client finds a message's properties only under a header in this exact letter case. hyper writes
/// names in lower case, unless a response carries the spellings that hyper noted while it read a request.
async fn header_spelling() -> Extensions {
    let request = &b"GET / HTTP/1.0\r\nX-Pulsar-PROPERTY: \r\n\r\n"[..];
    let noted = OnceLock::new();
    let note = service_fn(|request: Request<Incoming>| {
        _ = noted.set(request.into_parts().0.extensions);
        std::future::ready(Ok::<_, Infallible>(Response::new(String::new())))
    });
    let connection = TokioIo::new(tokio::io::join(request, tokio::io::sink()));
    _ = http1::Builder::new().preserve_header_case(true).half_close(true).serve_connection(connection, note).await;
    noted.into_inner().unwrap_or_default()
}

fn headers(stored: &StoredEntry, metadata: &MessageMetadata) -> HeaderMap {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let base64 = |bytes: Option<&[u8]>| bytes.map(|bytes| BASE64_STANDARD.encode(bytes));
    let properties: Value = metadata.properties.iter().map(|pair| (&pair.key, pair.value.as_str())).collect();
    let compression = metadata.compression.map(|_| serde_json::json!(metadata.compression()));
    let fields = [
        ("message-id", text(Some(stored.id))),
        ("property", Some(ascii_json(&properties))),
        ("publish-time", Some(iso_time(metadata.publish_time))),
        ("event-time", metadata.event_time.map(iso_time)),
        ("deliver-at-time", metadata.deliver_at_time.map(|time| iso_time(time.max(0).cast_unsigned()))),
        ("num-batch-message", text(metadata.num_messages_in_batch)),
        ("batch-size", text(metadata.num_messages_in_batch.map(|_| stored.bytes.len()))),
        ("null-value", text(metadata.null_value)),
        ("is-encrypted", text(Some(!metadata.encryption_keys.is_empty()))),
        ("producer-name", text(Some(&metadata.producer_name))),
        ("sequence-id", text(Some(metadata.sequence_id))),
        ("highest-sequence-id", text(metadata.highest_sequence_id)),
        ("partition-key", metadata.partition_key.clone()),
        ("partition-key-b64-encoded", text(metadata.partition_key_b64_encoded)),
        ("base64-ordering-key", base64(metadata.ordering_key.as_deref())),
        ("base64-schema-version", base64(metadata.schema_version.as_deref())),
        ("compression", compression.and_then(|name| text(name.as_str()))),
        ("uncompressed-size", text(metadata.uncompressed_size)),
        ("uuid", metadata.uuid.clone()),
        ("num-chunks-from-msg", text(metadata.num_chunks_from_msg)),
        ("total-chunk-msg-size", text(metadata.total_chunk_msg_size)),
        ("chunk-id", text(metadata.chunk_id)),
    ];
    let header = |(name, value): (&str, Option<String>)| {
        // A key or name may hold a line break, which would end the header.
        let value = HeaderValue::try_from(value?.replace(char::is_control, " ")).ok()?;
        Some((HeaderName::try_from(format!("x-pulsar-{name}")).ok()?, value))
    };
    fields.into_iter().filter_map(header).collect()
}

/// HTTP clients disagree on the encoding of headers, and agree on JSON's escapes.
fn ascii_json(value: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x7f) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}
