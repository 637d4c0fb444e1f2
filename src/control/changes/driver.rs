//! Runs a rollout's state machine against a fleet, in the background.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::interrupted::{CONCURRENT_SWAPS, Restore};
use super::ledger::Note;
use super::manager::{check_fresh, reason};
use super::plan::{self, Target};
use super::rollout::{Action, Rollout};
use super::{Diff, FunctionDiff, Manager, Revision, RevisionKind, RolloutRequest, RolloutState, RolloutStatus};
use crate::control::{Error, Result, author};
use crate::defaults::Settings;
use crate::wire::now_ms;

/// How many rollouts can still be asked about. The history has them all.
const REMEMBERED: usize = 16;
const MAX_WATCH_MS: u64 = 24 * 3600 * 1000;
/// How much of a wave's output is checked, and the least for one function.
const INSPECTED_BYTES: (usize, usize) = (1 << 20, 16 << 10);

struct Shared {
    machine: Mutex<Rollout>,
    /// An operator has stepped in.
    wake: Notify,
}

#[derive(Default)]
pub(super) struct Rollouts {
    recent: Mutex<VecDeque<Arc<Shared>>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Rollouts {
    fn current(&self) -> Option<Arc<Shared>> {
        self.recent.lock().back().filter(|shared| !shared.machine.lock().status.state.has_ended()).cloned()
    }

    /// The author of the rollout in progress.
    pub fn active(&self) -> Option<String> {
        self.current().map(|shared| shared.machine.lock().status.author.clone())
    }

    pub fn includes(&self, name: &str) -> bool {
        self.current().is_some_and(|shared| shared.machine.lock().status.functions.iter().any(|it| it.name == name))
    }

    pub fn refuse_if_active(&self) -> Result<()> {
        let Some(author) = self.active() else { return Ok(()) };
        Err(Error::conflict(format!(
            "a rollout by {author} is in progress; wait for it, or put it back with `parkes rollout --abort`"
        )))
    }

    fn step_in(&self, change: impl FnOnce(&mut Rollout)) -> Result<RolloutStatus> {
        let none = || Error::conflict("no rollout is in progress; `parkes rollback` undoes one that has ended");
        let shared = self.current().ok_or_else(none)?;
        let mut machine = shared.machine.lock();
        if machine.status.state.has_ended() {
            return Err(none());
        }
        change(&mut machine);
        shared.wake.notify_one();
        Ok(machine.status.clone())
    }
}

impl Manager {
    pub async fn start_rollout(self: &Arc<Self>, request: RolloutRequest) -> Result<RolloutStatus> {
        let RolloutRequest { mut plan, options, reason: given, based_on } = request;
        options.gates.validate()?;
        if options.watch_ms > MAX_WATCH_MS || options.wave == Some(0) {
            return Err(Error::invalid("a wave has at least one function, and is watched for at most 24 hours"));
        }
        let _turn = self.take_turn().await?;
        self.rollouts.refuse_if_active()?;
        let (defaults, newest) = self.head()?;
        check_fresh(based_on, newest)?;
        plan.predict = options.watch_ms > 0;
        let (plan, targets) = plan::build(&*self.fleet, defaults, newest, &plan).await?;
        if let Some(refusal) = plan.refusals().first() {
            return Err(Error::invalid(format!("the plan is refused: {refusal}")));
        }
        if plan.is_empty() {
            return Err(Error::conflict("there is nothing to roll out"));
        }

        let started = Timestamp::now();
        let revision = Revision {
            defaults: Diff::between(defaults, plan.defaults),
            functions: targets.iter().map(diff).collect(),
            started: Some(started),
            ..Revision::draft(RevisionKind::Rollout, author(), reason(given, "roll out")?)
        };
        // Until the rollout succeeds, this is what a restart finds, and so it puts everything back.
        let undo = Restore::failed_rollout(&revision, "Parkes stopped before the rollout ended".into());
        self.ledger.lock().note(Note::set(&undo)?)?;

        let status = RolloutStatus {
            id: started.as_microsecond().unsigned_abs(),
            state: RolloutState::Measuring,
            author: revision.author.clone(),
            reason: revision.reason.clone(),
            started,
            ended: None,
            options,
            default_changes: plan.default_changes,
            wave: 0,
            waves: 0,
            until: None,
            functions: Vec::new(),
            failure: None,
            revision: None,
        };
        let machine = Rollout::new(status, targets);
        let status = machine.status.clone();
        let shared = Arc::new(Shared { machine: Mutex::new(machine), wake: Notify::new() });
        let mut recent = self.rollouts.recent.lock();
        if recent.len() == REMEMBERED {
            recent.pop_front();
        }
        recent.push_back(shared.clone());
        let swapped_ms = vec![0; status.functions.len()];
        let driver = Driver { manager: self.clone(), shared, revision, defaults, clock: Instant::now(), swapped_ms };
        *self.rollouts.task.lock() = Some(tokio::spawn(driver.run()));
        Ok(status)
    }

    pub fn rollout(&self, id: Option<u64>) -> Option<RolloutStatus> {
        let recent = self.rollouts.recent.lock();
        let is_wanted = |shared: &&Arc<Shared>| id.is_none_or(|id| shared.machine.lock().status.id == id);
        recent.iter().rfind(is_wanted).map(|shared| shared.machine.lock().status.clone())
    }

    pub fn set_paused(&self, is_paused: bool) -> Result<RolloutStatus> {
        self.rollouts.step_in(|machine| machine.set_paused(is_paused))
    }

    pub fn abort_rollout(&self) -> Result<RolloutStatus> {
        self.rollouts.step_in(|machine| machine.fail(format!("aborted by {}", author())))
    }

    /// Puts back a rollout in progress, which cannot be watched any longer.
    pub async fn stop(&self) {
        let _turn = self.take_turn().await;
        let _ = self.rollouts.step_in(|machine| machine.fail("Parkes was stopped before the rollout ended".into()));
        let task = self.rollouts.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

fn diff(Target { member, after, .. }: &Target) -> FunctionDiff {
    let (before, after) = (Some(member.producer.settings.clone()), Some(after.clone()));
    FunctionDiff { name: member.name.clone(), id: member.id, before, after, fields: Vec::new() }
}

struct Driver {
    manager: Arc<Manager>,
    shared: Arc<Shared>,
    /// What the history gains if the rollout succeeds.
    revision: Revision,
    /// The defaults that the plan was based on.
    defaults: Settings,
    clock: Instant,
    /// For each function, the wall time from which its entries are the new producer's.
    swapped_ms: Vec<u64>,
}

impl Driver {
    async fn run(mut self) {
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

    fn target(&self, index: usize) -> (String, crate::defaults::Resolved) {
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
            if self.revision.defaults.is_some() && ledger.defaults() != self.defaults {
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
        let failure = self.shared.machine.lock().status.failure.clone().unwrap_or_default();
        let restored = self.manager.restore(Restore::failed_rollout(&self.revision, failure.clone())).await;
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
