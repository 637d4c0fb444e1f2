//! Creates a run's producers and consumers, and clears them away.

use futures_util::future::try_join_all;

use super::report::Report;
use super::{Arguments, load, numbered};
use crate::cli::Result;
use crate::client::{
    self, Batching, ClientBuilder, Consumer, ConsumerConfig, Producer, ProducerConfig, SubscriptionType,
};

pub async fn run(arguments: &Arguments, client: impl Fn() -> ClientBuilder, show_progress: bool) -> Result<Report> {
    let is_kept = arguments.subscription.is_some();
    let name = arguments.subscription.clone().unwrap_or_else(|| format!("perf-{:08x}", fastrand::u32(..)));
    let mut subscriptions: Vec<Vec<Consumer>> = Vec::new();
    let measure = async {
        for subscription in numbered(&name, arguments.subscriptions) {
            let config = ConsumerConfig { subscription, ..consumer_config(arguments) };
            let subscribe = async || client().build()?.consumer().config(config.clone()).subscribe().await;
            if arguments.consumers > 0 {
                let consumers = subscriptions.push_mut(Vec::new());
                for _ in 0..arguments.consumers {
                    consumers.push(subscribe().await?);
                }
            } else if is_kept {
                subscribe().await?.close().await?;
            }
        }
        let client = client().build()?;
        let create = |topic| client.producer(topic).config(producer_config(arguments)).create();
        let producers = try_join_all(arguments.topic_names().into_iter().map(create)).await?;
        let report = load::measure(arguments, &producers, &subscriptions, show_progress).await?;
        try_join_all(producers.iter().map(Producer::close)).await?;
        Ok(report)
    };
    let report = measure.await;
    if let Err(error) = try_join_all(subscriptions.iter().map(|consumers| leave(consumers, is_kept))).await {
        tracing::warn!(subscription = name, %error, "could not leave the subscription");
    }
    report
}

async fn leave(consumers: &[Consumer], is_kept: bool) -> client::Result<()> {
    let Some((last, others)) = consumers.split_last() else { return Ok(()) };
    try_join_all(others.iter().map(Consumer::close)).await?;
    if is_kept { last.close().await } else { last.unsubscribe().await }
}

fn consumer_config(arguments: &Arguments) -> ConsumerConfig {
    let mut config = ConsumerConfig {
        topics: arguments.topic_names(),
        subscription_type: arguments.subscription_type,
        receiver_queue_size: arguments.receiver_queue_size,
        max_total_receiver_queue_size: u32::MAX,
        ..ConsumerConfig::default()
    };
    arguments.acks.apply(&mut config);
    config
}

fn producer_config(arguments: &Arguments) -> ProducerConfig {
    let batching = Batching {
        max_messages: arguments.batch.get() as usize,
        max_bytes: usize::MAX,
        key_based: arguments.subscription_type == SubscriptionType::KeyShared && arguments.keys > 0,
        ..Batching::default()
    };
    ProducerConfig {
        compression: arguments.compression_type,
        batching: (batching.max_messages > 1).then_some(batching),
        chunking: arguments.chunking,
        max_pending_messages: usize::MAX,
        max_pending_bytes: usize::MAX,
        send_timeout: Some(arguments.broker.timeout),
        ..ProducerConfig::default()
    }
}
