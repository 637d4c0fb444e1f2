//! Tenants and namespaces.

use axum::http::StatusCode;
use axum::routing::{get, post, put};
use serde_json::json;

use super::call::Call;
use super::reply::{Refusal, Reply, Result, show};
use super::{NAMESPACE, Router, permissions, policies, subscriptions, unsupported};
use crate::broker::access::Permissions;
use crate::broker::{self, ErrorKind, Tenant};
use crate::wire::TopicName;

pub(super) fn routes() -> Router {
    let at = |suffix| format!("{NAMESPACE}/{suffix}");
    Router::new()
        .route("/admin/v2/tenants", get(async |call: Call| show(call.state().tenants())))
        .route("/admin/v2/tenants/{tenant}", get(tenant).put(create_tenant).post(update_tenant).delete(delete_tenant))
        .route(
            "/admin/v2/namespaces/{tenant}",
            get(async |call: Call| show(call.state().namespaces_of(call.tenant())?)),
        )
        .route(NAMESPACE, get(describe).put(create).delete(delete))
        .route(&at("topics"), get(topics))
        .route(&at("bundles"), get(async |call: Call| part_of_description(&call, "/bundles")))
        .route(
            &at("replication"),
            get(async |call: Call| part_of_description(&call, "/replication_clusters")).post(set_clusters),
        )
        .route(&at("unload"), put(unload))
        .route(&at("clearBacklog"), post(clear_backlog))
        .route(&at("clearBacklog/{subscription}"), post(clear_backlog))
        .route(&at("unsubscribe/{subscription}"), post(unsubscribe))
}

async fn tenant(call: Call) -> Reply {
    show(call.state().tenant(call.tenant())?)
}

fn tenant_in_body(call: &Call) -> Result<Tenant> {
    let tenant: Tenant = call.body()?;
    if tenant.allowed_clusters.is_empty() || tenant.allowed_clusters.iter().any(|name| name != call.cluster()) {
        return Err(Refusal::bad_value(format!("allowedClusters must be {}", json!([call.cluster()]))));
    }
    Ok(tenant)
}

async fn create_tenant(call: Call) -> Reply {
    let tenant = tenant_in_body(&call)?;
    call.change(|state| state.create_tenant(call.tenant(), tenant)).await
}

async fn update_tenant(call: Call) -> Reply {
    let tenant = tenant_in_body(&call)?;
    call.change(|state| state.update_tenant(call.tenant(), tenant)).await
}

/// As on a stock Pulsar, one request cannot delete many topics.
fn refuse_force(call: &Call) -> Result<()> {
    let reason = "Forced deletion of tenants and namespaces is not allowed: delete what is in them first";
    (!call.flag("force")).then_some(()).ok_or_else(|| Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason))
}

async fn delete_tenant(call: Call) -> Reply {
    refuse_force(&call)?;
    call.change(|state| state.delete_tenant(call.tenant())).await
}

async fn describe(call: Call) -> Reply {
    part_of_description(&call, "")
}

fn part_of_description(call: &Call, pointer: &str) -> Reply {
    let (state, namespace) = (call.state(), call.namespace());
    let mut description = policies::describe(state.namespace_policies(&namespace)?, call.cluster());
    permissions::describe(state.permissions(&namespace)?.clone(), &mut description);
    show(description.pointer(pointer))
}

async fn create(call: Call) -> Reply {
    let description = call.json()?;
    check_clusters(&call, &description["replication_clusters"])?;
    let policies = policies::from_description(&description)?;
    let (name, granted) = (call.namespace(), permissions::from_description(&description)?);
    call.change(|state| {
        state.create_namespace(&name, policies)?;
        if granted == Permissions::default() {
            return Ok(());
        }
        state.update_permissions(&name, &json!(granted).to_string(), |all| *all = granted)
    })
    .await
}

async fn set_clusters(call: Call) -> Reply {
    check_clusters(&call, &call.json()?)?;
    call.change(|state| state.namespace_policies(&call.namespace()).map(drop)).await
}

pub(super) fn check_clusters(call: &Call, clusters: &serde_json::Value) -> Result<()> {
    let is_local = clusters.as_array().into_iter().flatten().all(|cluster| cluster == call.cluster());
    is_local.then_some(()).ok_or_else(|| Refusal::unsupported(unsupported::REPLICATION))
}

async fn delete(call: Call) -> Reply {
    refuse_force(&call)?;
    call.change(|state| state.delete_namespace(&call.namespace())).await
}

async fn topics(call: Call) -> Reply {
    let wanted: &[bool] = match call.parameter::<String>("mode")?.as_deref() {
        None | Some("PERSISTENT") => &[true],
        Some("NON_PERSISTENT") => &[false],
        Some("ALL") => &[true, false],
        Some(_) => return Err(Refusal::bad_value("mode is PERSISTENT, NON_PERSISTENT or ALL")),
    };
    let mut topics = call.state().topics_in(&call.namespace())?;
    topics.retain(|topic| wanted.contains(&topic.is_persistent()));
    show(topics)
}

/// A topic that lacks the subscription, or has no stored ones, is passed over.
async fn for_each_topic(call: &Call, act: impl Fn(&mut broker::State, &TopicName) -> broker::Result<()>) -> Reply {
    call.change(|state| {
        state.topics_in(&call.namespace())?.iter().try_for_each(|topic| match act(state, topic) {
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::NotAllowed) => Ok(()),
            outcome => outcome,
        })
    })
    .await
}

async fn unload(call: Call) -> Reply {
    for_each_topic(&call, broker::State::unload).await
}

async fn clear_backlog(call: Call) -> Reply {
    for_each_topic(&call, |state, topic| {
        let names = match call.segment(4) {
            "" => state.subscriptions(topic)?,
            name => vec![name.to_owned()],
        };
        names.iter().try_for_each(|name| subscriptions::clear(state, topic, name))
    })
    .await
}

async fn unsubscribe(call: Call) -> Reply {
    for_each_topic(&call, |state, topic| state.delete_subscription(topic, call.segment(4), false)).await
}
