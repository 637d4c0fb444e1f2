//! Serves [`Changes`] from a cluster's folder on the operator's side.
//!
//! No service owns that folder, so a process holds it only for one request, or for as long as its rollout runs. A
//! console and a command can then work on one cluster side by side.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Pulsar;
use super::functions::{ClusterFleet, Registry};
use crate::config::{self, WorkerConf};
use crate::control::changes::{
    DefaultsRequest, DefaultsView, Manager, Plan, PlanRequest, Revision, RollbackPlan, RollbackRequest, RolloutRequest,
    RolloutStatus,
};
use crate::control::{Changes, Error, Result};
use crate::defaults::Settings;
use crate::node::changes::WorkerFile;
use crate::storage;

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(25);
const BUSY: &str = "another Parkes is changing this cluster; wait for it, or end it and then give `parkes rollout` \
    --resume or --abort";

pub struct Desk {
    folder: PathBuf,
    registry: Arc<Registry>,
    turn: tokio::sync::Mutex<()>,
    held: Mutex<Weak<Held>>,
    /// This process's last rollout, once the folder has been let go.
    ended: Mutex<Option<RolloutStatus>>,
}

pub struct Held {
    pub manager: Arc<Manager>,
    /// Dropped after the manager has closed its database.
    _lock: File,
}

/// Opens a file to lock, in a folder that only its owner can read.
pub fn lock_file(folder: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::create(folder.join(name))
}

impl Desk {
    pub fn new(folder: PathBuf, registry: Arc<Registry>) -> Arc<Self> {
        Arc::new(Self { folder, registry, turn: Default::default(), held: Mutex::default(), ended: Mutex::default() })
    }

    fn defaults_file(&self) -> PathBuf {
        self.folder.join("functions_worker.yml")
    }

    /// The defaults as their file has them, which takes no turn.
    pub fn defaults(&self) -> Settings {
        WorkerConf::load(&self.defaults_file()).map(|conf| conf.defaults).unwrap_or_default()
    }

    pub async fn hold(&self) -> Result<Arc<Held>> {
        let _turn = self.turn.lock().await;
        if let Some(held) = self.held.lock().upgrade() {
            return Ok(held);
        }
        let failed = |error: io::Error| Error::failed(format!("{}: {error}", self.folder.display()));
        let (lock, deadline) = (lock_file(&self.folder, "history.lock").map_err(failed)?, Instant::now() + PATIENCE);
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => tokio::time::sleep(RETRY).await,
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::conflict(BUSY));
                }
            }
        }
        config::write_if_missing(&self.defaults_file(), WorkerConf::TEMPLATE).map_err(Error::failed)?;
        let file = WorkerFile::new(&WorkerConf::load(&self.defaults_file()).map_err(Error::invalid)?);
        let database = storage::open_database(&self.folder.join("history.redb")).map_err(Error::failed)?;
        let manager = Manager::open(database, Box::new(file), Arc::new(ClusterFleet(self.registry.clone()))).await?;
        let held = Arc::new(Held { manager, _lock: lock });
        *self.held.lock() = Arc::downgrade(&held);
        Ok(held)
    }

    /// Holds the folder for a change, which must be based on the functions as they are now.
    pub async fn hold_to_change(&self) -> Result<Arc<Held>> {
        self.registry.expire().await;
        self.hold().await
    }

    /// Keeps the folder until the rollout, which shares the manager, has ended.
    fn keep(self: &Arc<Self>, held: Arc<Held>, status: Result<RolloutStatus>) -> Result<RolloutStatus> {
        let desk = self.clone();
        tokio::spawn(async move {
            while Arc::strong_count(&held.manager) > 1 {
                tokio::time::sleep(RETRY).await;
            }
            let mut ended = desk.ended.lock();
            *ended = held.manager.rollout(None).or(ended.take());
        });
        status
    }
}

#[async_trait]
impl Changes for Pulsar {
    async fn defaults(&self) -> Result<DefaultsView> {
        self.desk.hold().await?.manager.defaults().await
    }

    async fn set_defaults(&self, request: DefaultsRequest) -> Result<Option<Revision>> {
        self.desk.hold().await?.manager.set_defaults(request).await
    }

    async fn plan(&self, request: PlanRequest) -> Result<Plan> {
        self.desk.hold().await?.manager.plan(&request).await
    }

    async fn start_rollout(&self, request: RolloutRequest) -> Result<RolloutStatus> {
        let held = self.desk.hold_to_change().await?;
        let status = held.manager.start_rollout(request).await;
        self.desk.keep(held, status)
    }

    async fn rollout(&self, id: Option<u64>) -> Result<Option<RolloutStatus>> {
        let held = self.desk.held.lock().upgrade();
        let ended = || self.desk.ended.lock().clone().filter(|status| id.is_none_or(|id| id == status.id));
        match held.and_then(|held| held.manager.rollout(id)).or_else(ended) {
            // There is none only if no other process has the folder.
            None => Ok(self.desk.hold().await?.manager.rollout(id)),
            own => Ok(own),
        }
    }

    async fn pause_rollout(&self) -> Result<RolloutStatus> {
        self.desk.hold().await?.manager.pause_rollout()
    }

    async fn resume_rollout(&self) -> Result<RolloutStatus> {
        let held = self.desk.hold_to_change().await?;
        let status = held.manager.resume_rollout().await;
        self.desk.keep(held, status)
    }

    async fn abort_rollout(&self) -> Result<RolloutStatus> {
        let held = self.desk.hold_to_change().await?;
        let status = held.manager.abort_rollout().await;
        self.desk.keep(held, status)
    }

    async fn history(&self, limit: Option<usize>) -> Result<Vec<Revision>> {
        self.desk.hold().await?.manager.history(limit)
    }

    async fn plan_rollback(&self, request: RollbackRequest) -> Result<RollbackPlan> {
        self.desk.hold().await?.manager.plan_rollback(&request).await
    }

    async fn rollback(&self, request: RollbackRequest) -> Result<Revision> {
        self.desk.hold_to_change().await?.manager.rollback(request).await
    }
}
