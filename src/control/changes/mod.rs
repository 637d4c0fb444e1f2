//! Producer defaults, plans, rollouts and history.
//!
//! [`Manager`] holds the logic, above any back end that is a [`Fleet`] with a [`DefaultsFile`].

mod driver;
mod fleet;
mod interrupted;
mod launch;
mod ledger;
mod manager;
mod plan;
mod revision;
mod rollback;
mod rollout;
#[cfg(test)]
mod tests;

pub use fleet::{DefaultsFile, Fleet, Member, Reading, Swap};
pub use manager::Manager;
pub use plan::{Change, DefaultsRequest, DefaultsView, FunctionPlan, Plan, PlanRequest};
pub use revision::{Diff, FieldChange, FunctionDiff, Revision, RevisionKind};
pub use rollback::{Conflict, OnConflict, RollbackPlan, RollbackRequest};
pub use rollout::{
    FunctionProgress, Gates, Phase, RolloutOptions, RolloutRequest, RolloutState, RolloutStatus, Vitals,
};

pub use crate::defaults::{Footprint, Prediction};

area! {
    /// Producer defaults, plans, rollouts and history.
    pub trait Changes at "changes" {
        read fn defaults() -> DefaultsView;
        /// Saves the defaults and changes no function. Returns `None` if they already had these values.
        write fn set_defaults(request: DefaultsRequest) -> Option<Revision>;
        /// What a rollout would do. Without `predict` it is cheap enough to ask at every keystroke.
        read fn plan(request: PlanRequest) -> Plan;
        /// Returns at once; the rollout goes on in the service.
        write fn start_rollout(request: RolloutRequest) -> RolloutStatus;
        /// The rollout with this id, or else the latest one since Parkes started.
        read fn rollout(id: Option<u64>) -> Option<RolloutStatus>;
        /// Holds the rollout before its next wave. Its gates keep watching for errors.
        write fn pause_rollout() -> RolloutStatus;
        /// Lets a paused rollout go on, or starts an interrupted one again.
        write fn resume_rollout() -> RolloutStatus;
        /// Starts putting back what the rollout has changed.
        write fn abort_rollout() -> RolloutStatus;
        /// The newest `limit` revisions, or all of them, oldest first.
        read fn history(limit: Option<usize>) -> Vec<Revision>;
        read fn plan_rollback(request: RollbackRequest) -> RollbackPlan;
        /// Returns the new revision, once every producer has been swapped.
        write fn rollback(request: RollbackRequest) -> Revision;
    }
}
