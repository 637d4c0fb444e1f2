//! A producer's settings, and their builder.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Outgoing, Producer};
use crate::client::session::LONGEST_WAIT;
use crate::client::{Client, Error, Result, Schema};
use crate::wire::{CompressionType, HashingScheme, TopicName};

#[derive(Debug, Clone)]
pub struct ProducerConfig {
    /// Unique on the topic; the broker deduplicates by it. Without one, the broker makes one up.
    pub name: Option<String>,
    /// Shown in the topic's stats.
    pub properties: BTreeMap<String, String>,
    pub schema: Option<Schema>,
    /// Applied to every entry that is not empty. The default is none.
    pub compression: CompressionType,
    /// On by default; `None` sends each message as an entry of its own.
    pub batching: Option<Batching>,
    /// Splits a message that is over the broker's limit. Needs batching off, and a persistent topic.
    pub chunking: bool,
    /// The most payload bytes in a chunk, if that is to be less than the broker allows.
    pub chunk_size: Option<usize>,
    /// Whether a send waits for room (the default), or fails with [`Error::QueueFull`].
    pub block_if_queue_full: bool,
    /// The most unconfirmed messages, over all partitions: 100,000 by default.
    pub max_pending_messages: usize,
    /// The most unconfirmed payload bytes: 64 MiB by default. A larger message is sent alone.
    pub max_pending_bytes: usize,
    /// When a partition's oldest send has waited this long, all its sends fail: 30 s by default.
    pub send_timeout: Option<Duration>,
    /// `JavaStringHash` by default, as in the Java client.
    pub hashing: HashingScheme,
    pub routing: Routing,
    /// How often to look for added partitions: every 60 s by default.
    pub partition_refresh: Option<Duration>,
    /// A subscription to create with the producer, so that the broker keeps all that is sent.
    pub initial_subscription: Option<String>,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            name: None,
            properties: BTreeMap::new(),
            schema: None,
            compression: CompressionType::None,
            batching: Some(Batching::default()),
            chunking: false,
            chunk_size: None,
            block_if_queue_full: true,
            max_pending_messages: 100_000,
            max_pending_bytes: 64 * 1024 * 1024,
            send_timeout: Some(Duration::from_secs(30)),
            hashing: HashingScheme::JavaStringHash,
            routing: Routing::RoundRobin,
            partition_refresh: Some(Duration::from_secs(60)),
            initial_subscription: None,
        }
    }
}

impl ProducerConfig {
    pub(super) fn checked(mut self, topic: &TopicName) -> Result<Self> {
        let refusal = if self.chunking && self.batching.is_some() {
            "batching and chunking cannot both be on; turn batching off"
        } else if self.chunking && !topic.is_persistent() {
            "chunking needs a persistent topic"
        } else if self.chunk_size.is_some_and(|size| size == 0 || !self.chunking) {
            "chunk_size needs chunking, and must be above zero"
        } else if self.max_pending_messages == 0 || self.max_pending_bytes == 0 {
            "max_pending_messages and max_pending_bytes must be above zero"
        } else if self.batching.is_some_and(|batching| batching.max_messages == 0 || batching.max_bytes == 0) {
            "a batch's max_messages and max_bytes must be above zero"
        } else if [self.send_timeout, self.partition_refresh].contains(&Some(Duration::ZERO)) {
            "send_timeout and partition_refresh must be above zero, or None for never"
        } else {
            let delay = self.batching.as_mut().map(|batching| &mut batching.max_delay);
            for wait in delay.into_iter().chain(&mut self.send_timeout) {
                *wait = LONGEST_WAIT.min(*wait);
            }
            return Ok(self);
        };
        Err(Error::invalid(refusal))
    }
}

/// A batch is sent when it reaches any of its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Batching {
    /// 1 ms by default.
    pub max_delay: Duration,
    /// 1,000 by default.
    pub max_messages: usize,
    /// Before compression: 128 KiB by default. A larger message is sent alone.
    pub max_bytes: usize,
    /// Gives each key a batch of its own, which Key_Shared subscriptions need. The limits then count all together.
    pub key_based: bool,
}

impl Default for Batching {
    fn default() -> Self {
        Self { max_delay: Duration::from_millis(1), max_messages: 1000, max_bytes: 128 * 1024, key_based: false }
    }
}

/// Picks a message's partition, given the number of partitions.
pub type Router = dyn Fn(&Outgoing<'_>, u32) -> u32 + Send + Sync;

/// Which partition a message goes to. The first two modes hash a message's key, if it has one.
#[derive(Clone)]
pub enum Routing {
    /// Keyless messages all go to one partition, picked at random.
    SinglePartition,
    /// Keyless messages take turns: one by one, or with batching for ten batch delays at a time.
    RoundRobin,
    /// Decides for every message. It must not call the producer.
    Custom(Arc<Router>),
}

impl fmt::Debug for Routing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::SinglePartition => "SinglePartition",
            Self::RoundRobin => "RoundRobin",
            Self::Custom(_) => "Custom",
        })
    }
}

#[must_use]
pub struct ProducerBuilder {
    client: Client,
    topic: String,
    config: ProducerConfig,
}

impl ProducerBuilder {
    pub(in crate::client) fn new(client: Client, topic: String) -> Self {
        Self { client, topic, config: ProducerConfig::default() }
    }

    /// Replaces every setting.
    pub fn config(self, config: ProducerConfig) -> Self {
        Self { config, ..self }
    }

    /// Sets [`ProducerConfig::name`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.config.name = Some(name.into());
        self
    }

    /// Adds to [`ProducerConfig::properties`].
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.properties.insert(key.into(), value.into());
        self
    }

    setters!(ProducerConfig {
        schema: impl Into<Option<Schema>>,
        compression: CompressionType,
        batching: impl Into<Option<Batching>>,
        chunking: bool,
        chunk_size: usize,
        block_if_queue_full: bool,
        max_pending_messages: usize,
        max_pending_bytes: usize,
        send_timeout: impl Into<Option<Duration>>,
        hashing: HashingScheme,
        routing: Routing,
        partition_refresh: impl Into<Option<Duration>>,
        initial_subscription: String,
    });

    /// Connects to every partition.
    pub async fn create(self) -> Result<Producer> {
        let topic = TopicName::parse(&self.topic)?;
        let config = self.config.checked(&topic)?;
        Producer::create(self.client.cluster, topic, config).await
    }
}
