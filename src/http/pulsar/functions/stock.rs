//! Which of the seven settings a stock cluster applies, and how its `producerConfig` spells them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::control::functions::Runtime;
use crate::defaults::{PartialSettings, ProducerConfig, RoutingMode, Setting, Settings, Tuning};

/// From 4.0, Pulsar's Java client does not compress a payload of at most this many bytes.
const UNCOMPRESSED_BYTES: usize = 4096;

/// A function's runtime, on a release of Pulsar.
#[derive(Debug, Clone, Copy)]
pub struct Stock {
    pub runtime: Runtime,
    pub release: (u32, u32),
}

impl Stock {
    pub fn applies(self, setting: Setting) -> bool {
        match setting {
            Setting::CompressionType => self.runtime != Runtime::Go && self.release >= (3, 0),
            Setting::BatchingDisabled | Setting::BatchingMaxPublishDelay => {
                self.runtime == Runtime::Java && self.release >= (4, 1)
            }
            _ => false,
        }
    }

    pub fn uncompressed_up_to(self) -> usize {
        if self.runtime == Runtime::Java && self.release >= (4, 0) { UNCOMPRESSED_BYTES } else { 0 }
    }

    /// What a function's producer does when it is `asked` for these settings.
    pub fn effective(self, asked: &Settings) -> Settings {
        let mut fixed = Settings::default();
        if self.runtime == Runtime::Python {
            fixed.message_routing_mode = RoutingMode::RoundRobinPartition;
        }
        let mut applied = PartialSettings::default();
        Setting::ALL.iter().filter(|&&it| self.applies(it)).for_each(|&it| applied.take_from(asked, it));
        fixed.with(&applied)
    }

    /// Why `setting` cannot be anything but what it is.
    pub fn refusal(self, setting: Setting) -> String {
        let ((major, minor), runtime) = (self.release, self.runtime);
        let fixed = self.effective(&Settings::default()).get(setting);
        format!("Pulsar {major}.{minor} keeps {setting} at {fixed} for {runtime} functions, whatever it is told")
    }

    pub fn read(self, stored: &Map<String, Value>) -> (Settings, Tuning) {
        let mut stored = stored.clone();
        if let Some(Value::Object(batching)) = stored.get_mut("batchingConfig") {
            batching.remove("roundRobinRouterBatchingPartitionSwitchFrequency");
        }
        let config: ProducerConfig = lenient(stored);
        (self.effective(&Settings::default().with(&config.request.values).with(&config.batching_config)), config.tuning)
    }

    /// An update replaces `producerConfig` whole, so this keeps whatever else is `stored`.
    pub fn write(self, stored: &Map<String, Value>, values: &Settings, tuning: Tuning) -> Map<String, Value> {
        let mut config = ProducerConfig { tuning, ..ProducerConfig::default() };
        if self.applies(Setting::CompressionType) {
            config.request.values.take_from(values, Setting::CompressionType);
        }
        if self.applies(Setting::BatchingDisabled) {
            // Without a positive delay, Pulsar stores `enabled: false` as true.
            config.batching_config.take_from(values, Setting::BatchingDisabled);
            config.batching_config.take_from(values, Setting::BatchingMaxPublishDelay);
        }
        let mut merged = stored.clone();
        for (key, value) in json!(config).as_object().into_iter().flatten() {
            match (merged.get_mut(key), value) {
                (Some(Value::Object(kept)), Value::Object(given)) => kept.extend(given.clone()),
                _ => drop(merged.insert(key.clone(), value.clone())),
            }
        }
        // This one beats the outer one.
        if let (Some(Value::Object(batching)), Some(builder)) = (merged.get_mut("batchingConfig"), tuning.batch_builder)
        {
            batching.insert("batchBuilder".into(), json!(builder));
        }
        merged
    }
}

/// Reads the fields that `T` knows and takes. Pulsar has others, and stores values that Parkes would refuse.
pub fn lenient<T: DeserializeOwned + Default>(mut fields: Map<String, Value>) -> T {
    serde_json::from_value(fields.clone().into()).unwrap_or_else(|_| {
        fields.retain(|key, value| serde_json::from_value::<T>(json!({ key: value })).is_ok());
        serde_json::from_value(fields.into()).unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::defaults::CompressionType;

    const JAVA: Stock = Stock { runtime: Runtime::Java, release: (4, 2) };

    #[test]
    fn a_write_keeps_what_parkes_does_not_know_and_reads_back() {
        let stored = json!({
            "cryptoConfig": {"encryptionKeys": ["k"]}, "batchBuilder": "", "maxPendingMessages": 7, "compressionType": "ZLIB",
            "batchingConfig": {"enabled": true, "roundRobinRouterBatchingPartitionSwitchFrequency": 3},
        });
        let (values, tuning) = JAVA.read(stored.as_object().unwrap());
        assert_eq!((values.compression_type, tuning.max_pending_messages), (CompressionType::Zlib, Some(7)));
        let wanted = Settings { batching_disabled: true, ..values };
        let written = JAVA.write(stored.as_object().unwrap(), &wanted, tuning);
        assert_eq!(written["cryptoConfig"], stored["cryptoConfig"]);
        let batching = json!({"enabled": false, "batchingMaxPublishDelayMs": 10, "roundRobinRouterBatchingPartitionSwitchFrequency": 3});
        assert_eq!((&written["batchingConfig"], JAVA.read(&written).0), (&batching, wanted));
    }

    #[test]
    fn what_is_stored_but_ignored_is_not_reported() {
        let stored = json!({"batchingConfig": {"enabled": false, "batchingMaxPublishDelayMs": 5}});
        let disabled =
            |runtime, release| Stock { runtime, release }.read(stored.as_object().unwrap()).0.batching_disabled;
        let found =
            [disabled(Runtime::Java, (4, 1)), disabled(Runtime::Java, (4, 0)), disabled(Runtime::Python, (4, 2))];
        assert_eq!(found, [true, false, false]);
    }
}
