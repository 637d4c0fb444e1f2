//! What a function is, as plain data: its name, config, status and place in the graph.

mod config;
mod graph;
mod inputs;
mod name;
mod pulsar;
mod rules;
mod status;

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::defaults::{self, FunctionProducer};
use crate::wire::{self, TopicName};
pub use config::{FunctionConfig, Guarantee, Resources, Runtime, SECRET_MASK, SubscriptionPosition};
pub use graph::{Edge, EdgeKind, Graph};
pub use inputs::{Input, InputSpec};
pub use name::FunctionName;
pub use rules::MAX_PARALLELISM;
pub use status::{Counters, Failure, FunctionStatus, Health, InstanceStatus, Metric, StateEntry, StuckCall};

/// The most that a function's code may weigh.
pub const MAX_PACKAGE_BYTES: usize = 256 << 20;

/// Why a function was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<wire::Error> for Invalid {
    fn from(error: wire::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<defaults::Invalid> for Invalid {
    fn from(error: defaults::Invalid) -> Self {
        Self(error.to_string())
    }
}

/// A registered function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    pub name: FunctionName,
    /// Differs from that of any earlier function of the same name.
    pub id: u64,
    /// Complete and valid, with all seven settings in `producerConfig`. Secrets are masked.
    pub config: FunctionConfig,
    pub producer: FunctionProducer,
    pub stopped: bool,
}

impl Function {
    /// What the names of all its producers start with. A change of settings keeps them.
    pub fn producer_name(&self) -> String {
        format!("{}#{}", self.name, self.id)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionView {
    pub function: Function,
    pub status: FunctionStatus,
}

/// The outcome of creating or updating a function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registered {
    pub function: Function,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Start,
    Stop,
    Restart,
}

/// A message to put through a function.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// May be left out when the function has one input.
    pub topic: Option<TopicName>,
    pub payload: Blob,
}

/// A function's code, as uploaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    /// Its ending gives the format, and for Python its stem is the module. Empty if its source gave it no name.
    pub file_name: String,
    pub content: Blob,
}

impl Package {
    /// With the name that `config` implies, if it has none.
    #[must_use]
    pub fn named_for(mut self, config: &FunctionConfig) -> Self {
        if self.file_name.is_empty() {
            let module = config.class_name.as_ref().and_then(|name| name.split('.').next());
            self.file_name = match (config.implied_runtime(None), module) {
                (Some(Runtime::Java), _) => "package.jar".into(),
                (Some(Runtime::Python), _) if self.content.0.starts_with(b"PK\x03\x04") => "package.zip".into(),
                (Some(Runtime::Python), Some(module)) => format!("{module}.py"),
                _ => String::new(),
            };
        }
        self
    }
}

impl Runtime {
    /// Those of its packages' file names.
    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["py", "zip", "whl"],
            Self::Java => &["jar", "nar"],
            Self::Go | Self::Rust => &[],
        }
    }

    pub fn of_package(file_name: &str) -> Option<Self> {
        let ending = file_name.rsplit_once('.')?.1.to_lowercase();
        [Self::Python, Self::Java].into_iter().find(|runtime| runtime.endings().contains(&ending.as_str()))
    }
}

/// Bytes that are base64 in JSON.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl fmt::Debug for Blob {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.0.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests;
