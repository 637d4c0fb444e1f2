//! Sets up a consumer.

use std::time::Duration;

use super::{Consumer, ConsumerConfig, DeadLetter, InitialPosition, TopicConfiguration, TopicSelector};
use crate::client::{Client, Result, Schema, SubscriptionType};

#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    config: ConsumerConfig,
}

impl ConsumerBuilder {
    pub(in crate::client) fn new(client: Client) -> Self {
        Self { client, config: ConsumerConfig::default() }
    }

    /// Replaces every setting.
    pub fn config(self, config: ConsumerConfig) -> Self {
        Self { config, ..self }
    }

    /// Adds a topic.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        self.topics([topic])
    }

    /// Adds topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Sets [`ConsumerConfig::topics_pattern`].
    pub fn topics_pattern(mut self, pattern: impl Into<String>) -> Self {
        self.config.topics_pattern = Some(pattern.into());
        self
    }

    /// Sets [`ConsumerConfig::name`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.config.name = Some(name.into());
        self
    }

    /// Adds to [`ConsumerConfig::properties`].
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.properties.insert(key.into(), value.into());
        self
    }

    setters!(ConsumerConfig {
        discovery_interval: Duration,
        subscription: impl Into<String>,
        subscription_type: SubscriptionType,
        initial_position: InitialPosition,
        schema: impl Into<Option<Schema>>,
        priority_level: u32,
        receiver_queue_size: u32,
        max_total_receiver_queue_size: u32,
        max_total_receiver_queue_bytes: u64,
        first_fetch: u32,
        ack_grouping_time: Duration,
        ack_grouping_max_size: u64,
        ack_receipts: bool,
        ack_timeout: Duration,
        nack_delay: Duration,
        dead_letter: impl Into<Option<DeadLetter>>,
        read_compacted: bool,
        existing_only: bool,
    });

    /// Overrides settings for one topic (a string) or for those that match a pattern (a [`regex::Regex`]).
    /// The first match wins, and a topic without one keeps the consumer's settings.
    ///
    /// ```no_run
    /// # use parkes::client::{Client, SubscriptionType};
    /// # async fn run(client: Client) -> parkes::client::Result<()> {
    /// let consumer = client
    ///     .consumer()
    ///     .topics(["events-us-east-1", "events-eu-west-1"])
    ///     .subscription("billing")
    ///     .subscription_type(SubscriptionType::Failover)
    ///     .priority_level(1)
    ///     .topic_configuration("events-us-east-1", |topic| topic.priority_level(0))
    ///     .subscribe()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn topic_configuration(
        mut self,
        topics: impl Into<TopicSelector>,
        configure: impl FnOnce(TopicConfiguration) -> TopicConfiguration,
    ) -> Self {
        self.config.topic_configurations.push(configure(TopicConfiguration::new(topics)));
        self
    }

    /// [`Self::topic_configuration`] as a nested builder, whose `build` returns to this one.
    ///
    /// ```no_run
    /// # use parkes::client::{Client, TopicSelector};
    /// # async fn run(client: Client) -> parkes::client::Result<()> {
    /// let builder = client.consumer().topics_pattern("events-.*").subscription("billing").priority_level(1);
    /// let builder = builder.topic_configuration_builder(TopicSelector::Pattern(".*-us-.*".into())).priority_level(0).build();
    /// # builder.subscribe().await.map(drop) }
    /// ```
    pub fn topic_configuration_builder(self, topics: impl Into<TopicSelector>) -> TopicConfigurationBuilder {
        TopicConfigurationBuilder { consumer: self, config: TopicConfiguration::new(topics) }
    }

    /// Subscribes to every topic and partition.
    pub async fn subscribe(self) -> Result<Consumer> {
        Consumer::subscribe(self.client, self.config, None).await
    }
}

#[must_use]
pub struct TopicConfigurationBuilder {
    consumer: ConsumerBuilder,
    config: TopicConfiguration,
}

impl TopicConfigurationBuilder {
    setters!(TopicConfiguration { priority_level: u32, schema: Schema });

    pub fn build(mut self) -> ConsumerBuilder {
        self.consumer.config.topic_configurations.push(self.config);
        self.consumer
    }
}
