//! What a function is doing, and what it holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Blob, FunctionName, Invalid};
use crate::wire::{MessageId, TopicName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Running,
    Starting,
    Stopped,
    /// An instance cannot start, keeps failing on one message, or its outputs cannot be sent.
    Failing,
    /// A call has not returned for seconds.
    Stuck,
}

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Sums since the worker started. Updates, restarts and swaps do not reset them.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct Counters {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Counters {
            pub fn plus(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }

            pub fn since(self, earlier: Self) -> Self {
                Self { $($field: self.$field.saturating_sub(earlier.$field),)* }
            }
        }
    };
}

counters! {
    /// Calls, retries included.
    received,
    /// Calls that returned.
    processed,
    user_errors,
    system_errors,
    /// Outputs that the broker has confirmed.
    sent,
    send_errors,
    dead_lettered,
    /// Inputs that were acked without a call, as replays or by their deduplication property.
    duplicates,
    /// Time spent in calls.
    process_micros,
    /// Inputs whose outputs are all confirmed.
    completed,
    /// Over those inputs, the time from the call to the last confirmation.
    latency_micros,
}

impl Counters {
    /// The mean time of a call.
    pub fn mean_process_ms(&self) -> Option<f64> {
        (self.received > 0).then(|| self.process_micros as f64 / 1000.0 / self.received as f64)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionStatus {
    pub name: FunctionName,
    pub health: Health,
    pub counters: Counters,
    pub instances: Vec<InstanceStatus>,
    /// Topics other than its output that it has published to.
    pub published_topics: Vec<TopicName>,
    /// Outputs that wait for the broker's confirmation.
    pub pending_outputs: u64,
    /// When its producers took the stored settings. `None` while they have not.
    pub settings_applied_ms: Option<u64>,
}

impl FunctionStatus {
    /// The newest error of any instance.
    pub fn latest_error(&self) -> Option<&Failure> {
        let errors = self.instances.iter().flat_map(|it| it.latest_user_errors.iter().chain(&it.latest_system_errors));
        errors.max_by_key(|failure| failure.time_ms)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    pub id: u32,
    /// On a cluster, the worker that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub running: bool,
    pub stopped: bool,
    /// Why it makes no progress.
    pub error: Option<String>,
    pub restarts: u64,
    pub counters: Counters,
    pub last_minute: Counters,
    /// The back end counts neither outputs nor dead letters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outputs_unknown: bool,
    pub last_call_ms: Option<u64>,
    /// Oldest first.
    pub latest_user_errors: Vec<Failure>,
    pub latest_system_errors: Vec<Failure>,
    pub stuck: Option<StuckCall>,
    pub user_metrics: BTreeMap<String, Metric>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub time_ms: u64,
    /// With the user's stack trace, if there is one.
    pub text: String,
}

/// A call that has not returned, and its message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckCall {
    pub topic: String,
    pub message_id: MessageId,
    pub key: Option<String>,
    pub since_ms: u64,
    /// Empty when the runtime cannot say.
    pub stack: String,
}

/// The values that a function has recorded under one name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
}

impl Metric {
    pub fn record(&mut self, value: f64) {
        let (min, max) = if self.count == 0 { (value, value) } else { (self.min.min(value), self.max.max(value)) };
        *self = Self { count: self.count + 1, sum: self.sum + value, min, max };
    }
}

/// Pulsar's `FunctionState`: one key, with its value in one of three forms.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StateEntry {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub byte_value: Option<Blob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_value: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

impl StateEntry {
    /// The value to store, and whether it is a counter. Go's admin client sends the unused forms as `""` and 0.
    pub fn value(&self) -> Result<(Vec<u8>, bool), Invalid> {
        match (&self.byte_value, &self.string_value, self.number_value) {
            (Some(bytes), ..) if !bytes.0.is_empty() => Ok((bytes.0.clone(), false)),
            (_, Some(text), number) if !text.is_empty() || number.unwrap_or(0) == 0 => Ok((text.clone().into(), false)),
            (.., Some(number)) => Ok((number.to_be_bytes().into(), true)),
            (Some(_), ..) => Ok((Vec::new(), false)),
            _ => Err(Invalid("the state needs stringValue, byteValue or numberValue".into())),
        }
    }
}
