//! Why the broker refuses a request, in terms that both the wire and HTTP can give.

use crate::schema::SchemaError;
use crate::wire::{self, ServerError, TopicName};
use crate::{processors, storage};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// HTTP 404.
    NotFound,
    /// It exists already, or is not empty. HTTP 409.
    Conflict,
    /// It is in use, or a value is bad. HTTP 412.
    Precondition,
    /// Not for this kind of topic or subscription. HTTP 405.
    NotAllowed,
    /// HTTP 422.
    Unprocessable,
    /// The disk, or a payload processor. HTTP 500.
    Storage,
    /// A refusal with a code of its own on the wire. `IncompatibleSchema` is HTTP 409, the rest are 412.
    Wire(ServerError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl ErrorKind {
    pub(super) fn because(self, message: impl ToString) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    pub(super) fn wire(code: ServerError, message: impl ToString) -> Self {
        ErrorKind::Wire(code).because(message)
    }

    pub(super) fn no_topic(name: &TopicName) -> Self {
        ErrorKind::NotFound.because(format!("Topic {name} not found"))
    }

    pub(super) fn no_transactions() -> Self {
        ErrorKind::NotAllowed.because("Parkes does not support transactions: turn them off in the client")
    }

    pub(super) fn code(&self) -> ServerError {
        match self.kind {
            ErrorKind::NotFound => ServerError::TopicNotFound,
            ErrorKind::Conflict | ErrorKind::Precondition | ErrorKind::NotAllowed => ServerError::NotAllowedError,
            ErrorKind::Unprocessable => ServerError::IncompatibleSchema,
            ErrorKind::Storage => ServerError::PersistenceError,
            ErrorKind::Wire(code) => code,
        }
    }
}

impl From<storage::Error> for Error {
    fn from(error: storage::Error) -> Self {
        ErrorKind::Storage.because(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        ErrorKind::Storage.because(error)
    }
}

impl From<processors::Error> for Error {
    fn from(error: processors::Error) -> Self {
        ErrorKind::Storage.because(error)
    }
}

impl From<wire::Error> for Error {
    fn from(error: wire::Error) -> Self {
        match error {
            wire::Error::InvalidName { .. } => Self::wire(ServerError::InvalidTopicName, error),
            _ => ErrorKind::Precondition.because(error),
        }
    }
}

impl From<SchemaError> for Error {
    fn from(error: SchemaError) -> Self {
        match error {
            SchemaError::Invalid { .. } => ErrorKind::Unprocessable.because(error),
            _ => Self::wire(ServerError::IncompatibleSchema, error),
        }
    }
}
