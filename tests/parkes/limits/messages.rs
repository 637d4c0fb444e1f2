//! What a message may declare of itself, and how long names may be.

use std::io::Write;

use parkes::wire::{Command, CompressionType, MessageId, batch, compression, entry, frame, proto};
use reqwest::Method;
use serde_json::json;

use super::started;
use crate::access::raw::Raw;
use crate::support::Parkes;

const TOPICS: &str = "/admin/v2/persistent/public/default";

/// The broker's answer to one send to the topic `t`.
pub(super) fn send(parkes: &Parkes, metadata: proto::MessageMetadata, payload: &[u8]) -> Option<Command> {
    let (mut raw, mut entry, mut bytes) = (Raw::connected(&parkes.service_url), Vec::new(), Vec::new());
    raw.ask(&Command::Producer(proto::Producer { topic: "t".into(), ..Default::default() }));
    entry::write(&mut entry, &metadata, payload);
    frame::write_before_entry(&mut bytes, &Command::Send(Default::default()), entry.len());
    raw.0.write_all(&[bytes, entry].concat()).unwrap();
    raw.next_command()
}

pub(super) async fn call(parkes: &Parkes, method: Method, path: &str, body: &'static str) -> (u16, String) {
    let reply = parkes.request(method, &format!("{TOPICS}/{path}")).body(body).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[tokio::test]
async fn a_payload_that_declares_too_much_is_stored_and_never_opened() {
    let parkes = started("");
    let limit = compression::MAX_UNCOMPRESSED_SIZE as u32;
    for (codec, size) in [(1, limit + 1), (2, u32::MAX), (3, limit + 1), (4, u32::MAX)] {
        let (compression, uncompressed_size) = (Some(codec), Some(size));
        let metadata = proto::MessageMetadata { compression, uncompressed_size, ..Default::default() };
        let reply = send(&parkes, metadata, &compression::compress(codec.try_into().unwrap(), b"small"));
        let Some(Command::SendReceipt(proto::SendReceipt { message_id: Some(id), .. })) = reply else {
            panic!("{reply:?}");
        };
        let shown = parkes.json(&["show", "t", &format!("{}:{}", id.ledger_id, id.entry_id)]);
        assert!(shown["sealed"].as_str().unwrap().contains("over the limit"), "{shown}");
        let (status, reason) = call(&parkes, Method::GET, "t/examinemessage", "").await;
        assert!(status == 412 && reason.contains("over the limit"), "{status} {reason}");
    }
    let batch = |size| proto::MessageMetadata { num_messages_in_batch: Some(size), ..Default::default() };
    assert!(matches!(send(&parkes, batch((1 << 20) + 1), b""), Some(Command::SendError(_))));
}

/// Two of these are more than may wait to be read over HTTP.
const HUGE: usize = 300 << 20;

pub(super) fn send_huge(parkes: &Parkes) {
    let (compression, uncompressed_size) = (Some(CompressionType::Zstd.into()), Some(HUGE as u32));
    let metadata = proto::MessageMetadata { compression, uncompressed_size, ..Default::default() };
    send(parkes, metadata, &compression::compress(CompressionType::Zstd, &vec![0; HUGE]));
}

#[tokio::test]
async fn payloads_that_are_being_read_over_http_share_a_cap() {
    let parkes = started("");
    send_huge(&parkes);
    let examine = || parkes.request(Method::GET, &format!("{TOPICS}/t/examinemessage")).send();
    let unread = examine().await.unwrap();
    assert_eq!((unread.content_length(), examine().await.unwrap().status().as_u16()), (Some(HUGE as u64), 503));
    drop(unread);
    let has_room = async || examine().await.unwrap().status().is_success().then_some(());
    crate::support::eventually_async("there is room again", has_room).await;
}

#[tokio::test]
async fn the_messages_of_a_batch_share_one_limit_on_decoding() {
    let parkes = started("");
    let fields = json!([{"name": "n".repeat(1000), "type": "null"}]);
    let schema = json!({"type": "array", "items": {"type": "record", "name": "R", "fields": fields}});
    let upload = parkes.request(Method::POST, "/admin/v2/schemas/public/default/t/schema");
    upload
        .json(&json!({"type": "AVRO", "schema": schema.to_string()}))
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    // Four bytes for 8,192 records, which are 9 MB.
    let (mut payload, own) = (Vec::new(), proto::SingleMessageMetadata { payload_size: 4, ..Default::default() });
    (0..1000).for_each(|_| batch::append(&mut payload, &own, b"\x80\x80\x01\0"));
    let (num_messages_in_batch, schema_version) = (Some(1000), Some(vec![0; 8]));
    let metadata = proto::MessageMetadata { num_messages_in_batch, schema_version, ..Default::default() };
    let Some(Command::SendReceipt(receipt)) = send(&parkes, metadata, &payload) else { panic!("no receipt") };
    let (id, control) = (MessageId::from(&receipt.message_id.unwrap()), parkes.control());
    let messages = control.entry("t".into(), id).await.unwrap().messages;
    assert_eq!(messages.iter().filter(|message| message.schema_error.is_none()).count(), 7);
    assert!(messages[999].schema_error.as_ref().unwrap().contains("over 64 MiB"));
    assert_eq!(control.entry("t".into(), id.in_batch(999)).await.unwrap().messages[0].schema_error, None);
}

#[tokio::test]
async fn the_longest_names_are_taken_and_outlive_a_restart() {
    let mut parkes = started("");
    let longest = "t".repeat(1024 - "persistent://public/default/".len());
    for (path, body, expected) in [
        (format!("{longest}/partitions"), "2", 204),
        (format!("{longest}t"), "", 412),
        (format!("{longest}/subscription/{}", "s".repeat(1024)), "", 204),
        (format!("{longest}/subscription/{}", "s".repeat(1025)), "", 412),
        ("many/partitions".into(), "100001", 422),
        ("..%2F..%2Fout".into(), "", 412),
    ] {
        assert_eq!(call(&parkes, Method::PUT, &path, body).await.0, expected, "{path}");
    }
    let short = Command::Producer(proto::Producer { topic: format!("{longest}t"), ..Default::default() });
    assert!(matches!(Raw::connected(&parkes.service_url).ask(&short), Some(Command::Error(_))));
    parkes.run_with_input(&["produce", &longest], b"kept\n").success();
    parkes.restart();
    assert!(parkes.run(&["consume", &longest, "-s", &"s".repeat(1024), "-n", "1"]).success().contains("kept"));
}
