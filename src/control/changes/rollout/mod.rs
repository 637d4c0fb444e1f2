//! Rollouts: what is asked for, and how far it has come.

mod gates;
mod machine;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use gates::{Gates, Vitals};
pub(super) use machine::{Action, Rollout};

use super::{Change, Footprint, PlanRequest, Prediction};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RolloutRequest {
    pub plan: PlanRequest,
    pub options: RolloutOptions,
    pub reason: Option<String>,
    /// The `revision` of the plan that the operator saw. A newer one in the history refuses the request.
    pub based_on: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RolloutOptions {
    /// How many functions go first: the least busy of those that have traffic. With 0 there is no canary.
    pub canary: usize,
    /// How many functions each later wave has. By default 10, then 100, and so on.
    pub wave: Option<usize>,
    /// How long each wave is watched. With 0 nothing is gated.
    pub watch_ms: u64,
    pub gates: Gates,
}

impl Default for RolloutOptions {
    fn default() -> Self {
        Self { canary: 1, wave: None, watch_ms: 10_000, gates: Gates::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RolloutState {
    /// Measuring the functions as they are, for the gates to compare with.
    Measuring,
    Running,
    Paused,
    RollingBack,
    Done,
    RolledBack,
    /// It could neither be saved nor put back. The next change, or the next start, settles it.
    Failed,
}

impl RolloutState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::RolledBack | Self::Failed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Waiting,
    Swapping,
    Watching,
    /// Its own entries show the new settings, and it passed the gates.
    Verified,
    /// It wrote nothing while it was watched.
    #[strum(serialize = "applied, not yet seen")]
    Applied,
    /// It failed a gate, and is put back with the others.
    Failed,
    #[strum(serialize = "rolled back")]
    RolledBack,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    pub id: u64,
    pub state: RolloutState,
    pub author: String,
    pub reason: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub options: RolloutOptions,
    /// These are saved when the rollout succeeds.
    pub default_changes: Vec<Change>,
    /// The wave in hand, from 1, or 0 before the first.
    pub wave: usize,
    pub waves: usize,
    /// When the measuring, or the watch of this wave, ends.
    pub until: Option<Timestamp>,
    pub functions: Vec<FunctionProgress>,
    /// Why it rolls back.
    pub failure: Option<String>,
    /// Its revision, once it has ended.
    pub revision: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionProgress {
    pub name: String,
    /// From 1, or 0 while the rollout is measuring.
    pub wave: usize,
    pub phase: Phase,
    pub changes: Vec<Change>,
    pub before: Option<Vitals>,
    pub after: Option<Vitals>,
    pub prediction: Option<Prediction>,
    /// What its entries since the swap measure.
    pub observed: Option<Footprint>,
    /// How long the swap held its output.
    pub pause_ms: Option<f64>,
    /// The gate that it failed, or something else worth knowing.
    pub note: Option<String>,
}
