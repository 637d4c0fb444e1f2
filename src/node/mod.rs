//! A broker and a function worker started from config, and the [`Control`](crate::control::Control) over them.

mod conf;
mod error;
mod folder;
mod listeners;
mod start;
mod tls;

pub mod changes;
pub mod cluster;
pub mod functions;
pub mod plugins;
pub mod traffic;

use std::net::IpAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use conf::{Options, token_secret_key};
pub use error::StartError;
pub use folder::{Address, DataFolder, FolderLock, Owner, read_token};
pub use listeners::HttpPorts;

use crate::broker::Broker;
use crate::broker::access::Access;
use crate::control::changes::Manager;
use crate::control::{Control, ReadOnly};
use crate::worker::Worker;

pub struct Node {
    pub folder: DataFolder,
    pub address: Address,
    pub bind: IpAddr,
    pub read_only: bool,
    pub access: Arc<Access>,
    pub plugins: plugins::Plugins,
    pub broker: Broker,
    pub worker: Worker,
    changes: Arc<Manager>,
    pub monitor: cluster::Monitor,
    stopping: CancellationToken,
    tasks: TaskTracker,
    lock: FolderLock,
}

impl Node {
    /// This node as operators may use it.
    pub fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        if self.read_only { Arc::new(ReadOnly(self.clone())) } else { self.clone() }
    }

    /// Runs `task` in the background. It is dropped when the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Finishes the work in hand and saves.
    pub async fn stop(&self) {
        if let Err(error) = self.lock.withdraw() {
            tracing::warn!("cannot clear the lock file: {error}");
        }
        self.changes.stop().await;
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.worker.shutdown().await;
        // A failure is logged when it happens, and `Broker::stopped` gives it to whoever asks.
        _ = self.broker.stop().await;
        self.plugins.stop().await;
    }
}
