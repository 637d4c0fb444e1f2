//! Views, diagnosis and actions on a real Pulsar.

use std::collections::BTreeMap;
use std::time::Duration;

use parkes::client::{
    Batching, Consumer, InitialPosition, MessageId, Outgoing, SendGroup, SubscriptionType, TopicName,
};
use parkes::control::cluster::CursorMove;
use parkes::control::{Cluster, ErrorKind};
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::standalone::{Standalone, TOPICS, succeed};
use crate::support::{PATIENCE, eventually, eventually_async};

pub async fn subscribe(pulsar: &Standalone, topic: &str, name: &str, kind: SubscriptionType, queue: u32) -> Consumer {
    let consumer = pulsar.client.consumer().topic(topic).subscription(name).name(name).subscription_type(kind);
    consumer.initial_position(InitialPosition::Earliest).receiver_queue_size(queue).subscribe().await.unwrap()
}

/// Publishes `count` messages as one batch.
pub async fn burst(pulsar: &Standalone, topic: &str, count: u32) {
    let batching = Batching { max_delay: PATIENCE, ..Batching::default() };
    let producer = pulsar.client.producer(topic).batching(Some(batching)).create().await.unwrap();
    let mut group = SendGroup::default();
    for _ in 0..count {
        producer.enqueue(&mut group, Outgoing::new(b"one of many")).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn wait_for_subscription(pulsar: &Standalone, topic: &str, function: &str) {
    let has_consumer = async || {
        let stats = pulsar.request(Method::GET, &format!("{TOPICS}/{topic}/stats")).send().await.unwrap();
        let stats: Value = stats.json().await.unwrap();
        stats["subscriptions"][format!("public/default/{function}")]["consumers"].get(0).map(drop)
    };
    eventually_async("the function has subscribed", has_consumer).await;
}

/// Numbers flow through the function to a consumer that acks them.
pub async fn start_load(pulsar: &Standalone) -> [AbortOnDropHandle<()>; 2] {
    wait_for_subscription(pulsar, "numbers", "widen").await;
    let producer = pulsar.client.producer("numbers").create().await.unwrap();
    let sink = subscribe(pulsar, "widened", "sink", SubscriptionType::Shared, 100).await;
    let produce = tokio::spawn(async move {
        for number in 0.. {
            let text = format!("n{number}");
            producer.send(Outgoing::new(text.as_bytes()).key(&text)).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let consume = tokio::spawn(async move {
        while let Ok(message) = sink.receive().await {
            sink.ack(&message);
        }
    });
    [produce, consume].map(AbortOnDropHandle::new)
}

pub async fn plant_faults(pulsar: &Standalone) -> Vec<Consumer> {
    pulsar.create_function("once", "batches", "deduplicated", &["--processing-guarantees", "EFFECTIVELY_ONCE"]);
    let stuck = subscribe(pulsar, "numbers", "stuck", SubscriptionType::Exclusive, 4).await;

    let holey = subscribe(pulsar, "numbers", "holey", SubscriptionType::Shared, 10_000).await;
    holey.receive().await.unwrap();
    holey.ack(&holey.receive().await.unwrap());

    succeed(pulsar.request(Method::PUT, "/admin/v2/namespaces/public/slow")).await;
    let rate =
        json!({"dispatchThrottlingRateInMsg": 1, "dispatchThrottlingRateInByte": -1, "ratePeriodInSecond": 3600});
    succeed(pulsar.request(Method::POST, "/admin/v2/namespaces/public/slow/dispatchRate").json(&rate)).await;
    let starved = subscribe(pulsar, "public/slow/drip", "starved", SubscriptionType::Shared, 100).await;
    for _ in 0..3 {
        burst(pulsar, "public/slow/drip", 10).await;
    }

    succeed(pulsar.request(Method::POST, "/admin/v2/namespaces/public/default/deduplication").json(&true)).await;
    wait_for_subscription(pulsar, "batches", "once").await;
    let kept = subscribe(pulsar, "deduplicated", "kept", SubscriptionType::Shared, 1000).await;
    burst(pulsar, "batches", 100).await;
    vec![stuck, holey, starved, kept]
}

pub fn doctor_names_each_fault(pulsar: &Standalone) {
    let wanted = [
        ("no_permits", "stuck"),
        ("ack_hole", "holey"),
        ("dispatch_stalled", "starved"),
        ("outputs_lost", "public/default/once"),
    ];
    let findings = eventually("doctor has found them all", || {
        let outcome = pulsar.run(&["doctor", "-o", "json"]);
        let findings =
            serde_json::from_str::<Value>(&outcome.stdout).expect(&outcome.stderr)["findings"].as_array()?.clone();
        let is_found =
            |(code, name): &(&str, &str)| findings.iter().any(|it| it["code"] == *code && it["subscription"] == *name);
        (wanted.iter().all(is_found) && outcome.code == Some(3)).then_some(findings)
    });
    let healthy = |it: &&Value| it["subscription"] == "sink" || it["subscription"] == "public/default/widen";
    assert_eq!(findings.iter().find(healthy), None);
}

/// Every topic with its subscriptions, from calls that load nothing, and whether it is loaded.
async fn inventory(pulsar: &Standalone) -> BTreeMap<String, (Vec<String>, bool)> {
    let metrics = succeed(pulsar.request(Method::GET, "/metrics/")).await.text().await.unwrap();
    let mut inventory = BTreeMap::new();
    for namespace in ["default", "slow", "quiet"] {
        for topic in pulsar.get(&format!("/admin/v2/namespaces/public/{namespace}/topics")).await.as_array().unwrap() {
            let topic = topic.as_str().unwrap();
            let stored = pulsar.get(&format!("/admin/v2/{}/internal-info", topic.replace("://", "/"))).await;
            let cursors = stored["cursors"].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
            inventory.insert(topic.to_owned(), (cursors, metrics.contains(&format!("topic=\"{topic}\""))));
        }
    }
    inventory
}

pub async fn every_screen_leaves_the_cluster_as_it_was(pulsar: &Standalone) {
    succeed(pulsar.request(Method::PUT, "/admin/v2/namespaces/public/quiet")).await;
    // Until it is unloaded, the subscription keeps Pulsar from deleting it.
    subscribe(pulsar, "public/quiet/asleep", "later", SubscriptionType::Shared, 1).await.close().await.unwrap();
    burst(pulsar, "public/quiet/asleep", 1).await;
    succeed(pulsar.request(Method::PUT, "/admin/v2/persistent/public/quiet/asleep/unload")).await;
    let before = inventory(pulsar).await;
    assert_eq!(before["persistent://public/quiet/asleep"], (vec!["later".into()], false));

    let mut console = pulsar.console();
    console.expect_row(&["no_permits", "stuck"]);
    console
        .press("2")
        .expect("dispatched")
        .press("4")
        .expect("Topics and functions")
        .press("5")
        .expect("CLUSTER DEFAULT");
    console.press("6").expect("Revisions").press("7").expect_row(&["numbers", "stuck", "no permits"]);
    console.press("/ holey enter p").expect("n0");
    console.press("8").expect("PERMITS").press("9").expect("PRODUCER").press("0").expect("Pulsar-Java");
    console.press("N").expect("public/quiet");
    console.press("3").expect("LAST SEND").press("/ asleep enter").expect("Not loaded by any broker");
    console.press("enter").expect("messages and all").press("n");
    pulsar.run(&["trace", "public/quiet/asleep", "--key", "k"]).failure(1, "no broker has");
    pulsar.run(&["trace", "missing", "--key", "k"]).failure(1, "no stored topic");
    assert_eq!(inventory(pulsar).await, before);

    console.press("enter").expect("messages and all").press("y");
    eventually_async("it is loaded", async || {
        inventory(pulsar).await["persistent://public/quiet/asleep"].1.then_some(())
    })
    .await;
}

pub async fn actions_reach_the_cluster(pulsar: &Standalone) {
    let (topic, name): (TopicName, _) = ("odd + 100%".parse().unwrap(), "a/b +%é");
    subscribe(pulsar, topic.as_str(), name, SubscriptionType::Shared, 1).await.close().await.unwrap();
    let output = pulsar.run(&["functions", "trigger", "--name", "widen", "--trigger-value", "é"]).success();
    assert_eq!(output.split_whitespace().next(), Some("é"));
    let control = pulsar.control().await;
    let backlog = async || control.subscriptions(Some(topic.clone())).await.unwrap().pop().map(|it| it.backlog_entries);
    let mut ids = Vec::new();
    for payload in ["a", "b", "c"] {
        ids.push(control.publish(topic.clone(), None, payload.into()).await.unwrap());
    }
    let moves = [
        CursorMove::Skip(1),
        CursorMove::ToMessage(MessageId::EARLIEST),
        CursorMove::Clear,
        CursorMove::ToTime(jiff::Timestamp::UNIX_EPOCH),
        CursorMove::ToMessage(ids[2]),
    ];
    for (to, left) in moves.into_iter().zip([2, 3, 0, 3, 1]) {
        control.move_cursor(topic.clone(), name.into(), to).await.unwrap();
        assert_eq!(backlog().await, Some(left), "{to:?}");
    }
    assert_eq!(control.subscriptions(Some(topic.clone())).await.unwrap()[0].oldest.as_ref().unwrap().id, ids[2]);

    control.unload_topic(topic.clone()).await.unwrap();
    let is_loaded = async || control.topics().await.unwrap().iter().find(|it| it.name == topic).map(|it| it.loaded);
    assert_eq!(is_loaded().await, Some(false));
    control.delete_subscription(topic.clone(), name.into()).await.unwrap();
    assert_eq!(backlog().await, None);
    control.delete_topic(topic.clone()).await.unwrap();
    assert_eq!(is_loaded().await, None);
    assert_eq!(control.publish(topic, None, "d".into()).await.unwrap_err().kind, ErrorKind::NotFound);
}
