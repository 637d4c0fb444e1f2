//! Replies as Pulsar gives them: 204 for a write, JSON for a read, and `{"reason"}` for a refusal.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use crate::broker::{self, ErrorKind};
use crate::schema::SchemaError;
use crate::wire::{self, MessageId, ServerError, TopicName};

pub(super) type Result<T> = std::result::Result<T, Refusal>;
pub(super) type Reply = Result<Response>;

#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn not_found(reason: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    /// The request is well formed, and a value in it is not acceptable.
    pub fn bad_value(reason: impl ToString) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, reason)
    }

    pub fn unsupported(what: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, format!("Parkes does not support {what}; see docs/compatibility.md"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "reason": self.reason }))).into_response()
    }
}

impl From<broker::Error> for Refusal {
    fn from(error: broker::Error) -> Self {
        let status = match error.kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::Wire(ServerError::IncompatibleSchema) => StatusCode::CONFLICT,
            ErrorKind::Precondition | ErrorKind::Wire(_) => StatusCode::PRECONDITION_FAILED,
            ErrorKind::NotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            ErrorKind::Unprocessable => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Storage => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<wire::Error> for Refusal {
    fn from(error: wire::Error) -> Self {
        broker::Error::from(error).into()
    }
}

impl From<SchemaError> for Refusal {
    fn from(error: SchemaError) -> Self {
        broker::Error::from(error).into()
    }
}

pub(super) fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn show(value: impl Serialize) -> Reply {
    Ok(Json(value).into_response())
}

pub(super) fn id_json(topic: &TopicName, id: MessageId) -> Value {
    let or_none = |index: Option<u32>| index.map_or(-1, i64::from);
    json!({
        "ledgerId": id.ledger,
        "entryId": id.entry,
        "partitionIndex": or_none(topic.partition_index()),
        "batchIndex": or_none(id.batch_index),
    })
}

pub(super) fn iso_time(milliseconds: u64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(milliseconds.cast_signed()).unwrap_or_default())
}
