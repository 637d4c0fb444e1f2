//! A function's producers, and their replacement when its settings change.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message as _;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::subscription::metadata;
use super::{Shared, back_off};
use crate::client::{self, Batching, HashingScheme, Outgoing, Producer, ProducerConfig, Routing, Unconfirmed};
use crate::defaults::{BatchBuilder, FunctionProducer, RoutingMode};
use crate::function::Guarantee;
use crate::wire::{hashing, now_ms};
use crate::worker::outputs::Destination;

/// How long a swap waits for the old producers' sends, before it hands them to the new ones.
pub const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
const DEFAULT_MAX_PENDING: u32 = 20_000;
/// Past this many, the producers that were opened first are closed.
const MAX_PRODUCERS: usize = 1000;
const FIRST_REOPEN: Duration = Duration::from_millis(50);

/// The settings that a function's producers have.
#[derive(Debug, Clone, PartialEq)]
pub struct Applied {
    pub producer: FunctionProducer,
    pub time_ms: u64,
    /// How long nothing was sent.
    pub pause: Duration,
    /// Whether the old producers had finished.
    pub drained: bool,
}

enum Slot {
    Open(Producer),
    /// Between two producers, with what the first left.
    Swapping(Unconfirmed),
}

pub struct Producers {
    shared: Arc<Shared>,
    wanted: watch::Receiver<FunctionProducer>,
    settings: FunctionProducer,
    slots: Vec<(Destination, Slot)>,
}

impl Producers {
    pub fn new(shared: Arc<Shared>) -> Self {
        let mut wanted = shared.deployment.settings.subscribe();
        let settings = wanted.borrow_and_update().clone();
        let producers = Self { shared, wanted, settings, slots: Vec::new() };
        producers.announce(Duration::ZERO, true);
        producers
    }

    /// Waits for `work`, unless the settings change first: then it swaps the producers and returns `None`.
    pub async fn unless_swapped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            Ok(()) = self.wanted.changed() => {}
            done = work => return Some(done),
        }
        self.swap().await;
        None
    }

    pub async fn get(&mut self, destination: &Destination) -> client::Result<Producer> {
        loop {
            if let Some((_, Slot::Open(producer))) = self.slots.iter().find(|(known, _)| known == destination) {
                return Ok(producer.clone());
            }
            if let Some(producer) = self.unless_swapped(self.create(destination)).await {
                self.slots.push((destination.clone(), Slot::Open(producer?)));
            }
        }
    }

    /// Makes room for more. Call it between parcels.
    pub async fn trim(&mut self) {
        while self.slots.len() > MAX_PRODUCERS
            && let Slot::Open(oldest) = &self.slots[0].1
        {
            let oldest = oldest.clone();
            if self.unless_swapped(oldest.flush()).await.is_some() {
                let _ = oldest.close().await;
                self.slots.remove(0);
            }
        }
    }

    pub fn send_batches(&self) {
        self.open().for_each(Producer::send_batches);
    }

    /// Closes them all at once, and fails what they had not sent.
    pub async fn abandon(&mut self) {
        join_all(self.open().map(Producer::abandon)).await;
        self.slots.clear();
    }

    fn open(&self) -> impl Iterator<Item = &Producer> {
        self.slots.iter().filter_map(|(_, slot)| if let Slot::Open(producer) = slot { Some(producer) } else { None })
    }

    /// Nothing new is queued until the new producers have what the old ones left, so no partition's order changes.
    async fn swap(&mut self) {
        let started = Instant::now();
        let mut drained = true;
        let mut failures = 0;
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            if wanted != self.settings {
                drained &= timeout(DRAIN_PATIENCE, join_all(self.open().map(Producer::flush))).await.is_ok();
                let closing = self.slots.iter_mut().map(async |(_, slot)| {
                    if let Slot::Open(producer) = slot {
                        *slot = Slot::Swapping(producer.abandon().await);
                    }
                });
                join_all(closing.collect::<Vec<_>>()).await;
                self.settings = wanted;
            }
            let mut wanted = self.wanted.clone();
            let outcome = tokio::select! {
                outcome = self.reopen() => outcome,
                Ok(()) = wanted.changed() => continue,
            };
            let Err(error) = outcome else { break };
            self.shared.deployment.monitor.outbox.lock().error = Some(format!("cannot open a producer: {error}"));
            failures += 1;
            tokio::select! {
                () = sleep(back_off(FIRST_REOPEN, failures)) => {}
                Ok(()) = wanted.changed() => {}
            }
        }
        if failures > 0 {
            self.shared.deployment.monitor.outbox.lock().error = None;
        }
        self.announce(started.elapsed(), drained);
    }

    async fn reopen(&mut self) -> client::Result<()> {
        // One that has nothing left to send, and is not the output's, can wait until it is needed.
        let output = self.shared.definition.config.output_topic();
        self.slots.retain(|(destination, slot)| {
            !matches!(slot, Slot::Swapping(left) if left.is_empty() && output.as_ref() != Some(&destination.topic))
        });
        while let Some(at) = self.slots.iter().position(|(_, slot)| matches!(slot, Slot::Swapping(_))) {
            let producer = self.create(&self.slots[at].0).await?;
            if let Slot::Swapping(left) = std::mem::replace(&mut self.slots[at].1, Slot::Open(producer.clone())) {
                producer.adopt(left);
            }
        }
        Ok(())
    }

    fn announce(&self, pause: Duration, drained: bool) {
        let applied = Applied { producer: self.settings.clone(), time_ms: now_ms(), pause, drained };
        self.shared.deployment.applied.send_replace(Some(applied));
    }

    fn create(&self, destination: &Destination) -> impl Future<Output = client::Result<Producer>> + use<> {
        let producer = self.shared.environment.client.producer(destination.topic.as_str());
        producer.config(self.config(destination)).create()
    }

    fn config(&self, Destination { topic, schema }: &Destination) -> ProducerConfig {
        let function = &self.shared.definition.function;
        let (settings, tuning) = (self.settings.settings.values, self.settings.tuning);
        let effectively_once = function.config.guarantee() == Guarantee::EffectivelyOnce;
        let mut properties = metadata(&function.name, 0);
        properties.extend(effectively_once.then(|| ("parkes.deduplicate".into(), "always".into())));
        // A function may write one topic with two schemas, and that takes two producers.
        let suffix = schema.as_ref().map(|schema| format!("-{:x}", hashing::murmur3(&schema.encode_to_vec())));
        let usual = Batching::default();
        let batching = Batching {
            max_delay: Duration::from_millis(settings.batching_max_publish_delay.into()),
            max_messages: tuning.batching_max_messages.map_or(usual.max_messages, |most| most as usize),
            max_bytes: tuning.batching_max_bytes.map_or(usual.max_bytes, |most| most as usize),
            key_based: tuning.batch_builder == Some(BatchBuilder::KeyBased),
        };
        let max_pending =
            tuning.max_pending_messages.into_iter().chain(tuning.max_pending_messages_across_partitions).min();
        ProducerConfig {
            name: Some(function.producer_name() + &suffix.unwrap_or_default()),
            properties,
            schema: schema.as_deref().cloned(),
            compression: settings.compression_type,
            batching: (!settings.batching_disabled).then_some(batching),
            // No producer could chunk for a non-persistent log topic or publish.
            chunking: settings.chunking_enabled && topic.is_persistent(),
            // A committed output has no input left to fail.
            block_if_queue_full: effectively_once || !settings.block_if_queue_full_disabled,
            max_pending_messages: max_pending.unwrap_or(DEFAULT_MAX_PENDING) as usize,
            send_timeout: None,
            hashing: settings.hashing_scheme,
            routing: match settings.message_routing_mode {
                RoutingMode::SinglePartition => Routing::SinglePartition,
                RoutingMode::RoundRobinPartition => Routing::RoundRobin,
                RoutingMode::CustomPartition => result_router(),
            },
            ..ProducerConfig::default()
        }
    }
}

/// Pulsar's `FunctionResultRouter`: by the key's Murmur3 hash, else by the sequence id, else by the millisecond.
fn result_router() -> Routing {
    let start = u64::from(fastrand::u32(..));
    Routing::Custom(Arc::new(move |message: &Outgoing<'_>, partitions| match message.key {
        Some(key) => HashingScheme::Murmur3.partition(key, partitions),
        None => (message.sequence_id.unwrap_or_else(|| now_ms() + start) % u64::from(partitions)) as u32,
    }))
}
