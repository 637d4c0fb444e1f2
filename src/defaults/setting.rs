//! One setting: its name, and the values that it takes.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{CompressionType, HashingScheme, Invalid};

/// Pulsar keeps the delay in a Java `int`.
const MAX_DELAY_MS: u32 = i32::MAX as u32;
const CODECS: [CompressionType; 5] = [
    CompressionType::None,
    CompressionType::Lz4,
    CompressionType::Zlib,
    CompressionType::Zstd,
    CompressionType::Snappy,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, VariantArray)]
#[strum(ascii_case_insensitive)]
pub enum RoutingMode {
    SinglePartition,
    RoundRobinPartition,
    /// Pulsar's router for function results: keys by Murmur3 whatever the hashing scheme, the rest by sequence id.
    CustomPartition,
}

/// The name of one of the seven settings. It displays and parses as its key.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Setting {
    BatchingDisabled,
    ChunkingEnabled,
    BlockIfQueueFullDisabled,
    CompressionType,
    HashingScheme,
    MessageRoutingMode,
    BatchingMaxPublishDelay,
}

/// The value of any setting. In JSON it is the bare value: `true`, `"ZSTD"`, `10`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Flag(bool),
    Millis(u32),
    Compression(CompressionType),
    Hashing(HashingScheme),
    Routing(RoutingMode),
}

impl Setting {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn key(self) -> &'static str {
        self.into()
    }

    /// What the setting does, in a line.
    pub fn summary(self) -> &'static str {
        match self {
            Self::BatchingDisabled => "Send each message as an entry of its own",
            Self::ChunkingEnabled => "Split messages over the broker's size limit; needs batching disabled",
            Self::BlockIfQueueFullDisabled => "Fail a send when the producer's queue is full, instead of waiting",
            Self::CompressionType => "How entries are compressed",
            Self::HashingScheme => "How a key picks its partition; CustomPartition always uses Murmur3",
            Self::MessageRoutingMode => "How a message without a key picks its partition",
            Self::BatchingMaxPublishDelay => "The longest that a message waits for its batch, in milliseconds",
        }
    }

    /// Every value that the setting takes. Empty for the delay, which is a number.
    pub fn choices(self) -> Vec<Value> {
        match self {
            Self::BatchingDisabled | Self::ChunkingEnabled | Self::BlockIfQueueFullDisabled => {
                vec![Value::Flag(false), Value::Flag(true)]
            }
            Self::CompressionType => CODECS.map(Value::Compression).into(),
            Self::HashingScheme => HashingScheme::VARIANTS.iter().copied().map(Value::Hashing).collect(),
            Self::MessageRoutingMode => RoutingMode::VARIANTS.iter().copied().map(Value::Routing).collect(),
            Self::BatchingMaxPublishDelay => Vec::new(),
        }
    }

    /// The allowed values, in words.
    pub fn allowed(self) -> String {
        match self {
            Self::BatchingMaxPublishDelay => format!("whole milliseconds from 1 to {MAX_DELAY_MS}"),
            _ => self.choices().iter().join(", "),
        }
    }

    /// Reads a value as a person types it, in any letter case.
    pub fn parse(self, text: &str) -> Result<Value, Invalid> {
        let text = text.trim();
        let value = match self {
            Self::BatchingMaxPublishDelay => {
                let digits = text.strip_suffix("ms").unwrap_or(text).trim_end();
                digits.parse().ok().filter(|millis| (1..=MAX_DELAY_MS).contains(millis)).map(Value::Millis)
            }
            _ => self.choices().into_iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text)),
        };
        value.ok_or_else(|| self.bad_value(text))
    }

    pub(super) fn bad_value(self, value: impl fmt::Display) -> Invalid {
        Invalid::BadValue { key: self.key(), value: value.to_string(), allowed: self.allowed() }
    }
}

/// Takes `compressionType` in any letter case, and `compression-type` as the flag spells it.
impl FromStr for Setting {
    type Err = Invalid;

    fn from_str(key: &str) -> Result<Self, Invalid> {
        let bare = key.trim().replace(['-', '_'], "");
        let found = Self::ALL.iter().find(|setting| setting.key().eq_ignore_ascii_case(&bare));
        found.copied().ok_or_else(|| Invalid::unknown_key(key, Self::ALL.iter().map(|setting| setting.key())))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(value) => value.fmt(f),
            Self::Millis(value) => value.fmt(f),
            Self::Compression(value) => value.as_str_name().fmt(f),
            Self::Hashing(value) => value.fmt(f),
            Self::Routing(value) => value.fmt(f),
        }
    }
}
