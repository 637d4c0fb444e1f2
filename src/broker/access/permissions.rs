//! What a namespace lets each role do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::wire::TopicName;

/// What can be granted, under Pulsar's names. The last three allow nothing that Parkes has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Produce,
    Consume,
    Functions,
    Sources,
    Sinks,
    Packages,
}

/// By role.
pub type Grants = BTreeMap<String, BTreeSet<Action>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permissions {
    /// On every topic.
    pub grants: Grants,
    /// These add to the namespace's. A partitioned topic's hold for its partitions.
    pub topic_grants: BTreeMap<TopicName, Grants>,
    /// A subscription that is listed here is kept for those roles, which still need `consume`.
    pub subscription_roles: BTreeMap<String, BTreeSet<String>>,
    pub subscription_mode: SubscriptionMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubscriptionMode {
    #[default]
    None,
    /// A role may use only subscriptions whose names start with its own.
    Prefix,
}

impl Permissions {
    /// Each role's grants on the whole namespace, and then those on `topic`.
    pub fn in_force(&self, topic: Option<&TopicName>) -> impl Iterator<Item = (&String, &BTreeSet<Action>)> {
        let names = topic.into_iter().flat_map(|topic| [topic.clone(), topic.base()]);
        self.grants.iter().chain(names.filter_map(|name| self.topic_grants.get(&name)).flatten())
    }

    /// What `role` lacks to use the subscription of this name, or with `None` to act on all of them.
    pub(super) fn lacks_for_subscription(&self, role: &str, name: Option<&str>) -> Option<String> {
        let has_prefixes = self.subscription_mode == SubscriptionMode::Prefix;
        let excludes = |roles: &BTreeSet<String>| !roles.contains(role);
        match name {
            None if has_prefixes || self.subscription_roles.values().any(excludes) => {
                Some("a tenant's admin role, as some subscriptions are kept for other roles".into())
            }
            Some(name) if self.subscription_roles.get(name).is_some_and(excludes) => {
                Some(format!("permission on the subscription {name:?}"))
            }
            Some(name) if has_prefixes && !name.starts_with(role) => {
                Some(format!("a subscription whose name starts with {role:?}"))
            }
            _ => None,
        }
    }

    /// A subscription with no roles left is open to all again.
    pub(in crate::broker) fn drop_empty(&mut self) {
        self.topic_grants.retain(|_, grants| !grants.is_empty());
        self.subscription_roles.retain(|_, roles| !roles.is_empty());
    }
}
