//! The seven producer settings: their values, where each came from, and how layers of them merge.
//!
//! Everything here is a pure function, so a preview and the change that it previews cannot disagree.

mod merge;
mod predict;
mod producer;
mod review;
mod sample;
mod setting;
mod settings;
mod spec;
#[cfg(test)]
mod tests;

pub use merge::{Decision, Merged, Origin, Precedence, Request, Resolved, Source, merge};
pub use predict::{Prediction, added_delay_bound_ms, predict};
pub use producer::{BatchBuilder, FunctionProducer, ProducerConfig, Tuning};
pub use review::{Output, Promises, Review, review};
pub use sample::{Evidence, Footprint, Sample};
pub use setting::{RoutingMode, Setting, Value};
pub use settings::{PartialSettings, Settings};

pub use crate::wire::{CompressionType, HashingScheme};

/// Why a setting, or a combination of them, was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("unknown setting `{key}`; {hint}")]
    UnknownKey { key: String, hint: String },
    #[error("{key} cannot be `{value}`; allowed: {allowed}")]
    BadValue { key: &'static str, value: String, allowed: String },
    #[error("`{0}` is not of the form KEY=VALUE, such as compressionType=ZSTD")]
    NotAnAssignment(String),
    #[error("{0} is given twice with different values; keep one")]
    Contradiction(Setting),
    #[error(
        "chunkingEnabled is true{chunking} while batchingDisabled is false{batching}, and a producer cannot both chunk \
         and batch; set batchingDisabled=true or chunkingEnabled=false"
    )]
    ChunkingWithBatching { chunking: &'static str, batching: &'static str },
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the stored producer settings are damaged: {0}")]
    Damaged(String),
}

impl Invalid {
    /// Names the nearest of the `known` keys, or all of them when none is near.
    fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.collect();
        let likeness = |candidate: &str| strsim::jaro_winkler(&key.to_lowercase(), &candidate.to_lowercase());
        let hint = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) if likeness(nearest) > 0.85 => format!("did you mean `{nearest}`?"),
            _ => format!("the settings are {}", known.join(", ")),
        };
        Self::UnknownKey { key: key.to_owned(), hint }
    }
}
