//! An instance's inputs: those that its consumers have, those that wait for a retry, and those that user code must ack.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::future::{select_all, try_join_all};
use tokio::time::{Instant, sleep_until};

use super::parcel::{Consumers, Input};
use crate::client::{self, ConsumerConfig, InitialPosition, Message, MessageId, SubscriptionType};
use crate::function::{FunctionName, Guarantee, InputSpec, SubscriptionPosition};
use crate::worker::deployment::Definition;
use crate::worker::runtime::Schemas;
use crate::worker::{Environment, Result};

/// A lone instance fetches far ahead. Several fetch less, so that a backlog is shared among them.
const RECEIVER_QUEUE_ALONE: u32 = 10_000;
const RECEIVER_QUEUE_SHARED: u32 = 1000;
/// No more is taken in while this much waits for a retry or for the function's own ack.
const MAX_HELD_MESSAGES: usize = 10_000;
const MAX_HELD_BYTES: usize = 64 << 20;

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
    for (topic, spec) in definition.config.specs() {
        let config = consumer_config(definition, 0, topic, spec);
        environment.client.consumer().config(config).subscribe().await?.unsubscribe().await?;
    }
    Ok(())
}

pub struct Inbox {
    pub consumers: Consumers,
    /// What comes next, in order.
    pub queue: VecDeque<Input>,
    buffers: Vec<Vec<Message>>,
    /// The consumer that is asked first, so that none starves the others.
    turn: usize,
    /// By when they are due. An input that waits for the function's ack has a ticket, and may never be due.
    held: BTreeMap<(Instant, u64), Input>,
    held_bytes: usize,
    tickets: BTreeMap<u64, Instant>,
    /// Tells apart retries that are due together. It counts down, and tickets count up.
    retry_number: u64,
}

impl Inbox {
    pub async fn open(consumers: Consumers, skip_to_latest: bool) -> Result<Self> {
        for consumer in consumers.iter().filter(|_| skip_to_latest) {
            consumer.seek(MessageId::LATEST).await?;
        }
        let (queue, turn, held, held_bytes, tickets) = Default::default();
        let buffers = vec![Vec::new(); consumers.len()];
        Ok(Self { consumers, queue, buffers, turn, held, held_bytes, tickets, retry_number: u64::MAX })
    }

    /// Waits until the queue has something, and takes in up to `limit` messages for it. Cancel-safe.
    pub async fn fill(&mut self, limit: usize) -> client::Result<()> {
        self.release_due(Instant::now());
        if !self.queue.is_empty() {
            return Ok(());
        }
        let has_room = self.held.len() < MAX_HELD_MESSAGES && self.held_bytes < MAX_HELD_BYTES;
        let due = self.held.first_key_value().map(|((due, _), _)| *due);
        self.turn = (self.turn + 1) % self.consumers.len();
        let receives = (0u32..).zip(self.consumers.iter().zip(&mut self.buffers));
        let mut receives: Vec<_> = receives
            .map(|(index, (consumer, buffer))| {
                Box::pin(async move { consumer.receive_many(buffer, limit).await.map(|_| index) })
            })
            .collect();
        receives.rotate_left(self.turn);
        let received = tokio::select! {
            (received, ..) = select_all(receives), if has_room => Some(received?),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => None,
        };
        match received {
            Some(consumer) => {
                let messages = self.buffers[consumer as usize].drain(..);
                self.queue.extend(messages.map(|message| Input { message, consumer, failures: 0, dead: None }));
            }
            None => self.release_due(Instant::now()),
        }
        Ok(())
    }

    pub fn retry_after(&mut self, input: Input, wait: Duration) {
        self.retry_number -= 1;
        self.hold(input, Instant::now() + wait, self.retry_number);
    }

    /// Keeps an input until [`Self::claim`]. If that takes longer than `patience`, it is called again.
    pub fn await_ack(&mut self, input: Input, ticket: u64, patience: Option<Duration>) {
        const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);
        let due = Instant::now() + patience.unwrap_or(FOR_EVER).min(FOR_EVER);
        self.tickets.insert(ticket, due);
        self.hold(input, due, ticket);
    }

    pub fn claim(&mut self, ticket: u64) -> Option<Input> {
        let key = (self.tickets.remove(&ticket)?, ticket);
        self.held.remove(&key).inspect(|input| self.held_bytes -= input.message.payload().len())
    }

    /// The code that owed these acks is gone.
    pub fn requeue_unacked(&mut self) {
        while let Some(&ticket) = self.tickets.keys().next_back() {
            self.claim(ticket).into_iter().for_each(|input| self.queue.push_front(input));
        }
    }

    fn hold(&mut self, input: Input, due: Instant, number: u64) {
        self.held_bytes += input.message.payload().len();
        self.held.insert((due, number), input);
    }

    fn release_due(&mut self, now: Instant) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, ticket), input) = first.remove_entry();
            self.tickets.remove(&ticket);
            self.held_bytes -= input.message.payload().len();
            self.queue.push_back(input);
        }
    }
}
