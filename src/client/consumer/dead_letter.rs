//! Moves messages that were redelivered too often to their dead-letter topic.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tokio::time::Instant;

use super::{ConsumerConfig, Message, Shared};
use crate::client::session::until;
use crate::client::{Client, Outgoing, Producer, Result, SendGroup};
use crate::wire::TopicName;

/// The properties that say where a moved message came from, as the Java client names them.
const ORIGIN_TOPIC: &str = "REAL_TOPIC";
const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";

fn configured_topic(config: &ConsumerConfig) -> Option<&str> {
    config.dead_letter.as_ref()?.topic.as_deref()
}

fn suffix(config: &ConsumerConfig) -> String {
    format!("-{}-DLQ", config.subscription.replace('/', "-"))
}

/// Whether the consumer itself moves messages to `topic`, which its pattern must then leave alone.
pub fn is_own(config: &ConsumerConfig, topic: &TopicName) -> bool {
    match configured_topic(config) {
        Some(name) => TopicName::parse(name).is_ok_and(|name| name == topic.base()),
        None => config.dead_letter.is_some() && topic.base().as_str().ends_with(&suffix(config)),
    }
}

pub async fn run(shared: Arc<Shared>, client: Client) {
    let mut mover = Mover { shared: &shared, client, producers: HashMap::new() };
    loop {
        let take = || Some(shared.state.lock().take_dead()).filter(|messages| !messages.is_empty());
        let messages = until(&shared.arrived, take).await;
        let mut moves = Vec::new();
        for message in messages {
            moves.push((message.ack_id, mover.enqueue(&message).await));
        }
        for (id, sending) in moves {
            let moved = async { sending?.confirmed().await }.await;
            if moved.is_err() {
                // A producer may have been refused for good, and a new one may not be.
                mover.producers.clear();
            }
            shared.with_source(id.source, |source, _| match moved {
                Ok(()) => source.ack(id, Instant::now()),
                Err(error) => {
                    tracing::warn!(topic = %source.topic, %error, "cannot move a message to the dead-letter topic yet");
                    source.redeliver_after(id, shared.config.nack_delay, Instant::now());
                }
            });
        }
    }
}

struct Mover<'a> {
    shared: &'a Shared,
    client: Client,
    producers: HashMap<TopicName, Producer>,
}

impl Mover<'_> {
    async fn enqueue(&mut self, message: &Message) -> Result<SendGroup> {
        message.check_readable()?;
        let (topic, id) = (message.topic.base(), message.id().to_string());
        let mut properties: Vec<_> =
            message.properties().filter(|(key, _)| ![ORIGIN_TOPIC, ORIGIN_ID].contains(key)).collect();
        properties.extend([(ORIGIN_TOPIC, topic.as_str()), (ORIGIN_ID, &id)]);
        let outgoing = Outgoing {
            null_value: message.is_null(),
            key: message.key(),
            key_is_base64: message.key_is_base64(),
            ordering_key: message.ordering_key(),
            properties: &properties,
            event_time: message.event_time(),
            ..Outgoing::new(message.payload())
        };
        let mut group = SendGroup::new();
        self.producer(&topic).await?.enqueue(&mut group, outgoing).await?;
        Ok(group)
    }

    async fn producer(&mut self, origin: &TopicName) -> Result<&Producer> {
        let config = &self.shared.config;
        let vacancy = match self.producers.entry(origin.clone()) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacancy) => vacancy,
        };
        let topic = configured_topic(config).map_or_else(|| format!("{origin}{}", suffix(config)), String::from);
        let subscription = config.dead_letter.as_ref().and_then(|policy| policy.initial_subscription.clone());
        let builder = self.client.producer(topic).batching(None).chunking(true).schema(self.shared.schema_of(origin));
        let builder = builder.initial_subscription(subscription.unwrap_or_else(|| config.subscription.clone()));
        Ok(vacancy.insert(builder.create().await?))
    }
}
