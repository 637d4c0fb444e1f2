//! The answer to every request that no route takes.

use axum::http::{Method, Uri};

use super::reply::Refusal;

pub(super) const REPLICATION: &str = "geo-replication";
pub(super) const TIERED_STORAGE: &str = "tiered storage";
pub(super) const BOOKKEEPER: &str = "BookKeeper's settings, as it keeps one copy in a log of its own";

/// How a segment of the path starts, in lower case, and the feature of Pulsar that it belongs to.
const FEATURES: &[(&str, &str)] = &[
    ("transaction", "transactions"),
    ("sources", "IO connectors"),
    ("sinks", "IO connectors"),
    ("packages", "package management"),
    ("ws", "WebSocket"),
    ("clusters", "other clusters"),
    ("replicat", REPLICATION),
    ("shadowtopics", "shadow topics"),
    ("offload", TIERED_STORAGE),
    ("removeoffload", TIERED_STORAGE),
    ("persistence", BOOKKEEPER),
    ("bookies", BOOKKEEPER),
    ("inactivetopicpolicies", "deleting inactive topics"),
];

pub(super) async fn refuse(method: Method, uri: Uri) -> Refusal {
    refusal(&method, &uri)
}

pub(super) fn refusal(method: &Method, uri: &Uri) -> Refusal {
    let path = uri.path().to_ascii_lowercase();
    let mut segments: Vec<_> = path.split('/').skip(1).collect();
    // The names of tenants, namespaces and topics say nothing of the feature.
    let names = match segments.get(2) {
        Some(&"namespaces") => 2,
        Some(&"persistent" | &"non-persistent" | &"schemas") => 3,
        _ => 0,
    };
    segments.drain(segments.len().min(3)..segments.len().min(3 + names));
    let feature = FEATURES.iter().find(|(start, _)| segments.iter().any(|segment| segment.starts_with(start)));
    match feature {
        Some((_, feature)) => Refusal::unsupported(feature),
        // Clients take a 404 from the admin API to mean that the topic or the policy is absent.
        None if path.starts_with("/admin/") => Refusal::unsupported(&format!("{method} {}", uri.path())),
        None => Refusal::not_found(format!("Parkes has nothing at {method} {}", uri.path())),
    }
}
