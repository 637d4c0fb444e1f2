//! Makes changes one at a time, and records each as a revision.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use redb::Database;

use super::interrupted::{Edit, Restore};
use super::launch::Rollouts;
use super::ledger::{Ledger, Note};
use super::rollback::{self, Hindsight, Present};
use super::{
    DefaultsFile, DefaultsRequest, DefaultsView, Diff, Fleet, FunctionDiff, Plan, PlanRequest, Revision, RevisionKind,
    RollbackPlan, RollbackRequest, plan,
};
use crate::control::{Error, Result, author};
use crate::defaults::Settings;

const MAX_REASON_CHARS: usize = 1000;

pub struct Manager {
    pub(super) fleet: Arc<dyn Fleet>,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) rollouts: Rollouts,
    /// Held from reading what a change is based on until it is made.
    turn: tokio::sync::Mutex<()>,
}

impl Manager {
    /// Finishes or reverts whatever a crash interrupted before it returns.
    pub async fn open(database: Database, file: Box<dyn DefaultsFile>, fleet: Arc<dyn Fleet>) -> Result<Arc<Self>> {
        let ledger = Mutex::new(Ledger::open(database, file)?);
        let manager = Self { fleet, ledger, rollouts: Rollouts::default(), turn: Default::default() };
        drop(manager.take_turn().await?);
        drop(manager.synced()?);
        Ok(Arc::new(manager))
    }

    pub(super) async fn take_turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.turn.lock().await;
        self.record_edit().await?;
        if self.rollouts.active().is_none() && self.interrupted()?.is_none() {
            self.finish_restore().await?;
        }
        Ok(turn)
    }

    /// The ledger, with any edit of the file taken in.
    pub(super) fn synced(&self) -> Result<MutexGuard<'_, Ledger>> {
        let mut ledger = self.ledger.lock();
        ledger.sync_file()?;
        Ok(ledger)
    }

    pub async fn defaults(&self) -> Result<DefaultsView> {
        let mut members = self.fleet.members().await?;
        let interrupted = self.interrupted()?.map(|(revision, _)| revision);
        let ledger = self.synced()?;
        let (settings, (file, file_problem)) = (ledger.defaults(), ledger.file());
        members.retain(|member| !member.producer.settings.behind(&settings).is_empty());
        let behind = members.into_iter().map(|member| member.name).collect();
        Ok(DefaultsView { settings, revision: ledger.revision(), file, file_problem, behind, interrupted })
    }

    pub async fn set_defaults(&self, request: DefaultsRequest) -> Result<Option<Revision>> {
        let _turn = self.take_turn().await?;
        self.refuse_during_rollout()?;
        let mut ledger = self.synced()?;
        check_fresh(request.based_on, ledger.revision())?;
        let after = ledger.defaults().with(&request.set);
        after.validate()?;
        let Some(diff) = Diff::between(ledger.defaults(), after) else { return Ok(None) };
        let draft = Revision::draft(RevisionKind::Defaults, author(), reason(request.reason, "set the defaults")?);
        ledger.commit(Revision { defaults: Some(diff), ..draft }, None).map(Some)
    }

    pub async fn plan(&self, request: &PlanRequest) -> Result<Plan> {
        let (defaults, revision) = self.head()?;
        Ok(plan::build(&*self.fleet, defaults, revision, request).await?.0)
    }

    /// The cluster defaults.
    pub fn settings(&self) -> Result<Settings> {
        Ok(self.synced()?.defaults())
    }

    pub(super) fn head(&self) -> Result<(Settings, u64)> {
        self.synced().map(|ledger| (ledger.defaults(), ledger.revision()))
    }

    /// Runs `change`, which creates, updates or deletes the function `name` given the cluster defaults, and records
    /// what it did. All other changes wait for it, so whatever is slow is done beforehand.
    pub async fn change_function<T, F>(&self, name: &str, change: impl FnOnce(Settings) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let _turn = self.take_turn().await?;
        if self.rollouts.includes(name) || self.interrupted()?.is_some() {
            self.refuse_during_rollout()?;
        }
        let edit = Edit::begin(name, self.fleet.describe(name).await?);
        let defaults = self.settings()?;
        self.ledger.lock().note(Note::set(&edit)?)?;
        let outcome = change(defaults).await;
        self.record_edit().await?;
        outcome
    }

    pub fn history(&self, limit: Option<usize>) -> Result<Vec<Revision>> {
        let newest_first = self.synced()?.newest_first()?;
        let mut revisions = newest_first.take(limit.unwrap_or(usize::MAX)).collect::<Result<Vec<_>>>()?;
        let mut hindsight = Hindsight::default();
        revisions.iter_mut().for_each(|revision| hindsight.pass(revision));
        revisions.reverse();
        Ok(revisions)
    }

    pub async fn plan_rollback(&self, request: &RollbackRequest) -> Result<RollbackPlan> {
        self.refuse_during_rollout()?;
        let (defaults, revision, newest_first) = {
            let ledger = self.synced()?;
            (ledger.defaults(), ledger.revision(), ledger.newest_first()?)
        };
        let members = self.fleet.members().await?;
        let mut plan = rollback::plan(newest_first, &Present { revision, defaults, members: &members }, request)?;
        let by_name: BTreeMap<_, _> = members.iter().map(|member| (&member.name, member)).collect();
        for FunctionDiff { name, after, .. } in &plan.functions {
            let Some((member, after)) = by_name.get(name).zip(after.as_ref()) else { continue };
            let limits = self.fleet.limits(member, &after.values, true).await?;
            plan.warnings.extend(limits.warnings.iter().map(|warning| format!("{name}: {warning}")));
            plan.errors.extend(limits.refusals.iter().map(|refusal| format!("{name}: {refusal}")));
        }
        Ok(plan)
    }

    pub async fn rollback(&self, request: RollbackRequest) -> Result<Revision> {
        let _turn = self.take_turn().await?;
        let plan = self.plan_rollback(&request).await?;
        check_fresh(request.based_on, plan.revision)?;
        if let Some(error) = plan.errors.first() {
            return Err(Error::conflict(error));
        }
        let undoes = plan.undoes.revision;
        let reason = reason(request.reason, &format!("roll back revision {undoes}"))?;
        let restore = Restore::to_after(&plan.functions);
        let revision = Revision {
            defaults: plan.defaults,
            functions: plan.functions,
            undoes: Some(undoes),
            ..Revision::draft(RevisionKind::Rollback, author(), reason)
        };
        let revision = {
            let mut ledger = self.synced()?;
            check_fresh(Some(plan.revision), ledger.revision())?;
            ledger.commit(revision, Some(Note::set(&restore)?))?
        };
        self.finish_restore().await?;
        Ok(revision)
    }
}

pub(super) fn check_fresh(based_on: Option<u64>, newest: u64) -> Result<()> {
    match based_on {
        Some(seen) if seen != newest => Err(Error::conflict(format!(
            "the plan is stale: it was made at revision {seen}, and the history is now at {newest}; look at it again"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn reason(given: Option<String>, otherwise: &str) -> Result<String> {
    match given.filter(|reason| !reason.trim().is_empty()) {
        Some(reason) if reason.chars().count() > MAX_REASON_CHARS => {
            Err(Error::invalid(format!("a reason has at most {MAX_REASON_CHARS} characters")))
        }
        given => Ok(given.unwrap_or_else(|| otherwise.to_owned())),
    }
}
