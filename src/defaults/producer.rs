//! A function's `producerConfig`: as it is sent, and as it is kept.

use std::collections::BTreeSet;

use serde::de::{self, DeserializeSeed};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json, json};
use strum::{Display, EnumString};

use super::settings::ValueOf;
use super::{Invalid, PartialSettings, Precedence, Request, Resolved, Setting, Settings, merge};

const SWITCH_FREQUENCY: &str = "roundRobinRouterBatchingPartitionSwitchFrequency";
const PULSAR_SWITCH_FREQUENCY: i64 = 10;
const OTHER_KEYS: [&str; 8] = [
    "maxPendingMessages",
    "maxPendingMessagesAcrossPartitions",
    "useThreadLocalProducers",
    "cryptoConfig",
    "batchBuilder",
    "batchingConfig",
    "pinSettings",
    "releaseSettings",
];
const BATCHING_KEYS: [&str; 6] = [
    "enabled",
    "batchingMaxPublishDelayMs",
    "batchingMaxMessages",
    "batchingMaxBytes",
    "batchBuilder",
    SWITCH_FREQUENCY,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", ascii_case_insensitive)]
pub enum BatchBuilder {
    Default,
    /// Every batch holds one key, as a Key_Shared subscription needs.
    KeyBased,
}

/// The parts of `producerConfig` that have no cluster default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuning {
    pub max_pending_messages: Option<u32>,
    pub max_pending_messages_across_partitions: Option<u32>,
    pub use_thread_local_producers: Option<bool>,
    pub batch_builder: Option<BatchBuilder>,
    pub batching_max_messages: Option<u32>,
    pub batching_max_bytes: Option<u32>,
}

impl Tuning {
    fn or(self, other: Self) -> Self {
        Self {
            max_pending_messages: self.max_pending_messages.or(other.max_pending_messages),
            max_pending_messages_across_partitions: self
                .max_pending_messages_across_partitions
                .or(other.max_pending_messages_across_partitions),
            use_thread_local_producers: self.use_thread_local_producers.or(other.use_thread_local_producers),
            batch_builder: self.batch_builder.or(other.batch_builder),
            batching_max_messages: self.batching_max_messages.or(other.batching_max_messages),
            batching_max_bytes: self.batching_max_bytes.or(other.batching_max_bytes),
        }
    }
}

/// Pulsar's `producerConfig`, in which everything may be absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProducerConfig {
    pub request: Request,
    pub tuning: Tuning,
    /// The two batching settings as `batchingConfig` spells them.
    pub batching_config: PartialSettings,
}

/// Everything that a function's producers are built from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionProducer {
    pub settings: Resolved,
    pub tuning: Tuning,
}

impl FunctionProducer {
    /// The producer that results from registering (without `existing`) or updating a function.
    pub fn resolve(
        cluster: &Settings,
        existing: Option<&Self>,
        config: &ProducerConfig,
        precedence: Precedence,
    ) -> Result<Self, Invalid> {
        let before = existing.map(|existing| &existing.settings);
        let mut request = config.request.clone();
        for (setting, respelt) in config.batching_config.iter() {
            // A config that was read back has both spellings, and the one that was edited is the one that is meant.
            let current = before.map(|before| before.values.get(setting));
            match request.values.get(setting) {
                Some(_) if Some(respelt) == current => {}
                Some(value) if Some(value) == current => request.values.set(setting, respelt)?,
                _ => request.values.set_once(setting, respelt)?,
            }
        }
        Ok(Self {
            settings: merge(cluster, before, &request, precedence).resolved()?,
            tuning: config.tuning.or(existing.map(|existing| existing.tuning).unwrap_or_default()),
        })
    }

    /// The config to show: all seven settings. Sending it back changes nothing.
    pub fn to_config(&self) -> ProducerConfig {
        let values = self.settings.values;
        ProducerConfig {
            request: Request { values: values.into(), ..Request::default() },
            tuning: self.tuning,
            batching_config: PartialSettings {
                batching_disabled: Some(values.batching_disabled),
                batching_max_publish_delay: Some(values.batching_max_publish_delay),
                ..PartialSettings::default()
            },
        }
    }
}

impl ProducerConfig {
    fn from_json(fields: Map<String, Json>) -> Result<Self, String> {
        let mut config = Self::default();
        for (key, value) in fields.into_iter().filter(|(_, value)| is_given(value)) {
            match key.as_str() {
                "maxPendingMessages" => config.tuning.max_pending_messages = count(&key, value)?,
                "maxPendingMessagesAcrossPartitions" => {
                    config.tuning.max_pending_messages_across_partitions = count(&key, value)?;
                }
                "useThreadLocalProducers" => config.tuning.use_thread_local_producers = Some(typed(&key, value)?),
                // The one in `batchingConfig` wins, as in Pulsar.
                "batchBuilder" => config.tuning.batch_builder = config.tuning.batch_builder.or(Some(builder(value)?)),
                "batchingConfig" => config.read_batching_config(typed(&key, value)?)?,
                "pinSettings" => config.request.pin = names(&key, value)?,
                "releaseSettings" => config.request.release = names(&key, value)?,
                "cryptoConfig" => return Err("cryptoConfig is not supported: Parkes's producers cannot encrypt".into()),
                _ => {
                    let known = Setting::ALL.iter().map(|setting| setting.key()).chain(OTHER_KEYS);
                    let setting = key.parse().map_err(|_| Invalid::unknown_key(&key, known).to_string())?;
                    read_setting(&mut config.request.values, setting, value)?;
                }
            }
        }
        Ok(config)
    }

    fn read_batching_config(&mut self, fields: Map<String, Json>) -> Result<(), String> {
        let is_set = |value: &Json| is_given(value) && value.as_i64().is_none_or(|number| number > 0);
        for (key, value) in fields.into_iter().filter(|(_, value)| is_set(value)) {
            match key.as_str() {
                "enabled" => self.batching_config.batching_disabled = Some(!typed::<bool>(&key, value)?),
                "batchingMaxPublishDelayMs" => {
                    read_setting(&mut self.batching_config, Setting::BatchingMaxPublishDelay, value)?;
                }
                "batchingMaxMessages" => self.tuning.batching_max_messages = count(&key, value)?,
                "batchingMaxBytes" => self.tuning.batching_max_bytes = count(&key, value)?,
                "batchBuilder" => self.tuning.batch_builder = Some(builder(value)?),
                SWITCH_FREQUENCY if value == PULSAR_SWITCH_FREQUENCY => {}
                SWITCH_FREQUENCY => return Err(format!("{key} is fixed at {PULSAR_SWITCH_FREQUENCY}; leave it out")),
                _ => return Err(Invalid::unknown_key(&key, BATCHING_KEYS.into_iter()).to_string()),
            }
        }
        Ok(())
    }
}

/// pulsarctl sends null or `""` for what is unset.
fn is_given(value: &Json) -> bool {
    !value.is_null() && value != ""
}

fn typed<T: de::DeserializeOwned>(key: &str, value: Json) -> Result<T, String> {
    serde_json::from_value(value).map_err(|error| format!("{key}: {error}"))
}

/// A positive number, or 0 for unset.
fn count(key: &str, value: Json) -> Result<Option<u32>, String> {
    match value.as_u64().and_then(|count| i32::try_from(count).ok()) {
        Some(count) => Ok((count > 0).then_some(count.unsigned_abs())),
        None => Err(format!("{key} cannot be `{value}`; allowed: whole numbers from 1 to {}", i32::MAX)),
    }
}

fn builder(value: Json) -> Result<BatchBuilder, String> {
    let builder = value.as_str().and_then(|name| name.parse().ok());
    builder.ok_or_else(|| format!("batchBuilder cannot be `{value}`; allowed: DEFAULT, KEY_BASED"))
}

fn names(key: &str, value: Json) -> Result<BTreeSet<Setting>, String> {
    typed::<Vec<String>>(key, value)?
        .iter()
        .map(|name| name.parse().map_err(|error| format!("{key}: {error}")))
        .collect()
}

fn read_setting(settings: &mut PartialSettings, setting: Setting, value: Json) -> Result<(), String> {
    match ValueOf(setting).deserialize(value).map_err(|error| error.to_string())? {
        Some(value) => settings.set_once(setting, value).map_err(|error| error.to_string()),
        None => Ok(()),
    }
}

impl<'de> Deserialize<'de> for ProducerConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Map::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Serialize for ProducerConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { request, tuning, batching_config } = self;
        let batching = present([
            ("enabled", json!(batching_config.batching_disabled.map(|disabled| !disabled))),
            ("batchingMaxPublishDelayMs", json!(batching_config.batching_max_publish_delay)),
            ("batchingMaxMessages", json!(tuning.batching_max_messages)),
            ("batchingMaxBytes", json!(tuning.batching_max_bytes)),
        ]);
        let others = [
            ("maxPendingMessages", json!(tuning.max_pending_messages)),
            ("maxPendingMessagesAcrossPartitions", json!(tuning.max_pending_messages_across_partitions)),
            ("useThreadLocalProducers", json!(tuning.use_thread_local_producers)),
            ("batchBuilder", json!(tuning.batch_builder)),
            ("batchingConfig", json!((!batching.is_empty()).then_some(batching))),
            ("pinSettings", json!((!request.pin.is_empty()).then_some(&request.pin))),
            ("releaseSettings", json!((!request.release.is_empty()).then_some(&request.release))),
        ];
        let settings = request.values.iter().map(|(setting, value)| (setting.key(), json!(value)));
        present(settings.chain(others)).serialize(serializer)
    }
}

fn present(fields: impl IntoIterator<Item = (&'static str, Json)>) -> Map<String, Json> {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect()
}
