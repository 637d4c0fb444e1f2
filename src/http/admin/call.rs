//! One request, read as leniently as Pulsar reads it.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reply::{Refusal, Reply, Result, done};
use super::unsupported;
use crate::broker::{self, Locked, State};
use crate::node::Node;
use crate::wire::TopicName;

pub(super) struct Call {
    pub node: Arc<Node>,
    pub parts: Parts,
    /// The path's segments after `/admin/v2` or `/lookup/v2/topic`, decoded.
    segments: Vec<String>,
    query: HashMap<String, String>,
    body: Bytes,
}

impl FromRequest<Arc<Node>> for Call {
    type Rejection = Refusal;

    async fn from_request(request: Request, node: &Arc<Node>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let body = Bytes::from_request(Request::new(body), node).await;
        let body = body.map_err(|rejection| Refusal::new(rejection.status(), rejection.body_text()))?;
        let path = parts.uri.path();
        let prefix = if path.starts_with("/lookup/") { 4 } else { 3 };
        let segments = path.split('/').skip(prefix).map(decode).collect::<Result<_>>()?;
        let query = url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        Ok(Self { node: node.clone(), parts, segments, query, body })
    }
}

/// The Java client encodes names as it would a form, with `+` for a space.
pub(in crate::http) fn decode_name(segment: &str) -> Option<String> {
    Some(percent_decode_str(&segment.replace('+', " ")).decode_utf8().ok()?.into_owned())
}

fn decode(segment: &str) -> Result<String> {
    decode_name(segment).ok_or_else(|| Refusal::bad_request(format!("{segment:?} in the path is not UTF-8")))
}

impl Call {
    pub fn segment(&self, index: usize) -> &str {
        self.segments.get(index).map_or("", String::as_str)
    }

    pub fn number<T: FromStr>(&self, index: usize) -> Result<T> {
        let text = self.segment(index);
        text.parse().map_err(|_| Refusal::bad_request(format!("{text:?} in the path is not a number in range")))
    }

    pub fn tenant(&self) -> &str {
        self.segment(1)
    }

    pub fn namespace(&self) -> String {
        format!("{}/{}", self.tenant(), self.segment(2))
    }

    pub fn is_persistent(&self) -> Result<bool> {
        match self.segment(0) {
            "persistent" | "schemas" => Ok(true),
            "non-persistent" => Ok(false),
            _ => Err(unsupported::refusal(&self.parts.method, &self.parts.uri)),
        }
    }

    pub fn topic(&self) -> Result<TopicName> {
        let domain = if self.is_persistent()? { "persistent" } else { "non-persistent" };
        Ok(TopicName::parse(&format!("{domain}://{}/{}", self.namespace(), self.segment(3)))?)
    }

    /// The Java client encodes this name twice, so Pulsar decodes it twice.
    pub fn subscription(&self) -> Result<String> {
        decode(self.segment(5))
    }

    pub fn parameter<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &String| text.parse().map_err(|_| Refusal::bad_value(format!("{name} cannot be {text:?}")));
        self.query.get(name).map(parse).transpose()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The body, or null if there is none.
    pub fn json(&self) -> Result<Value> {
        match self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii() {
            [] => Ok(Value::Null),
            body => {
                serde_json::from_slice(body).map_err(|e| Refusal::bad_request(format!("The body is not JSON: {e}")))
            }
        }
    }

    /// The body, or the default if there is none.
    pub fn body<T: DeserializeOwned + Default>(&self) -> Result<T> {
        Ok(read::<Option<T>>(without_nulls(self.json()?))?.unwrap_or_default())
    }

    /// The broker, for looking.
    pub fn state(&self) -> Locked<'_> {
        self.node.broker.lock()
    }

    /// Makes a change, and answers 204 once it is on disk.
    pub async fn change<T>(&self, change: impl FnOnce(&mut State) -> broker::Result<T>) -> Reply {
        self.node.broker.change(change).await?;
        done()
    }
}

pub(super) fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| Refusal::bad_value(format!("Invalid value: {error}")))
}

/// Clients send null for the fields that they leave unset.
pub(super) fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
    }
    value
}

/// Clients and scripts send numbers and booleans in quotes, alone or as an object's fields.
pub(super) fn unquoted(value: Value) -> Value {
    match without_nulls(value) {
        Value::Object(fields) => fields.into_iter().map(|(name, field)| (name, unquoted(field))).collect(),
        Value::String(text) => match text.parse() {
            Ok(scalar @ (Value::Number(_) | Value::Bool(_))) => scalar,
            _ => text.into(),
        },
        other => other,
    }
}
