//! Producer defaults, plans, rollouts and history.

area! {
    /// Producer defaults, plans, rollouts and history.
    pub trait Changes at "changes" {}
}
