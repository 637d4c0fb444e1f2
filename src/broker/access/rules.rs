//! What each principal may do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Denial, Principal, Rank};
use crate::broker::State;

/// What can be granted on a namespace, under Pulsar's names. The last three allow nothing that Parkes has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

/// What a request takes. A namespace is `tenant/namespace`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need<'a> {
    /// To have been let in.
    Nothing,
    /// Either of `Produce` and `Consume`.
    Lookup(&'a str),
    Grant(Action, &'a str),
    TenantAdmin(&'a str),
    SuperUser,
    /// Even with authorization off: for code, events and other people's payloads.
    Operator,
}

impl State {
    pub fn authorize(&self, principal: &Principal, need: Need, is_change: bool) -> Result<(), Denial> {
        let Principal { role, rank, .. } = principal;
        let settings = &self.access.settings;
        let missing = match (rank, need) {
            (Rank::Admin, _) => return Ok(()),
            (Rank::Observer, _) if is_change => return Err(Denial::read_only_token()),
            (Rank::Observer, _) | (_, Need::Nothing) => return Ok(()),
            (Rank::Anonymous, Need::Operator) => {
                let reason = "this needs the admin token; give the file admin.token from the data folder, or an \
                              operator token, as --token-file, or send it as `Authorization: Bearer`";
                return Err(Denial::Unauthenticated(reason.into()));
            }
            (_, Need::Operator) => "the admin token, an operator token or a role in superUserRoles".into(),
            _ if !settings.authorization_enabled || self.role_has(role, need) => return Ok(()),
            (_, Need::Lookup(namespace)) => format!("permission to produce or consume in {namespace}"),
            (_, Need::Grant(action, namespace)) => {
                format!("the permission `{}` in {namespace}", format!("{action:?}").to_lowercase())
            }
            (_, Need::TenantAdmin(tenant)) => format!("an admin role of the tenant {tenant}"),
            (_, Need::SuperUser) => "a role in superUserRoles".into(),
        };
        Err(Denial::Forbidden(format!("the role {role:?} is not authorized: this needs {missing}")))
    }

    fn role_has(&self, role: &str, need: Need) -> bool {
        let administers =
            |tenant: &str| self.tenants.get(tenant).is_some_and(|it| it.admin_roles.iter().any(|it| it == role));
        let (namespace, actions) = match &need {
            Need::Lookup(namespace) => (*namespace, &[Action::Produce, Action::Consume][..]),
            Need::Grant(action, namespace) => (*namespace, std::slice::from_ref(action)),
            Need::TenantAdmin(tenant) => return administers(tenant),
            _ => return false,
        };
        let is_for_role = |pattern: &str| {
            pattern == role
                || (self.access.settings.authorization_allow_wildcards_matching
                    && (pattern.strip_suffix('*').is_some_and(|start| role.starts_with(start))
                        || pattern.strip_prefix('*').is_some_and(|end| role.ends_with(end))))
        };
        let mut grants = self.grants(namespace).into_iter().flatten();
        grants.any(|(pattern, granted)| is_for_role(pattern) && actions.iter().any(|it| granted.contains(it)))
            || namespace.split_once('/').is_some_and(|(tenant, _)| administers(tenant))
    }
}

impl Denial {
    pub fn read_only_token() -> Self {
        Self::Forbidden("this operator token is read-only; changes need one made with --admin".into())
    }
}
