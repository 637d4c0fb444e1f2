//! The seven settings together: complete, or with any of them absent.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{CompressionType, HashingScheme, Invalid, RoutingMode, Setting, Value};

macro_rules! settings {
    ($($field:ident: $type:ty = $default:expr, $setting:ident as $kind:ident;)*) => {
        /// A value for every setting. The default is Parkes's built-in one, which is also how Pulsar behaves.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct Settings {
            $(pub $field: $type,)*
        }

        /// Settings of which each may be absent.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct PartialSettings {
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Settings {
            pub fn get(&self, setting: Setting) -> Value {
                match setting {
                    $(Setting::$setting => Value::$kind(self.$field),)*
                }
            }

            /// These settings, with the values that `changes` has.
            pub fn with(self, changes: &PartialSettings) -> Self {
                Self { $($field: changes.$field.unwrap_or(self.$field),)* }
            }
        }

        impl PartialSettings {
            pub fn get(&self, setting: Setting) -> Option<Value> {
                match setting {
                    $(Setting::$setting => self.$field.map(Value::$kind),)*
                }
            }

            /// Fails if `value` is not of the kind that `setting` takes.
            pub fn set(&mut self, setting: Setting, value: Value) -> Result<(), Invalid> {
                match (setting, value) {
                    $((Setting::$setting, Value::$kind(value)) => self.$field = Some(value),)*
                    _ => return Err(setting.bad_value(value)),
                }
                Ok(())
            }

            pub fn unset(&mut self, setting: Setting) {
                match setting {
                    $(Setting::$setting => self.$field = None,)*
                }
            }

            /// Takes the value of `setting` from `source`.
            pub fn take_from(&mut self, source: &Settings, setting: Setting) {
                match setting {
                    $(Setting::$setting => self.$field = Some(source.$field),)*
                }
            }
        }

        impl From<Settings> for PartialSettings {
            fn from(settings: Settings) -> Self {
                Self { $($field: Some(settings.$field),)* }
            }
        }
    };
}

settings! {
    batching_disabled: bool = false, BatchingDisabled as Flag;
    chunking_enabled: bool = false, ChunkingEnabled as Flag;
    block_if_queue_full_disabled: bool = false, BlockIfQueueFullDisabled as Flag;
    compression_type: CompressionType = CompressionType::Lz4, CompressionType as Compression;
    hashing_scheme: HashingScheme = HashingScheme::Murmur3, HashingScheme as Hashing;
    message_routing_mode: RoutingMode = RoutingMode::CustomPartition, MessageRoutingMode as Routing;
    batching_max_publish_delay: u32 = 10, BatchingMaxPublishDelay as Millis;
}

impl Settings {
    /// Checks that a producer can be built from these settings.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.batching_max_publish_delay == 0 {
            return Err(Setting::BatchingMaxPublishDelay.bad_value(0));
        }
        if self.chunking_enabled && !self.batching_disabled {
            return Err(Invalid::ChunkingWithBatching { chunking: "", batching: "" });
        }
        Ok(())
    }

    /// The hash that picks a key's partition.
    pub fn key_hash(&self) -> HashingScheme {
        match self.message_routing_mode {
            RoutingMode::CustomPartition => HashingScheme::Murmur3,
            RoutingMode::SinglePartition | RoutingMode::RoundRobinPartition => self.hashing_scheme,
        }
    }

    /// The values of these settings that `before` does not have.
    pub fn changed_from(&self, before: &Self) -> PartialSettings {
        let mut changes = PartialSettings::default();
        for &setting in Setting::ALL.iter().filter(|&&setting| self.get(setting) != before.get(setting)) {
            changes.take_from(self, setting);
        }
        changes
    }
}

impl PartialSettings {
    /// Reads `KEY=VALUE` pairs.
    pub fn from_assignments(assignments: &[impl AsRef<str>]) -> Result<Self, Invalid> {
        let mut settings = Self::default();
        for assignment in assignments.iter().map(AsRef::as_ref) {
            let (key, text) = assignment.split_once('=').ok_or_else(|| Invalid::NotAnAssignment(assignment.into()))?;
            let setting: Setting = key.parse()?;
            settings.set_once(setting, setting.parse(text)?)?;
        }
        Ok(settings)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The settings that are present.
    pub fn iter(&self) -> impl Iterator<Item = (Setting, Value)> + '_ {
        Setting::ALL.iter().filter_map(|&setting| Some((setting, self.get(setting)?)))
    }

    pub(super) fn set_once(&mut self, setting: Setting, value: Value) -> Result<(), Invalid> {
        if self.get(setting).is_some_and(|earlier| earlier != value) {
            return Err(Invalid::Contradiction(setting));
        }
        self.set(setting, value)
    }
}

// Keys and values are checked inside their own visitors, so that a format which tracks positions reports their line.
impl<'de> Deserialize<'de> for PartialSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SettingsVisitor)
    }
}

struct SettingsVisitor;

impl<'de> Visitor<'de> for SettingsVisitor {
    type Value = PartialSettings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of producer settings, such as `compressionType: ZSTD`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<PartialSettings, A::Error> {
        let mut settings = PartialSettings::default();
        while let Some(setting) = map.next_key_seed(Key)? {
            if let Some(value) = map.next_value_seed(ValueOf(setting))? {
                settings.set_once(setting, value).map_err(de::Error::custom)?;
            }
        }
        Ok(settings)
    }
}

struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Setting;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Setting, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a producer setting")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Setting, E> {
        key.parse().map_err(E::custom)
    }
}

/// Reads the value of one setting. Null and the empty string mean absent.
pub(super) struct ValueOf(pub Setting);

impl<'de> DeserializeSeed<'de> for ValueOf {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<Value>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for ValueOf {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a value for {} ({})", self.0, self.0.allowed())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<Value>, E> {
        if text.is_empty() { Ok(None) } else { self.0.parse(text).map(Some).map_err(E::custom) }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Option<Value>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Option<Value>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Option<Value>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Option<Value>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Option<Value>, E> {
        Ok(None)
    }
}
