//! What roles may do in a namespace.

use std::collections::BTreeSet;

use axum::routing::post;
use serde_json::Value;

use super::call::{Call, read};
use super::reply::{Refusal, Reply, Result};
use super::unsupported::FINE_PERMISSIONS;
use super::{NAMESPACE, Router};
use crate::broker::access::{Action, Grants};

pub(super) fn routes() -> Router {
    Router::new().route(&format!("{NAMESPACE}/permissions/{{role}}"), post(grant).delete(revoke))
}

async fn grant(call: Call) -> Reply {
    let actions: BTreeSet<Action> = read(call.json()?)?;
    call.change(|state| {
        state.update_grants(&call.namespace(), |grants| _ = grants.insert(call.segment(4).into(), actions))
    })
    .await
}

async fn revoke(call: Call) -> Reply {
    call.change(|state| state.update_grants(&call.namespace(), |grants| _ = grants.remove(call.segment(4)))).await
}

/// The grants of a description that comes with a namespace's creation.
pub(super) fn from_description(description: &Value) -> Result<Grants> {
    let policies = &description["auth_policies"];
    let has = |key: &str| policies[key].as_object().is_some_and(|roles| !roles.is_empty());
    if has("destination_auth") || has("subscription_auth_roles") || description["subscription_auth_mode"] == "Prefix" {
        return Err(Refusal::unsupported(FINE_PERMISSIONS));
    }
    Ok(read::<Option<Grants>>(policies["namespace_auth"].clone())?.unwrap_or_default())
}
