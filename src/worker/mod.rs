//! The function worker: it keeps functions and their state, and runs them as a client of the broker.
//!
//! Producers and consumers live here, in Rust. The Python and Java hosts only run user code, a batch at a time, so the
//! settings and the guarantees are the same in every language.

mod builtins;
mod deployment;
mod error;
mod fields;
mod log;
mod manage;
mod monitor;
mod outputs;
mod prepare;
mod run;
mod runtime;
mod state;
mod store;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::client::{Client, Outgoing};
use crate::events::Recorder;
use crate::function::{
    Blob, Function, FunctionName, FunctionStatus, FunctionView, Graph, Package, StateEntry, Trigger,
};
use crate::processors::Chain;
use crate::wire::DEFAULT_MAX_MESSAGE_SIZE;
use deployment::{Definition, Deployment};
use error::blocking;
pub use error::{Error, Result};
pub use log::LogTo;
pub use manage::Swap;
pub use prepare::{Creation, Update};
use run::Triggers;
pub use runtime::{BoxError, Builtins, Context, RustFunction};
pub use state::StateError;
use store::Store;

const TRIGGER_PATIENCE: Duration = Duration::from_secs(10);
/// Functions that are installed and loaded on trial at once. Each takes a process.
const MAX_TRIALS: usize = 8;
const MAX_LISTED_STATES: usize = 10_000;

pub struct WorkerOptions {
    /// For its database, packages and logs. No other worker may use it meanwhile.
    pub folder: PathBuf,
    /// For the Python and Java hosts. Workers may share it.
    pub hosts: PathBuf,
    pub client: Client,
    pub processors: Chain,
    pub recorder: Recorder,
    pub builtins: Builtins,
    /// Whether pip installs what a Python package requires.
    pub install_dependencies: bool,
    /// The broker's limit.
    pub max_message_bytes: usize,
    pub log_to: LogTo,
    /// The folder is one function's, which is created again at each start and keeps its state from the last.
    pub is_local_run: bool,
    /// Why functions may not use state, if they may not.
    pub state_refusal: Option<String>,
}

impl WorkerOptions {
    pub fn new(folder: PathBuf, client: Client) -> Self {
        Self {
            hosts: folder.join("hosts"),
            folder,
            client,
            processors: Chain::default(),
            recorder: Recorder::off(),
            builtins: Builtins::standard(),
            install_dependencies: false,
            max_message_bytes: DEFAULT_MAX_MESSAGE_SIZE,
            log_to: LogTo::File,
            is_local_run: false,
            state_refusal: None,
        }
    }
}

/// What all of a worker's functions share.
struct Environment {
    options: WorkerOptions,
    store: Arc<Store>,
    /// Held while the Java host is built.
    building: Mutex<()>,
}

impl std::ops::Deref for Environment {
    type Target = WorkerOptions;

    fn deref(&self) -> &WorkerOptions {
        &self.options
    }
}

/// A handle to the worker. Call [`Self::shutdown`] to end it.
#[derive(Clone)]
pub struct Worker {
    environment: Arc<Environment>,
    deployments: Arc<RwLock<BTreeMap<FunctionName, Arc<Deployment>>>>,
    /// Held while a function is created.
    creating: Arc<tokio::sync::Mutex<()>>,
    trials: Arc<Semaphore>,
}

impl Worker {
    /// Opens the worker's folder, and starts the functions that were running.
    pub async fn open(options: WorkerOptions) -> Result<Self> {
        let (environment, definitions) = blocking(move || {
            let store = Arc::new(Store::open(&options.folder.join("functions.redb"), options.processors.clone())?);
            let definitions =
                store.functions()?.into_iter().map(Definition::from_stored).collect::<Result<Vec<_>>>()?;
            let environment = Environment { options, store, building: Mutex::default() };
            remove_unused_packages(&environment, &definitions);
            Ok((Arc::new(environment), definitions))
        })
        .await?;
        let trials = Arc::new(Semaphore::new(MAX_TRIALS));
        let worker = Self { environment, deployments: Arc::default(), creating: Arc::default(), trials };
        for definition in definitions.into_iter().filter(|_| !worker.environment.is_local_run) {
            worker.deploy(Deployment::new(&worker.environment, definition)).await;
        }
        Ok(worker)
    }

    /// Finishes the work in hand, and ends every host.
    pub async fn shutdown(&self) {
        let stop = async |deployment: Arc<Deployment>| {
            let mut control = deployment.control.lock().await;
            control.is_retired = true;
            control.stop().await;
        };
        join_all(self.all().into_iter().map(stop).collect::<Vec<_>>()).await;
    }

    /// By name.
    pub fn functions(&self) -> Vec<Arc<Function>> {
        self.deployments.read().values().map(|deployment| deployment.definition().function.clone()).collect()
    }

    pub fn function(&self, name: &FunctionName) -> Result<Arc<Function>> {
        Ok(self.find(name)?.definition().function.clone())
    }

    pub fn status(&self, name: &FunctionName) -> Result<FunctionStatus> {
        Ok(self.find(name)?.status())
    }

    pub fn view(&self, name: &FunctionName) -> Result<FunctionView> {
        Ok(view(&*self.find(name)?))
    }

    pub fn views(&self) -> Vec<FunctionView> {
        self.all().iter().map(|deployment| view(deployment)).collect()
    }

    pub fn graph(&self) -> Graph {
        let all: Vec<_> = self.all().iter().map(|it| (it.definition(), it.monitor.published_topics())).collect();
        Graph::new(all.iter().map(|(definition, published)| (&*definition.function, published.clone())))
    }

    pub fn log(&self, name: &FunctionName) -> Result<Vec<String>> {
        Ok(self.find(name)?.log.lines())
    }

    pub async fn package(&self, name: &FunctionName) -> Result<Package> {
        let stored = self.find(name)?.definition().package.clone();
        let stored = stored.ok_or_else(|| Error::NotFound(format!("{name} is built in, and has no package")))?;
        let content = Blob(tokio::fs::read(self.environment.package_file(&stored)).await?);
        Ok(Package { file_name: stored.file_name, content })
    }

    pub async fn state(&self, name: &FunctionName, key: &str) -> Result<StateEntry> {
        let entry = self.find(name)?.state.entry(key.to_owned()).await?;
        entry.ok_or_else(|| Error::NotFound(format!("{name} has no state under the key {key:?}")))
    }

    pub async fn states(&self, name: &FunctionName, prefix: &str, limit: usize) -> Result<Vec<StateEntry>> {
        self.find(name)?.state.entries(prefix.to_owned(), limit.min(MAX_LISTED_STATES)).await
    }

    pub async fn put_state(&self, name: &FunctionName, entry: StateEntry) -> Result<()> {
        self.find(name)?.state.put_entry(entry).await
    }

    /// Publishes a message to one of the function's inputs, and returns the call's result.
    pub async fn trigger(&self, name: &FunctionName, trigger: Trigger) -> Result<Option<Blob>> {
        let deployment = self.find(name)?;
        let function = deployment.definition().function.clone();
        let (inputs, topics) = (function.config.parsed_inputs()?, function.config.input_topics());
        let topic = match (trigger.topic, &topics[..]) {
            _ if function.stopped => return Err(Error::invalid(format!("{name} is stopped; start it first"))),
            (Some(topic), _) if inputs.iter().any(|input| input.covers(&topic)) => topic,
            (Some(topic), _) => return Err(Error::invalid(format!("{topic} is not an input of {name}"))),
            (None, [only]) if inputs.len() == 1 => only.clone(),
            (None, _) => return Err(Error::invalid(format!("{name} has several inputs; say which topic to use"))),
        };
        let (token, answer) = deployment.triggers.expect();
        let producer = self.environment.client.producer(topic.as_str()).batching(None).create().await?;
        producer.send(Outgoing::new(&trigger.payload.0).properties(&[(Triggers::PROPERTY, &token)])).await?;
        match tokio::time::timeout(TRIGGER_PATIENCE, answer).await {
            Ok(Ok(Ok(result))) => Ok(result.map(Blob)),
            Ok(Ok(Err(reason))) => Err(Error::invalid(format!("the call failed: {reason}"))),
            _ => Err(Error::Timeout(format!("the message is published, but {name} has not got to it; see its status"))),
        }
    }

    async fn deploy(&self, deployment: Arc<Deployment>) {
        let mut control = deployment.control.lock().await;
        self.deployments.write().insert(deployment.definition().function.name.clone(), deployment.clone());
        control.restart(&self.environment, &deployment).await;
    }

    fn find(&self, name: &FunctionName) -> Result<Arc<Deployment>> {
        self.deployments.read().get(name).cloned().ok_or_else(|| Error::NoFunction(name.clone()))
    }

    fn all(&self) -> Vec<Arc<Deployment>> {
        self.deployments.read().values().cloned().collect()
    }
}

fn view(deployment: &Deployment) -> FunctionView {
    FunctionView { function: (*deployment.definition().function).clone(), status: deployment.status() }
}

/// A crash may have left some.
fn remove_unused_packages(environment: &Environment, definitions: &[Definition]) {
    let packages = definitions.iter().filter_map(|definition| definition.package.as_ref());
    let used: HashSet<_> = packages.map(|package| environment.package_folder(package)).collect();
    for folder in fs::read_dir(environment.packages()).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if !used.contains(&folder) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// A secret as functions get it.
fn secret_text(secret: &Value) -> String {
    secret.as_str().map_or_else(|| secret.to_string(), String::from)
}
