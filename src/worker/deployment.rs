//! A registered function: what it is, and what outlives its runs.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{self, watch};

use super::log::Log;
use super::monitor::Monitor;
use super::run::{self, Applied, Run, Triggers};
use super::state::State;
use super::store::{StoredFunction, StoredPackage};
use super::{Environment, Error, Result};
use crate::defaults::FunctionProducer;
use crate::function::{Function, FunctionConfig, FunctionStatus};

/// One version of a function.
#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub function: Arc<Function>,
    /// As in `function`, but with its secrets.
    pub config: FunctionConfig,
    pub stopped_instances: Vec<u32>,
    pub package: Option<StoredPackage>,
}

impl Definition {
    pub fn new(
        id: u64,
        (config, producer): (FunctionConfig, FunctionProducer),
        mut stopped_instances: Vec<u32>,
        package: Option<StoredPackage>,
    ) -> Result<Self> {
        stopped_instances.retain(|&instance| instance < config.parallelism());
        let stopped = stopped_instances.len() == config.parallelism() as usize;
        let function = Function { name: config.full_name()?, id, config: config.clone().masked(), producer, stopped };
        Ok(Self { function: Arc::new(function), config, stopped_instances, package })
    }

    pub fn from_stored(stored: StoredFunction) -> Result<Self> {
        let config: FunctionConfig = serde_json::from_str(&stored.config).map_err(Error::failed)?;
        let producer = FunctionProducer::decode(&stored.producer)?;
        let config = FunctionConfig { producer_config: Some(producer.to_config()), ..config };
        Self::new(stored.id, (config, producer), stored.stopped_instances, stored.package)
    }

    pub fn stored(&self) -> Result<StoredFunction> {
        let config = FunctionConfig { producer_config: None, ..self.config.clone() };
        Ok(StoredFunction {
            id: self.function.id,
            config: serde_json::to_string(&config).map_err(Error::failed)?,
            producer: self.function.producer.encode(),
            stopped_instances: self.stopped_instances.clone(),
            package: self.package.clone(),
        })
    }

    pub fn running_instances(&self) -> impl Iterator<Item = u32> {
        (0..self.config.parallelism()).filter(|instance| !self.stopped_instances.contains(instance))
    }

    /// Whether a swap of producers is all that it takes to go from this to `other`.
    pub fn differs_only_in_producer(&self, other: &Self) -> bool {
        let config = FunctionConfig { producer_config: self.config.producer_config.clone(), ..other.config.clone() };
        (&self.config, &self.package, &self.stopped_instances) == (&config, &other.package, &other.stopped_instances)
    }
}

pub struct Deployment {
    definition: Mutex<Arc<Definition>>,
    pub state: Arc<State>,
    pub monitor: Monitor,
    pub log: Arc<Log>,
    pub triggers: Triggers,
    /// What the producers should be built from, without the origins of the values.
    pub settings: watch::Sender<FunctionProducer>,
    /// What they are built from. `None` while it does not run.
    pub applied: watch::Sender<Option<Applied>>,
    /// Whoever changes the function holds this.
    pub control: Arc<sync::Mutex<Control>>,
}

#[derive(Default)]
pub struct Control {
    pub run: Option<Run>,
    /// It is deleted, or the worker has shut down.
    pub is_retired: bool,
}

impl Deployment {
    pub fn new(environment: &Environment, definition: Definition) -> Arc<Self> {
        let Function { name, id, .. } = &*definition.function;
        let log = environment.folder.join("logs").join(format!("{}-{id}.log", name.name));
        let deployment = Self {
            state: State::new(*id, environment.store.clone(), environment.state_refusal.clone()),
            monitor: Monitor::default(),
            log: Arc::new(Log::new(log, environment.log_to)),
            triggers: Triggers::default(),
            settings: watch::Sender::default(),
            applied: watch::Sender::default(),
            control: Arc::default(),
            definition: Mutex::new(Arc::new(definition.clone())),
        };
        deployment.define(definition);
        Arc::new(deployment)
    }

    pub fn definition(&self) -> Arc<Definition> {
        self.definition.lock().clone()
    }

    /// A run that is going takes up the producer's settings, and nothing else.
    pub fn define(&self, definition: Definition) {
        let mut producer = definition.function.producer.clone();
        producer.settings.custom.clear();
        self.log.hide(definition.config.secrets.as_ref());
        *self.definition.lock() = Arc::new(definition);
        self.settings.send_if_modified(|current| std::mem::replace(current, producer) != *current);
    }

    /// How the producers took the settings that are wanted now, if they have.
    pub fn in_effect(&self) -> Option<Applied> {
        let wanted = self.settings.borrow().clone();
        self.applied.borrow().clone().filter(|applied| applied.producer == wanted)
    }

    pub fn status(&self) -> FunctionStatus {
        let definition = self.definition();
        let applied_ms = self.in_effect().map(|applied| applied.time_ms);
        let name = definition.function.name.clone();
        self.monitor.status(name, definition.config.parallelism(), &definition.stopped_instances, applied_ms)
    }
}

impl Control {
    pub async fn stop(&mut self) {
        if let Some(run) = self.run.take() {
            run.stop().await;
        }
    }

    /// The old run ends first, so that it never sees the new definition's settings or secrets.
    pub async fn replace(&mut self, environment: &Arc<Environment>, deployment: &Arc<Deployment>, new: Definition) {
        self.stop().await;
        deployment.define(new);
        self.restart(environment, deployment).await;
    }

    /// Ends the run that is going, and starts one of the present definition.
    pub async fn restart(&mut self, environment: &Arc<Environment>, deployment: &Arc<Deployment>) {
        self.stop().await;
        let definition = deployment.definition();
        if definition.function.stopped {
            return;
        }
        // Once for all instances: one that seeks after another has begun would drop messages that are new.
        if definition.config.skip_to_latest == Some(true)
            && let Err(error) = run::skip_backlog(environment, &definition).await
        {
            deployment.log.write(0, &format!("ERROR cannot skip the backlog, so it is processed: {error}"));
        }
        self.run = Some(Run::start(environment.clone(), deployment.clone()));
    }
}
