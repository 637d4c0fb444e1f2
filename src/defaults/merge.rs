//! The one merge of cluster defaults, a function's existing settings and a request.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::{Invalid, PartialSettings, Setting, Settings, Value};

/// Whether a function chose a value or took it from the cluster defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Custom,
    Inherited,
}

/// Which layer wins a setting that the request does not name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Precedence {
    /// Custom values stay; inherited ones follow the cluster defaults.
    #[default]
    Inherited,
    /// Every existing value stays.
    Existing,
    /// The cluster defaults replace every value, custom ones too.
    Cluster,
}

/// A function's settings, each with its origin.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolved {
    pub values: Settings,
    pub custom: BTreeSet<Setting>,
}

impl Resolved {
    pub fn origin(&self, setting: Setting) -> Origin {
        if self.custom.contains(&setting) { Origin::Custom } else { Origin::Inherited }
    }

    pub fn get(&self, setting: Setting) -> (Value, Origin) {
        (self.values.get(setting), self.origin(setting))
    }

    /// Takes the value and the origin of `setting` from `source`.
    pub fn take_from(&mut self, source: &Self, setting: Setting) {
        let mut value = PartialSettings::default();
        value.take_from(&source.values, setting);
        self.values = self.values.with(&value);
        match source.origin(setting) {
            Origin::Custom => self.custom.insert(setting),
            Origin::Inherited => self.custom.remove(&setting),
        };
    }

    /// The inherited settings whose cluster default has since changed.
    pub fn behind(&self, cluster: &Settings) -> Vec<Setting> {
        let stale =
            |&setting: &Setting| !self.custom.contains(&setting) && self.values.get(setting) != cluster.get(setting);
        Setting::ALL.iter().copied().filter(stale).collect()
    }
}

/// What is asked for one function.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub values: PartialSettings,
    /// Settings that become custom even if their value stays.
    pub pin: BTreeSet<Setting>,
    /// Settings that take the cluster default and inherit again.
    pub release: BTreeSet<Setting>,
}

/// The layer that won a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Request,
    Existing,
    Cluster,
}

/// One setting in every layer, and the winner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub setting: Setting,
    pub cluster: Value,
    pub existing: Option<Value>,
    pub existing_origin: Option<Origin>,
    pub requested: Option<Value>,
    pub value: Value,
    pub origin: Origin,
    pub source: Source,
}

impl Decision {
    /// Whether the value or its origin differs from the existing one.
    pub fn is_change(&self) -> bool {
        (self.existing, self.existing_origin) != (Some(self.value), Some(self.origin))
    }

    /// Why the winner won, in a few words.
    pub fn why(&self) -> &'static str {
        match (self.source, self.existing_origin, self.origin) {
            (Source::Request, _, _) => "requested",
            (Source::Existing, Some(Origin::Inherited), Origin::Custom) => "pinned",
            (Source::Existing, _, Origin::Custom) => "keeps its custom value",
            (Source::Existing, _, Origin::Inherited) => "keeps its existing value",
            (Source::Cluster, Some(Origin::Custom), _) => "the cluster default replaces its custom value",
            (Source::Cluster, _, Origin::Custom) => "pinned at the cluster default",
            (Source::Cluster, _, Origin::Inherited) => "follows the cluster default",
        }
    }
}

/// The outcome of a merge, which may still be an invalid combination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merged {
    /// One for each setting, in the order of [`Setting::ALL`].
    pub decisions: Vec<Decision>,
    outcome: Resolved,
    contradiction: Option<Setting>,
}

impl Merged {
    /// The merged settings, if a producer can be built from them.
    pub fn resolved(&self) -> Result<Resolved, Invalid> {
        if let Some(setting) = self.contradiction {
            return Err(Invalid::Contradiction(setting));
        }
        match self.outcome.values.validate() {
            Ok(()) => Ok(self.outcome.clone()),
            Err(Invalid::ChunkingWithBatching { .. }) => Err(Invalid::ChunkingWithBatching {
                chunking: self.layer_of(Setting::ChunkingEnabled),
                batching: self.layer_of(Setting::BatchingDisabled),
            }),
            Err(other) => Err(other),
        }
    }

    /// The merged settings, valid or not, for showing.
    pub fn unchecked(&self) -> &Resolved {
        &self.outcome
    }

    fn layer_of(&self, setting: Setting) -> &'static str {
        match self.decisions[setting as usize].source {
            Source::Request => " (from the request)",
            Source::Existing => " (from the function's existing settings)",
            Source::Cluster => " (from the cluster defaults)",
        }
    }
}

/// Merges the layers. Without `existing` the function is being registered, and `precedence` plays no part.
pub fn merge(cluster: &Settings, existing: Option<&Resolved>, request: &Request, precedence: Precedence) -> Merged {
    let requested = cluster.with(&request.values);
    let mut merged = Merged { decisions: Vec::new(), outcome: Resolved::default(), contradiction: None };
    let mut winners = PartialSettings::default();
    for &setting in Setting::ALL {
        let before = existing.map(|existing| existing.get(setting));
        let asked = request.values.get(setting);
        // A value that is only sent back, as by get, edit and update, says nothing about its origin.
        let is_echo = asked.is_some() && asked == before.map(|(value, _)| value);
        let is_new = asked.is_some() && !is_echo;
        let (pinned, released) = (request.pin.contains(&setting), request.release.contains(&setting));
        if released && (pinned || is_new) {
            merged.contradiction = Some(setting);
        }
        let stays = |existing: &&Resolved| match precedence {
            Precedence::Existing => true,
            Precedence::Inherited => is_echo || pinned || existing.custom.contains(&setting),
            Precedence::Cluster => is_echo || pinned,
        };
        let (source, layer, origin) = match existing.filter(stays) {
            _ if released => (Source::Cluster, cluster, Origin::Inherited),
            _ if is_new => (Source::Request, &requested, Origin::Custom),
            Some(existing) => (Source::Existing, &existing.values, existing.origin(setting)),
            None => (Source::Cluster, cluster, Origin::Inherited),
        };
        let origin = if pinned { Origin::Custom } else { origin };
        winners.take_from(layer, setting);
        if origin == Origin::Custom {
            merged.outcome.custom.insert(setting);
        }
        merged.decisions.push(Decision {
            setting,
            cluster: cluster.get(setting),
            existing: before.map(|(value, _)| value),
            existing_origin: before.map(|(_, origin)| origin),
            requested: asked,
            value: layer.get(setting),
            origin,
            source,
        });
    }
    merged.outcome.values = cluster.with(&winners);
    merged
}
