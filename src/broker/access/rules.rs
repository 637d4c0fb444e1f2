//! What each principal may do.

use std::fmt;

use itertools::Itertools;

use super::{Action, Denial, Principal, Rank};
use crate::broker::State;
use crate::wire::TopicName;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// `tenant/namespace`.
    Namespace(String),
    Topic(TopicName),
}

/// What a request takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Need {
    /// To have been let in.
    Nothing,
    /// Either of `Produce` and `Consume`.
    Lookup(Scope),
    Grant(Action, Scope),
    /// `Consume`, and leave to use the subscription of this name, or with `None` all of them.
    Subscription(Scope, Option<String>),
    TenantAdmin(String),
    SuperUser,
    /// Even with authorization off: for code, events and other people's payloads.
    Operator,
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(name) => write!(out, "in {name}"),
            Self::Topic(name) => write!(out, "on {name}"),
        }
    }
}

impl State {
    pub fn authorize(&self, principal: &Principal, need: &Need, is_change: bool) -> Result<(), Denial> {
        let Principal { role, rank, .. } = principal;
        let lacking = match (rank, need) {
            (Rank::Observer, _) if is_change => return Err(Denial::read_only_token()),
            (Rank::Admin | Rank::Observer, _) => None,
            (Rank::Anonymous, Need::Operator) => {
                let reason = "this needs the admin token; give the file admin.token from the data folder, or an \
                              operator token, as --token-file, or send it as `Authorization: Bearer`";
                return Err(Denial::Unauthenticated(reason.into()));
            }
            _ => self.lacks(role, need),
        };
        let forbid = |what| Denial::Forbidden(format!("the role {role:?} is not authorized: this needs {what}"));
        lacking.map(forbid).map_or(Ok(()), Err)
    }

    /// What a client's role would have to have, and has not.
    fn lacks(&self, role: &str, need: &Need) -> Option<String> {
        let settings = &self.access.settings;
        let administers =
            |tenant: &str| self.tenants.get(tenant).is_some_and(|it| it.admin_roles.iter().any(|it| it == role));
        let (scope, actions) = match need {
            Need::Operator => return Some("the admin token, an operator token or a role in superUserRoles".into()),
            _ if !settings.authorization_enabled => return None,
            Need::Nothing => return None,
            Need::SuperUser => return Some("a role in superUserRoles".into()),
            Need::TenantAdmin(tenant) => {
                return (!administers(tenant)).then(|| format!("an admin role of the tenant {tenant}"));
            }
            Need::Lookup(scope) => (scope, &[Action::Produce, Action::Consume][..]),
            Need::Grant(action, scope) => (scope, std::slice::from_ref(action)),
            Need::Subscription(scope, _) => (scope, &[Action::Consume][..]),
        };
        let (namespace, topic) = match scope {
            Scope::Namespace(name) => (name.as_str(), None),
            Scope::Topic(name) => (name.namespace(), Some(name)),
        };
        if namespace.split_once('/').is_some_and(|(tenant, _)| administers(tenant)) {
            return None;
        }
        let is_for_role = |pattern: &str| {
            pattern == role
                || (settings.authorization_allow_wildcards_matching
                    && (pattern.strip_suffix('*').is_some_and(|start| role.starts_with(start))
                        || pattern.strip_prefix('*').is_some_and(|end| role.ends_with(end))))
        };
        let granting = self.permissions(namespace).ok().filter(|permissions| {
            let mut grants = permissions.in_force(topic);
            grants.any(|(pattern, granted)| is_for_role(pattern) && actions.iter().any(|it| granted.contains(it)))
        });
        match (granting, need) {
            (None, _) => Some(format!("the permission `{}` {scope}", actions.iter().join("` or `"))),
            (Some(permissions), Need::Subscription(_, name)) => {
                permissions.lacks_for_subscription(role, name.as_deref())
            }
            (Some(_), _) => None,
        }
    }
}

impl Denial {
    pub fn read_only_token() -> Self {
        Self::Forbidden("this operator token is read-only; changes need one made with --admin".into())
    }
}
