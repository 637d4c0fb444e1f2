//! Each of the seven settings takes effect, in each language, and the plan predicts what then happens.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parkes::client::{CompressionType, HashingScheme, Message, Outgoing, Producer, SendGroup};
use parkes::control::changes::{Phase, RolloutStatus};

use super::rig::{Language, Rig, Tap, key, numbered};
use crate::support::{eventually_async, size_from_env};

const PARTITIONS: u32 = 3;
const MAX_MESSAGE_SIZE: usize = 300_000;
const COUNT: u64 = 60;

/// One function, and every topic that it writes to.
struct Subject {
    rig: Rig,
    input: Producer,
    taps: Vec<Tap>,
}

impl Subject {
    /// Rolls out `changes`, sends some messages, and returns what came out on each topic.
    async fn after(&self, changes: &str, keyed: bool) -> Vec<Vec<Message>> {
        self.roll_out(changes);
        self.send(keyed).await;
        self.outputs(COUNT).await
    }

    fn roll_out(&self, changes: &str) {
        let sets: String = changes.split_whitespace().map(|change| format!(" --set {change}")).collect();
        self.rig.run(&format!("rollout --watch 0 --yes {sets}")).success();
    }

    async fn send(&self, keyed: bool) {
        let mut group = SendGroup::new();
        for number in 0..COUNT {
            let (payload, key) = (numbered(number), key(number));
            self.input
                .enqueue(&mut group, Outgoing { key: keyed.then_some(&key), ..Outgoing::new(&payload) })
                .await
                .unwrap();
        }
        group.confirmed().await.unwrap();
    }

    async fn outputs(&self, count: u64) -> Vec<Vec<Message>> {
        futures_util::future::join_all(self.taps.iter().map(|tap| tap.take(count))).await
    }
}

fn partition(message: &Message) -> u32 {
    message.topic_name().partition_index().unwrap()
}

fn assert_keys_follow(outputs: &[Vec<Message>], scheme: HashingScheme) {
    let keyed: Vec<_> =
        outputs.iter().flatten().filter_map(|message| Some((message.key()?, partition(message)))).collect();
    assert!(keyed.len() as u64 >= COUNT);
    assert!(
        keyed.iter().all(|&(key, partition)| scheme.partition(key, PARTITIONS) == partition),
        "{scheme}: {keyed:?}"
    );
}

async fn every_setting_takes_effect(language: Language) {
    let rig = Rig::new(&format!("maxMessageSize={MAX_MESSAGE_SIZE}"));
    let mut taps = Vec::new();
    for topic in if language != Language::Rust { &["f-out", "copy"][..] } else { &["f-out"] } {
        rig.partition(topic, PARTITIONS).await;
        taps.push(rig.tap(topic).await);
    }
    rig.function("f", language, r#"--user-config {"copy":"copy"}"#).await;
    let input = rig.client.producer("in").compression(CompressionType::Zstd).create().await.unwrap();
    let subject = Subject { rig, input, taps };
    let rig = &subject.rig;

    for codec in ["LZ4", "ZLIB", "ZSTD", "SNAPPY", "NONE"] {
        for messages in subject.after(&format!("compressionType={codec}"), true).await {
            assert_eq!(rig.entry(&messages[0]).await.compression.as_str_name(), codec);
            assert!(messages.iter().all(|message| message.batch_size().is_some()));
        }
    }

    assert_keys_follow(&subject.after("hashingScheme=JavaStringHash", true).await, HashingScheme::Murmur3);
    assert_keys_follow(&subject.after("messageRoutingMode=SinglePartition", true).await, HashingScheme::JavaStringHash);
    assert_keys_follow(&subject.after("hashingScheme=Murmur3_32Hash", true).await, HashingScheme::Murmur3);

    subject.roll_out("batchingMaxPublishDelay=400");
    let start = Instant::now();
    subject.send(true).await;
    subject.outputs(COUNT).await;
    assert!(start.elapsed() >= Duration::from_millis(400), "the batch did not wait");

    for messages in subject.after("batchingDisabled=true", false).await {
        assert!(messages.iter().all(|message| message.batch_size().is_none()));
        assert_eq!(messages.iter().map(partition).collect::<BTreeSet<_>>().len(), 1);
    }
    for messages in subject.after("messageRoutingMode=RoundRobinPartition", false).await {
        let share = |index| messages.iter().filter(|message| partition(message) == index).count() as u64;
        assert!((0..PARTITIONS).all(|index| share(index) == COUNT / u64::from(PARTITIONS)));
    }

    subject.roll_out("chunkingEnabled=true");
    let large = "large ".repeat(MAX_MESSAGE_SIZE / 2);
    subject.input.send(Outgoing::new(large.as_bytes())).await.unwrap();
    for messages in subject.outputs(1).await {
        assert!(messages[0].payload() == large.as_bytes());
        assert_eq!(rig.entry(&messages[0]).await.chunk.map(|(_, chunks)| chunks), Some(4));
    }
    let status = rig.status("f").await;
    assert_eq!(status.instances[0].restarts, 0);

    rig.run(r#"functions update --name f --producer-config {"maxPendingMessages":2}"#).success();
    subject.after("", true).await;
    assert_eq!(rig.status("f").await.counters.send_errors, 0);
    subject.roll_out("blockIfQueueFullDisabled=true");
    subject.send(true).await;
    eventually_async("a send has failed", async || (rig.status("f").await.counters.send_errors > 0).then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_python() {
    every_setting_takes_effect(Language::Python).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_java() {
    every_setting_takes_effect(Language::Java).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_rust() {
    every_setting_takes_effect(Language::Rust).await;
}

/// Batches that close by count come out alike however busy the machine is. `PARKES_TIMED_BATCHES=1` lets them close
/// by time, and changes the delay too.
#[tokio::test(flavor = "multi_thread")]
async fn predicted_bytes_are_within_fifteen_percent_of_what_follows() {
    let is_timed = size_from_env("PARKES_TIMED_BATCHES", 0) > 0;
    let rig = Rig::new("");
    let by_count = r#"--producer-config {"batchingConfig":{"batchingMaxMessages":20}}"#;
    rig.run(&format!("defaults set batchingMaxPublishDelay={} --yes", if is_timed { 10 } else { 500 })).success();
    rig.function("f", Language::Rust, if is_timed { "" } else { by_count }).await;
    let (tap, feed) = (rig.tap("f-out").await, rig.feed(4).await);
    tap.take(500).await;

    let mut changes =
        vec!["compressionType=ZSTD", "batchingDisabled=true", "compressionType=NONE", "batchingDisabled=false"];
    if is_timed {
        changes.extend(["compressionType=LZ4", "batchingMaxPublishDelay=100", "batchingMaxPublishDelay=3"]);
    }
    for change in changes {
        let gates = "--max-latency-factor 1000 --max-backlog-growth 1000";
        let status: RolloutStatus =
            serde_json::from_value(rig.json(&format!("rollout --set {change} --watch 700ms {gates} --yes"))).unwrap();
        let function = &status.functions[0];
        assert_eq!(function.phase, Phase::Verified);
        let (predicted, observed) = (function.prediction.unwrap().then, function.observed.unwrap());
        let error = predicted.bytes_per_message / observed.bytes_per_message - 1.0;
        println!("{change}: {:+.1}%: predicted {predicted:.1?}, observed {observed:.1?}", 100.0 * error);
        assert!(error.abs() < 0.15, "{change}");
    }
    feed.stop().await;
}
