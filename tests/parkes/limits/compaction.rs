//! What compaction does with entries that it cannot, or will not, open.

use parkes::client::{Client, InitialPosition};
use parkes::wire::proto::{MessageMetadata, SingleMessageMetadata};
use parkes::wire::{CompressionType, batch, compression};
use reqwest::Method;

use super::messages::{call, send};
use super::started;
use crate::support::{Parkes, eventually_async};

const LIMIT: usize = 8 << 20;

/// Each message as its key and the size of its payload.
fn send_batch(parkes: &Parkes, messages: &[(&str, usize)]) {
    let mut payload = Vec::new();
    for &(key, size) in messages {
        let own =
            SingleMessageMetadata { partition_key: Some(key.into()), payload_size: size as i32, ..<_>::default() };
        batch::append(&mut payload, &own, &vec![0; size]);
    }
    send_compressed(
        parkes,
        MessageMetadata { num_messages_in_batch: Some(messages.len() as i32), ..<_>::default() },
        &payload,
    );
}

fn send_single(parkes: &Parkes, key: &str, size: usize) {
    send_compressed(parkes, MessageMetadata { partition_key: Some(key.into()), ..<_>::default() }, &vec![0; size]);
}

fn send_compressed(parkes: &Parkes, metadata: MessageMetadata, payload: &[u8]) {
    let (compression, uncompressed_size) = (Some(CompressionType::Zstd.into()), Some(payload.len() as u32));
    let metadata = MessageMetadata { compression, uncompressed_size, ..metadata };
    send(parkes, metadata, &compression::compress(CompressionType::Zstd, payload));
}

/// Compacts, and reads up to the key `end`.
async fn compacted(parkes: &Parkes, subscription: &str) -> Vec<String> {
    assert_eq!(call(parkes, Method::PUT, "t/compaction", "").await.0, 204);
    let is_done = async || call(parkes, Method::GET, "t/compaction", "").await.1.contains("SUCCESS").then_some(());
    eventually_async("the compaction ends", is_done).await;
    let client = Client::new(&parkes.service_url).unwrap();
    let consumer = client.consumer().topic("t").subscription(subscription).initial_position(InitialPosition::Earliest);
    let (consumer, mut seen) = (consumer.read_compacted(true).subscribe().await.unwrap(), Vec::new());
    loop {
        let message = consumer.receive().await.unwrap();
        match message.key().unwrap() {
            "end" => return seen,
            key => seen.push(format!("{key}={}", message.payload().len())),
        }
    }
}

#[tokio::test]
async fn a_batch_that_is_too_large_is_kept_whole_and_its_keys_can_still_be_deleted() {
    let parkes = started("");
    send_batch(&parkes, &[("early", 1), ("a", LIMIT - 100), ("b", 1)]);
    send_single(&parkes, "early", 0);
    send_single(&parkes, "a", 2 * LIMIT);
    send_batch(&parkes, &[("c", LIMIT), ("c", 1), ("d", 1)]);
    send_batch(&parkes, &[("a", 2), ("c", 0), ("c", 0), ("end", 1)]);
    for subscription in ["first", "again"] {
        assert_eq!(compacted(&parkes, subscription).await, ["b=1", "c=8388608", "c=1", "d=1", "a=2", "c=0"]);
    }
}

#[tokio::test]
async fn a_chunked_message_stays_deleted() {
    let parkes = started("");
    for index in 0..2 {
        let (partition_key, uuid) = (Some("a".into()), Some("u".into()));
        let (chunk_id, num_chunks_from_msg) = (Some(index), Some(2));
        send(&parkes, MessageMetadata { partition_key, uuid, chunk_id, num_chunks_from_msg, ..<_>::default() }, b"x");
    }
    send_batch(&parkes, &[("b", 1), ("a", 0), ("b", 0), ("end", 1)]);
    assert_eq!(compacted(&parkes, "s").await, ["a=2", "a=0"]);
}
