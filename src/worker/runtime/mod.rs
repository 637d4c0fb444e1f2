//! Running user code: a batch of messages in, results and effects out.

mod code;
mod files;
mod host;
mod java;
mod process;
mod protocol;
mod python;
mod rust;
mod tool;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::deployment::Definition;
use super::log::Log;
use super::monitor::Meter;
use super::outputs::Destination;
use super::state::Draft;
use super::{Environment, Result};
use crate::client::{Message, Schema};
use crate::function::{FunctionConfig, Runtime as Language};
pub use code::store_package;
pub use rust::{BoxError, Builtins, Context, RustFunction};

/// A runtime makes no new call once a batch has taken this long, so that slow functions still answer promptly.
pub const BATCH_TIME: Duration = Duration::from_millis(50);

/// What one instance's runtime is started with.
#[derive(Clone)]
pub struct Launch {
    pub environment: Arc<Environment>,
    pub definition: Arc<Definition>,
    pub instance: u32,
    pub log: Arc<Log>,
    pub meter: Arc<Meter>,
}

impl Launch {
    pub fn config(&self) -> &FunctionConfig {
        &self.definition.config
    }

    /// Logs and counts an error that is not the user's code's. A local run has only its log to show it in.
    pub fn report(&self, error: &str) {
        self.log.write(self.instance, &format!("ERROR {error}"));
        self.meter.system_error(error);
    }
}

/// The schemas that the user's code reads and writes.
#[derive(Clone, Default)]
pub struct Schemas {
    /// In the order of the config's input specs.
    pub inputs: Vec<Option<Arc<Schema>>>,
    pub output: Option<Arc<Schema>>,
}

pub struct Calls<'a> {
    /// The name of the input spec that the messages came by.
    pub input: &'a str,
    pub messages: &'a [&'a Message],
    /// Each call has a ticket, by which user code may ack its message later.
    pub first_ticket: u64,
    /// Whether the state is as this runtime's last batch left it.
    pub keeps_state: bool,
}

/// What a batch of calls did. Calls are numbered from 0, and the batch ends at the first that fails.
pub struct Effects {
    pub draft: Draft,
    /// One for each call that returned.
    pub results: Vec<Option<Bytes>>,
    /// The first call that failed, and why.
    pub failure: Option<(u32, String)>,
    pub publishes: Vec<Publish>,
    /// Levels and lines for the log topic.
    pub logs: Vec<(String, String)>,
    /// Tickets that user code has acked (true) or failed.
    pub settled: Vec<(u64, bool)>,
}

pub struct Publish {
    pub call: u32,
    /// A result that names its own topic, key or properties.
    pub is_result: bool,
    pub destination: Destination,
    pub payload: Option<Vec<u8>>,
    pub key: Option<String>,
    pub ordering_key: Option<Vec<u8>>,
    pub properties: Vec<(String, String)>,
    pub event_time: Option<u64>,
    pub deliver_at: Option<u64>,
}

impl Effects {
    pub fn new(draft: Draft) -> Self {
        let (results, failure, publishes, logs, settled) = Default::default();
        Self { draft, results, failure, publishes, logs, settled }
    }

    /// Fails `call`, even if the runtime has gone on to later ones.
    pub fn fail(&mut self, call: u32, reason: impl ToString) {
        if self.failure.as_ref().is_none_or(|(earlier, _)| call < *earlier) {
            self.failure = Some((call, reason.to_string()));
        }
    }

    /// Takes back all that the failed call did, and those after it, but for their logs.
    pub fn discard_failed(&mut self) {
        if let Some((failed, _)) = self.failure {
            self.results.truncate(failed as usize);
            self.publishes.retain(|publish| publish.call < failed);
            self.draft.discard_from(failed);
        }
    }
}

pub enum Runtime {
    Host(Box<host::Host>),
    Rust(rust::Runner),
}

impl Runtime {
    /// With `check_only`, loads the code and finds its schemas, but makes no instance of it.
    pub async fn start(launch: &Launch, check_only: bool) -> Result<(Self, Schemas)> {
        if launch.config().runtime == Some(Language::Rust) {
            let schemas = Schemas { inputs: vec![None; launch.config().specs().count()], output: None };
            return Ok((Self::Rust(rust::Runner::new(launch)?), schemas));
        }
        let (host, schemas) = host::Host::start(launch, check_only).await?;
        Ok((Self::Host(Box::new(host)), schemas))
    }

    /// An error means that the runtime is dead. So does cancelling this.
    pub async fn call(&mut self, calls: Calls<'_>, effects: Effects) -> Result<Effects> {
        match self {
            Self::Host(host) => host.call(calls, effects).await,
            Self::Rust(runner) => runner.call(calls, effects).await,
        }
    }

    /// Completes when the runtime wants a batch, even an empty one: it has something to say, or it has died.
    pub async fn woken(&mut self) {
        match self {
            Self::Host(host) => host.woken().await,
            Self::Rust(_) => std::future::pending().await,
        }
    }

    /// Gives the user's code a moment to close.
    pub async fn stop(self) {
        if let Self::Host(host) = self {
            host.stop().await;
        }
    }
}
