//! Runs a rollout's state machine against a fleet, in the background.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::interrupted::{CONCURRENT_SWAPS, Restore};
use super::ledger::Note;
use super::rollout::{Action, Rollout};
use super::{Manager, Revision, RolloutState, RolloutStatus};
use crate::control::Error;
use crate::defaults::Resolved;
use crate::wire::now_ms;

/// How much of a wave's output is checked, and the least for one function.
const INSPECTED_BYTES: (usize, usize) = (1 << 20, 16 << 10);

pub(super) struct Shared {
    pub machine: Mutex<Rollout>,
    /// An operator has stepped in.
    pub wake: Notify,
}

pub(super) struct Driver {
    manager: Arc<Manager>,
    shared: Arc<Shared>,
    /// What the history gains if the rollout succeeds.
    revision: Revision,
    clock: Instant,
    /// For each function, the wall time from which its entries are the new producer's.
    swapped_ms: Vec<u64>,
}

impl Driver {
    pub fn new(manager: Arc<Manager>, shared: Arc<Shared>, revision: Revision) -> Self {
        Self { manager, shared, swapped_ms: vec![0; revision.functions.len()], revision, clock: Instant::now() }
    }

    pub async fn run(mut self) {
        loop {
            let action = self.shared.machine.lock().next(self.now());
            match action {
                Action::Read(functions) => self.read(functions).await,
                Action::Apply(functions) => self.apply(functions).await,
                Action::Inspect(functions) => self.inspect(functions).await,
                Action::Wait(ms) => {
                    drop(tokio::time::timeout(Duration::from_millis(ms), self.shared.wake.notified()).await)
                }
                Action::Commit if self.commit() => return,
                Action::Commit => {}
                Action::Revert(functions) => return self.revert(functions).await,
            }
        }
    }

    fn now(&self) -> u64 {
        self.clock.elapsed().as_millis() as u64
    }

    fn target(&self, index: usize) -> (String, Resolved) {
        let machine = self.shared.machine.lock();
        let (name, settings) = machine.target(index);
        (name.to_owned(), settings.clone())
    }

    async fn read(&self, functions: Vec<usize>) {
        for index in functions {
            let reading = self.manager.fleet.reading(&self.target(index).0).await;
            let mut machine = self.shared.machine.lock();
            match reading {
                Ok(reading) => machine.read(self.now(), index, reading),
                Err(error) => machine.fail_function(index, format!("cannot read its counters: {error}")),
            }
        }
    }

    async fn apply(&mut self, functions: Vec<usize>) {
        let this = &*self;
        let swap = |index| async move {
            let (name, settings) = this.target(index);
            let swap = this.manager.fleet.apply(&name, &settings).await;
            this.shared.machine.lock().applied(index, swap.map_err(|error| error.reason));
            (index, now_ms())
        };
        let times: Vec<_> = stream::iter(functions).map(swap).buffer_unordered(CONCURRENT_SWAPS).collect().await;
        times.into_iter().for_each(|(index, time_ms)| self.swapped_ms[index] = time_ms);
    }

    async fn inspect(&self, functions: Vec<usize>) {
        let bytes = (INSPECTED_BYTES.0 / functions.len().max(1)).max(INSPECTED_BYTES.1);
        for index in functions {
            let (name, settings) = self.target(index);
            let sample = self.manager.fleet.sample(&name, Some(self.swapped_ms[index]), bytes).await;
            let evidence = sample.map(|sample| sample.check(&settings.values));
            let mut machine = self.shared.machine.lock();
            match evidence {
                Ok(evidence) => machine.inspected(index, evidence),
                Err(error) => machine.fail_function(index, format!("cannot read its output: {error}")),
            }
        }
    }

    /// Returns whether the rollout has ended. The machine stays locked, so that an abort is either in time or refused.
    fn commit(&self) -> bool {
        let mut machine = self.shared.machine.lock();
        if machine.status.failure.is_some() {
            return false;
        }
        let committed = self.manager.synced().and_then(|mut ledger| {
            if self.revision.defaults.is_some_and(|diff| diff.before != ledger.defaults()) {
                return Err(Error::conflict("the defaults were edited in their file while the rollout ran"));
            }
            ledger.commit(self.revision.clone(), Some(Note::clear::<Restore>()))
        });
        match committed {
            Ok(revision) => end(&mut machine.status, RolloutState::Done, Some(revision.revision)),
            Err(error) => machine.fail(error.reason),
        }
        machine.status.state.has_ended()
    }

    async fn revert(&self, functions: Vec<usize>) {
        let RolloutStatus { failure, options, .. } = self.shared.machine.lock().status.clone();
        let failure = failure.unwrap_or_default();
        let restored = self.manager.restore(Restore::failed_rollout(&self.revision, options, failure.clone())).await;
        let mut machine = self.shared.machine.lock();
        match restored {
            Ok(revision) => {
                functions.into_iter().for_each(|index| machine.reverted(index));
                end(&mut machine.status, RolloutState::RolledBack, revision);
            }
            Err(error) => {
                machine.status.failure = Some(format!("{failure}; then {error}"));
                end(&mut machine.status, RolloutState::Failed, None);
            }
        }
    }
}

fn end(status: &mut RolloutStatus, state: RolloutState, revision: Option<u64>) {
    (status.state, status.revision, status.ended, status.until) = (state, revision, Some(Timestamp::now()), None);
    match &status.failure {
        Some(failure) => tracing::warn!("rollout by {}: {state}: {failure}", status.author),
        None => tracing::info!("rollout by {}: {state}", status.author),
    }
}
