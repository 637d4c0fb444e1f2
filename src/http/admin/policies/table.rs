//! Each policy's paths, its place in a namespace's description, and its form in JSON.

use serde_json::{Value, json};

use super::super::call::{read, unquoted, without_nulls};
use super::super::reply::{Refusal, Result};
use super::wording;
use crate::broker::Policies;
use Shape::{Field, Notes, Otherwise, Plain, Quota};

/// Where a name is empty, the policy is not offered there.
pub(super) struct Policy {
    pub namespace_path: &'static str,
    pub topic_path: &'static str,
    /// A JSON pointer into a namespace's description. `*` stands for the cluster's name.
    pub described_at: &'static str,
    pub shape: Shape,
    /// Null stands for unset, both ways.
    get: fn(&Policies) -> Value,
    set: fn(&mut Policies, Value) -> Result<()>,
    pub copy: fn(from: &Policies, to: &mut Policies),
}

/// How the API's form of a value differs from the broker's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Plain,
    /// Reads as this JSON while unset.
    Otherwise(&'static str),
    /// Is this field of an object.
    Field(&'static str),
    /// Is a backlog quota of this type, whose size has the older name `limit` too.
    Quota(&'static str),
    /// Is a map of text, which a write adds to.
    Notes,
}

macro_rules! policies {
    ($($field:ident: $namespace_path:literal $topic_path:literal $described_at:literal $shape:expr,)*) => {
        &[$(Policy {
            namespace_path: $namespace_path,
            topic_path: $topic_path,
            described_at: $described_at,
            shape: $shape,
            get: |policies| json!(policies.$field),
            set: |policies, value| read(value).map(|value| policies.$field = value),
            copy: |from, to| to.$field.clone_from(&from.$field),
        }),*]
    };
}

pub(super) static POLICIES: &[Policy] = policies! {
    retention: "retention" "retention" "/retention_policies" Plain,
    message_ttl_seconds: "messageTTL" "messageTTL" "/message_ttl_in_seconds" Plain,
    backlog_size_quota: "" "" "/backlog_quota_map/destination_storage" Quota("destination_storage"),
    backlog_age_quota: "" "" "/backlog_quota_map/message_age" Quota("message_age"),
    compaction_threshold: "compactionThreshold" "compactionThreshold" "/compaction_threshold" Plain,
    deduplication: "deduplication" "deduplicationEnabled" "/deduplicationEnabled" Plain,
    publish_rate: "publishRate" "publishRate" "/publishMaxMessageRate/*" Plain,
    deduplication_snapshot_seconds:
        "deduplicationSnapshotInterval" "deduplicationSnapshotInterval" "/deduplicationSnapshotIntervalSeconds" Plain,
    dispatch_rate: "dispatchRate" "dispatchRate" "/topicDispatchRate/*" Plain,
    subscription_dispatch_rate: "subscriptionDispatchRate" "subscriptionDispatchRate" "/subscriptionDispatchRate/*" Plain,
    subscribe_rate: "subscribeRate" "subscribeRate" "/clusterSubscribeRate/*" Plain,
    max_topics: "maxTopicsPerNamespace" "" "/max_topics_per_namespace" Otherwise("0"),
    subscription_expiry_minutes: "subscriptionExpirationTime" "" "/subscription_expiration_time_minutes" Plain,
    properties: "properties" "" "/properties" Notes,
    max_message_size: "" "maxMessageSize" "" Plain,
    max_producers: "maxProducersPerTopic" "maxProducers" "/max_producers_per_topic" Plain,
    max_consumers: "maxConsumersPerTopic" "maxConsumers" "/max_consumers_per_topic" Plain,
    max_consumers_per_subscription:
        "maxConsumersPerSubscription" "maxConsumersPerSubscription" "/max_consumers_per_subscription" Plain,
    max_subscriptions: "maxSubscriptionsPerTopic" "maxSubscriptionsPerTopic" "/max_subscriptions_per_topic" Plain,
    max_unacked_per_consumer:
        "maxUnackedMessagesPerConsumer" "maxUnackedMessagesOnConsumer" "/max_unacked_messages_per_consumer" Plain,
    max_unacked_per_subscription:
        "maxUnackedMessagesPerSubscription" "maxUnackedMessagesOnSubscription"
        "/max_unacked_messages_per_subscription" Plain,
    delayed_delivery: "delayedDelivery" "delayedDelivery" "/delayed_delivery_policies" Plain,
    auto_topic_creation: "autoTopicCreation" "" "/autoTopicCreationOverride" Plain,
    auto_subscription_creation:
        "autoSubscriptionCreation" "autoSubscriptionCreation" "/autoSubscriptionCreationOverride"
        Field("allowAutoSubscriptionCreation"),
    schema_compatibility:
        "schemaCompatibilityStrategy" "schemaCompatibilityStrategy" "/schema_compatibility_strategy"
        Otherwise("\"UNDEFINED\""),
    schema_auto_update: "isAllowAutoUpdateSchema" "" "/is_allow_auto_update_schema" Otherwise("true"),
    schema_validation_enforced:
        "schemaValidationEnforced" "schemaValidationEnforced" "/schema_validation_enforced" Otherwise("false"),
};

impl Policy {
    pub fn shown(&self, policies: &Policies) -> Value {
        match (self.shape, (self.get)(policies)) {
            (Otherwise(unset), Value::Null) => unset.parse().unwrap_or_default(),
            (Notes, Value::Null) => json!({}),
            (_, Value::Null) => Value::Null,
            (Field(name), value) => json!({ name: value }),
            (Quota(_), mut quota) => {
                quota["limit"] = quota["limitSize"].clone();
                quota
            }
            (_, value) => value,
        }
    }

    pub fn store(&self, policies: &mut Policies, value: Value) -> Result<()> {
        let value = if self.shape == Notes { without_nulls(value) } else { unquoted(value) };
        wording::check_value(self.namespace_path, &value)?;
        let value = match (self.shape, value) {
            (_, unset) if unset.is_null() || unset == "UNDEFINED" => Value::Null,
            // Go sends an empty string for a choice that it leaves unset.
            (Plain, Value::Object(fields)) => fields.into_iter().filter(|(_, field)| field != "").collect(),
            (Field(name), object) => {
                object.get(name).cloned().ok_or_else(|| Refusal::bad_value(format!("The body needs {name:?}")))?
            }
            (Quota(_), Value::Object(mut quota)) => {
                let has_size = quota.get("limitSize").and_then(Value::as_i64) > Some(0);
                if let Some(limit) = quota.remove("limit").filter(|_| !has_size) {
                    quota.insert("limitSize".into(), limit);
                }
                quota.into()
            }
            (_, value) => value,
        };
        (self.set)(policies, value)?;
        // Pulsar answers 400 for a retention that makes no sense by itself, and 412 for one that clashes with a quota.
        Policies { retention: policies.retention, ..Policies::default() }.validate().map_err(Refusal::bad_request)
    }
}
