//! Defaults, plans, rollouts and rollbacks.

mod defaults;
