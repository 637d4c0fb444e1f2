//! Events, tails and traces on a real Pulsar.

use std::collections::{BTreeMap, BTreeSet};

use parkes::client::{Outgoing, SendGroup, SubscriptionType, TopicName};
use parkes::control::cluster::CursorMove;
use parkes::control::traffic::{Content, Query};
use parkes::control::{Cluster, ErrorKind, Traffic};
use reqwest::Method;
use serde_json::Value;

use super::looking::{burst, subscribe};
use super::standalone::{Standalone, TOPICS, succeed};
use crate::support::{eventually, eventually_async};

fn events(pulsar: &Standalone, filter: &str) -> Vec<Value> {
    let lines = pulsar.run(&["events", "-o", "json", "--filter", filter]).success();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub async fn events_count_every_message_once(pulsar: &Standalone) {
    let singly = subscribe(pulsar, "counted", "singly", SubscriptionType::Shared, 1000).await;
    let at_once = subscribe(pulsar, "counted", "at-once", SubscriptionType::Exclusive, 1000).await;
    for count in [1, 60, 39] {
        burst(pulsar, "counted", count).await;
    }
    for number in 0..100 {
        let (message, same) = (singly.receive().await.unwrap(), at_once.receive().await.unwrap());
        singly.ack(&message);
        // Some acks end inside a batch.
        if number % 33 == 0 {
            at_once.ack_cumulative(&same).unwrap();
            tokio::try_join!(singly.flush_acks(), at_once.flush_acks()).unwrap();
        }
    }
    tokio::try_join!(singly.close(), at_once.close()).unwrap();

    let all = eventually("the consumers have closed", || {
        Some(events(pulsar, "topic == counted"))
            .filter(|all| all.iter().filter(|it| it["kind"] == "consumer_closed").count() == 2)
    });
    let mut counts = BTreeMap::new();
    for event in all.iter().filter(|event| event["count"] != 0) {
        let key = format!("{} {}", event["kind"].as_str().unwrap(), event["subscription"].as_str().unwrap_or("-"));
        *counts.entry(key).or_insert(0) += event["count"].as_u64().unwrap();
    }
    let kinds = ["acked at-once", "acked singly", "dispatched at-once", "dispatched singly", "produced -"];
    assert_eq!(counts, kinds.map(|kind| (format!("message_{kind}"), 100)).into());

    let wrong = pulsar.parkes.write("wrong.token", "a guess");
    pulsar.run(&["events", "--events-token-file", wrong.to_str().unwrap()]).failure(1, "refuses the token");
}

pub fn a_trace_goes_through_the_function(pulsar: &Standalone) {
    eventually("the output has been acked", || {
        let trace = pulsar.json(&["trace", "numbers", "--key", "n1"]);
        let steps = trace["steps"].as_array().unwrap().iter();
        let ends =
            steps.filter(|step| step["kind"] == "message_acked").map(|step| step["subscription"].as_str().unwrap());
        ends.collect::<BTreeSet<_>>().is_superset(&["public/default/widen", "sink"].into()).then_some(())
    });
}

pub async fn a_reader_tails_without_the_interceptor(pulsar: &Standalone) {
    let control = pulsar.control().await;
    assert!(control.events(Query::default()).await.unwrap_err().reason.contains("--events-token-file"));
    let query = Query { filter: "topic == numbers".into(), ..Query::default() };
    let event =
        eventually_async("a message is tailed", async || control.events(query.clone()).await.unwrap().events.pop())
            .await;
    let entry = control.entry("numbers".into(), event.message_id.unwrap()).await.unwrap();
    assert_eq!(entry.messages[0].content, Content::Text(entry.messages[0].key.clone().unwrap()));
    let missing = Query { filter: "topic == missing".into(), ..query };
    assert_eq!(control.events(missing).await.unwrap_err().kind, ErrorKind::NotFound);
}

pub async fn duplicates_and_redeliveries_are_events(pulsar: &Standalone) {
    let consumer = subscribe(pulsar, "again", "retries", SubscriptionType::Shared, 10).await;
    let producer = async || pulsar.client.producer("again").name("till").batching(None).create().await.unwrap();
    for _ in 0..2 {
        let producer = producer().await;
        producer.send(Outgoing::new(b"once").sequence_id(5)).await.unwrap();
        producer.close().await.unwrap();
    }
    consumer.receive().await.unwrap();
    consumer.redeliver_unacked();
    consumer.ack(&consumer.receive().await.unwrap());
    consumer.close().await.unwrap();

    let all = eventually("the consumer has closed", || {
        Some(events(pulsar, "topic == again")).filter(|all| all.iter().any(|it| it["kind"] == "consumer_closed"))
    });
    let count = |kind| all.iter().filter(|it| it["kind"] == kind).map(|it| it["count"].as_u64().unwrap()).sum::<u64>();
    let kinds =
        ["message_produced", "duplicate_dropped", "redelivery_requested", "message_dispatched", "message_acked"];
    assert_eq!(kinds.map(count), [1, 1, 1, 2, 1], "{all:#?}");
}

pub async fn a_search_covers_each_loaded_partition(pulsar: &Standalone) {
    succeed(pulsar.request(Method::PUT, &format!("{TOPICS}/split/partitions")).json(&2)).await;
    subscribe(pulsar, "split", "keeps", SubscriptionType::Shared, 1).await.close().await.unwrap();
    // Each has more entries than a whole search opens.
    for partition in 0..2 {
        let producer = pulsar.client.producer(format!("split-partition-{partition}")).batching(None);
        let (producer, mut group) = (producer.create().await.unwrap(), SendGroup::default());
        for key in std::iter::repeat_n("older", 1100).chain(["newest"]) {
            producer.enqueue(&mut group, Outgoing::new(b"x").key(key)).await.unwrap();
        }
        producer.close().await.unwrap();
    }
    let found = pulsar.json(&["trace", "split", "--key", "newest"]);
    assert_eq!(found["messages"].as_array().unwrap().len(), 2, "{found}");

    let (control, second) = (pulsar.control().await, "split-partition-1".parse::<TopicName>().unwrap());
    control.move_cursor(second.clone(), "keeps".into(), CursorMove::Clear).await.unwrap();
    control.publish(second.clone(), None, "by hand".into()).await.unwrap();
    let subscriptions = control.subscriptions(Some("split".parse().unwrap())).await.unwrap();
    assert_eq!(subscriptions.iter().map(|it| it.backlog_entries).collect::<Vec<_>>(), [1101, 1]);
    control.unload_topic(second).await.unwrap();
    pulsar.run(&["trace", "split", "--id", "999999:0"]).failure(1, "Not loaded, so left out: 1 partition.");
    succeed(pulsar.request(Method::DELETE, &format!("{TOPICS}/split/partitions?force=true"))).await;
}
