//! Reading and writing policies, on namespaces and topics.

mod description;
mod table;
mod wording;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use serde_json::Value;

pub(super) use description::{describe, from_description};

use super::call::Call;
use super::reply::{Refusal, Reply, Result, show};
use super::unsupported::REPLICATION;
use super::{NAMESPACE, Router, TOPIC};
use crate::broker::Policies;
use crate::node::Node;
use table::{POLICIES, Policy, Shape};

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
fn writing(level: Level, policy: Option<&'static Policy>) -> MethodRouter<Arc<Node>> {
    let write = move |call: Call| write_policy(call, level, policy);
    MethodRouter::new().post(write).put(write).delete(write)
}

fn policies_at(call: &Call, level: Level) -> Result<Policies> {
    let (state, applied) = (call.state(), call.flag("applied"));
    if level == Level::Namespace {
        let own = state.namespace_policies(&call.namespace())?;
        return Ok(if applied { own.or(&state.settings().policies()) } else { own.clone() });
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
        if let Some((added, kept)) = change.properties.as_mut().zip(policies.properties.as_ref()) {
            *added = Arc::new(kept.iter().chain(added.iter()).map(|(key, text)| (key.clone(), text.clone())).collect());
        }
        (policy.copy)(&change, policies);
    };
    if level == Level::Namespace {
        wording::check_namespace(&call)?;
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
    let found = POLICIES.iter().find(|policy| matches!(policy.shape, Shape::Quota(name) if name == kind));
    found.ok_or_else(|| Refusal::bad_value("backlogQuotaType is destination_storage or message_age"))
}
