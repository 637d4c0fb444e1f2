//! Pulsar's admin REST API, HTTP lookup and metrics. `docs/admin-api.md` lists the paths.

mod brokers;
mod call;
mod metrics;
mod namespaces;
mod peek;
mod permissions;
mod policies;
mod reply;
mod schemas;
mod stats;
mod subscriptions;
mod topics;
mod unsupported;

use std::sync::Arc;

use axum::routing::get;

use crate::node::Node;
pub(super) use call::decode_name;

type Router = axum::Router<Arc<Node>>;

const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
const TOPICS: &str = "/admin/v2/{domain}/{tenant}/{namespace}";
const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";

pub(super) fn routes() -> Router {
    Router::new()
        .merge(brokers::routes())
        .merge(namespaces::routes())
        .merge(permissions::routes())
        .merge(policies::routes())
        .merge(topics::routes())
        .merge(subscriptions::routes())
        .merge(stats::routes())
        .merge(peek::routes())
        .merge(schemas::routes())
        .route("/metrics", get(metrics::serve))
        .route("/metrics/", get(metrics::serve))
        .method_not_allowed_fallback(unsupported::refuse)
        .fallback(unsupported::refuse)
}
