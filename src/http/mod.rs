//! Pulsar's admin REST API, Parkes's own API, and the client of the latter.

mod api;
mod client;
mod error;
mod guard;

pub mod admin;
pub mod functions;
pub mod pulsar;

use std::sync::Arc;

use axum::serve::ListenerExt;
use axum::{Router, middleware};
use tokio::net::TcpListener;

pub use client::{Endpoint, Server, connect, connect_with, identify, identify_with, web_client};
pub use guard::Admin;

use crate::node::Node;

/// Serves `node` until `stop` completes and the requests in hand are answered.
pub async fn serve(
    node: Arc<Node>,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let functions = functions::routes().layer(middleware::from_fn_with_state(node.clone(), guard::admin_for_writes));
    // The last to be merged gives the fallback, which must not ask for the token.
    let routes = functions.merge(api::routes()).merge(admin::routes());
    let router: Router = routes.layer(middleware::from_fn_with_state(node.clone(), guard::admit)).with_state(node);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(listener, router).with_graceful_shutdown(stop).await
}
