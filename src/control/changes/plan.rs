//! What a change of defaults would do to each function.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Fleet, Member, Revision};
use crate::control::{Error, Result};
use crate::defaults::{
    Decision, Origin, PartialSettings, Precedence, Prediction, Request, Resolved, Setting, Settings, Value, merge,
    predict, review,
};

/// A plan predicts for this many functions, the busiest, so that its cost does not grow with their number.
const MAX_PREDICTIONS: usize = 16;
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DefaultsView {
    pub settings: Settings,
    /// The newest revision, or 0.
    pub revision: u64,
    pub file: String,
    /// Why the file does not hold these settings, if it does not.
    pub file_problem: Option<String>,
    /// The functions that inherit a value which the defaults no longer have.
    pub behind: Vec<String>,
    /// On Apache Pulsar, a rollout that waits to be resumed or aborted.
    pub interrupted: Option<Revision>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DefaultsRequest {
    pub set: PartialSettings,
    pub reason: Option<String>,
    /// The `revision` of the preview that the operator saw. A newer one in the history refuses the request.
    pub based_on: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PlanRequest {
    /// Empty for all.
    pub functions: Vec<String>,
    /// Changes to the cluster defaults.
    pub set: PartialSettings,
    /// Custom values, pins and releases for each of the functions.
    pub request: Request,
    pub precedence: Precedence,
    /// Whether to read the functions' recent output, and predict the effect on it.
    pub predict: bool,
    /// On Apache Pulsar, accepts that an update turns `forwardSourceMessageProperty` back on.
    pub accept_property_forwarding: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The newest revision when the plan was made, for `based_on`.
    pub revision: u64,
    pub precedence: Precedence,
    /// The cluster defaults as the plan leaves them.
    pub defaults: Settings,
    pub default_changes: Vec<Change>,
    /// Why the new defaults are refused.
    pub errors: Vec<String>,
    /// Every selected function, changed or not.
    pub functions: Vec<FunctionPlan>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionPlan {
    pub name: String,
    pub changes: Vec<Change>,
    /// All seven settings: each layer's value, and the winner.
    pub settings: Vec<Decision>,
    pub warnings: Vec<String>,
    /// Any of these refuses the plan.
    pub errors: Vec<String>,
    /// Absent unless it was asked for and the function has recent output.
    pub prediction: Option<Prediction>,
}

/// A setting whose value or origin changes. The cluster defaults have no origins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub setting: Setting,
    pub from: Value,
    pub to: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_origin: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_origin: Option<Origin>,
}

impl Change {
    pub fn of_defaults(before: &Settings, after: &Settings) -> Vec<Self> {
        let change =
            |(setting, to)| Self { setting, from: before.get(setting), to, from_origin: None, to_origin: None };
        after.changed_from(before).iter().map(change).collect()
    }

    pub fn of_function(before: &Resolved, after: &Resolved) -> Vec<Self> {
        let changed = Setting::ALL.iter().copied().filter(|&setting| before.get(setting) != after.get(setting));
        let change = |setting| {
            let ((from, from_origin), (to, to_origin)) = (before.get(setting), after.get(setting));
            Self { setting, from, to, from_origin: Some(from_origin), to_origin: Some(to_origin) }
        };
        changed.map(change).collect()
    }
}

/// Such as `compressionType: LZ4 -> ZSTD`, with the origins where they differ.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, from, to, .. } = self;
        match self.from_origin.zip(self.to_origin).filter(|(before, after)| before != after) {
            Some((before, after)) => write!(f, "{setting}: {from} ({before}) -> {to} ({after})"),
            None => write!(f, "{setting}: {from} -> {to}"),
        }
    }
}

impl Plan {
    pub fn changed(&self) -> impl Iterator<Item = &FunctionPlan> {
        self.functions.iter().filter(|function| !function.changes.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.default_changes.is_empty() && self.changed().next().is_none()
    }

    /// Why the plan cannot be rolled out. Empty if it can.
    pub fn refusals(&self) -> Vec<String> {
        let of_functions = self
            .functions
            .iter()
            .flat_map(|function| function.errors.iter().map(|error| format!("{}: {error}", function.name)));
        self.errors.iter().cloned().chain(of_functions).collect()
    }
}

/// A function that a plan changes.
#[derive(Debug, Clone)]
pub(super) struct Target {
    pub member: Member,
    pub after: Resolved,
    pub prediction: Option<Prediction>,
}

pub(super) async fn build(
    fleet: &dyn Fleet,
    current: Settings,
    revision: u64,
    request: &PlanRequest,
) -> Result<(Plan, Vec<Target>)> {
    let defaults = current.with(&request.set);
    let mut plan = Plan {
        revision,
        precedence: request.precedence,
        defaults,
        default_changes: Change::of_defaults(&current, &defaults),
        errors: defaults.validate().err().iter().map(ToString::to_string).collect(),
        functions: Vec::new(),
    };
    let mut changed = Vec::new();
    for member in select(fleet.members().await?, &request.functions)? {
        let before = &member.producer.settings;
        let merged = merge(&defaults, Some(before), &request.request, request.precedence);
        let limits = fleet.limits(&member, &merged.unchecked().values, request.accept_property_forwarding).await?;
        let mut function = FunctionPlan {
            name: member.name.clone(),
            changes: Change::of_function(before, merged.unchecked()),
            settings: Vec::new(),
            warnings: limits.warnings,
            errors: limits.refusals,
            prediction: None,
        };
        match merged.resolved() {
            Ok(after) if after == *before => {}
            Ok(after) => changed.push((plan.functions.len(), Target { member, after, prediction: None })),
            Err(invalid) => function.errors.push(invalid.to_string()),
        }
        plan.functions.push(FunctionPlan { settings: merged.decisions, ..function });
    }

    changed.sort_by_key(|(_, target)| Reverse(target.member.sent));
    let predictions = if request.predict { changed.len().min(MAX_PREDICTIONS) } else { 0 };
    for (rank, (index, Target { member, after, prediction })) in changed.iter_mut().enumerate() {
        if rank < predictions {
            let sample = fleet.sample(&member.name, None, SAMPLE_BYTES / predictions.div_ceil(2)).await?;
            let (before, after) = (member.producer.clone(), after.values);
            let predicted = tokio::task::spawn_blocking(move || predict(&sample, &before, &after));
            *prediction = predicted.await.map_err(Error::failed)?;
        }
        let outputs = fleet.outputs(&member.name).await?;
        let review = review(&member.producer, &after.values, member.promises, &outputs, prediction.as_ref());
        let function = &mut plan.functions[*index];
        function.warnings.extend(review.warnings);
        function.errors.extend(review.refusals);
        function.prediction = *prediction;
    }
    changed.sort_by_key(|&(index, _)| index);
    Ok((plan, changed.into_iter().map(|(_, target)| target).collect()))
}

/// Completes `name` to `public/default/name`.
pub(super) fn full_name(name: &str) -> String {
    if name.contains('/') { name.to_owned() } else { format!("public/default/{name}") }
}

pub(super) fn no_function(name: &str) -> Error {
    Error::not_found(format!("there is no function {name}; `parkes functions list` names them"))
}

fn select(mut members: Vec<Member>, names: &[String]) -> Result<Vec<Member>> {
    let mut missing: BTreeSet<String> = names.iter().map(|name| full_name(name)).collect();
    if !names.is_empty() {
        members.retain(|member| missing.remove(&member.name));
    }
    match missing.first() {
        Some(name) => Err(no_function(name)),
        None => Ok(members),
    }
}
