//! A function's subscription: opening it for an instance, skipping its backlog, and deleting it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::parcel::Consumers;
use crate::client::{self, Consumer, ConsumerConfig, InitialPosition, MessageId, SubscriptionType};
use crate::function::{FunctionName, Guarantee, InputSpec, SubscriptionPosition};
use crate::worker::deployment::Definition;
use crate::worker::runtime::Schemas;
use crate::worker::{Environment, Error, Result};

/// A lone instance fetches far ahead. Several fetch less, so that a backlog is shared among them.
const RECEIVER_QUEUE_ALONE: u32 = 10_000;
const RECEIVER_QUEUE_SHARED: u32 = 1000;
const VISIT_PATIENCE: Duration = Duration::from_secs(10);

/// The metadata by which Pulsar's tools recognise a function's producers and consumers.
pub fn metadata(name: &FunctionName, instance: u32) -> BTreeMap<String, String> {
    let pairs =
        [("application", "pulsar-function".into()), ("id", name.to_string()), ("instance_id", instance.to_string())];
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn consumer_config(definition: &Definition, instance: u32, topic: &str, spec: &InputSpec) -> ConsumerConfig {
    let (name, config) = (&definition.function.name, &definition.config);
    let default_queue = if config.parallelism() == 1 { RECEIVER_QUEUE_ALONE } else { RECEIVER_QUEUE_SHARED };
    let is_earliest = config.subscription_position == Some(SubscriptionPosition::Earliest);
    ConsumerConfig {
        topics: (!spec.is_pattern()).then(|| topic.to_owned()).into_iter().collect(),
        topics_pattern: spec.is_pattern().then(|| topic.to_owned()),
        subscription: config.subscription(),
        subscription_type: config.subscription_type(),
        initial_position: if is_earliest { InitialPosition::Earliest } else { InitialPosition::Latest },
        name: Some(format!("{name}-{instance}")),
        properties: spec.consumer_properties.clone().into_iter().flatten().chain(metadata(name, instance)).collect(),
        receiver_queue_size: spec.receiver_queue_size.unwrap_or(default_queue),
        max_total_receiver_queue_bytes: 64 << 20,
        first_fetch: 16,
        ack_receipts: matches!(config.guarantee(), Guarantee::AtMostOnce | Guarantee::EffectivelyOnce),
        ..ConsumerConfig::default()
    }
}

pub async fn subscribe(
    environment: &Environment,
    definition: &Definition,
    instance: u32,
    schemas: &Schemas,
) -> Result<Consumers> {
    let consumers = definition.config.specs().zip(&schemas.inputs).map(|((topic, spec), schema)| {
        let mut config = consumer_config(definition, instance, topic, spec);
        config.schema = schema.as_deref().cloned();
        if environment.is_local_run && definition.config.guarantee() == Guarantee::EffectivelyOnce {
            // No other process could see this one's positions.
            config.subscription_type = SubscriptionType::Exclusive;
        }
        environment.client.consumer().config(config).subscribe()
    });
    Ok(try_join_all(consumers).await?.into())
}

pub async fn unsubscribe(environment: &Environment, definition: &Definition) -> Result<()> {
    visit(environment, definition, |consumer| async move { consumer.unsubscribe().await }).await
}

pub async fn skip_backlog(environment: &Environment, definition: &Definition) -> Result<()> {
    let skip = |consumer: Consumer| async move { consumer.seek(MessageId::LATEST).await.and(consumer.close().await) };
    visit(environment, definition, skip).await
}

/// Acts on the subscription to each input, while no instance runs.
async fn visit<F: Future<Output = client::Result<()>>>(
    environment: &Environment,
    definition: &Definition,
    action: impl Fn(Consumer) -> F,
) -> Result<()> {
    let visit_all = async {
        for (topic, spec) in definition.config.specs() {
            let config = consumer_config(definition, 0, topic, spec);
            action(environment.client.consumer().config(config).subscribe().await?).await?;
        }
        Ok(())
    };
    let late = |_| Error::Timeout(format!("the broker did not answer within {VISIT_PATIENCE:?}"));
    timeout(VISIT_PATIENCE, visit_all).await.map_err(late)?
}
