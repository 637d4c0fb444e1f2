//! Topics, subscriptions, clients, and what is wrong with them.

area! {
    /// Topics, subscriptions, clients, and what is wrong with them.
    pub trait Cluster at "cluster" {}
}
