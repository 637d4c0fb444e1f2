//! Serves [`Changes`] from this node.

mod fleet;
mod sample;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::{DataFolder, Node, StartError};
use crate::config::WorkerConf;
use crate::control::changes::{
    DefaultsFile, DefaultsRequest, DefaultsView, Manager, Plan, PlanRequest, Revision, RollbackPlan, RollbackRequest,
    RolloutRequest, RolloutStatus,
};
use crate::control::{Changes, Result};
use crate::defaults::Settings;
use crate::storage;

pub(super) use fleet::LocalFleet;
pub use fleet::{describe, member};

pub(super) async fn start(
    folder: &DataFolder,
    conf: &WorkerConf,
    fleet: LocalFleet,
) -> Result<Arc<Manager>, StartError> {
    const PART: &str = "the change history";
    let database = storage::open_database(&folder.history_file()).map_err(StartError::part(PART))?;
    let file = WorkerFile::new(conf);
    Manager::open(database, Box::new(file), Arc::new(fleet)).await.map_err(StartError::part(PART))
}

impl Node {
    /// Runs `change`, which creates, updates or deletes one function given the cluster defaults. It waits its turn
    /// among other changes, and what it does becomes a revision.
    pub async fn change_function<T, F>(&self, name: &impl ToString, change: impl FnOnce(Settings) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.changes.change_function(&name.to_string(), change).await
    }
}

#[async_trait]
impl Changes for Node {
    async fn defaults(&self) -> Result<DefaultsView> {
        self.changes.defaults().await
    }

    async fn set_defaults(&self, request: DefaultsRequest) -> Result<Option<Revision>> {
        self.changes.set_defaults(request).await
    }

    async fn plan(&self, request: PlanRequest) -> Result<Plan> {
        self.changes.plan(&request).await
    }

    async fn start_rollout(&self, request: RolloutRequest) -> Result<RolloutStatus> {
        self.changes.start_rollout(request).await
    }

    async fn rollout(&self, id: Option<u64>) -> Result<Option<RolloutStatus>> {
        Ok(self.changes.rollout(id))
    }

    async fn pause_rollout(&self) -> Result<RolloutStatus> {
        self.changes.pause_rollout()
    }

    async fn resume_rollout(&self) -> Result<RolloutStatus> {
        self.changes.resume_rollout().await
    }

    async fn abort_rollout(&self) -> Result<RolloutStatus> {
        self.changes.abort_rollout().await
    }

    async fn history(&self, limit: Option<usize>) -> Result<Vec<Revision>> {
        self.changes.history(limit)
    }

    async fn plan_rollback(&self, request: RollbackRequest) -> Result<RollbackPlan> {
        self.changes.plan_rollback(&request).await
    }

    async fn rollback(&self, request: RollbackRequest) -> Result<Revision> {
        self.changes.rollback(request).await
    }
}

/// The defaults in `functions_worker.yml`.
pub struct WorkerFile {
    path: PathBuf,
    was_blank: bool,
}

impl WorkerFile {
    pub fn new(conf: &WorkerConf) -> Self {
        Self { path: conf.path.clone(), was_blank: conf.is_blank() }
    }
}

impl DefaultsFile for WorkerFile {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn read(&self) -> Result<Settings, String> {
        let conf = WorkerConf::load(&self.path).map_err(|error| error.to_string())?;
        // An editor that is halfway through saving has not reset every default.
        if conf.is_blank() && !self.was_blank {
            return Err(format!("{}: it is empty", self.name()));
        }
        Ok(conf.defaults)
    }

    fn write(&self, expected: &Settings, settings: &Settings) -> Result<(), String> {
        WorkerConf::save_defaults(&self.path, expected, settings).map_err(|error| error.to_string())
    }
}
