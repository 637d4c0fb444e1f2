//! Work that spans the history and the worker, which commit apart.
//!
//! Each is noted in the ledger before it starts, and the same code ends it whether or not a crash came between.

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ledger::{Note, Pending};
use super::{FieldChange, FunctionDiff, Manager, Member, Revision, RevisionKind, RolloutOptions};
use crate::control::{Error, Result, author};
use crate::defaults::Resolved;

/// How many producers are swapped at once, so that stuck ones wait out their timeouts side by side.
pub(super) const CONCURRENT_SWAPS: usize = 64;

/// A function is being created, updated or deleted.
#[derive(Serialize, Deserialize)]
pub(super) struct Edit {
    name: String,
    author: String,
    before: Option<Snapshot>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    id: u64,
    settings: Resolved,
    fields: Map<String, Value>,
}

/// Functions must end up with these settings: a rollback's, or those from before a rollout that has not succeeded.
#[derive(Serialize, Deserialize)]
pub(super) struct Restore {
    pub functions: Vec<(String, Resolved)>,
    /// The rollout that this takes back, as the history will have it.
    pub rollout: Option<(Revision, RolloutOptions)>,
}

impl Pending for Edit {
    const KEY: &str = "pending edit";
}

impl Pending for Restore {
    const KEY: &str = "pending restore";
}

impl From<(Member, Map<String, Value>)> for Snapshot {
    fn from((member, fields): (Member, Map<String, Value>)) -> Self {
        Self { id: member.id, settings: member.producer.settings, fields }
    }
}

impl Edit {
    pub fn begin(name: &str, before: Option<(Member, Map<String, Value>)>) -> Self {
        Self { name: name.to_owned(), author: author(), before: before.map(Snapshot::from) }
    }

    /// `None` if the function is as it was.
    fn end(self, after: Option<Snapshot>) -> Option<Revision> {
        let (kind, id, fields) = match (&self.before, &after) {
            (None, None) => return None,
            (None, Some(after)) => (RevisionKind::Create, after.id, Vec::new()),
            (Some(before), None) => (RevisionKind::Delete, before.id, Vec::new()),
            (Some(before), Some(after)) => match field_changes(&before.fields, &after.fields) {
                fields if fields.is_empty() && before.settings == after.settings => return None,
                fields => (RevisionKind::Update, after.id, fields),
            },
        };
        let draft = Revision::draft(kind, self.author, format!("{kind} {}", self.name));
        let (before, after) = (self.before.map(|it| it.settings), after.map(|it| it.settings));
        Some(Revision { functions: vec![FunctionDiff { name: self.name, id, before, after, fields }], ..draft })
    }
}

fn field_changes(before: &Map<String, Value>, after: &Map<String, Value>) -> Vec<FieldChange> {
    let value = |fields: &Map<String, Value>, field| fields.get(field).cloned().unwrap_or_default();
    let fields = before.keys().chain(after.keys()).unique();
    let all =
        fields.map(|field| FieldChange { field: field.clone(), from: value(before, field), to: value(after, field) });
    all.filter(|change| change.from != change.to).collect()
}

impl Restore {
    pub fn to_after(diffs: &[FunctionDiff]) -> Self {
        let functions = diffs.iter().filter_map(|diff| Some((diff.name.clone(), diff.after.clone()?))).collect();
        Self { functions, rollout: None }
    }

    /// Takes back the rollout that `revision` describes.
    pub fn failed_rollout(revision: &Revision, options: RolloutOptions, failure: String) -> Self {
        let functions = revision.functions.iter().filter_map(|diff| Some((diff.name.clone(), diff.before.clone()?)));
        let failed = Revision { kind: RevisionKind::FailedRollout, failure: Some(failure), ..revision.clone() };
        Self { functions: functions.collect(), rollout: Some((failed, options)) }
    }
}

impl Manager {
    pub(super) async fn record_edit(&self) -> Result<()> {
        let Some(edit) = self.ledger.lock().pending::<Edit>()? else { return Ok(()) };
        let after = self.fleet.describe(&edit.name).await?.map(Snapshot::from);
        let mut ledger = self.ledger.lock();
        match edit.end(after) {
            Some(revision) => ledger.commit(revision, Some(Note::clear::<Edit>())).map(drop),
            None => ledger.note(Note::clear::<Edit>()),
        }
    }

    /// A rollout that nothing drives, and that is left for the operator to finish or put back.
    pub(super) fn interrupted(&self) -> Result<Option<(Revision, RolloutOptions)>> {
        if !self.fleet.outlives_parkes() || self.rollouts.active().is_some() {
            return Ok(None);
        }
        let rollout = self.ledger.lock().pending::<Restore>()?.and_then(|restore| restore.rollout);
        Ok(rollout
            .map(|(failed, options)| (Revision { kind: RevisionKind::Rollout, failure: None, ..failed }, options)))
    }

    pub(super) async fn finish_restore(&self) -> Result<()> {
        let Some(restore) = self.ledger.lock().pending::<Restore>()? else { return Ok(()) };
        self.restore(restore).await.map(drop)
    }

    /// Returns the number of the revision that it added.
    pub(super) async fn restore(&self, restore: Restore) -> Result<Option<u64>> {
        self.ledger.lock().check()?;
        let put_back = |(name, settings): (String, Resolved)| async move {
            let swap = match self.fleet.describe(&name).await? {
                Some((member, _)) if member.producer.settings != settings => {
                    self.fleet.put_back(&name, &settings).await
                }
                _ => return Ok(()),
            };
            swap.map(drop).map_err(|error| Error::failed(format!("cannot put back the settings of {name}: {error}")))
        };
        // One failure must not leave the others as they are.
        let outcomes: Vec<_> =
            stream::iter(restore.functions).map(put_back).buffer_unordered(CONCURRENT_SWAPS).collect().await;
        outcomes.into_iter().collect::<Result<()>>()?;
        let mut ledger = self.ledger.lock();
        match restore.rollout {
            Some((revision, _)) => ledger.commit(revision, Some(Note::clear::<Restore>())).map(|it| Some(it.revision)),
            None => ledger.note(Note::clear::<Restore>()).map(|()| None),
        }
    }
}
