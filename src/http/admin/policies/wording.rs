//! Refusals whose text Pulsar's Go admin client compares letter for letter.

use serde_json::Value;

use super::super::call::Call;
use super::super::reply::{Refusal, Result};

pub(super) fn check_namespace(call: &Call) -> Result<()> {
    let state = call.state();
    state.tenant(call.tenant()).map_err(|_| Refusal::not_found("Tenant does not exist"))?;
    state.namespace_policies(&call.namespace()).map(drop).map_err(|_| Refusal::not_found("Namespace does not exist"))
}

pub(super) fn check_value(policy: &str, value: &Value) -> Result<()> {
    let is_negative = value.as_i64().is_some_and(i64::is_negative);
    let reason = match policy {
        "maxTopicsPerNamespace" if is_negative => "maxTopicsPerNamespace must be 0 or more".to_owned(),
        "subscriptionExpirationTime" if is_negative => "Invalid value for subscription expiration time".to_owned(),
        "autoTopicCreation" if value["allowAutoTopicCreation"] == true => {
            let fault = match (value["topicType"].as_str(), value["defaultNumPartitions"].as_i64()) {
                (Some("partitioned"), None) => "cannot be null when the type is partitioned",
                (Some("partitioned"), Some(..1)) => "cannot be less than 1 for partition type",
                (Some("non-partitioned"), Some(_)) => "is not allowed to be set when the type is non-partition",
                _ => return Ok(()),
            };
            format!(
                "Invalid configuration for autoTopicCreationOverride. the detail is [defaultNumPartitions] {fault}."
            )
        }
        _ => return Ok(()),
    };
    Err(Refusal::bad_value(reason))
}
