//! One change in the history.

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Change;
use crate::defaults::{Resolved, Settings};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RevisionKind {
    Defaults,
    /// The defaults were edited in the worker's YAML file.
    FileEdit,
    Create,
    Update,
    Delete,
    Rollout,
    /// A rollout that put back what it had changed. Its diffs say what it tried.
    FailedRollout,
    Rollback,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub revision: u64,
    pub time: Timestamp,
    /// The user name that the client reported, and its token's role.
    pub author: String,
    pub reason: String,
    pub kind: RevisionKind,
    pub defaults: Option<Diff>,
    pub functions: Vec<FunctionDiff>,
    /// When a rollout began. `time` is when it ended.
    pub started: Option<Timestamp>,
    /// Why a failed rollout was put back.
    pub failure: Option<String>,
    /// The revision that a rollback undid.
    pub undoes: Option<u64>,
    /// The rollbacks that have undone this revision, or parts of it. Worked out when the history is read.
    pub undone_by: Vec<u64>,
}

/// The cluster defaults, before and after.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diff {
    pub before: Settings,
    pub after: Settings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FunctionDiff {
    pub name: String,
    pub id: u64,
    /// Absent when the function was created.
    pub before: Option<Resolved>,
    /// Absent when the function was deleted.
    pub after: Option<Resolved>,
    /// What an update changed besides the seven settings.
    pub fields: Vec<FieldChange>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

impl Diff {
    pub(super) fn between(before: Settings, after: Settings) -> Option<Self> {
        (before != after).then_some(Self { before, after })
    }

    pub fn changes(&self) -> Vec<Change> {
        Change::of_defaults(&self.before, &self.after)
    }
}

impl FunctionDiff {
    /// Empty when the function was created or deleted.
    pub fn changes(&self) -> Vec<Change> {
        self.before
            .as_ref()
            .zip(self.after.as_ref())
            .map_or_else(Vec::new, |(before, after)| Change::of_function(before, after))
    }
}

impl Revision {
    /// A revision with no diffs yet. It gets its number and time when it is committed.
    pub(super) fn draft(kind: RevisionKind, author: String, reason: String) -> Self {
        Self {
            revision: 0,
            time: Timestamp::UNIX_EPOCH,
            author,
            reason,
            kind,
            defaults: None,
            functions: Vec::new(),
            started: None,
            failure: None,
            undoes: None,
            undone_by: Vec::new(),
        }
    }

    /// Whether it changed any setting that a rollback could put back.
    pub fn is_reversible(&self) -> bool {
        self.kind != RevisionKind::FailedRollout
            && (self.defaults.is_some_and(|diff| diff.before != diff.after)
                || self.functions.iter().any(|function| !function.changes().is_empty()))
    }

    /// What it changed, in a line.
    pub fn summary(&self) -> String {
        let changes =
            self.defaults.iter().flat_map(Diff::changes).chain(self.functions.iter().flat_map(FunctionDiff::changes));
        let settings = changes.map(|change| format!("{}={}", change.setting, change.to));
        let fields = self.functions.iter().flat_map(|function| &function.fields).map(|change| change.field.clone());
        let what = settings.chain(fields).unique().join(", ");
        let functions = match &self.functions[..] {
            [] => None,
            [only] => Some(only.name.clone()),
            many => Some(format!("{} functions", many.len())),
        };
        let place = self.defaults.map(|_| "defaults".to_owned()).into_iter().chain(functions).join(" and ");
        if what.is_empty() { place } else { format!("{place}: {what}") }
    }
}
