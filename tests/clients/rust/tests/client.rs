//! The `pulsar` crate speaks an old protocol version and sends short topic names as typed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{TryStream, TryStreamExt};
use pulsar::consumer::{InitialPosition, Message};
use pulsar::{Consumer, ConsumerBuilder, ConsumerOptions, ProducerOptions, Pulsar, SubType, TokioExecutor};

struct Fixture {
    client: Pulsar<TokioExecutor>,
    topic: String,
}

impl Fixture {
    async fn open(name: &str) -> Self {
        let client = Pulsar::builder(std::env::var("PULSAR_URL").unwrap(), TokioExecutor).build().await.unwrap();
        Self {
            client,
            topic: format!("rust-{name}-{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos()),
        }
    }

    fn consumer(&self, kind: SubType) -> ConsumerBuilder<TokioExecutor> {
        let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
        let builder = self.client.consumer().with_topic(&self.topic).with_subscription("s");
        builder.with_subscription_type(kind).with_options(options)
    }

    async fn subscribe(&self, kind: SubType) -> Consumer<String, TokioExecutor> {
        self.consumer(kind).build().await.unwrap()
    }

    async fn publish(&self, count: usize, batch_size: Option<u32>) {
        let options = ProducerOptions { batch_size, block_queue_if_full: true, ..Default::default() };
        let mut producer = self.client.producer().with_topic(&self.topic).with_options(options).build().await.unwrap();
        let mut receipts = Vec::new();
        for n in 0..count {
            receipts.push(producer.send_non_blocking(n.to_string()).await.unwrap());
        }
        futures::future::try_join_all(receipts).await.unwrap();
    }
}

async fn expect<S>(stream: &mut S, number: usize) -> Message<String>
where
    S: TryStream<Ok = Message<String>, Error = pulsar::Error> + Unpin,
{
    let message = tokio::time::timeout(Duration::from_secs(30), stream.try_next()).await.unwrap().unwrap().unwrap();
    assert_eq!(message.deserialize().unwrap(), number.to_string());
    message
}

#[tokio::test]
async fn each_type_gets_batches_in_order() {
    for kind in [SubType::Exclusive, SubType::Failover, SubType::Shared, SubType::KeyShared] {
        let fixture = Fixture::open("types").await;
        let mut consumer = fixture.subscribe(kind).await;
        fixture.publish(1500, Some(50)).await;
        for n in 0..1500 {
            expect(&mut consumer, n).await;
        }
    }
}

#[tokio::test]
async fn a_nack_brings_back_only_its_message() {
    let fixture = Fixture::open("nack").await;
    let mut consumer = fixture.subscribe(SubType::Shared).await;
    fixture.publish(2, None).await;
    expect(&mut consumer, 0).await;
    let second = expect(&mut consumer, 1).await;
    consumer.nack(&second).await.unwrap();
    expect(&mut consumer, 1).await;
}

#[tokio::test]
async fn a_reader_starts_at_the_earliest() {
    let fixture = Fixture::open("reader").await;
    fixture.publish(3, None).await;
    let mut reader = fixture.consumer(SubType::Exclusive).into_reader::<String>().await.unwrap();
    expect(&mut reader, 0).await;
    expect(&mut reader, 1).await;
    let last = expect(&mut reader, 2).await;
    assert_eq!(reader.get_last_message_id().await.unwrap().entry_id, last.message_id().entry_id);
}

#[tokio::test]
async fn consumer_stats_show_the_backlog() {
    let fixture = Fixture::open("stats").await;
    let mut consumer = fixture.subscribe(SubType::Shared).await;
    fixture.publish(2, None).await;
    expect(&mut consumer, 0).await;
    expect(&mut consumer, 1).await;
    let stats = consumer.get_stats().await.unwrap().remove(0);
    assert_eq!((stats.msg_backlog, stats.unacked_messages), (Some(2), Some(2)));
}
