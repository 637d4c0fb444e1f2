//! Pulsar's REST API for functions.

use std::sync::Arc;

use axum::Router;

use crate::node::Node;

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
}
