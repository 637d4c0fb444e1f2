use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parkes::client::{Batching, Error, MessageId, Outgoing, Routing, Schema, SendGroup};
use parkes::wire::{ServerError, proto};
use reqwest::Method;

use super::{Broker, number, receive, receive_numbers, send};
use crate::support::eventually_async;

#[tokio::test]
async fn every_field_of_a_message_arrives_batched_or_not() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    for (name, batching) in [("batched", Some(Batching::default())), ("single", None)] {
        let producer = broker.client.producer(&topic).name(name).batching(batching).create().await.unwrap();
        let properties = [("é", "ü"), ("empty", "")];
        let full = Outgoing::new(b"\xff\0").key("ключ").properties(&properties).sequence_id(41);
        let id = producer.send(Outgoing { ordering_key: Some(b"\x80"), event_time: Some(12), ..full }).await.unwrap();
        producer.send(Outgoing { null_value: true, ..Outgoing::default() }).await.unwrap();

        let [full, null] = &receive(&consumer, 2).await[..] else { unreachable!() };
        assert_eq!((full.id(), full.payload(), full.key()), (id, &b"\xff\0"[..], Some("ключ")));
        assert_eq!((full.ordering_key(), full.event_time(), full.sequence_id()), (Some(&b"\x80"[..]), Some(12), 41));
        assert_eq!((full.properties().collect::<Vec<_>>(), full.producer_name()), (properties.into(), name));
        assert_eq!((full.is_null(), null.is_null(), null.key(), null.sequence_id()), (false, true, None, 42));
    }
}

#[tokio::test]
async fn each_routing_mode_picks_its_partitions() {
    let broker = Broker::start();
    let topic = broker.partitioned("t", 3).await;
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    let custom = Routing::Custom(Arc::new(|message, partitions| u32::from(message.payload[0] % 2) * (partitions - 1)));
    let mut used = Vec::new();
    for routing in [Routing::RoundRobin, Routing::SinglePartition, custom] {
        send(&broker.client.producer(&topic).routing(routing).batching(None).create().await.unwrap(), 0..6).await;
        let messages = receive(&consumer, 6).await;
        used.push(
            messages.iter().filter_map(|message| message.topic_name().partition_index()).collect::<BTreeSet<_>>(),
        );
    }
    assert_eq!((&used[0], used[1].len(), &used[2]), (&[0, 1, 2].into(), 1, &[0, 2].into()));
}

#[tokio::test]
async fn added_partitions_are_found_by_both_sides() {
    let (broker, soon) = (Broker::start(), Duration::from_millis(100));
    let topic = broker.partitioned("t", 1).await;
    let consumer =
        broker.client.consumer().topic(&topic).subscription("s").discovery_interval(soon).subscribe().await.unwrap();
    let producer = broker.client.producer(&topic).partition_refresh(soon).create().await.unwrap();
    let to_second = Outgoing { partition: Some(1), ..Outgoing::new(b"7") };
    assert!(matches!(producer.send(to_second).await, Err(Error::Invalid(_))));
    broker.topic_admin(Method::POST, format!("{topic}/partitions"), 2.into()).await;
    eventually_async("the producer has two partitions", async || (producer.partition_count() == 2).then_some(())).await;
    producer.send(to_second).await.unwrap();
    assert_eq!(receive_numbers(&consumer, 1).await, [7]);
}

#[tokio::test]
async fn with_deduplication_broken_connections_lose_and_repeat_nothing() {
    let broker = Broker::start();
    let topic = broker.deduplicated().await;
    let batching = Batching { max_messages: 7, ..Batching::default() };
    let producer = broker.client.producer(&topic).name("p").batching(batching).create().await.unwrap();
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    let (mut group, mut random) = (SendGroup::new(), fastrand::Rng::with_seed(5));
    for round in 0..5 {
        send(&producer, [round * 1000]).await;
        for number in round * 1000 + 1..(round + 1) * 1000 {
            producer.enqueue(&mut group, Outgoing::new(number.to_string().as_bytes())).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..4))).await;
        broker.cut();
    }
    group.confirmed().await.unwrap();
    send(&producer, [5000]).await;
    for expected in 0..=5000 {
        let message = receive(&consumer, 1).await.remove(0);
        assert_eq!(number(&message), expected);
        consumer.ack(&message);
    }
}

#[tokio::test]
async fn a_named_producer_goes_on_from_its_last_sequence_id() {
    let broker = Broker::start();
    let topic = broker.deduplicated().await;
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    let named = || broker.client.producer(&topic).name("p").create();
    let first = named().await.unwrap();
    assert_eq!(named().await.err().unwrap().code(), Some(ServerError::ProducerBusy));
    send(&first, 0..3).await;
    first.close().await.unwrap();

    let second = named().await.unwrap();
    assert_eq!(second.last_sequence_id(0), Some(2));
    // In one batch, the repeat would take the new message with it.
    let (mut group, replay) = (SendGroup::new(), [Outgoing::new(b"2").sequence_id(2), Outgoing::new(b"3")]);
    second.enqueue_all(&mut group, replay).await.unwrap();
    group.confirmed().await.unwrap();
    assert_eq!(group.results()[0].as_ref().unwrap(), &MessageId::EARLIEST);
    assert_eq!(receive_numbers(&consumer, 4).await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn an_oversized_message_needs_chunking() {
    let broker = Broker::start();
    let (topic, payload) = (broker.topic("t"), vec![7; 11 << 20]);
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    assert!(matches!(broker.producer(&topic).await.send(Outgoing::new(&payload)).await, Err(Error::TooLarge { .. })));
    assert!(matches!(broker.client.producer(&topic).chunking(true).create().await, Err(Error::Invalid(_))));

    let producer = broker.client.producer(&topic).chunking(true).batching(None).create().await.unwrap();
    let id = producer.send(Outgoing::new(&payload)).await.unwrap();
    let message = receive(&consumer, 1).await.remove(0);
    assert!(message.payload() == payload && message.id() == id);
    broker.await_backlog(&topic, 3).await;
    consumer.ack(&message);
    broker.await_backlog(&topic, 0).await;
}

#[tokio::test]
async fn a_schema_is_registered_and_found_by_a_messages_version() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let of_type = |kind: proto::schema::Type| Schema { r#type: kind.into(), ..Schema::default() };
    let consumer = broker.consumer(&topic).schema(of_type(proto::schema::Type::String)).subscribe().await.unwrap();
    send(&broker.client.producer(&topic).schema(of_type(proto::schema::Type::String)).create().await.unwrap(), [1])
        .await;
    let message = receive(&consumer, 1).await.remove(0);
    let found = broker.client.schema(&topic, Some(message.schema_version().unwrap())).await.unwrap().unwrap();
    assert_eq!(found.r#type(), proto::schema::Type::String);
    assert_eq!(broker.client.schema(&broker.topic("none"), None).await.unwrap(), None);
    let other = broker.client.producer(&topic).schema(of_type(proto::schema::Type::Int64)).create().await;
    assert_eq!(other.err().unwrap().code(), Some(ServerError::IncompatibleSchema));
}
