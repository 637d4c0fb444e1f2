//! Starts rollouts, and lets operators step into the one in progress.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::driver::{Driver, Shared};
use super::interrupted::Restore;
use super::ledger::Note;
use super::manager::{check_fresh, reason};
use super::plan::{self, Target};
use super::rollout::Rollout;
use super::{
    Diff, FunctionDiff, Manager, Revision, RevisionKind, RolloutOptions, RolloutRequest, RolloutState, RolloutStatus,
};
use crate::control::{Error, Result, author};

/// How many rollouts can still be asked about. The history has them all.
const REMEMBERED: usize = 16;
const MAX_WATCH_MS: u64 = 24 * 3600 * 1000;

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
    pub(super) fn refuse_during_rollout(&self) -> Result<()> {
        let (author, state) = match (self.rollouts.active(), self.interrupted()?) {
            (Some(author), _) => (author, "is in progress; wait for it"),
            (None, Some((revision, _))) => {
                (revision.author, "was interrupted; finish it with `parkes rollout --resume`")
            }
            (None, None) => return Ok(()),
        };
        Err(Error::conflict(format!("a rollout by {author} {state}, or put it back with `parkes rollout --abort`")))
    }

    pub async fn start_rollout(self: &Arc<Self>, request: RolloutRequest) -> Result<RolloutStatus> {
        let RolloutRequest { mut plan, options, reason: given, based_on } = request;
        options.gates.validate()?;
        if options.watch_ms > MAX_WATCH_MS || options.wave == Some(0) {
            return Err(Error::invalid("a wave has at least one function, and is watched for at most 24 hours"));
        }
        let _turn = self.take_turn().await?;
        self.refuse_during_rollout()?;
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

        let revision = Revision {
            defaults: Diff::between(defaults, plan.defaults),
            functions: targets.iter().map(diff).collect(),
            started: Some(Timestamp::now()),
            ..Revision::draft(RevisionKind::Rollout, author(), reason(given, "roll out")?)
        };
        // Until the rollout succeeds, this is what a restart finds, and so it puts everything back.
        let undo = Restore::failed_rollout(&revision, options, "Parkes stopped before the rollout ended".into());
        self.ledger.lock().note(Note::set(&undo)?)?;
        Ok(self.launch(revision, targets, options, None))
    }

    /// With a `failure`, the rollout only reverts.
    fn launch(
        self: &Arc<Self>,
        revision: Revision,
        targets: Vec<Target>,
        options: RolloutOptions,
        failure: Option<String>,
    ) -> RolloutStatus {
        let started = Timestamp::now();
        let status = RolloutStatus {
            id: started.as_microsecond().unsigned_abs(),
            state: if failure.is_some() { RolloutState::RollingBack } else { RolloutState::Measuring },
            author: revision.author.clone(),
            reason: revision.reason.clone(),
            started,
            ended: None,
            options,
            default_changes: revision.defaults.iter().flat_map(Diff::changes).collect(),
            wave: 0,
            waves: 0,
            until: None,
            functions: Vec::new(),
            failure,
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
        *self.rollouts.task.lock() = Some(tokio::spawn(Driver::new(self.clone(), shared, revision).run()));
        status
    }

    /// Launches the interrupted rollout again, if there is one.
    async fn relaunch(self: &Arc<Self>, failure: Option<String>) -> Result<Option<RolloutStatus>> {
        if self.interrupted()?.is_none() {
            return Ok(None);
        }
        let _turn = self.take_turn().await?;
        let Some((mut revision, options)) = self.interrupted()? else { return Ok(None) };
        let mut targets = Vec::new();
        for FunctionDiff { name, before, after, .. } in &revision.functions {
            if let (Some((mut member, _)), Some(before), Some(after)) =
                (self.fleet.describe(name).await?, before, after)
            {
                member.producer.settings = before.clone();
                targets.push(Target { member, after: after.clone(), prediction: None });
            }
        }
        revision.functions = targets.iter().map(diff).collect();
        Ok(Some(self.launch(revision, targets, options, failure)))
    }

    pub fn rollout(&self, id: Option<u64>) -> Option<RolloutStatus> {
        let recent = self.rollouts.recent.lock();
        let is_wanted = |shared: &&Arc<Shared>| id.is_none_or(|id| shared.machine.lock().status.id == id);
        recent.iter().rfind(is_wanted).map(|shared| shared.machine.lock().status.clone())
    }

    pub fn pause_rollout(&self) -> Result<RolloutStatus> {
        self.rollouts.step_in(|machine| machine.set_paused(true))
    }

    pub async fn resume_rollout(self: &Arc<Self>) -> Result<RolloutStatus> {
        self.relaunch(None).await?.map_or_else(|| self.rollouts.step_in(|machine| machine.set_paused(false)), Ok)
    }

    pub async fn abort_rollout(self: &Arc<Self>) -> Result<RolloutStatus> {
        let failure = format!("aborted by {}", author());
        self.relaunch(Some(failure.clone()))
            .await?
            .map_or_else(|| self.rollouts.step_in(|machine| machine.fail(failure)), Ok)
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
