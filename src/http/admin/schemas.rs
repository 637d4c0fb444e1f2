//! The schema registry.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Router;
use super::call::Call;
use super::reply::{Reply, Result, show};
use crate::broker::SchemaVersion;
use crate::schema::{KeyValueSchema, SchemaError, SchemaInfo, SchemaType};

pub(super) fn routes() -> Router {
    let at = |suffix| format!("/admin/v2/schemas/{{tenant}}/{{namespace}}/{{topic}}/{suffix}");
    Router::new()
        .route(&at("schema"), get(async |call: Call| one(&call, None)).post(upload).delete(delete))
        .route(&at("schema/{version}"), get(async |call: Call| one(&call, Some(call.number(5)?))))
        .route(&at("schemas"), get(all))
        .route(&at("compatibility"), post(compatibility))
        .route(&at("version"), post(version))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Upload {
    #[serde(rename = "type")]
    kind: String,
    schema: String,
    properties: BTreeMap<String, String>,
}

/// Over HTTP, a key-value definition is `{"key": …, "value": …}`, with `""` for a primitive half.
fn schema_in_body(call: &Call) -> Result<SchemaInfo> {
    let Upload { kind, schema, properties } = call.body()?;
    let kind = kind.parse().map_err(|_| SchemaError::Invalid(format!("the type {kind:?} is unknown")))?;
    let mut definition = schema.into_bytes();
    if kind == SchemaType::KeyValue {
        let halves: BTreeMap<String, Option<&RawValue>> =
            serde_json::from_slice(&definition).map_err(|cause| SchemaError::Invalid(cause.to_string()))?;
        let [key, value] = ["key", "value"].map(|side| {
            let written = halves.get(side).copied().flatten().map_or("", RawValue::get);
            serde_json::from_str(written).unwrap_or_else(|_| written.to_owned())
        });
        definition = KeyValueSchema::pack(key.as_bytes(), value.as_bytes());
    }
    Ok(SchemaInfo { kind, definition, properties })
}

fn described(schema: &SchemaVersion) -> Result<Value> {
    let text = |info: &SchemaInfo| String::from_utf8_lossy(&info.definition).into_owned();
    let mut data = text(&schema.info);
    if schema.info.kind == SchemaType::KeyValue {
        // Spliced in as written, since clients compare definitions byte for byte.
        let KeyValueSchema { key, value, .. } = KeyValueSchema::split(&schema.info)?;
        let [key, value] = [text(&key), text(&value)].map(|half| if half.is_empty() { "\"\"".into() } else { half });
        data = format!(r#"{{"key":{key},"value":{value}}}"#);
    }
    Ok(json!({
        "version": schema.version,
        "type": schema.info.kind,
        "timestamp": schema.timestamp_ms,
        "data": data,
        "properties": schema.info.properties,
    }))
}

fn one(call: &Call, version: Option<u64>) -> Reply {
    show(described(call.state().schema(&call.topic()?, version)?)?)
}

async fn all(call: Call) -> Reply {
    let versions: Vec<_> = call.state().schemas(&call.topic()?).iter().map(described).collect::<Result<_>>()?;
    show(json!({ "getSchemaResponses": versions }))
}

async fn upload(call: Call) -> Reply {
    let (topic, schema) = (call.topic()?, schema_in_body(&call)?);
    let version = call.node.broker.change(|state| state.put_schema(&topic, schema)).await?;
    show(json!({ "version": { "version": version } }))
}

async fn delete(call: Call) -> Reply {
    let topic = call.topic()?;
    show(json!({ "version": call.node.broker.change(|state| state.delete_schemas(&topic)).await? }))
}

async fn compatibility(call: Call) -> Reply {
    let (topic, schema) = (call.topic()?, schema_in_body(&call)?);
    schema.validate()?;
    let (strategy, history) = {
        let state = call.state();
        (state.schema_strategy(&topic), state.schemas(&topic).to_vec())
    };
    strategy.check(history.iter().map(|version| &version.info), &schema)?;
    let verdict = json!({ "compatibility": true, "schemaCompatibilityStrategy": strategy });
    Ok((StatusCode::ACCEPTED, axum::Json(verdict)).into_response())
}

async fn version(call: Call) -> Reply {
    let (topic, schema) = (call.topic()?, schema_in_body(&call)?);
    let found =
        call.state().schemas(&topic).iter().find(|known| known.info.is_same(&schema)).map(|known| known.version);
    show(json!({ "version": found.map_or(-1, u64::cast_signed) }))
}
