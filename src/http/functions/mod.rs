//! Pulsar's REST API for functions.

mod form;
mod package;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;

use super::Admin;
use crate::control::functions::{
    Blob, FunctionConfig, FunctionName, MAX_PACKAGE_BYTES, Operation, Package, Registered, StateEntry, Trigger,
};
use crate::control::{Error, ErrorKind, Functions, Result};
use crate::defaults::Precedence;
use crate::node::Node;
use form::Form;
pub use package::fetch_package;

/// Room for a config beside the largest package.
const MAX_BODY_BYTES: usize = MAX_PACKAGE_BYTES + (2 << 20);

type Backend = State<Arc<Node>>;

pub(super) fn routes() -> Router<Arc<Node>> {
    let mut per_instance = Router::new().route("/status", get(status)).route("/stats", get(stats));
    for operation in [Operation::Start, Operation::Stop, Operation::Restart] {
        let handler = async move |node: Backend, target: Target| {
            node.operate_function(target.name, operation, target.instance).await.map(|()| StatusCode::NO_CONTENT)
        };
        per_instance = per_instance.route(&format!("/{operation}"), post(handler));
    }
    let function = Router::new()
        .route("/", get(config).post(create).put(update).delete(delete))
        .route("/trigger", post(trigger))
        .route("/state/{key}", get(state).post(put_state))
        .route("/download", get(download))
        .nest("/{instance}", per_instance.clone())
        .merge(per_instance);
    Router::new()
        .route("/admin/v3/functions/{tenant}/{namespace}", get(list))
        .nest("/admin/v3/functions/{tenant}/{namespace}/{name}", function)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// What the path names.
struct Target {
    name: FunctionName,
    instance: Option<u32>,
    key: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        #[derive(Deserialize)]
        struct Segments {
            tenant: String,
            namespace: String,
            name: String,
            instance: Option<u32>,
            key: Option<String>,
        }
        let Path(path) = Path::<Segments>::from_request_parts(parts, state).await.map_err(Error::invalid)?;
        let name = FunctionName::new(Some(&path.tenant), Some(&path.namespace), &path.name)?;
        Ok(Self { name, instance: path.instance, key: path.key.unwrap_or_default() })
    }
}

async fn list(node: Backend, Path((tenant, namespace)): Path<(String, String)>) -> Json<Vec<String>> {
    let functions = node.worker.functions();
    let names =
        functions.iter().map(|function| &function.name).filter(|it| it.tenant == tenant && it.namespace == namespace);
    Json(names.map(|name| name.name.clone()).collect())
}

async fn config(node: Backend, target: Target) -> Result<Json<FunctionConfig>> {
    Ok(Json(node.function(target.name).await?.function.config))
}

async fn status(node: Backend, target: Target) -> Result<Json<Value>> {
    Ok(Json(node.function(target.name).await?.status.pulsar_status(target.instance)?))
}

async fn stats(node: Backend, target: Target) -> Result<Json<Value>> {
    Ok(Json(node.function(target.name).await?.status.pulsar_stats(target.instance)?))
}

async fn create(node: Backend, target: Target, mut form: Form) -> Result<StatusCode> {
    let (config, package) = submission(&target.name, &mut form).await?;
    Ok(accepted(&node.create_function(config, package).await?))
}

async fn update(node: Backend, target: Target, mut form: Form) -> Result<StatusCode> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default, deny_unknown_fields)]
    struct UpdateOptions {
        ignore_existing_function_defaults: Option<bool>,
        /// Functions here have no credentials of their own to renew.
        #[serde(rename = "updateAuthData")]
        _update_auth_data: Option<bool>,
    }
    let options = form.json::<Option<UpdateOptions>>("updateOptions")?.flatten().unwrap_or_default();
    let precedence = if options.ignore_existing_function_defaults == Some(true) {
        Precedence::Cluster
    } else {
        Precedence::Existing
    };
    let (patch, package) = submission(&target.name, &mut form).await?;
    match node.update_function(patch, package, precedence).await {
        // As in Pulsar.
        Err(error) if error.kind == ErrorKind::NotFound => Err(Error::invalid(error)),
        updated => Ok(accepted(&updated?)),
    }
}

async fn submission(name: &FunctionName, form: &mut Form) -> Result<(FunctionConfig, Option<Package>)> {
    let config = form.json("functionConfig")?.ok_or_else(|| Error::invalid("the form has no part functionConfig"))?;
    let mut config = FunctionConfig::from_value(config)?;
    config.set_name(name);
    let package = match (form.take("data"), form.text("url")?.filter(|url| !url.is_empty())) {
        (Some(_), Some(_)) => return Err(Error::invalid("give the package as data or as url, not both")),
        (Some((file_name, content)), None) => {
            let file_name = file_name.filter(|name| name.contains('.')).or(config.py.clone()).or(config.jar.clone());
            Some(Package { file_name: file_name.unwrap_or_default(), content: Blob(content) })
        }
        (None, Some(url)) => Some(fetch_package(&url).await?),
        (None, None) => None,
    };
    Ok((config, package))
}

/// Pulsar's answer has no body, so warnings go to the log.
fn accepted(registered: &Registered) -> StatusCode {
    registered.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    StatusCode::NO_CONTENT
}

async fn delete(node: Backend, target: Target) -> Result<StatusCode> {
    node.delete_function(target.name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn trigger(node: Backend, target: Target, mut form: Form) -> Result<Response> {
    let topic = form.text("topic")?.filter(|topic| !topic.is_empty());
    let topic = topic.map(|topic| topic.parse()).transpose().map_err(Error::invalid)?;
    let payload = form.take("dataStream").or_else(|| form.take("data"));
    let (_, payload) = payload.ok_or_else(|| Error::invalid("the form has no part data or dataStream"))?;
    Ok(match node.trigger_function(target.name, Trigger { topic, payload: Blob(payload) }).await? {
        Some(Blob(result)) => ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], result).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

async fn state(node: Backend, target: Target) -> Result<Json<StateEntry>> {
    node.function_state(target.name, target.key).await.map(Json)
}

async fn put_state(node: Backend, target: Target, mut form: Form) -> Result<StatusCode> {
    let entry: StateEntry = form.json("state")?.ok_or_else(|| Error::invalid("the form has no part state"))?;
    if entry.key != target.key {
        return Err(Error::invalid("the key in the path differs from the key in the state"));
    }
    node.put_function_state(target.name, entry).await.map(|()| StatusCode::NO_CONTENT)
}

async fn download(_: Admin, node: Backend, target: Target) -> Result<Vec<u8>> {
    Ok(node.function_package(target.name).await?.content.0)
}
