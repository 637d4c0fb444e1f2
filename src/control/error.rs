//! Why a request was refused or failed, in a form that crosses HTTP unchanged.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::defaults::Invalid;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Invalid,
    NotFound,
    /// The request was sound, but the state of things rules it out for now.
    Conflict,
    Unauthorized,
    Forbidden,
    Unsupported,
    Timeout,
    /// The back end did not answer.
    Unreachable,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause, and what to do about it.
    pub reason: String,
}

impl Error {
    pub fn new(kind: ErrorKind, reason: impl Display) -> Self {
        Self { kind, reason: reason.to_string() }
    }

    pub fn invalid(reason: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, reason)
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, reason)
    }

    pub fn conflict(reason: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, reason)
    }

    pub fn unsupported(reason: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, reason)
    }

    pub fn failed(reason: impl Display) -> Self {
        Self::new(ErrorKind::Failed, reason)
    }

    pub fn read_only() -> Self {
        Self::new(ErrorKind::Forbidden, "Parkes is read-only; start it without --read-only to make changes")
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid)
    }
}
