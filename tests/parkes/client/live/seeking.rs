use std::time::Duration;

use parkes::client::{Error, MessageId, Reader};
use parkes::wire::{ServerError, now_ms};

use super::{Broker, number, receive, receive_numbers, send};

/// Two batches, 0 to 2 and 3 to 5, and a time between them.
async fn publish(broker: &Broker, topic: &str) -> (Vec<MessageId>, u64) {
    let producer = broker.producer(topic).await;
    let mut ids = send(&producer, 0..3).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let between = now_ms();
    tokio::time::sleep(Duration::from_millis(5)).await;
    ids.extend(send(&producer, 3..6).await);
    (ids, between)
}

async fn read_to_end(reader: &Reader) -> Vec<u64> {
    let mut numbers = Vec::new();
    while reader.has_message_available().await.unwrap() {
        numbers.push(number(&reader.read().await.unwrap()));
    }
    numbers
}

#[tokio::test]
async fn a_consumer_seeks_by_id_and_by_time() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let consumer = broker.consumer(&topic).subscribe().await.unwrap();
    let (ids, between) = publish(&broker, &topic).await;
    consumer.ack_all(&receive(&consumer, 6).await);

    consumer.seek(MessageId::EARLIEST).await.unwrap();
    assert_eq!(receive_numbers(&consumer, 2).await, [0, 1]);
    consumer.seek_time(between).await.unwrap();
    assert_eq!(receive_numbers(&consumer, 1).await, [3]);
    consumer.seek(MessageId::LATEST).await.unwrap();
    send(&broker.producer(&topic).await, [6]).await;
    assert_eq!(receive_numbers(&consumer, 1).await, [6]);
    consumer.seek(ids[4]).await.unwrap();
    let messages = receive(&consumer, 3).await;
    assert_eq!(messages.iter().map(number).collect::<Vec<_>>(), [4, 5, 6]);
    consumer.ack_all(&messages);
    broker.await_backlog(&topic, 0).await;
    consumer.unsubscribe().await.unwrap();
    assert!(matches!(consumer.receive().await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_reader_starts_where_it_is_told_and_knows_the_end() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let reader = || broker.client.reader(&topic);
    let early = reader().create().await.unwrap();
    assert_eq!(read_to_end(&early).await, [0; 0]);
    let (ids, between) = publish(&broker, &topic).await;
    assert_eq!(read_to_end(&early).await, [0, 1, 2, 3, 4, 5]);

    for (builder, expected) in [
        (reader(), &[][..]),
        (reader().start_at(MessageId::EARLIEST), &[0, 1, 2, 3, 4, 5]),
        (reader().start_at(ids[1]), &[1, 2, 3, 4, 5]),
        (reader().start_after(ids[2]), &[3, 4, 5]),
        (reader().start_at(ids[5]), &[5]),
        (reader().start_after(ids[5]), &[]),
    ] {
        assert_eq!(read_to_end(&builder.create().await.unwrap()).await, expected);
    }
    early.seek_time(between).await.unwrap();
    assert_eq!(read_to_end(&early).await, [3, 4, 5]);
    early.seek(ids[2]).await.unwrap();
    assert_eq!(read_to_end(&early).await, [2, 3, 4, 5]);
    early.seek(MessageId::LATEST).await.unwrap();
    assert_eq!(read_to_end(&early).await, [0; 0]);
}

#[tokio::test]
async fn a_reader_of_existing_topics_creates_none() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let reader = || broker.client.reader(&topic).existing_only(true).start_at(MessageId::EARLIEST).create();
    for _ in 0..2 {
        assert_eq!(reader().await.err().unwrap().code(), Some(ServerError::TopicNotFound));
    }
    send(&broker.producer(&topic).await, [1]).await;
    assert_eq!(read_to_end(&reader().await.unwrap()).await, [1]);
}

#[tokio::test]
async fn a_reader_keeps_its_place_through_broken_connections() {
    let broker = Broker::start();
    let topic = broker.topic("t");
    let _keeps_the_messages = broker.consumer(&topic).subscribe().await.unwrap();
    let producer = broker.client.producer(&topic).batching(None).create().await.unwrap();
    send(&producer, [999]).await;
    let reader = broker.client.reader(&topic).receiver_queue_size(10).create().await.unwrap();
    let other = parkes::client::Client::new(&broker.service_url).unwrap();
    let producer = other.producer(&topic).batching(None).create().await.unwrap();
    broker.cut();
    send(&producer, 0..100).await;
    for expected in 0..100 {
        assert_eq!(number(&reader.read().await.unwrap()), expected);
        if expected % 35 == 0 {
            broker.cut();
        }
    }
}

#[tokio::test]
async fn a_reader_of_a_partitioned_topic_reads_them_all() {
    let broker = Broker::start();
    let topic = broker.partitioned("t", 3).await;
    let ids = send(&broker.client.producer(&topic).batching(None).create().await.unwrap(), 0..9).await;
    let mut numbers =
        read_to_end(&broker.client.reader(&topic).start_at(MessageId::EARLIEST).create().await.unwrap()).await;
    numbers.sort();
    assert_eq!(numbers, (0..9).collect::<Vec<_>>());
    assert!(matches!(broker.client.reader(&topic).start_at(ids[0]).create().await, Err(Error::Invalid(_))));
}
