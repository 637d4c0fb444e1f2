//! Defaults, plans, rollouts and rollbacks.
