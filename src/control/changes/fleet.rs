//! What plans and rollouts need from a back end.

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::control::Result;
use crate::defaults::{FunctionProducer, Output, Promises, Resolved, Review, Sample, Settings};

/// The functions of a cluster. They are named in full, as `tenant/namespace/name`.
#[async_trait]
pub trait Fleet: Send + Sync {
    /// Every function, by name.
    async fn members(&self) -> Result<Vec<Member>>;
    /// One function, with the fields of its config other than the seven settings. Secrets are masked.
    async fn describe(&self, name: &str) -> Result<Option<(Member, Map<String, Value>)>>;
    /// The topics that a function writes to, its output topic first.
    async fn outputs(&self, name: &str) -> Result<Vec<Output>>;
    /// The newest entries that a function wrote to its output topic, of about `max_bytes` in all.
    async fn sample(&self, name: &str, since_ms: Option<u64>, max_bytes: usize) -> Result<Sample>;
    async fn reading(&self, name: &str) -> Result<Reading>;
    /// Stores the settings, then swaps the function's producers. Returns in bounded time, even if they are stuck.
    async fn apply(&self, name: &str, settings: &Resolved) -> Result<Swap>;

    /// As [`Self::apply`], for a rollback, which must not be refused for what a rollout would be.
    async fn put_back(&self, name: &str, settings: &Resolved) -> Result<Swap> {
        self.apply(name, settings).await
    }

    /// What this back end has to say about giving `member` the settings `after`, which may be those it has.
    async fn limits(&self, _member: &Member, _after: &Settings, _accept_forwarding: bool) -> Result<Review> {
        Ok(Review::default())
    }

    /// Whether the functions go on running when Parkes ends. An interrupted rollout then waits for the operator.
    fn outlives_parkes(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// Differs for a function that was deleted and created again.
    pub id: u64,
    pub producer: FunctionProducer,
    pub promises: Promises,
    pub running: bool,
    /// Messages sent since the worker started.
    pub sent: u64,
}

/// A function's counters, which only rise, and its condition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    pub received: u64,
    /// Inputs whose outputs were all confirmed.
    pub completed: u64,
    /// From input to confirmed output, summed over the completed inputs.
    pub latency_micros: u64,
    pub errors: u64,
    pub failed_sends: u64,
    /// Input messages not yet acked.
    pub backlog: u64,
    pub failing: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swap {
    pub pause_micros: u64,
    /// False if the old producer was stuck, and its pending sends went to the new one.
    pub drained: bool,
    /// False if the new producer has not reached the broker yet. It keeps trying.
    pub opened: bool,
}

/// The file in which operators may also edit the defaults. Errors are for them to read.
pub trait DefaultsFile: Send {
    fn name(&self) -> String;
    fn read(&self) -> Result<Settings, String>;
    /// Fails, and leaves the file alone, unless it still holds `expected`.
    fn write(&self, expected: &Settings, settings: &Settings) -> Result<(), String>;
}
