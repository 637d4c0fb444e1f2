//! What roles may do in a namespace, on its topics, and on its subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Call, read, without_nulls};
use super::reply::{Refusal, Reply, Result, show};
use super::{NAMESPACE, Router, TOPIC, unsupported};
use crate::broker::access::{Action, Grants, Need, Permissions, Principal};
use crate::broker::{self, State};
use crate::wire::TopicName;

pub(super) fn routes() -> Router {
    Router::new()
        .route(&format!("{NAMESPACE}/permissions"), get(async |call: Call| part(&call, |all| json!(all.grants))))
        // A role or a subscription may be called `subscription`, so the handlers look for that word.
        .route(&format!("{NAMESPACE}/permissions/{{name}}"), get(subscription_roles).post(grant).delete(revoke))
        .route(
            &format!("{NAMESPACE}/permissions/{{name}}/{{other}}"),
            post(grant_subscription).delete(revoke_subscription),
        )
        .route(
            &format!("{NAMESPACE}/subscriptionAuthMode"),
            get(async |call: Call| part(&call, |all| json!(all.subscription_mode))).post(set_subscription_mode),
        )
        .route(&format!("{TOPIC}/permissions"), get(on_topic))
        .route(&format!("{TOPIC}/permissions/{{role}}"), post(change_on_topic).delete(change_on_topic))
        .route("/admin/v2/namespaces/grantPermissionsOnTopics", post(change_on_topics))
        .route("/admin/v2/namespaces/revokePermissionsOnTopics", post(change_on_topics))
}

fn part(call: &Call, pick: fn(&Permissions) -> Value) -> Reply {
    show(pick(call.state().permissions(&call.namespace())?))
}

async fn change(call: &Call, detail: String, change: impl FnOnce(&mut Permissions)) -> Reply {
    call.change(|state| state.update_permissions(&call.namespace(), &detail, change)).await
}

async fn grant(call: Call) -> Reply {
    let (role, actions) = (call.segment(4), read::<BTreeSet<Action>>(call.json()?)?);
    change(&call, format!("grant {} to {role}", json!(actions)), |all| _ = all.grants.insert(role.into(), actions))
        .await
}

async fn revoke(call: Call) -> Reply {
    let role = call.segment(4);
    change(&call, format!("revoke from {role}"), |all| _ = all.grants.remove(role)).await
}

fn expect_subscription(call: &Call) -> Result<()> {
    let is_expected = call.segment(4) == "subscription";
    is_expected.then_some(()).ok_or_else(|| unsupported::refusal(&call.parts.method, &call.parts.uri))
}

async fn subscription_roles(call: Call) -> Reply {
    expect_subscription(&call)?;
    part(&call, |all| json!(all.subscription_roles))
}

async fn grant_subscription(call: Call) -> Reply {
    expect_subscription(&call)?;
    let (name, roles) = (call.segment(5), read::<BTreeSet<String>>(call.json()?)?);
    let detail = format!("keep subscription {name} for {}", json!(roles));
    change(&call, detail, |all| _ = all.subscription_roles.insert(name.into(), roles)).await
}

async fn revoke_subscription(call: Call) -> Reply {
    let (name, role) = (call.segment(4), call.segment(5));
    if !call.state().permissions(&call.namespace())?.subscription_roles.contains_key(name) {
        return Err(Refusal::not_found(format!("The subscription {name} is not kept for any role")));
    }
    let remove = |all: &mut Permissions| _ = all.subscription_roles.get_mut(name).map(|roles| roles.remove(role));
    change(&call, format!("revoke subscription {name} from {role}"), remove).await
}

async fn set_subscription_mode(call: Call) -> Reply {
    let mode = call.body()?;
    change(&call, format!("subscription mode {mode:?}"), |all| all.subscription_mode = mode).await
}

/// The namespace's grants with the topic's own.
async fn on_topic(call: Call) -> Reply {
    let (topic, state, mut all) = (call.topic()?, call.state(), Grants::new());
    state.parts(&topic)?;
    for (role, actions) in state.permissions(topic.namespace())?.in_force(Some(&topic)) {
        all.entry(role.clone()).or_default().extend(actions);
    }
    show(all)
}

/// Without actions, it revokes.
#[derive(Serialize, Deserialize)]
struct TopicGrant {
    topic: TopicName,
    role: String,
    actions: Option<BTreeSet<Action>>,
}

async fn change_on_topic(call: Call) -> Reply {
    let actions = (call.parts.method == Method::POST).then(|| read(call.json()?)).transpose()?;
    let grant = TopicGrant { topic: call.topic()?, role: call.segment(5).into(), actions };
    call.change(|state| apply(state, vec![grant])).await
}

async fn change_on_topics(Extension(principal): Extension<Principal>, call: Call) -> Reply {
    let (grants, is_grant) = (read::<Vec<TopicGrant>>(call.json()?)?, call.segment(1).starts_with("grant"));
    let Ok(tenant) = grants.iter().unique_by(|it| it.topic.namespace()).map(|it| it.topic.tenant()).exactly_one()
    else {
        return Err(Refusal::bad_value("List one or more topics, all of one namespace"));
    };
    let need = Need::TenantAdmin(tenant.into());
    call.state().authorize(&principal, &need, true).map_err(|denial| Refusal::new(StatusCode::FORBIDDEN, denial))?;
    if grants.iter().any(|grant| grant.actions.is_some() != is_grant) {
        return Err(Refusal::bad_value("Each grant needs `actions`, and a revocation takes none"));
    }
    call.change(|state| apply(state, grants)).await
}

/// Makes all of the changes, which are in one namespace, or none.
fn apply(state: &mut State, grants: Vec<TopicGrant>) -> broker::Result<()> {
    let Some(namespace) = grants.first().map(|grant| grant.topic.namespace().to_owned()) else { return Ok(()) };
    for TopicGrant { topic, actions, .. } in &grants {
        // A namespace may be created with grants on topics that are still to come, and those can be revoked.
        if actions.is_some() || !state.permissions(&namespace)?.topic_grants.contains_key(topic) {
            state.parts(topic)?;
        }
    }
    state.update_permissions(&namespace, &json!(grants).to_string(), |all| {
        for TopicGrant { topic, role, actions } in grants {
            let roles = all.topic_grants.entry(topic).or_default();
            match actions {
                Some(actions) => roles.insert(role, actions),
                None => roles.remove(&role),
            };
        }
    })
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AuthPolicies {
    namespace_auth: Grants,
    destination_auth: BTreeMap<TopicName, Grants>,
    subscription_auth_roles: BTreeMap<String, BTreeSet<String>>,
}

/// Adds the permissions to a namespace's description.
pub(super) fn describe(permissions: Permissions, description: &mut Value) {
    description["subscription_auth_mode"] = json!(permissions.subscription_mode);
    description["auth_policies"] = json!(AuthPolicies {
        namespace_auth: permissions.grants,
        destination_auth: permissions.topic_grants,
        subscription_auth_roles: permissions.subscription_roles,
    });
}

/// The permissions of a description that comes with a namespace's creation.
pub(super) fn from_description(description: &Value) -> Result<Permissions> {
    let listed = read::<Option<AuthPolicies>>(without_nulls(description["auth_policies"].clone()))?.unwrap_or_default();
    // Go sends an empty string for a choice that it leaves unset.
    let mode = Some(&description["subscription_auth_mode"]).filter(|mode| !mode.is_null() && *mode != "");
    Ok(Permissions {
        grants: listed.namespace_auth,
        topic_grants: listed.destination_auth,
        subscription_roles: listed.subscription_auth_roles,
        subscription_mode: mode.cloned().map(read).transpose()?.unwrap_or_default(),
    })
}
