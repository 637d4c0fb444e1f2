//! A namespace with all its policies, as one JSON document.

use serde_json::{Value, json};

use super::super::brokers::BUNDLE;
use super::super::reply::{Refusal, Result};
use super::super::unsupported::{BOOKKEEPER, REPLICATION, TIERED_STORAGE};
use super::table::POLICIES;
use crate::broker::Policies;

/// Parts of a description that Parkes would not apply.
const REFUSED_PARTS: &[(&str, &str)] = &[
    ("persistence", BOOKKEEPER),
    ("offload_policies", TIERED_STORAGE),
    ("offload_threshold", TIERED_STORAGE),
    ("offload_threshold_in_seconds", TIERED_STORAGE),
    ("replicatorDispatchRate", REPLICATION),
    ("inactive_topic_policies", "deleting inactive topics"),
    ("subscription_types_enabled", "limits on subscription types"),
    ("encryption_required", "requiring encrypted payloads"),
    ("entryFilters", "entry filters"),
];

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
pub(in crate::http::admin) fn describe(policies: &Policies, cluster: &str) -> Value {
    let mut description = json!({
        "replication_clusters": [cluster],
        "bundles": { "boundaries": BUNDLE, "numBundles": 1 },
        "backlog_quota_map": {},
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
pub(in crate::http::admin) fn from_description(description: &Value) -> Result<Policies> {
    if let Some((_, feature)) = REFUSED_PARTS.iter().find(|(key, _)| is_set(&description[key])) {
        return Err(Refusal::unsupported(feature));
    }
    let mut policies = Policies::default();
    for policy in POLICIES.iter().filter(|policy| !policy.described_at.is_empty()) {
        let value = match policy.described_at.strip_suffix("/*") {
            Some(by_cluster) => description.pointer(by_cluster).and_then(|all| all.as_object()?.values().next()),
            None => description.pointer(policy.described_at),
        };
        // Clients send a value for what their user left unset, and it must not hide the broker's settings.
        let is_chosen = |value: &&Value| **value != policy.shown(&Policies::default()) && **value != -1;
        if let Some(value) = value.filter(is_chosen) {
            policy.store(&mut policies, value.clone())?;
        }
    }
    Ok(policies)
}
