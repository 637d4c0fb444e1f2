//! An official client reads what this one wrote and writes it back with the same settings.

use std::process::Command;

use parkes::client::{Batching, CompressionType, HashingScheme, Message, Outgoing, SendGroup};

use super::{Broker, receive};
use crate::support::Outcome;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const KEYS: [&str; 10] = ["k1", "a", "order-123456789", "é", "ключ", "日本語", "😀", "x😀y", "naïve café", "\u{ffff}z"];

struct Case {
    name: String,
    codec: CompressionType,
    mode: &'static str,
    hashing: HashingScheme,
    count: usize,
}

/// What must survive the round trip, the partition included.
fn essence(message: &Message) -> impl Ord + std::fmt::Debug + use<> {
    let mut properties: Vec<_> = message.properties().map(|(key, value)| format!("{key}={value}")).collect();
    properties.sort();
    let payload = (message.payload().len(), parkes::wire::entry::checksum(message.payload()));
    (message.key().map(String::from), message.topic_name().partition_index(), message.event_time(), properties, payload)
}

async fn round_trip(mut peer: Command, schemes: &[HashingScheme]) {
    use CompressionType::*;
    let broker = Broker::start();
    let case =
        |codec, mode, hashing, count| Case { name: format!("{codec:?}-{mode}-{hashing}"), codec, mode, hashing, count };
    let mut cases = vec![case(Lz4, "chunked", HashingScheme::Murmur3, 1)];
    for codec in [None, Lz4, Zlib, Zstd, Snappy] {
        cases.extend(["batched", "single"].map(|mode| case(codec, mode, HashingScheme::Murmur3, 4)));
    }
    cases.extend(schemes.iter().map(|&hashing| case(None, "keyed", hashing, KEYS.len())));

    let mut consumers = Vec::new();
    for case in &cases {
        let mut topics = Vec::new();
        for name in ["out", "back"].map(|way| format!("{}-{way}", case.name)) {
            topics.push(if case.mode == "keyed" { broker.partitioned(&name, 7).await } else { broker.topic(&name) });
        }
        let subscribe = async |topic: &str| broker.consumer(topic).subscribe().await.unwrap();
        consumers.push([subscribe(&topics[0]).await, subscribe(&topics[1]).await]);

        let batching = Batching { key_based: case.mode == "keyed", ..Batching::default() };
        let builder = broker.client.producer(&topics[0]).compression(case.codec).hashing(case.hashing);
        let builder = builder.batching(Some(batching).filter(|_| matches!(case.mode, "batched" | "keyed")));
        let producer = builder.chunking(case.mode == "chunked").create().await.unwrap();
        let mut group = SendGroup::new();
        for (index, key) in KEYS.iter().enumerate().take(case.count) {
            // Java leaves up to 4 KiB uncompressed, and only what does not compress needs chunks.
            let mut payload = key.repeat(index * 3000).into_bytes();
            if case.mode == "chunked" {
                payload.resize(6 << 20, 0);
                fastrand::Rng::with_seed(1).fill(&mut payload);
            }
            let properties = [("ü", *key), ("plain", "value")];
            let message = Outgoing { event_time: Some(index as u64 + 1), ..Outgoing::new(&payload) };
            producer.enqueue(&mut group, message.key(key).properties(&properties)).await.unwrap();
        }
        group.confirmed().await.unwrap();
    }

    let line = |case: &Case| {
        format!(
            "{} {} {} {} {}\n",
            broker.topic(&case.name),
            case.codec.as_str_name(),
            case.mode,
            case.hashing,
            case.count
        )
    };
    let plan: String = cases.iter().map(line).collect();
    peer.arg(&broker.service_url);
    tokio::task::spawn_blocking(move || Outcome::of(&mut peer, plan.as_bytes()).success()).await.unwrap();

    for (case, [out, back]) in cases.iter().zip(&consumers) {
        let sorted = async |consumer| {
            let mut all: Vec<_> = receive(consumer, case.count).await.iter().map(essence).collect();
            all.sort();
            all
        };
        assert_eq!(sorted(back).await, sorted(out).await, "{}", case.name);
    }
}

#[tokio::test]
async fn python_reads_and_writes_every_form() {
    let mut python = Command::new("python3");
    python.arg(format!("{ROOT}/tests/parkes/client/live/peers/echo.py"));
    // It hashes keys in a way of its own, and offers no other.
    round_trip(python, &[]).await;
}

#[tokio::test]
async fn java_reads_and_writes_every_form_on_the_same_partitions() {
    let mut jars = Command::new(format!("{ROOT}/tests/pulsar/jars"));
    let jars = Outcome::of(jars.arg(format!("{ROOT}/tests/clients/java/pom.xml")), b"").success();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &format!("{}/*", jars.trim())]);
    java.arg(format!("{ROOT}/tests/parkes/client/live/peers/Echo.java"));
    round_trip(java, &[HashingScheme::Murmur3, HashingScheme::JavaStringHash]).await;
}
