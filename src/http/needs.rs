//! What each path needs of its caller. Pulsar's paths follow Pulsar's rules, and an unknown one needs a super user.

use axum::http::Method;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::api::ROOT;
use crate::broker::access::{Action, Need, Settings};

/// Whether it is answered without credentials, even where there is no anonymous role.
pub(super) fn is_public(request: &Parts, settings: &Settings) -> bool {
    request.method.is_safe()
        && match request.uri.path() {
            ROOT | "/admin/v2/brokers/ready" => true,
            "/metrics" | "/metrics/" => settings.authenticate_metrics_endpoint == Some(false),
            _ => false,
        }
}

/// Gives `check` what the request needs, and whether it changes anything.
pub(super) fn of<T>(request: &Parts, check: impl FnOnce(Need, bool) -> T) -> T {
    let path: Vec<_> = request.uri.path().split('/').skip(1).collect();
    let name = |index: usize| percent_decode_str(path.get(index).unwrap_or(&"")).decode_utf8_lossy();
    let first = if path[..].starts_with(&["lookup"]) { 4 } else { 3 };
    let tenant = name(first);
    let namespace = format!("{tenant}/{}", name(first + 1));
    let (lookup, owner) = (Need::Lookup(&namespace), Need::TenantAdmin(&tenant));
    let grant = |action| Need::Grant(action, &namespace);

    let reads = request.method.is_safe();
    let need = match path[..] {
        // `control` tells its reads from its writes.
        ["parkes", ..] => return check(Need::Operator, false),
        ["admin", "v3", "functions", ..] if !reads => Need::Operator,
        ["admin", "v3", "functions", ..] => grant(Action::Functions),
        ["metrics", ..] | ["admin", "v2", "clusters"] | ["admin", "v2", "brokers", "version" | "health"] if reads => {
            Need::Nothing
        }
        ["lookup", "v2", "topic", ..] => lookup,
        ["admin", "v2", "namespaces", _, _, "topics" | "bundles"] if reads => lookup,
        ["admin", "v2", "namespaces", _, _, "clearBacklog" | "unsubscribe", ..] => grant(Action::Consume),
        ["admin", "v2", "namespaces", _, ..] => owner,
        ["admin", "v2", "persistent" | "non-persistent" | "schemas", _, _, ref topic @ ..] => match topic {
            [] | ["partitioned"] if reads => lookup,
            [_, "partitions" | "properties" | "stats" | "partitioned-stats" | "internalStats"] if reads => lookup,
            [_, "schema" | "schemas", ..] if reads => lookup,
            [_, "compatibility" | "version"] => lookup,
            [_, "schema"] if request.method == Method::POST => grant(Action::Produce),
            [_, "subscription" | "subscriptions" | "all_subscription", ..] => grant(Action::Consume),
            [_, "examinemessage" | "ledger" | "lastMessageId" | "messageid", ..] => grant(Action::Consume),
            _ => owner,
        },
        _ => Need::SuperUser,
    };
    let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes());
    let creates = query.any(|(key, value)| key == "checkAllowAutoCreation" && value.eq_ignore_ascii_case("true"));
    check(need, !reads || creates)
}
