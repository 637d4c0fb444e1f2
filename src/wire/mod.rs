//! Pulsar's binary protocol: frames, commands, entries, batches, compression, key hashing and names.

pub mod batch;
pub mod compression;
pub mod entry;
mod fields;
pub mod frame;
pub mod hashing;
mod message_id;
pub mod per_message;
mod topic_name;

use std::time::{SystemTime, UNIX_EPOCH};

pub use entry::Entry;
pub use frame::Frame;
pub use hashing::HashingScheme;
pub use message_id::MessageId;
pub use proto::envelope::Command;
pub use proto::subscribe::SubType;
pub use proto::{AccessMode, CompressionType, ServerError};
pub use topic_name::{TopicName, check_name_part};

/// The types of `proto/pulsar.proto`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar.rs"));
}

/// The newest protocol version that Parkes speaks.
pub const PROTOCOL_VERSION: i32 = 21;
/// Pulsar's default limit on one message, in bytes.
pub const DEFAULT_MAX_MESSAGE_SIZE: usize = 5 * 1024 * 1024;
/// How much larger than the largest message a frame may be.
pub const FRAME_PADDING: usize = 10 * 1024;

/// Bytes or names that do not follow the protocol.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    FrameTooLarge { size: usize, limit: usize },
    #[error("a chunked message of {size} bytes is over the limit of {limit}")]
    MessageTooLarge { size: usize, limit: usize },
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("malformed protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("unexpected: {0}")]
    Unexpected(&'static str),
    #[error("command {0} is not supported")]
    UnknownCommand(u32),
    #[error("cannot decompress the payload: {0}")]
    Decompression(String),
    #[error("the payload is encrypted end to end")]
    Encrypted,
    #[error("invalid name {name:?}: {reason}")]
    InvalidName { name: String, reason: &'static str },
    #[error("invalid message id {0:?}: write LEDGER:ENTRY or LEDGER:ENTRY:INDEX")]
    InvalidMessageId(String),
}

/// The time as the protocol counts it: milliseconds since the Unix epoch.
pub fn now_ms() -> u64 {
    now_us() / 1000
}

/// Microseconds since the Unix epoch.
pub fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

impl proto::KeyValue {
    /// The protocol's form of a map.
    pub fn list(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Vec<Self> {
        pairs.into_iter().map(|(key, value)| Self { key: key.into(), value: value.into() }).collect()
    }

    /// The reverse of [`Self::list`].
    pub fn collect<M: FromIterator<(String, String)>>(list: Vec<Self>) -> M {
        list.into_iter().map(|pair| (pair.key, pair.value)).collect()
    }
}
