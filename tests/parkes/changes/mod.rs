//! Defaults, plans, rollouts and rollbacks.

mod defaults;
mod effects;
mod rig;
mod rollouts;
