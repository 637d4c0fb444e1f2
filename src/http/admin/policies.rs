//! Policies, on namespaces and topics. One table gives their paths and their places in a namespace's description.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use serde_json::{Map, Value, json};

use super::brokers::BUNDLE;
use super::call::{Call, read, unquoted};
use super::reply::{Refusal, Reply, Result, show};
use super::unsupported::{BOOKKEEPER, REPLICATION, TIERED_STORAGE};
use super::{NAMESPACE, Router, TOPIC};
use crate::broker::{Policies, Retention};
use crate::node::Node;

/// Where a name is empty, the policy is not offered there.
struct Policy {
    namespace_path: &'static str,
    topic_path: &'static str,
    /// A JSON pointer into a namespace's description. `*` stands for the cluster's name.
    described_at: &'static str,
    shape: Shape,
    /// Null stands for unset, both ways.
    get: fn(&Policies) -> Value,
    set: fn(&mut Policies, Value) -> Result<()>,
}

/// How the API's form of a value differs from the broker's.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    /// Reads as this while unset.
    Otherwise(&'static str),
    /// Is this field of an object.
    Field(&'static str),
    /// Is a backlog quota of this type, whose size has the older name `limit` too.
    Quota(&'static str),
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
        }),*]
    };
}

use Shape::{Field, Otherwise, Plain, Quota};

static POLICIES: &[Policy] = policies! {
    retention: "retention" "retention" "/retention_policies" Plain,
    message_ttl_seconds: "messageTTL" "messageTTL" "/message_ttl_in_seconds" Plain,
    backlog_size_quota: "" "" "/backlog_quota_map/destination_storage" Quota("destination_storage"),
    backlog_age_quota: "" "" "/backlog_quota_map/message_age" Quota("message_age"),
    compaction_threshold: "compactionThreshold" "compactionThreshold" "/compaction_threshold" Plain,
    deduplication: "deduplication" "deduplicationEnabled" "/deduplicationEnabled" Plain,
    publish_rate: "publishRate" "publishRate" "/publishMaxMessageRate/*" Plain,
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
    delayed_delivery: "delayedDelivery" "delayedDelivery" "/delayed_delivery_policies" Field("active"),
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

/// Parts of a description that Parkes would not apply.
const REFUSED_PARTS: &[(&str, &str)] = &[
    ("persistence", BOOKKEEPER),
    ("offload_policies", TIERED_STORAGE),
    ("offload_threshold", TIERED_STORAGE),
    ("offload_threshold_in_seconds", TIERED_STORAGE),
    ("replicatorDispatchRate", REPLICATION),
    ("topicDispatchRate", "dispatch rate limits"),
    ("subscriptionDispatchRate", "dispatch rate limits"),
    ("clusterSubscribeRate", "subscribe rate limits"),
    ("inactive_topic_policies", "deleting inactive topics"),
    ("subscription_expiration_time_minutes", "expiring subscriptions"),
    ("subscription_types_enabled", "limits on subscription types"),
    ("max_topics_per_namespace", "limits on the number of topics"),
    ("encryption_required", "requiring encrypted payloads"),
    ("entryFilters", "entry filters"),
    ("properties", "namespace properties"),
];

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Namespace,
    Topic,
}

pub(super) fn routes() -> Router {
    let mut router = Router::new();
    for (level, base) in [(Level::Namespace, NAMESPACE), (Level::Topic, TOPIC)] {
        for policy in POLICIES {
            let path = if level == Level::Topic { policy.topic_path } else { policy.namespace_path };
            if !path.is_empty() {
                let reading = get(async move |call: Call| read_policy(&call, level, policy));
                router = router.route(&format!("{base}/{path}"), writing(level, Some(policy)).merge(reading));
            }
        }
        router = router
            .route(&format!("{base}/backlogQuota"), writing(level, None))
            .route(&format!("{base}/backlogQuotaMap"), get(async move |call: Call| read_quotas(&call, level)));
    }
    router
}

/// With no policy given, the request names a backlog quota.
fn writing(level: Level, policy: Option<&'static Policy>) -> MethodRouter<std::sync::Arc<Node>> {
    let write = move |call: Call| write_policy(call, level, policy);
    MethodRouter::new().post(write).put(write).delete(write)
}

fn policies_at(call: &Call, level: Level) -> Result<Policies> {
    let (state, applied) = (call.state(), call.flag("applied"));
    if level == Level::Namespace {
        let own = state.namespace_policies(&call.namespace())?;
        return Ok(if applied { own.or(&call.node.broker.settings().policies()) } else { own.clone() });
    }
    let topic = call.topic()?;
    let own = state.topic_policies(&topic)?;
    Ok(if applied { state.effective_policies(&topic) } else { own })
}

fn read_policy(call: &Call, level: Level, policy: &Policy) -> Reply {
    let mut policies = policies_at(call, level)?;
    if call.flag("applied") {
        policies.retention.get_or_insert_default();
    }
    match policy.shown(&policies) {
        Value::Null => Ok(StatusCode::NO_CONTENT.into_response()),
        unset if unset == "UNDEFINED" && level == Level::Topic => Ok(StatusCode::NO_CONTENT.into_response()),
        value => show(value),
    }
}

fn read_quotas(call: &Call, level: Level) -> Reply {
    show(&describe(&policies_at(call, level)?, call.cluster())["backlog_quota_map"])
}

async fn write_policy(call: Call, level: Level, policy: Option<&'static Policy>) -> Reply {
    let policy = policy.map_or_else(|| quota_named_in(&call), Ok)?;
    let value = match call.parameter::<String>(policy.topic_path)? {
        _ if call.parts.method == "DELETE" => Value::Null,
        Some(in_query) => in_query.into(),
        None => call.json()?,
    };
    let mut change = Policies::default();
    policy.store(&mut change, value)?;
    let apply = |policies: &mut Policies| {
        // Cannot fail: the value is one that `set` has already taken.
        _ = (policy.set)(policies, (policy.get)(&change));
    };
    if level == Level::Namespace {
        return call.change(|state| state.update_namespace_policies(&call.namespace(), apply)).await;
    }
    if call.flag("isGlobal") {
        return Err(Refusal::unsupported(REPLICATION));
    }
    let topic = call.topic()?;
    call.change(|state| state.update_topic_policies(&topic, apply)).await
}

fn quota_named_in(call: &Call) -> Result<&'static Policy> {
    let kind = call.parameter("backlogQuotaType")?.unwrap_or_else(|| "destination_storage".to_owned());
    let found = POLICIES.iter().find(|policy| matches!(policy.shape, Quota(name) if name == kind));
    found.ok_or_else(|| Refusal::bad_value("backlogQuotaType is destination_storage or message_age"))
}

impl Policy {
    fn shown(&self, policies: &Policies) -> Value {
        match (self.shape, (self.get)(policies)) {
            (Otherwise(unset), Value::Null) => unset.parse().unwrap_or_default(),
            (_, Value::Null) => Value::Null,
            (Field(name), value) => json!({ name: value }),
            (Quota(_), mut quota) => {
                quota["limit"] = quota["limitSize"].clone();
                quota
            }
            (_, value) => value,
        }
    }

    fn store(&self, policies: &mut Policies, value: Value) -> Result<()> {
        let value = match (self.shape, unquoted(value)) {
            (_, unset) if unset.is_null() || unset == "UNDEFINED" => Value::Null,
            (Field(_), object) if is_set(&object["maxDeliveryDelayInMillis"]) => {
                return Err(Refusal::unsupported("maxDeliveryDelayInMillis"));
            }
            (Field(name), object) => {
                object.get(name).cloned().ok_or_else(|| Refusal::bad_value(format!("The body needs {name:?}")))?
            }
            (Quota(_), Value::Object(mut quota)) => {
                if let Some(limit) = quota.remove("limit").filter(|_| !quota.get("limitSize").is_some_and(is_set)) {
                    quota.insert("limitSize".into(), limit);
                }
                quota.into()
            }
            (_, value) => value,
        };
        (self.set)(policies, value)?;
        // Pulsar answers 400 for a retention that makes no sense by itself, and 412 for one that clashes with a quota.
        let retention =
            Policies { retention: policies.retention.filter(|r| *r != Retention::default()), ..<_>::default() };
        retention.validate().map_err(Refusal::bad_request)
    }
}

/// Whether a value asks for anything. Clients fill what they leave unset with zeros, -1 and empty lists.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(on) => *on,
        Value::Number(number) => number.as_f64() > Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(is_set),
        Value::Object(fields) => fields.values().any(is_set),
    }
}

/// A namespace as `GET` shows it.
pub(super) fn describe(policies: &Policies, cluster: &str) -> Value {
    let mut description = json!({
        "auth_policies": { "namespace_auth": {}, "destination_auth": {}, "subscription_auth_roles": {} },
        "replication_clusters": [cluster],
        "bundles": { "boundaries": BUNDLE, "numBundles": 1 },
        "backlog_quota_map": {},
        "publishMaxMessageRate": {},
        "deleted": false,
    });
    for policy in POLICIES.iter().filter(|policy| !policy.described_at.is_empty()) {
        let value = policy.shown(policies);
        if !value.is_null() {
            let keys = policy.described_at.split('/').skip(1).map(|key| if key == "*" { cluster } else { key });
            *keys.fold(&mut description, |parent, key| &mut parent[key]) = value;
        }
    }
    description
}

/// The policies of a description that comes with a namespace's creation.
pub(super) fn from_description(description: &Value) -> Result<Policies> {
    if let Some((_, feature)) = REFUSED_PARTS.iter().find(|(key, _)| is_set(&description[key])) {
        return Err(Refusal::unsupported(feature));
    }
    let mut policies = Policies::default();
    for policy in POLICIES.iter().filter(|policy| !policy.described_at.is_empty()) {
        let value = match policy.described_at.strip_suffix("/*") {
            Some(by_cluster) => description.pointer(by_cluster).and_then(Value::as_object).map(Map::values),
            None => None,
        };
        let value = value.and_then(|mut values| values.next()).or(description.pointer(policy.described_at));
        // Clients send what `Otherwise` shows even when their user set nothing, and it must not hide the broker's settings.
        let is_chosen = |value: &&Value| **value != policy.shown(&Policies::default()) && **value != -1;
        if let Some(value) = value.filter(is_chosen) {
            policy.store(&mut policies, value.clone())?;
        }
    }
    Ok(policies)
}
