use std::collections::BTreeMap;
use std::time::Duration;

use parkes::client::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use parkes::client::{Batching, Consumer, ConsumerConfig, DeadLetter, Outgoing, SendGroup, TopicSelector};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Broker, number, receive, receive_numbers, send};
use crate::support::eventually_async;

const SOON: Duration = Duration::from_millis(50);

#[tokio::test]
async fn the_next_consumer_gets_only_what_was_not_acked() {
    let broker = Broker::start();
    for (name, cumulative, left) in [("single", false, &[0, 1, 3, 4, 5][..]), ("cumulative", true, &[3, 4, 5])] {
        let topic = broker.topic(name);
        let first = broker.consumer(&topic).ack_grouping_time(Duration::from_secs(3600)).subscribe().await.unwrap();
        send(&broker.producer(&topic).await, 0..6).await;
        let messages = receive(&first, 6).await;
        if cumulative {
            first.ack_cumulative(&messages[2]).unwrap()
        } else {
            first.ack(&messages[2])
        }
        first.close().await.unwrap();

        let second = broker.consumer(&topic).ack_receipts(true).subscribe().await.unwrap();
        let messages = receive(&second, left.len()).await;
        assert_eq!(messages.iter().map(number).collect::<Vec<_>>(), left);
        second.ack_all(&messages);
        second.flush_acks().await.unwrap();
        broker.await_backlog(&topic, 0).await;
    }
}

#[tokio::test]
async fn broken_connections_lose_no_ack_and_repeat_no_acked_message() {
    let broker = Broker::start();
    for kind in [Exclusive, Shared] {
        let topic = broker.topic(kind.as_str_name());
        let builder = broker.consumer(&topic).subscription_type(kind).receiver_queue_size(50);
        let consumer = builder.ack_grouping_max_size(40).subscribe().await.unwrap();
        let batching = Batching { max_messages: 9, ..Batching::default() };
        send(&broker.client.producer(&topic).batching(batching).create().await.unwrap(), 0..600).await;
        let mut numbers = Vec::new();
        for count in 1..=600 {
            let message = receive(&consumer, 1).await.remove(0);
            numbers.push(number(&message));
            consumer.ack(&message);
            if count % 160 == 0 {
                broker.cut();
            }
        }
        numbers.sort();
        assert_eq!(numbers, (0..600).collect::<Vec<_>>());
        broker.await_backlog(&topic, 0).await;
    }
}

#[tokio::test]
async fn a_nack_or_a_missing_ack_brings_a_message_back() {
    let broker = Broker::start();
    for (kind, nack) in [(Shared, true), (Shared, false), (Exclusive, true), (Exclusive, false)] {
        let topic = broker.topic(&format!("{kind:?}-{nack}"));
        let builder = broker.consumer(&topic).subscription_type(kind);
        let consumer =
            if nack { builder.nack_delay(SOON) } else { builder.ack_timeout(SOON) }.subscribe().await.unwrap();
        send(&broker.producer(&topic).await, 0..3).await;
        let messages = receive(&consumer, 3).await;
        consumer.ack_all([&messages[0], &messages[2]]);
        if nack {
            consumer.nack(&messages[1]);
        }
        let again = receive(&consumer, 1).await.remove(0);
        assert_eq!((number(&again), again.redelivery_count()), (1, u32::from(kind == Shared)));
        consumer.ack(&again);
        broker.await_backlog(&topic, 0).await;
    }
}

#[tokio::test]
async fn a_message_that_keeps_failing_moves_to_the_dead_letter_topic() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let builder = broker.consumer(&topic).subscription_type(Shared).nack_delay(SOON);
    let consumer =
        builder.dead_letter(DeadLetter { max_redeliver_count: 2, ..DeadLetter::default() }).subscribe().await.unwrap();
    let id = broker.producer(&topic).await.send(Outgoing::new(b"1").key("k").properties(&[("p", "q")])).await.unwrap();
    for count in 0..=2 {
        let message = receive(&consumer, 1).await.remove(0);
        assert_eq!(message.redelivery_count(), count);
        consumer.nack(&message);
    }
    broker.await_backlog(&topic, 0).await;

    // Its subscription was made with the topic, so starting from the latest still finds it.
    let dead = broker.client.consumer().topic(format!("{topic}-s-DLQ")).subscription("s").subscribe().await.unwrap();
    let message = receive(&dead, 1).await.remove(0);
    let (origin, id) = (format!("persistent://public/default/{topic}"), id.to_string());
    assert_eq!((number(&message), message.key()), (1, Some("k")));
    assert_eq!(
        message.properties().collect::<Vec<_>>(),
        [("p", "q"), ("REAL_TOPIC", &origin), ("ORIGIN_MESSAGE_ID", &id)]
    );
}

#[tokio::test]
async fn key_shared_keeps_each_key_with_one_consumer_in_order() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let subscribe =
        async |name| broker.consumer(&topic).subscription_type(KeyShared).name(name).subscribe().await.unwrap();
    let consumers = [subscribe("a").await, subscribe("b").await];
    let batching = Batching { key_based: true, ..Batching::default() };
    let (producer, mut group) =
        (broker.client.producer(&topic).batching(batching).create().await.unwrap(), SendGroup::new());
    for number in 0..300 {
        let (payload, key) = (number.to_string(), format!("key-{}", number % 30));
        producer.enqueue(&mut group, Outgoing::new(payload.as_bytes()).key(&key)).await.unwrap();
    }
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..300 {
        let (owner, message) = tokio::select! {
            messages = receive(&consumers[0], 1) => (0, messages[0].clone()),
            messages = receive(&consumers[1], 1) => (1, messages[0].clone()),
        };
        seen.entry((number(&message) % 30, owner)).or_default().push(number(&message));
    }
    assert_eq!(seen.len(), 30);
    assert!(
        seen.values().all(|numbers| numbers.is_sorted())
            && [0, 1].iter().all(|one| seen.keys().any(|key| key.1 == *one))
    );
}

#[tokio::test]
async fn a_pattern_follows_topics_as_they_come_and_go() {
    let broker = Broker::start();
    let old = broker.partitioned("in-old", 2).await;
    let builder = broker.client.consumer().topics_pattern(broker.topic("in-.*")).subscription("s");
    let consumer = builder.discovery_interval(SOON).subscribe().await.unwrap();
    let new = broker.topic("in-new");
    for (number, topic) in (0..).zip([&broker.topic("other"), &old, &new]) {
        let producer = broker.producer(topic).await;
        send(&producer, [number]).await;
        producer.close().await.unwrap();
    }
    let mut numbers = receive_numbers(&consumer, 2).await;
    numbers.sort();
    assert_eq!((numbers, consumer.topics().len()), (vec![1, 2], 3));

    broker.topic_admin(Method::DELETE, format!("{new}?force=true"), Value::Null).await;
    eventually_async("the deleted topic is let go", async || (consumer.topics().len() == 2).then_some(())).await;
}

#[tokio::test]
async fn regional_consumers_get_their_own_topics_and_stand_in_for_each_other() {
    let broker = Broker::start();
    let (us, eu) = (broker.topic("events-us-east-1"), broker.partitioned("events-eu-west-1", 2).await);
    let base = || {
        let builder = broker.client.consumer().topics_pattern(broker.topic("events-.*")).subscription("s");
        builder.subscription_type(Failover).priority_level(1).discovery_interval(SOON)
    };
    // The US topic does not exist yet, so its priorities are set on discovery.
    let in_us = base().topic_configuration(us.as_str(), |topic| topic.priority_level(0)).subscribe().await.unwrap();
    let in_eu = base().topic_configuration_builder(TopicSelector::Pattern(".*-eu-.*".into())).priority_level(0).build();
    let in_eu = in_eu.subscribe().await.unwrap();
    let (to_us, to_eu) =
        (broker.producer(&us).await, broker.client.producer(&eu).batching(None).create().await.unwrap());
    let has_all = async |consumer: &Consumer| consumer.last_message_id(&us).await.is_ok();
    eventually_async("both have the new topic", async || {
        (has_all(&in_us).await && has_all(&in_eu).await).then_some(())
    })
    .await;

    let expect = async |consumer: &Consumer, expected: &[u64]| {
        let messages = receive(consumer, expected.len()).await;
        let mut numbers: Vec<_> = messages.iter().map(number).collect();
        numbers.sort();
        assert_eq!(numbers, expected);
        consumer.ack_all(&messages);
    };
    send(&to_us, [1, 2]).await;
    send(&to_eu, [3, 4]).await;
    expect(&in_us, &[1, 2]).await;
    expect(&in_eu, &[3, 4]).await;
    in_eu.close().await.unwrap();
    send(&to_eu, [5, 6]).await;
    expect(&in_us, &[5, 6]).await;

    let written = json!({
        "topics": [us, eu], "subscription": "s", "subscription_type": "Failover", "priority_level": 2,
        "topic_configurations": [{ "topic": eu, "priority_level": 0 }, { "pattern": ".*", "priority_level": 3 }],
    });
    let config: ConsumerConfig = serde_json::from_value(written).unwrap();
    in_us.flush_acks().await.unwrap();
    let back_in_eu = broker.client.consumer().config(config).subscribe().await.unwrap();
    send(&to_eu, [7, 8]).await;
    expect(&back_in_eu, &[7, 8]).await;
}

#[tokio::test]
async fn a_non_persistent_topic_delivers_to_who_is_there() {
    let broker = Broker::start();
    let topic = format!("non-persistent://public/default/{}", broker.topic("t"));
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    let reader = broker.client.reader(&topic).create().await.unwrap();
    let producer = broker.producer(&topic).await;
    for expected in 0..3 {
        send(&producer, [expected]).await;
        assert_eq!(number(&reader.read().await.unwrap()), expected);
        let messages = receive(&consumer, 1).await;
        assert_eq!(number(&messages[0]), expected);
        consumer.ack_all(&messages);
    }
}
