//! A consumer's settings, as a program or a config file gives them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::acks::Grouping;
use super::permits::Share;
use super::topics::TopicConfiguration;
use crate::client::session::LONGEST_WAIT;
use crate::client::{Error, Result, Schema, SubscriptionType};
use crate::wire::TopicName;

/// It can be read with serde, under the field names. Times are then in milliseconds.
///
/// ```
/// let config: parkes::client::ConsumerConfig = serde_json::from_str(
///     r#"{ "topics": ["east", "west"], "subscription": "billing", "subscription_type": "Failover",
///          "priority_level": 1, "topic_configurations": [{ "topic": "east", "priority_level": 0 }],
///          "ack_grouping_time": -1 }"#,
/// )?;
/// assert!(config.ack_grouping_time.is_zero());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsumerConfig {
    pub topics: Vec<String>,
    /// A regular expression for the whole of a topic's own name, after its namespace if that is not
    /// `public/default`: `orders-.*` or `persistent://shop/live/orders-.*`. It adds to `topics`.
    pub topics_pattern: Option<String>,
    /// How often to look for new matches and new partitions: 5 s by default. They are read from their start.
    #[serde(deserialize_with = "millis")]
    pub discovery_interval: Duration,
    pub subscription: String,
    /// Exclusive by default.
    #[serde(deserialize_with = "subscription_type")]
    pub subscription_type: SubscriptionType,
    /// Where a new subscription starts.
    #[serde(deserialize_with = "initial_position")]
    pub initial_position: InitialPosition,
    /// Shown in the topic's stats; it breaks ties among Failover consumers. Random by default.
    pub name: Option<String>,
    /// Shown in the topic's stats.
    pub properties: BTreeMap<String, String>,
    #[serde(skip)]
    pub schema: Option<Schema>,
    /// Shared and Failover subscriptions prefer consumers with a lower number. 0, the default, is the best.
    pub priority_level: u32,
    /// Overrides for some topics. The first that matches a topic is the only one applied to it.
    pub topic_configurations: Vec<TopicConfiguration>,
    /// How many messages to fetch ahead, for each topic or partition: 1,000 by default.
    pub receiver_queue_size: u32,
    /// Shrinks the receiver queues when together they would hold more than this: 50,000 by default.
    pub max_total_receiver_queue_size: u32,
    /// Shrinks them too when, at the size of recent messages, they would hold more bytes: 256 MiB by default.
    pub max_total_receiver_queue_bytes: u64,
    /// How many messages to fetch before any has shown its size. By default a whole queue, so that a burst does not
    /// spill over to consumers of a worse priority. Set it low if messages may be large.
    pub first_fetch: u32,
    /// How long acks wait to be sent together: 100 ms by default. Zero sends each at once.
    #[serde(deserialize_with = "millis")]
    pub ack_grouping_time: Duration,
    /// How many acks for one topic are sent without waiting any longer: 1,000 by default. Zero lifts the limit.
    #[serde(deserialize_with = "not_below_zero")]
    pub ack_grouping_max_size: u64,
    /// Makes [`super::Consumer::flush_acks`] wait until the broker has stored the acks, not just read them.
    pub ack_receipts: bool,
    /// A message that is not acknowledged this soon after it was received is delivered again. Zero, the default,
    /// waits for ever.
    #[serde(deserialize_with = "millis")]
    pub ack_timeout: Duration,
    /// How long after [`super::Consumer::nack`] a message is delivered again: 60 s by default.
    #[serde(deserialize_with = "millis")]
    pub nack_delay: Duration,
    pub dead_letter: Option<DeadLetter>,
    /// Reads only the latest message of each key, as far as the topic has been compacted.
    pub read_compacted: bool,
    /// Fails with `TopicNotFound` instead of letting the broker create a topic or partition, on reconnects too.
    pub existing_only: bool,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            topics: Vec::new(),
            topics_pattern: None,
            discovery_interval: Duration::from_secs(5),
            subscription: String::new(),
            subscription_type: SubscriptionType::Exclusive,
            initial_position: InitialPosition::Latest,
            name: None,
            properties: BTreeMap::new(),
            schema: None,
            priority_level: 0,
            topic_configurations: Vec::new(),
            receiver_queue_size: 1000,
            max_total_receiver_queue_size: 50_000,
            max_total_receiver_queue_bytes: 256 << 20,
            first_fetch: u32::MAX,
            ack_grouping_time: Duration::from_millis(100),
            ack_grouping_max_size: 1000,
            ack_receipts: false,
            ack_timeout: Duration::ZERO,
            nack_delay: Duration::from_secs(60),
            dead_letter: None,
            read_compacted: false,
            existing_only: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InitialPosition {
    Latest,
    Earliest,
}

/// Moves a message that keeps coming back to another topic. Needs a Shared or Key_Shared subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeadLetter {
    /// How often a message is delivered again before it is moved.
    pub max_redeliver_count: u32,
    /// By default `<topic>-<subscription>-DLQ`, with `-` for each `/` in the subscription's name.
    pub topic: Option<String>,
    /// The subscription that keeps the moved messages. By default it is named like the consumer's.
    pub initial_subscription: Option<String>,
}

impl ConsumerConfig {
    pub(super) fn checked(mut self) -> Result<Self> {
        let levels = self.topic_configurations.iter().filter_map(|topic| topic.priority_level);
        let dead_letters = self.dead_letter.as_ref().and_then(|policy| policy.topic.as_deref()).map(TopicName::parse);
        let refusal = if self.topics.is_empty() && self.topics_pattern.is_none() {
            "a consumer needs a topic or a topics pattern"
        } else if self.subscription.trim().is_empty() {
            "a consumer needs a subscription name"
        } else if [self.receiver_queue_size, self.max_total_receiver_queue_size, self.first_fetch].contains(&0) {
            "the receiver queue must hold at least one message"
        } else if self.discovery_interval.is_zero() {
            "discovery_interval must be above zero"
        } else if levels.chain([self.priority_level]).any(|level| i32::try_from(level).is_err()) {
            "a priority level must be below 2^31"
        } else if self.dead_letter.is_some() && !self.is_shared() {
            "a dead-letter topic needs a Shared or Key_Shared subscription, as only those count redeliveries"
        } else if dead_letters.transpose()?.is_some_and(|topic| !topic.is_persistent()) {
            "the dead-letter topic must be persistent, or it would lose what it is given"
        } else {
            for wait in [&mut self.ack_grouping_time, &mut self.ack_timeout, &mut self.nack_delay] {
                *wait = LONGEST_WAIT.min(*wait);
            }
            self.name.get_or_insert_with(|| format!("{:06x}", fastrand::u32(..1 << 24)));
            return Ok(self);
        };
        Err(Error::invalid(refusal))
    }

    /// Whether several consumers take messages at once.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self.subscription_type, SubscriptionType::Shared | SubscriptionType::KeyShared)
    }

    pub(super) fn share_among(&self, topics: usize) -> Share {
        let topics = topics.max(1) as u32;
        Share {
            messages: (self.max_total_receiver_queue_size / topics).clamp(1, self.receiver_queue_size),
            bytes: self.max_total_receiver_queue_bytes / u64::from(topics),
            first_fetch: self.first_fetch,
        }
    }

    pub(super) fn grouping(&self, topic: &TopicName) -> Grouping {
        if !topic.is_persistent() {
            Grouping::Never
        } else if self.ack_grouping_time.is_zero() {
            Grouping::Immediate
        } else {
            let max_size = usize::try_from(self.ack_grouping_max_size).ok().filter(|size| *size > 0);
            Grouping::Grouped { time: self.ack_grouping_time, max_size }
        }
    }
}

fn subscription_type<'de, D: Deserializer<'de>>(input: D) -> Result<SubscriptionType, D::Error> {
    use SubscriptionType::*;
    one_of(input, &["Exclusive", "Shared", "Failover", "Key_Shared"], &[Exclusive, Shared, Failover, KeyShared])
}

fn initial_position<'de, D: Deserializer<'de>>(input: D) -> Result<InitialPosition, D::Error> {
    one_of(input, &["Latest", "Earliest"], &[InitialPosition::Latest, InitialPosition::Earliest])
}

/// Reads one of `names`, in any letter case and with or without its underscore, as the value at the same index.
fn one_of<'de, D: Deserializer<'de>, T: Copy>(
    input: D,
    names: &'static [&'static str],
    values: &[T],
) -> Result<T, D::Error> {
    let (given, plain) = (String::deserialize(input)?, |name: &str| name.replace(['_', '-'], "").to_lowercase());
    let index = names.iter().position(|name| plain(name) == plain(&given));
    index.map(|index| values[index]).ok_or_else(|| de::Error::unknown_variant(&given, names))
}

fn not_below_zero<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(i64::deserialize(input)?.try_into().unwrap_or(0))
}

fn millis<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    not_below_zero(input).map(Duration::from_millis)
}
