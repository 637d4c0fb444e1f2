//! Tenants and namespaces, and the policies that reach a topic from them.

use serde::{Deserialize, Serialize};

use super::access::Permissions;
use super::error::{Error, ErrorKind, Result};
use super::policies::Policies;
use super::saved::{Key, to_json};
use super::state::State;
use crate::wire::{TopicName, check_name_part};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenant {
    pub admin_roles: Vec<String>,
    pub allowed_clusters: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Namespace {
    #[serde(flatten)]
    policies: Policies,
    #[serde(flatten)]
    permissions: Permissions,
}

fn no_tenant(name: &str) -> Error {
    ErrorKind::NotFound.because(format!("Tenant {name} does not exist"))
}

impl State {
    /// Those that a new Pulsar standalone has.
    pub(super) fn create_first_namespaces(&mut self) {
        // Taking an id also records that this was done, so a namespace that is deleted stays deleted.
        self.context.new_ledger();
        let tenant =
            Tenant { admin_roles: Vec::new(), allowed_clusters: vec![self.context.settings.cluster_name.clone()] };
        for name in ["public", "pulsar"] {
            self.tenants.insert(name.into(), tenant.clone());
            self.context.journal.touch(Key::Tenant(name.into()));
        }
        for name in ["public/default", "public/functions", "pulsar/system"] {
            self.namespaces.insert(name.into(), Namespace::default());
            self.context.journal.touch(Key::Namespace(name.into()));
        }
    }

    pub fn tenants(&self) -> Vec<String> {
        self.tenants.keys().cloned().collect()
    }

    pub fn tenant(&self, name: &str) -> Result<Tenant> {
        self.tenants.get(name).cloned().ok_or_else(|| no_tenant(name))
    }

    pub fn create_tenant(&mut self, name: &str, tenant: Tenant) -> Result<()> {
        check_name_part(name)?;
        if self.tenants.contains_key(name) {
            return Err(ErrorKind::Conflict.because(format!("Tenant {name} already exists")));
        }
        self.set_tenant("create tenant", name, Some(tenant));
        Ok(())
    }

    pub fn update_tenant(&mut self, name: &str, tenant: Tenant) -> Result<()> {
        self.tenant(name)?;
        self.set_tenant("update tenant", name, Some(tenant));
        Ok(())
    }

    pub fn delete_tenant(&mut self, name: &str) -> Result<()> {
        if !self.namespaces_of(name)?.is_empty() {
            return Err(ErrorKind::Conflict.because(format!("Tenant {name} still has namespaces: delete them first")));
        }
        self.set_tenant("delete tenant", name, None);
        Ok(())
    }

    fn set_tenant(&mut self, action: &str, name: &str, tenant: Option<Tenant>) {
        match tenant {
            Some(tenant) => self.tenants.insert(name.into(), tenant),
            None => self.tenants.remove(name),
        };
        self.context.journal.touch(Key::Tenant(name.into()));
        self.context.admin_changed(action, name, "");
        self.enforce_permissions();
    }

    /// As `tenant/namespace`, like every namespace name here.
    pub fn namespaces_of(&self, tenant: &str) -> Result<Vec<String>> {
        self.tenant(tenant)?;
        // '0' is the character after '/'.
        Ok(self.namespaces.range(format!("{tenant}/")..format!("{tenant}0")).map(|(name, _)| name.clone()).collect())
    }

    pub fn create_namespace(&mut self, name: &str, policies: Policies) -> Result<()> {
        let (tenant, own_name) = name.split_once('/').unwrap_or((name, ""));
        self.tenant(tenant)?;
        check_name_part(own_name)?;
        if self.namespaces.contains_key(name) {
            return Err(ErrorKind::Conflict.because(format!("Namespace {name} already exists")));
        }
        self.set_namespace("create namespace", name, policies)
    }

    pub fn delete_namespace(&mut self, name: &str) -> Result<()> {
        if !(self.topics_in(name)?.is_empty() && self.partitioned_topics_in(name)?.is_empty()) {
            return Err(ErrorKind::Conflict
                .because(format!("Cannot delete non empty namespace {name}: delete its topics first")));
        }
        self.namespaces.remove(name);
        self.context.journal.touch(Key::Namespace(name.into()));
        self.context.admin_changed("delete namespace", name, "");
        self.enforce_permissions();
        Ok(())
    }

    /// Its own policies, without the broker's.
    pub fn namespace_policies(&self, name: &str) -> Result<&Policies> {
        Ok(&self.namespace(name)?.policies)
    }

    fn namespace(&self, name: &str) -> Result<&Namespace> {
        self.namespaces.get(name).ok_or_else(|| ErrorKind::NotFound.because(format!("Namespace not found: {name}")))
    }

    pub fn permissions(&self, namespace: &str) -> Result<&Permissions> {
        Ok(&self.namespace(namespace)?.permissions)
    }

    /// Clients that lose a permission which they are using are disconnected. `detail` says what changed.
    pub fn update_permissions(
        &mut self,
        name: &str,
        detail: &str,
        change: impl FnOnce(&mut Permissions),
    ) -> Result<()> {
        self.namespace(name)?;
        let permissions = &mut self.namespaces.entry(name.into()).or_default().permissions;
        change(permissions);
        permissions.drop_empty();
        self.context.admin_changed("set permissions", name, detail);
        self.context.journal.touch(Key::Namespace(name.into()));
        self.enforce_permissions();
        Ok(())
    }

    /// So that a later topic of the same name is not open to the roles of this one.
    pub(super) fn forget_grants_on(&mut self, topic: &TopicName) {
        let Some(namespace) = self.namespaces.get_mut(topic.namespace()) else { return };
        let grants = &mut namespace.permissions.topic_grants;
        if grants.extract_if(.., |name, _| name == topic || name.base() == *topic).count() > 0 {
            self.context.journal.touch(Key::Namespace(topic.namespace().into()));
        }
    }

    pub fn update_namespace_policies(&mut self, name: &str, change: impl FnOnce(&mut Policies)) -> Result<()> {
        let mut policies = self.namespace_policies(name)?.clone();
        change(&mut policies);
        self.set_namespace("set policies", name, policies)?;
        self.refresh_policies(&self.topics_in(name)?);
        Ok(())
    }

    fn set_namespace(&mut self, action: &str, name: &str, policies: Policies) -> Result<()> {
        policies.validate()?;
        self.context.admin_changed(action, name, &String::from_utf8_lossy(&to_json(&policies)));
        self.namespaces.entry(name.into()).or_default().policies = policies;
        self.context.journal.touch(Key::Namespace(name.into()));
        Ok(())
    }

    /// What applies to a topic, whether or not it exists.
    pub fn effective_policies(&self, topic: &TopicName) -> Policies {
        let layers = [
            self.namespace_policies(topic.namespace()).ok(),
            self.topic_configs.get(&topic.base()).map(|own| &own.policies),
        ];
        layers.into_iter().flatten().fold(self.context.settings.policies(), |below, layer| layer.or(&below))
    }

    pub(super) fn refresh_policies(&mut self, topics: &[TopicName]) {
        for name in topics {
            let policies = self.effective_policies(name);
            if let Some(topic) = self.topics.named(name) {
                topic.policies = policies;
                topic.dispatch_all(&mut self.context);
            }
        }
    }
}
