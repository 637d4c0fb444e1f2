//! What each path needs of its caller. Pulsar's paths follow Pulsar's rules, and an unknown one needs a super user.

use axum::http::Method;
use axum::http::request::Parts;

use super::admin::decode_name;
use super::api::ROOT;
use crate::broker::access::{Action, Need, Scope, Settings};
use crate::wire::TopicName;

/// Whether it is answered without credentials, even where there is no anonymous role.
pub(super) fn is_public(request: &Parts, settings: &Settings) -> bool {
    request.method.is_safe()
        && match request.uri.path() {
            ROOT | "/admin/v2/brokers/ready" => true,
            "/metrics" | "/metrics/" => settings.authenticate_metrics_endpoint == Some(false),
            _ => false,
        }
}

/// Parkes's own API reads by POST too, and `control` tells its reads from its writes.
pub(super) fn is_change(request: &Parts) -> bool {
    let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes());
    let creates = query.any(|(key, value)| key == "checkAllowAutoCreation" && value.eq_ignore_ascii_case("true"));
    (creates || !request.method.is_safe()) && !request.uri.path().starts_with(ROOT)
}

pub(super) fn of(request: &Parts) -> Need {
    let path: Vec<_> = request.uri.path().split('/').skip(1).collect();
    let reads = request.method.is_safe();
    match path[..] {
        ["parkes", ..] => Need::Operator,
        ["admin", "v3", "functions", tenant, namespace, ..] if reads => {
            Need::Grant(Action::Functions, in_namespace(tenant, namespace))
        }
        ["admin", "v3", "functions", ..] => Need::Operator,
        ["metrics", ..] | ["admin", "v2", "clusters"] | ["admin", "v2", "brokers", "version" | "health"] if reads => {
            Need::Nothing
        }
        // The body names the tenants, so the handler checks them.
        ["admin", "v2", "namespaces", "grantPermissionsOnTopics" | "revokePermissionsOnTopics"]
            if request.method == Method::POST =>
        {
            Need::Nothing
        }
        ["lookup", "v2", "topic", domain, tenant, namespace, topic, ..] => {
            Need::Lookup(on_topic(domain, tenant, namespace, topic))
        }
        ["admin", "v2", "namespaces", tenant, namespace, ref rest @ ..] => match rest {
            ["topics" | "bundles"] if reads => Need::Lookup(in_namespace(tenant, namespace)),
            ["clearBacklog" | "unsubscribe", name @ ..] => {
                Need::Subscription(in_namespace(tenant, namespace), name.first().map(|name| decoded(name)))
            }
            _ => Need::TenantAdmin(decoded(tenant)),
        },
        ["admin", "v2", "namespaces", tenant] => Need::TenantAdmin(decoded(tenant)),
        ["admin", "v2", domain @ ("persistent" | "non-persistent" | "schemas"), tenant, namespace, ref rest @ ..] => {
            let need = match rest {
                [] | ["partitioned"] if reads => Some(Need::Lookup(in_namespace(tenant, namespace))),
                [topic, rest @ ..] => for_topic(on_topic(domain, tenant, namespace, topic), &request.method, rest),
                [] => None,
            };
            need.unwrap_or_else(|| Need::TenantAdmin(decoded(tenant)))
        }
        _ => Need::SuperUser,
    }
}

/// `path` follows the topic's name. `None` if no grant is enough.
fn for_topic(topic: Scope, method: &Method, path: &[&str]) -> Option<Need> {
    Some(match path {
        ["partitions" | "properties"]
        | ["stats" | "partitioned-stats" | "internalStats" | "partitioned-internalStats"]
        | ["schema" | "schemas", ..]
            if method.is_safe() =>
        {
            Need::Lookup(topic)
        }
        ["compatibility" | "version"] => Need::Lookup(topic),
        ["schema"] if method == Method::POST => Need::Grant(Action::Produce, topic),
        // Decoded twice, as the handlers do.
        ["subscription", name, ..] => Need::Subscription(topic, Some(decoded(&decoded(name)))),
        ["all_subscription", ..] => Need::Subscription(topic, None),
        ["subscriptions" | "examinemessage" | "ledger" | "lastMessageId" | "messageid", ..] => {
            Need::Grant(Action::Consume, topic)
        }
        _ => return None,
    })
}

/// The handlers refuse a name that cannot be decoded.
fn decoded(segment: &str) -> String {
    decode_name(segment).unwrap_or_default()
}

fn in_namespace(tenant: &str, namespace: &str) -> Scope {
    Scope::Namespace(format!("{}/{}", decoded(tenant), decoded(namespace)))
}

/// A name that is not a topic's can be reached only by a grant on its namespace, and the handlers then refuse it.
fn on_topic(domain: &str, tenant: &str, namespace: &str, topic: &str) -> Scope {
    let domain = if decoded(domain) == "non-persistent" { "non-persistent" } else { "persistent" };
    let name = TopicName::parse(&format!("{domain}://{}/{}/{}", decoded(tenant), decoded(namespace), decoded(topic)));
    name.map_or_else(|_| in_namespace(tenant, namespace), Scope::Topic)
}
