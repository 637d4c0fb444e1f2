//! Why the worker refused a request, or could not do it.

use std::fmt::Display;
use std::io;

use crate::function::{FunctionName, Invalid};
use crate::{client, defaults, processors, storage};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("function {0} does not exist; `parkes functions list` names them")]
    NoFunction(FunctionName),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Timeout(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(super) fn invalid(reason: impl Display) -> Self {
        Self::Invalid(reason.to_string())
    }

    pub(super) fn failed(reason: impl Display) -> Self {
        Self::Failed(reason.to_string())
    }
}

macro_rules! convert {
    ($variant:ident, $text:literal: $($source:ty),*) => {
        $(impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::$variant(format!($text, error))
            }
        })*
    };
}

convert!(Invalid, "{}": Invalid, defaults::Invalid);
convert!(Failed, "{}": client::Error, processors::Error, storage::Error, io::Error, tokio::task::JoinError);
convert!(Failed, "the worker's database is damaged: {}": prost::DecodeError);
convert!(
    Failed, "the worker's database failed: {}":
    redb::StorageError, redb::TableError, redb::TransactionError, redb::CommitError
);

/// Runs work that waits for the disk or another process.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
