//! Settings changed while the broker runs. As in Pulsar, they are saved, and outrank `broker.conf` until removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::error::{ErrorKind, Result};
use super::saved::Key;
use super::settings::Settings;
use super::state::State;

/// Clients are told of these, or memory is laid out by them.
const READ_AT_START: [&str; 3] = ["clusterName", "maxMessageSize", "managedLedgerCacheSizeMB"];

impl Settings {
    /// The keys that can be changed while the broker runs.
    pub fn dynamic_keys() -> Vec<String> {
        let Value::Object(all) = json!(Self::default()) else { return Vec::new() };
        all.into_iter().map(|(key, _)| key).filter(|key| !READ_AT_START.contains(&key.as_str())).collect()
    }

    fn with(&self, overrides: &BTreeMap<String, String>) -> Result<Self> {
        let mut all = json!(self);
        for (key, text) in overrides {
            all[key] = serde_json::from_str(&text.to_lowercase()).unwrap_or_else(|_| text.as_str().into());
        }
        let settings: Self = serde_json::from_value(all).map_err(|error| ErrorKind::Precondition.because(error))?;
        settings.policies().validate()?;
        Ok(settings)
    }
}

impl State {
    /// Those in force.
    pub fn settings(&self) -> &Settings {
        &self.context.settings
    }

    pub fn overrides(&self) -> &BTreeMap<String, String> {
        &self.overrides
    }

    /// Without a value, goes back to the one in `broker.conf`.
    pub fn override_setting(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        if !Settings::dynamic_keys().iter().any(|dynamic| dynamic == key) {
            return Err(ErrorKind::Precondition.because(format!("Can't update non-dynamic configuration {key}")));
        }
        let mut overrides = self.overrides.clone();
        match value {
            Some(value) => overrides.insert(key.into(), value.into()),
            None => overrides.remove(key),
        };
        self.apply_overrides(overrides).map_err(|error| error.kind.because(format!("Invalid {key}: {error}")))?;
        self.context.journal.touch(Key::Overrides);
        self.context.admin_changed("change setting", key, value.unwrap_or_default());
        Ok(())
    }

    pub(super) fn apply_overrides(&mut self, overrides: BTreeMap<String, String>) -> Result<()> {
        self.context.settings = Arc::new(self.configured.with(&overrides)?);
        self.overrides = overrides;
        let topics: Vec<_> = self.topics.iter_mut().map(|topic| topic.facts.name.clone()).collect();
        self.refresh_policies(&topics);
        Ok(())
    }
}
