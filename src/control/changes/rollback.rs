//! Works out what undoing a revision means, given everything that came after it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::plan::{full_name, no_function};
use super::{Change, Diff, FunctionDiff, Member, Revision, RevisionKind};
use crate::control::{Error, Result};
use crate::defaults::{Resolved, Setting, Settings, Value};

/// What to do about a setting that a later revision changed again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnConflict {
    #[default]
    Refuse,
    Overwrite,
    /// Leave the later value, and undo the rest.
    Keep,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RollbackRequest {
    /// By default, the latest change of settings that is not yet undone.
    pub revision: Option<u64>,
    /// Undo it for these functions only, and leave the defaults alone.
    pub functions: Vec<String>,
    pub on_conflict: OnConflict,
    pub reason: Option<String>,
    /// The `revision` of the preview that the operator saw. A newer one in the history refuses the request.
    pub based_on: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollbackPlan {
    /// The newest revision when the plan was made, for `based_on`.
    pub revision: u64,
    pub undoes: Revision,
    /// From the present values to the restored ones.
    pub defaults: Option<Diff>,
    pub functions: Vec<FunctionDiff>,
    pub conflicts: Vec<Conflict>,
    pub warnings: Vec<String>,
    /// Any of these refuses the rollback. Conflicts give one, unless the request says what to do about them.
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conflict {
    /// Absent for the cluster defaults.
    pub function: Option<String>,
    pub setting: Setting,
    pub current: Value,
    pub restored: Value,
    /// The revision that changed it last.
    pub changed_by: Option<u64>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, setting, current, restored, changed_by } = self;
        let by = changed_by.map_or("a later change".into(), |revision| format!("revision {revision}"));
        let place = function.as_deref().unwrap_or("defaults");
        write!(f, "{place}: {by} set {setting} to {current}; the rollback would make it {restored}")
    }
}

/// What a revision can change: one function, by name and id, or (`None`) the defaults.
type Scope = Option<(String, u64)>;

/// The settings of each scope that a revision changed, before and after.
fn parts(revision: &Revision) -> impl Iterator<Item = (Scope, Resolved, Resolved)> {
    let defaults = revision.defaults.map(|diff| (None, without_origins(diff.before), without_origins(diff.after)));
    let functions = revision.functions.iter().filter_map(|function| {
        Some((Some((function.name.clone(), function.id)), function.before.clone()?, function.after.clone()?))
    });
    defaults.into_iter().chain(functions).filter(|_| revision.kind != RevisionKind::FailedRollout)
}

fn without_origins(values: Settings) -> Resolved {
    Resolved { values, custom: BTreeSet::new() }
}

/// What the revisions after some point have done. It is fed newest first.
#[derive(Default)]
pub(super) struct Hindsight {
    /// For a revision, the rollback that undid each of its scopes.
    undone: BTreeMap<u64, BTreeMap<Scope, u64>>,
    /// The newest change of a setting that still stands.
    changed: BTreeMap<(Scope, Setting), u64>,
}

impl Hindsight {
    /// Fills in `undone_by`, and takes `revision` into account for the ones before it.
    pub fn pass(&mut self, revision: &mut Revision) {
        let undone = self.undone.remove(&revision.revision).unwrap_or_default();
        revision.undone_by = undone.values().copied().collect::<BTreeSet<_>>().into_iter().collect();
        for (scope, before, after) in parts(revision).filter(|(scope, ..)| !undone.contains_key(scope)) {
            if let Some(earlier) = revision.undoes {
                self.undone.entry(earlier).or_default().entry(scope).or_insert(revision.revision);
                continue;
            }
            for change in Change::of_function(&before, &after) {
                self.changed.entry((scope.clone(), change.setting)).or_insert(revision.revision);
            }
        }
    }

    fn is_undone(&self, revision: u64, scope: &Scope) -> bool {
        self.undone.get(&revision).is_some_and(|scopes| scopes.contains_key(scope))
    }
}

/// The present, which a rollback starts from.
pub(super) struct Present<'a> {
    pub revision: u64,
    pub defaults: Settings,
    pub members: &'a [Member],
}

pub(super) fn plan(
    newest_first: impl Iterator<Item = Result<Revision>>,
    present: &Present<'_>,
    request: &RollbackRequest,
) -> Result<RollbackPlan> {
    let chosen: BTreeSet<String> = request.functions.iter().map(|name| full_name(name)).collect();
    let mut current: BTreeMap<Scope, Resolved> = BTreeMap::from([(None, without_origins(present.defaults))]);
    for member in present.members {
        current.insert(Some((member.name.clone(), member.id)), member.producer.settings.clone());
    }
    if let Some(name) = chosen.iter().find(|&name| present.members.iter().all(|member| member.name != *name)) {
        return Err(no_function(name));
    }
    let is_chosen = |scope: &Scope| chosen.is_empty() || scope.as_ref().is_some_and(|(name, _)| chosen.contains(name));

    let mut hindsight = Hindsight::default();
    let mut passed_over = None;
    for revision in newest_first {
        let mut revision = revision?;
        let number = revision.revision;
        let is_open = |(scope, before, after): &(Scope, Resolved, Resolved)| {
            before != after && is_chosen(scope) && current.contains_key(scope) && !hindsight.is_undone(number, scope)
        };
        let open: Vec<_> = parts(&revision).filter(is_open).collect();
        let is_target = request.revision.map_or(revision.undoes.is_none() && !open.is_empty(), |asked| asked == number);
        if !is_target {
            if request.revision.is_none() && revision.kind == RevisionKind::Update && !revision.is_reversible() {
                passed_over.get_or_insert(number);
            }
            hindsight.pass(&mut revision);
            continue;
        }
        let mut plan = RollbackPlan {
            revision: present.revision,
            undoes: revision,
            defaults: None,
            functions: Vec::new(),
            conflicts: Vec::new(),
            warnings: Vec::new(),
            errors: Vec::new(),
        };
        for (scope, before, after) in &open {
            plan.restore(scope, before, after, &current[scope], &hindsight, request.on_conflict);
        }
        hindsight.pass(&mut plan.undoes);
        if open.is_empty() {
            return Err(nothing_to_undo(&plan.undoes, &chosen));
        }
        plan.explain(present, request, passed_over);
        return Ok(plan);
    }
    Err(Error::not_found(match request.revision {
        Some(number) => format!("there is no revision {number}; `parkes history` lists them"),
        None => "there is no change of producer settings left to roll back".to_owned(),
    }))
}

impl RollbackPlan {
    fn restore(
        &mut self,
        scope: &Scope,
        before: &Resolved,
        after: &Resolved,
        current: &Resolved,
        hindsight: &Hindsight,
        on_conflict: OnConflict,
    ) {
        let function = scope.as_ref().map(|(name, _)| name.clone());
        let mut restored = current.clone();
        for Change { setting, from, .. } in Change::of_function(before, after) {
            let changed_by = hindsight.changed.get(&(scope.clone(), setting)).copied();
            let now = current.get(setting);
            if now != before.get(setting) && (changed_by.is_some() || now != after.get(setting)) {
                let function = function.clone();
                self.conflicts.push(Conflict { function, setting, current: now.0, restored: from, changed_by });
                if on_conflict == OnConflict::Keep {
                    continue;
                }
            }
            restored.take_from(before, setting);
        }
        if let Err(invalid) = restored.values.validate() {
            let place = function.as_deref().unwrap_or("defaults");
            self.errors.push(format!("{place}: with later changes, {invalid}; roll those back first"));
        }
        match scope.clone() {
            None => self.defaults = Some(Diff { before: current.values, after: restored.values }),
            Some((name, id)) => {
                let (before, after) = (Some(current.clone()), Some(restored));
                self.functions.push(FunctionDiff { name, id, before, after, fields: Vec::new() });
            }
        }
    }

    fn explain(&mut self, present: &Present<'_>, request: &RollbackRequest, passed_over: Option<u64>) {
        if !self.conflicts.is_empty() && request.on_conflict == OnConflict::Refuse {
            let first = &self.conflicts[0];
            self.errors.push(format!(
                "a later change is in conflict ({first}); overwrite it with --on-conflict overwrite, or leave it with \
                 --on-conflict keep"
            ));
        }
        if let Some(number) = passed_over {
            self.warnings.push(format!("revision {number} is later, but changed no producer setting; it stays"));
        }
        for change in self.undoes.functions.iter().flat_map(|function| &function.fields) {
            self.warnings.push(format!("{} stays as it is; `parkes functions update` changes it", change.field));
        }
        let Some(diff) = self.defaults else { return };
        let restored: BTreeSet<&str> = self.functions.iter().map(|function| function.name.as_str()).collect();
        let falls_behind = |member: &&Member| {
            let settings = &member.producer.settings;
            !restored.contains(member.name.as_str())
                && settings.behind(&diff.after).len() > settings.behind(&diff.before).len()
        };
        let behind: Vec<_> = present.members.iter().filter(falls_behind).collect();
        if let Some(first) = behind.first() {
            let others = if behind.len() > 1 { format!(" and {} more", behind.len() - 1) } else { String::new() };
            self.warnings.push(format!(
                "{}{others} took the values that are being undone in another revision, and will be behind the defaults \
                 until a rollout",
                first.name
            ));
        }
    }
}

fn nothing_to_undo(revision: &Revision, chosen: &BTreeSet<String>) -> Error {
    let why: String = match (revision.kind, revision.undone_by.last()) {
        (RevisionKind::FailedRollout, _) => "it is a rollout that was put back".into(),
        (RevisionKind::Create, _) => "it created a function, which `parkes functions delete` removes".into(),
        (RevisionKind::Delete, _) => "it deleted a function, which `parkes functions create` makes again".into(),
        _ if !revision.is_reversible() => "it changed no producer setting".into(),
        (_, Some(rollback)) => format!("revision {rollback} has already undone it"),
        _ if chosen.is_empty() => "its functions have since been deleted".into(),
        _ => "it did not change the functions that were named".into(),
    };
    Error::conflict(format!("revision {} cannot be rolled back: {why}", revision.revision))
}
