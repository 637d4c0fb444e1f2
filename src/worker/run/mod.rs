//! A running function: its instances, which call the user's code, and the outbox that they all hand their work to.
//!
//! ```text
//! consumer -> instance -> apply to the state -> outbox: save, send -> receipts: await, ack
//! ```
//!
//! Each stage works on the next batch while the one after it is busy.

mod batch;
mod inbox;
mod instance;
mod outbox;
mod packing;
mod parcel;
mod producers;
mod receipts;
mod selection;
mod subscription;
mod triggers;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::deployment::{Definition, Deployment};
use super::runtime::Launch;
use super::{Environment, Error, Result};
use instance::Instance;
use outbox::Outbox;
pub use producers::{Applied, DRAIN_PATIENCE};
pub use subscription::{skip_backlog, subscribe, unsubscribe};
pub use triggers::Triggers;

/// How long a stop waits for the work in hand. What is unfinished by then is redelivered.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
/// Batches that may wait for the outbox, and so share one write to the disk.
const QUEUED_PARCELS: usize = 8;
const FIRST_RESTART: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// `first`, doubled for each failure after the first, up to a minute.
fn back_off(first: Duration, failures: u32) -> Duration {
    (first * (1 << failures.saturating_sub(1).min(16))).min(LONGEST_WAIT)
}

/// The waits before restarts, which grow while failures follow each other closely.
#[derive(Default)]
struct Restarts {
    failures: u32,
    last: Option<Instant>,
}

impl Restarts {
    fn next_wait(&mut self) -> Duration {
        let is_recent = self.last.is_some_and(|last| last.elapsed() < Duration::from_secs(5));
        self.failures = if is_recent { self.failures + 1 } else { 1 };
        let wait = back_off(FIRST_RESTART, self.failures).min(LONGEST_WAIT / 2);
        self.last = Some(Instant::now() + wait);
        wait
    }
}

/// What the parts of a run share.
struct Shared {
    environment: Arc<Environment>,
    definition: Arc<Definition>,
    deployment: Arc<Deployment>,
}

pub struct Run {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Run {
    pub fn start(environment: Arc<Environment>, deployment: Arc<Deployment>) -> Self {
        let shared = Arc::new(Shared { environment, definition: deployment.definition(), deployment });
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(supervise(shared, stop.clone())), stop }
    }

    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

/// After a failure of the outbox, everything starts again from what is stored, as it would after a crash.
async fn supervise(shared: Arc<Shared>, stop: CancellationToken) {
    let Deployment { monitor, log, state, applied, .. } = &*shared.deployment;
    let mut restarts = Restarts::default();
    loop {
        let outcome = run(&shared, stop.child_token()).await;
        applied.send_replace(None);
        let error = outcome.and(state.reload().await).err().map(|error| error.to_string());
        monitor.end_run(error.clone());
        if let Some(error) = error {
            log.write(0, &format!("ERROR {error}"));
            monitor.meter(0).system_error(&error);
        }
        if stop.run_until_cancelled(sleep(restarts.next_wait())).await.is_none() {
            return monitor.end_run(None);
        }
    }
}

async fn run(shared: &Arc<Shared>, stop: CancellationToken) -> Result<()> {
    let Shared { environment, definition, deployment } = &**shared;
    let progress = deployment.state.reload().await?;
    let (parcels, queue) = mpsc::channel(QUEUED_PARCELS);
    let mut instances = JoinSet::new();
    let (consumers, mut opened) = mpsc::unbounded_channel();
    for instance in definition.running_instances() {
        let launch = Launch {
            environment: environment.clone(),
            definition: definition.clone(),
            instance,
            log: deployment.log.clone(),
            meter: deployment.monitor.meter(instance),
        };
        instances.spawn(Instance::run(shared.clone(), launch, parcels.clone(), consumers.clone(), stop.clone()));
    }
    drop((parcels, consumers));

    let mut outbox = Outbox::new(shared.clone());
    let instances_end = async {
        while let Some(outcome) = instances.join_next().await {
            outcome??;
        }
        Ok(())
    };
    let outcome: Result<_, Error> = tokio::select! {
        outcome = async { tokio::try_join!(outbox.run(progress, queue), instances_end) } => outcome.map(drop),
        () = async { stop.cancelled().await; sleep(STOP_PATIENCE).await } => Ok(()),
    };
    instances.shutdown().await;
    // The next run needs the producers' names and the consumers' places.
    outbox.abandon().await;
    let mut all = Vec::new();
    opened.recv_many(&mut all, usize::MAX).await;
    let _ =
        timeout(STOP_PATIENCE, join_all(all.iter().flat_map(|consumers| consumers.iter()).map(|it| it.close()))).await;
    outcome
}
