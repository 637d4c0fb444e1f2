//! What can go wrong, and which of it is worth another try.

use std::sync::Arc;
use std::time::Duration;

use super::AckId;
use crate::wire::{self, ServerError, TopicName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cheap to clone, as one failure may end thousands of sends.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's settings or arguments cannot be applied.
    #[error("{0}")]
    Invalid(Arc<str>),
    /// No broker answers at the service URL.
    #[error("cannot reach {0}")]
    Unreachable(Arc<str>),
    #[error("lost the connection to {0}")]
    Disconnected(Arc<str>),
    #[error("the broker refused: {message} ({code:?})")]
    Refused { code: ServerError, message: Arc<str> },
    #[error("the broker broke the protocol: {0}")]
    Protocol(Arc<str>),
    /// A send that timed out may still have been stored.
    #[error("no answer from the broker within {0:?}")]
    Timeout(Duration),
    #[error("the producer's queue is full; wait for receipts, or turn on block_if_queue_full")]
    QueueFull,
    #[error("a message of {size} bytes is over the broker's limit of {limit}; turn on chunking to send it")]
    TooLarge { size: usize, limit: usize },
    /// One entry cannot be read. The consumer goes on, and the entry stays unacknowledged.
    #[error("cannot read {} on {}: {}", .0.ack_id.message_id(), .0.topic, .0.reason)]
    Unreadable(Arc<Unreadable>),
    #[error("the send is still on its way")]
    Unsettled,
    #[error("the producer or consumer is closed")]
    Closed,
}

/// An entry that is damaged or encrypted. Acknowledge `ack_id` to skip it for good.
#[derive(Debug)]
pub struct Unreadable {
    pub topic: TopicName,
    pub ack_id: AckId,
    pub reason: wire::Error,
}

impl Error {
    pub(super) fn invalid(reason: impl ToString) -> Self {
        Self::Invalid(reason.to_string().into())
    }

    pub(super) fn refused(code: ServerError, message: &str) -> Self {
        Self::Refused { code, message: message.into() }
    }

    pub(super) fn unexpected(reply: &wire::Command) -> Self {
        Self::Protocol(format!("it answered {reply:?}").into())
    }

    /// The broker's error code, if it was the broker that refused.
    pub fn code(&self) -> Option<ServerError> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether a first attempt is repeated until the operation timeout.
    pub(super) fn is_passing(&self) -> bool {
        use ServerError::{MetadataError, PersistenceError, ServiceNotReady, TooManyRequests, UnknownError};
        matches!(self, Self::Disconnected(_) | Self::Timeout(_))
            || matches!(
                self.code(),
                Some(ServiceNotReady | TooManyRequests | UnknownError | MetadataError | PersistenceError)
            )
    }

    /// Whether a producer or consumer that once worked gives up reconnecting. "Busy" is not final then, as the
    /// broker may still hold its old connection.
    pub(super) fn is_final(&self) -> bool {
        use ServerError::*;
        matches!(
            self.code(),
            Some(
                AuthenticationError
                    | AuthorizationError
                    | IncompatibleSchema
                    | ProducerBlockedQuotaExceededException
                    | ProducerFenced
                    | SubscriptionNotFound
                    | TopicNotFound
                    | TopicTerminatedError
            )
        )
    }
}

impl From<wire::Error> for Error {
    fn from(error: wire::Error) -> Self {
        match error {
            wire::Error::InvalidName { .. } => Self::invalid(error),
            _ => Self::Protocol(error.to_string().into()),
        }
    }
}
