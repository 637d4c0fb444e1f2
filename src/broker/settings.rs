//! The keys of `broker.conf` that the broker applies, under Pulsar's names.

use serde::{Deserialize, Serialize};

use super::policies::{
    AutoTopicCreation, BacklogQuota, DelayedDelivery, Policies, PublishRate, QuotaAction, Retention, TopicType,
};
use super::rates::{DispatchRate, SubscribeRate};
use crate::schema::Compatibility;
use crate::wire;

/// A limit of zero or less is no limit, as in Pulsar.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub cluster_name: String,
    pub max_message_size: u32,
    pub broker_max_connections: i64,
    pub keep_alive_interval_seconds: u32,
    #[serde(rename = "managedLedgerCacheSizeMB")]
    pub managed_ledger_cache_size_mb: Option<u32>,
    pub max_num_partitions_per_partitioned_topic: i64,
    pub active_consumer_failover_delay_time_millis: u32,

    pub allow_auto_topic_creation: bool,
    pub allow_auto_topic_creation_type: TopicType,
    pub default_num_partitions: u32,
    pub allow_auto_subscription_creation: bool,

    /// With both at zero, the two `recentMessages` keys apply.
    pub default_retention_time_in_minutes: i64,
    #[serde(rename = "defaultRetentionSizeInMB")]
    pub default_retention_size_in_mb: i64,
    /// Parkes's own: how long topics without a retention policy keep messages that no subscription needs.
    pub recent_messages_time_in_minutes: u32,
    /// Parkes's own: how much of those all such topics keep together. The largest give way first.
    #[serde(rename = "recentMessagesSizeInMB")]
    pub recent_messages_size_in_mb: u32,
    pub ttl_duration_default_in_seconds: u32,
    pub backlog_quota_default_limit_bytes: i64,
    #[serde(rename = "backlogQuotaDefaultLimitGB")]
    pub backlog_quota_default_limit_gb: f64,
    pub backlog_quota_default_limit_second: i64,
    pub backlog_quota_default_retention_policy: QuotaAction,
    pub backlog_quota_check_interval_in_seconds: u32,
    pub broker_service_compaction_threshold_in_bytes: u64,

    pub broker_deduplication_enabled: bool,
    pub broker_deduplication_producer_inactivity_timeout_minutes: u32,
    pub max_publish_rate_per_topic_in_messages: i64,
    pub max_publish_rate_per_topic_in_bytes: i64,
    pub dispatch_throttling_rate_per_topic_in_msg: i64,
    pub dispatch_throttling_rate_per_topic_in_byte: i64,
    pub dispatch_throttling_rate_per_subscription_in_msg: i64,
    pub dispatch_throttling_rate_per_subscription_in_byte: i64,
    pub subscribe_throttling_rate_per_consumer: i64,
    pub subscribe_rate_period_per_consumer_in_second: u32,
    pub max_topics_per_namespace: u32,
    pub max_producers_per_topic: u32,
    pub max_consumers_per_topic: u32,
    pub max_consumers_per_subscription: u32,
    pub max_subscriptions_per_topic: u32,
    pub max_unacked_messages_per_consumer: u32,
    pub max_unacked_messages_per_subscription: u32,
    pub subscription_expiration_time_minutes: u32,
    pub delayed_delivery_enabled: bool,
    pub delayed_delivery_max_delay_in_millis: u64,

    pub schema_compatibility_strategy: Compatibility,
    pub is_allow_auto_update_schema_enabled: bool,
    pub is_schema_validation_enforced: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "standalone".into(),
            max_message_size: wire::DEFAULT_MAX_MESSAGE_SIZE as u32,
            broker_max_connections: 10_000,
            keep_alive_interval_seconds: 30,
            managed_ledger_cache_size_mb: None,
            max_num_partitions_per_partitioned_topic: 0,
            active_consumer_failover_delay_time_millis: 1000,
            allow_auto_topic_creation: true,
            allow_auto_topic_creation_type: TopicType::NonPartitioned,
            default_num_partitions: 1,
            allow_auto_subscription_creation: true,
            default_retention_time_in_minutes: 0,
            default_retention_size_in_mb: 0,
            recent_messages_time_in_minutes: 4 * 60,
            recent_messages_size_in_mb: 1024,
            ttl_duration_default_in_seconds: 0,
            backlog_quota_default_limit_bytes: -1,
            backlog_quota_default_limit_gb: -1.0,
            backlog_quota_default_limit_second: -1,
            backlog_quota_default_retention_policy: QuotaAction::ProducerRequestHold,
            backlog_quota_check_interval_in_seconds: 60,
            broker_service_compaction_threshold_in_bytes: 0,
            broker_deduplication_enabled: false,
            broker_deduplication_producer_inactivity_timeout_minutes: 6 * 60,
            max_publish_rate_per_topic_in_messages: 0,
            max_publish_rate_per_topic_in_bytes: 0,
            dispatch_throttling_rate_per_topic_in_msg: 0,
            dispatch_throttling_rate_per_topic_in_byte: 0,
            dispatch_throttling_rate_per_subscription_in_msg: 0,
            dispatch_throttling_rate_per_subscription_in_byte: 0,
            subscribe_throttling_rate_per_consumer: 0,
            subscribe_rate_period_per_consumer_in_second: 30,
            max_topics_per_namespace: 0,
            max_producers_per_topic: 0,
            max_consumers_per_topic: 0,
            max_consumers_per_subscription: 0,
            max_subscriptions_per_topic: 0,
            max_unacked_messages_per_consumer: 50_000,
            max_unacked_messages_per_subscription: 200_000,
            subscription_expiration_time_minutes: 0,
            delayed_delivery_enabled: true,
            delayed_delivery_max_delay_in_millis: 0,
            schema_compatibility_strategy: Compatibility::default(),
            is_allow_auto_update_schema_enabled: true,
            is_schema_validation_enforced: false,
        }
    }
}

impl Settings {
    /// What applies where neither a topic nor its namespace has a policy.
    pub fn policies(&self) -> Policies {
        let retention = Retention {
            time_in_minutes: self.default_retention_time_in_minutes,
            size_in_mb: self.default_retention_size_in_mb,
        };
        let quota = BacklogQuota {
            limit_size: match self.backlog_quota_default_limit_gb {
                gigabytes if gigabytes > 0.0 => (gigabytes * f64::from(1 << 30)) as i64,
                _ => self.backlog_quota_default_limit_bytes,
            },
            limit_time: self.backlog_quota_default_limit_second,
            policy: self.backlog_quota_default_retention_policy,
        };
        let per_second = |messages, bytes| Some(DispatchRate { messages, bytes, period_seconds: 1, relative: false });
        Policies {
            retention: Some(retention).filter(|retention| *retention != Retention::default()),
            message_ttl_seconds: Some(self.ttl_duration_default_in_seconds),
            backlog_size_quota: Some(quota),
            backlog_age_quota: Some(quota),
            compaction_threshold: Some(self.broker_service_compaction_threshold_in_bytes),
            deduplication: Some(self.broker_deduplication_enabled),
            publish_rate: Some(PublishRate {
                messages: self.max_publish_rate_per_topic_in_messages,
                bytes: self.max_publish_rate_per_topic_in_bytes,
            }),
            dispatch_rate: per_second(
                self.dispatch_throttling_rate_per_topic_in_msg,
                self.dispatch_throttling_rate_per_topic_in_byte,
            ),
            subscription_dispatch_rate: per_second(
                self.dispatch_throttling_rate_per_subscription_in_msg,
                self.dispatch_throttling_rate_per_subscription_in_byte,
            ),
            subscribe_rate: Some(SubscribeRate {
                per_consumer: self.subscribe_throttling_rate_per_consumer,
                period_seconds: self.subscribe_rate_period_per_consumer_in_second,
            }),
            max_topics: Some(self.max_topics_per_namespace),
            max_producers: Some(self.max_producers_per_topic),
            max_consumers: Some(self.max_consumers_per_topic),
            max_consumers_per_subscription: Some(self.max_consumers_per_subscription),
            max_subscriptions: Some(self.max_subscriptions_per_topic),
            max_unacked_per_consumer: Some(self.max_unacked_messages_per_consumer),
            max_unacked_per_subscription: Some(self.max_unacked_messages_per_subscription),
            subscription_expiry_minutes: Some(self.subscription_expiration_time_minutes),
            delayed_delivery: Some(DelayedDelivery {
                active: self.delayed_delivery_enabled,
                tick_time: 1,
                max_delivery_delay_in_millis: self.delayed_delivery_max_delay_in_millis,
            }),
            auto_topic_creation: Some(AutoTopicCreation {
                allow_auto_topic_creation: self.allow_auto_topic_creation,
                topic_type: Some(self.allow_auto_topic_creation_type),
                default_num_partitions: Some(self.default_num_partitions),
            }),
            auto_subscription_creation: Some(self.allow_auto_subscription_creation),
            schema_compatibility: Some(self.schema_compatibility_strategy),
            schema_auto_update: Some(self.is_allow_auto_update_schema_enabled),
            schema_validation_enforced: Some(self.is_schema_validation_enforced),
            ..Policies::default()
        }
    }

    pub(super) fn cache_bytes(&self) -> usize {
        self.managed_ledger_cache_size_mb.unwrap_or(24) as usize * 1024 * 1024
    }
}
