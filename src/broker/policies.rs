//! Policies. A topic's own come first, then its namespace's, then the broker's settings.
//! The structured values have the JSON shape of Pulsar's admin API.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{ErrorKind, Result};
use super::rates::{DispatchRate, SubscribeRate};
use crate::schema::Compatibility;

macro_rules! policies {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {
        /// Each may be unset. A limit of zero is no limit.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct Policies {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $name: Option<$kind>,)*
        }

        impl Policies {
            /// These, with the unset ones taken from `fallback`.
            pub fn or(&self, fallback: &Self) -> Self {
                Self { $($name: self.$name.as_ref().or(fallback.$name.as_ref()).cloned(),)* }
            }
        }
    };
}

policies! {
    /// Unset everywhere, the broker keeps recent messages; see [`super::Settings`].
    retention: Retention,
    message_ttl_seconds: u32,
    backlog_size_quota: BacklogQuota,
    backlog_age_quota: BacklogQuota,
    /// Compacts once this many bytes have come since the last compaction.
    compaction_threshold: u64,
    deduplication: bool,
    /// Only remembered: the marks are saved with every commit, which meets any interval.
    deduplication_snapshot_seconds: u32,
    publish_rate: PublishRate,
    /// For all of a topic's subscriptions together.
    dispatch_rate: DispatchRate,
    subscription_dispatch_rate: DispatchRate,
    subscribe_rate: SubscribeRate,
    /// In a namespace, counting each partition.
    max_topics: u32,
    max_message_size: u32,
    max_producers: u32,
    max_consumers: u32,
    max_consumers_per_subscription: u32,
    max_subscriptions: u32,
    max_unacked_per_consumer: u32,
    max_unacked_per_subscription: u32,
    /// Deletes a subscription that has had no consumer for this long, counted from the broker's start at the earliest.
    subscription_expiry_minutes: u32,
    delayed_delivery: DelayedDelivery,
    auto_topic_creation: AutoTopicCreation,
    auto_subscription_creation: bool,
    schema_compatibility: Compatibility,
    schema_auto_update: bool,
    schema_validation_enforced: bool,
    /// An operator's notes on a namespace.
    properties: Arc<BTreeMap<String, String>>,
}

/// What is kept of messages that no subscription needs. -1 is unlimited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retention {
    #[serde(rename = "retentionTimeInMinutes")]
    pub time_in_minutes: i64,
    #[serde(rename = "retentionSizeInMB")]
    pub size_in_mb: i64,
}

/// A size quota reads `limit_size`, in bytes, and an age quota `limit_time`, in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BacklogQuota {
    pub limit_size: i64,
    pub limit_time: i64,
    pub policy: QuotaAction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaAction {
    #[default]
    ProducerRequestHold,
    ProducerException,
    ConsumerBacklogEviction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DelayedDelivery {
    pub active: bool,
    /// Only remembered: a message goes when it is due, which is within any tick.
    pub tick_time: u64,
    /// Sends that ask for a longer delay are refused.
    pub max_delivery_delay_in_millis: u64,
}

/// Per second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishRate {
    #[serde(rename = "publishThrottlingRateInMsg")]
    pub messages: i64,
    #[serde(rename = "publishThrottlingRateInByte")]
    pub bytes: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoTopicCreation {
    pub allow_auto_topic_creation: bool,
    pub topic_type: Option<TopicType>,
    pub default_num_partitions: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopicType {
    Partitioned,
    NonPartitioned,
}

impl Policies {
    /// Refuses what Pulsar refuses.
    pub fn validate(&self) -> Result<()> {
        let refuse = |reason| Err(ErrorKind::Precondition.because(reason));
        if let Some(Retention { time_in_minutes: minutes, size_in_mb: megabytes }) = self.retention {
            if minutes < -1 || megabytes < -1 || (minutes == 0) != (megabytes == 0) {
                return refuse(
                    "Retention time and size must both be 0 to keep nothing, or each be positive or -1 for unlimited",
                );
            }
            let over_size =
                |quota: BacklogQuota| megabytes > 0 && quota.limit_size >= megabytes.saturating_mul(1 << 20);
            let over_time = |quota: BacklogQuota| minutes > 0 && quota.limit_time >= minutes.saturating_mul(60);
            if self.backlog_size_quota.is_some_and(over_size) || self.backlog_age_quota.is_some_and(over_time) {
                return refuse("Retention must exceed the backlog quota: raise the one or lower the other");
            }
        }
        match self.auto_topic_creation {
            Some(AutoTopicCreation {
                allow_auto_topic_creation: true,
                topic_type: Some(TopicType::Partitioned),
                default_num_partitions: None | Some(0),
            }) => refuse("Creating partitioned topics automatically needs a defaultNumPartitions of at least 1"),
            _ => Ok(()),
        }
    }
}

/// True if `count` has reached `limit`, where an unset or zero limit is never reached.
pub(super) fn at_limit(count: usize, limit: Option<u32>) -> bool {
    limit.is_some_and(|limit| limit > 0 && count >= limit as usize)
}
