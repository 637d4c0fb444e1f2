//! Creating, changing and deleting functions.
//!
//! A change is checked, then stored, then put into effect. It runs as a task of its own, so that a caller who gives up
//! cannot leave it half done.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::deployment::{Control, Definition, Deployment};
use super::error::blocking;
use super::run::{self, DRAIN_PATIENCE};
use super::store::StoredPackage;
use super::{Creation, Error, Result, Update, Worker};
use crate::defaults::{FunctionProducer, Resolved, Settings};
use crate::function::{FunctionName, Operation, Registered};
use crate::wire::now_us;

/// Enough for a drain to time out, and for the old producers to close and the new ones to open.
const SWAP_PATIENCE: Duration = DRAIN_PATIENCE.saturating_add(Duration::from_secs(3));

/// How a change of producer settings went. They are stored in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Swap {
    /// False if the new producers have not opened yet. The worker keeps trying.
    pub applied: bool,
    /// False if the old producers were stuck, and handed their sends to the new ones.
    pub drained: bool,
    /// How long nothing new was sent.
    pub pause: Duration,
}

impl Worker {
    /// Its subscription exists when this returns, so it gets whatever is published afterwards.
    pub async fn create(&self, creation: Creation, cluster: &Settings) -> Result<Registered> {
        let Creation { request, upload, schemas } = creation;
        let resolved = request.register(upload.file_name(), cluster)?;
        let worker = self.clone();
        tokio::spawn(async move {
            let _creating = worker.creating.lock().await;
            let name = resolved.0.full_name()?;
            worker.check_name_is_free(&name)?;
            let definition = Definition::new(worker.new_id()?, resolved, Vec::new(), upload.package.clone())?;
            let consumers =
                run::subscribe(&worker.environment, &definition, 0, &schemas).await.map_err(Error::invalid)?;
            for consumer in consumers.iter() {
                consumer.close().await?;
            }
            worker.store(&definition).await?;
            upload.keep();
            worker.deploy(Deployment::new(&worker.environment, definition)).await;
            worker.registered(&name)
        })
        .await?
    }

    /// Changes what the update names. If that is only the producer's settings, the user's code keeps running.
    ///
    /// Returns `None`, and changes nothing, if the function has changed since [`Self::try_update`] so that the result
    /// would be code that has not been tried.
    pub async fn update(&self, update: Update, cluster: &Settings) -> Result<Option<Registered>> {
        let (name, cluster) = (update.patch.full_name()?, *cluster);
        let (worker, deployment, mut control) = self.take_control(&name).await?;
        tokio::spawn(async move {
            let old = deployment.definition();
            let new = update.applied_to(&old, &cluster)?;
            if new == *old {
                // Spring for Apache Pulsar looks for these very words.
                return Err(Error::invalid("Update contains no change"));
            }
            if old.differs_only_in_producer(&new) {
                worker.swap(&deployment, new).await?;
            } else if update.tried.as_ref().is_some_and(|tried| tried.differs_only_in_producer(&new)) {
                worker.store(&new).await?;
                update.upload.keep();
                control.replace(&worker.environment, &deployment, new).await;
                worker.remove_package(update.upload.package.as_ref().and(old.package.clone())).await;
            } else {
                return Ok(None);
            }
            worker.registered(&name).map(Some)
        })
        .await?
    }

    /// Stores the settings, then drains each producer and replaces it. Nothing is lost, doubled or reordered, and the
    /// user's code keeps running. A producer that is stuck hands its sends over, and this returns within seconds.
    pub async fn set_producer_settings(&self, name: &FunctionName, settings: Resolved) -> Result<Swap> {
        let (worker, deployment, control) = self.take_control(name).await?;
        tokio::spawn(async move {
            let _control = control;
            let old = deployment.definition();
            let resolved = old.config.clone().with_producer(FunctionProducer { settings, ..old.function.producer })?;
            let new = Definition::new(old.function.id, resolved, old.stopped_instances.clone(), old.package.clone())?;
            worker.swap(&deployment, new).await
        })
        .await?
    }

    /// On one instance or on all. The others pause for as long as their runtimes take to start again.
    pub async fn operate(&self, name: &FunctionName, operation: Operation, instance: Option<u32>) -> Result<()> {
        let (worker, deployment, mut control) = self.take_control(name).await?;
        let old = deployment.definition();
        let all = 0..old.config.parallelism();
        if let Some(instance) = instance.filter(|instance| !all.contains(instance)) {
            return Err(Error::invalid(format!("{name} has no instance {instance}")));
        }
        let is_chosen = |id: &u32| instance.is_none_or(|chosen| chosen == *id);
        let is_stopped = |id: &u32| match operation {
            Operation::Start | Operation::Stop if is_chosen(id) => operation == Operation::Stop,
            _ => old.stopped_instances.contains(id),
        };
        let stopped: Vec<u32> = all.clone().filter(is_stopped).collect();
        let is_idle = match operation {
            Operation::Restart => all.filter(is_chosen).all(|id| stopped.contains(&id)),
            _ => stopped == old.stopped_instances,
        };
        if is_idle {
            let state = if operation == Operation::Start { "running" } else { "stopped" };
            return Err(Error::invalid(format!("Operation not permitted: {name} is already {state}")));
        }
        let new = Definition::new(
            old.function.id,
            (old.config.clone(), old.function.producer.clone()),
            stopped,
            old.package.clone(),
        )?;
        tokio::spawn(async move {
            worker.store(&new).await?;
            control.replace(&worker.environment, &deployment, new).await;
            Ok(())
        })
        .await?
    }

    /// Erases the function with its state and package, and its subscription unless `cleanupSubscription` is false.
    pub async fn delete(&self, name: &FunctionName) -> Result<()> {
        let (worker, deployment, mut control) = self.take_control(name).await?;
        tokio::spawn(async move {
            let definition = deployment.definition();
            control.stop().await;
            if let Err(error) = deployment.state.erase().await {
                control.restart(&worker.environment, &deployment).await;
                return Err(error);
            }
            control.is_retired = true;
            if definition.config.cleanup_subscription != Some(false)
                && let Err(error) = run::unsubscribe(&worker.environment, &definition).await
            {
                tracing::warn!(function = %definition.function.name, %error, "cannot delete a function's subscription");
            }
            worker.deployments.write().remove(&definition.function.name);
            deployment.log.remove();
            worker.remove_package(definition.package.clone()).await;
            Ok(())
        })
        .await?
    }

    async fn take_control(&self, name: &FunctionName) -> Result<(Self, Arc<Deployment>, OwnedMutexGuard<Control>)> {
        let deployment = self.find(name)?;
        let control = deployment.control.clone().lock_owned().await;
        if control.is_retired {
            return Err(self.find(name).err().unwrap_or_else(|| Error::failed("the worker is shutting down")));
        }
        Ok((self.clone(), deployment, control))
    }

    async fn swap(&self, deployment: &Deployment, new: Definition) -> Result<Swap> {
        let old = deployment.definition();
        let is_same = (old.function.producer.settings.values, old.function.producer.tuning)
            == (new.function.producer.settings.values, new.function.producer.tuning);
        if new != *old {
            self.store(&new).await?;
        }
        let mut changes = deployment.applied.subscribe();
        deployment.define(new);
        let wanted = deployment.settings.borrow().clone();
        // Without producers there is nothing to wait for: the next ones are built from what is stored.
        let settled = changes.wait_for(|applied| applied.as_ref().is_none_or(|applied| applied.producer == wanted));
        let applied = timeout(SWAP_PATIENCE, settled).await.is_ok();
        let swapped = deployment.in_effect().filter(|_| !is_same);
        let (drained, pause) = swapped.map_or((applied, Duration::ZERO), |swapped| (swapped.drained, swapped.pause));
        Ok(Swap { applied, drained, pause })
    }

    fn new_id(&self) -> Result<u64> {
        if self.environment.is_local_run
            && let Some(last_run) = self.environment.store.functions()?.first()
        {
            return Ok(last_run.id);
        }
        // Ids name producers, whose deduplication marks outlive a deleted function.
        Ok(self.functions().iter().map(|function| function.id + 1).fold(now_us(), u64::max))
    }

    fn registered(&self, name: &FunctionName) -> Result<Registered> {
        let cycle = self.graph().cycle_through(name).map(|cycle| {
            let path = cycle.iter().chain([name]).map(FunctionName::short).join(" -> ");
            format!("these functions form a cycle, so a message may go round for ever: {path}")
        });
        Ok(Registered { function: (*self.function(name)?).clone(), warnings: cycle.into_iter().collect() })
    }

    async fn store(&self, definition: &Definition) -> Result<()> {
        let (store, stored) = (self.environment.store.clone(), definition.stored()?);
        blocking(move || store.put_function(&stored)).await
    }

    async fn remove_package(&self, package: Option<StoredPackage>) {
        if let Some(package) = package {
            // The next start removes what is left.
            let _ = tokio::fs::remove_dir_all(self.environment.package_folder(&package)).await;
        }
    }
}
