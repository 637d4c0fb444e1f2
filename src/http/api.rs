//! Parkes's own API: every `control` method as `POST /parkes/v1/{area}/{method}`, with its arguments as a JSON object.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};

use crate::broker::access::{Denial, Principal, Rank};
use crate::control::{self, Arguments, Error, ReadOnly, Result};
use crate::node::Node;

pub(super) const ROOT: &str = "/parkes/v1";
/// Room for a function package of 256 MiB in base64.
const MAX_BODY_BYTES: usize = 352 << 20;

/// What a Parkes tells anyone about itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct About {
    pub parkes_version: String,
    pub service_url: String,
    pub service_url_tls: Option<String>,
    pub read_only: bool,
}

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route(ROOT, get(about))
        .route(&format!("{ROOT}/{{area}}/{{method}}"), post(call))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn about(State(node): State<Arc<Node>>) -> Json<About> {
    Json(About {
        parkes_version: env!("CARGO_PKG_VERSION").to_owned(),
        service_url: node.address.service_url.clone(),
        service_url_tls: node.address.service_url_tls.clone(),
        read_only: node.read_only,
    })
}

async fn call(
    Extension(principal): Extension<Principal>,
    State(node): State<Arc<Node>>,
    Path((area, method)): Path<(String, String)>,
    body: Bytes,
) -> Result<impl IntoResponse> {
    let arguments = match body.is_empty() {
        true => Arguments::default(),
        false => serde_json::from_slice(&body)
            .map_err(|error| Error::invalid(format!("the body must be a JSON object of arguments: {error}")))?,
    };
    let reply = match principal.rank {
        Rank::Admin => control::dispatch(&*node.control(), &area, &method, arguments).await?,
        _ => control::dispatch(&ReadOnly(node), &area, &method, arguments)
            .await
            .map_err(|error| if error == Error::read_only() { Denial::read_only_token().into() } else { error })?,
    };
    Ok(([(CONTENT_TYPE, "application/json")], reply))
}
