//! Pulsar's `FunctionConfig`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use strum::{Display, EnumString, VariantNames};

use super::{FunctionName, InputSpec, Invalid};
use crate::defaults::ProducerConfig;
use crate::wire::{SubType, TopicName};

/// Stands for a secret wherever a config is shown. Sent back in an update, it keeps the stored secret.
pub const SECRET_MASK: &str = "********";
const DEFAULT_DEDUPLICATION_WINDOW_SECONDS: u64 = 3600;

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
        #[strum(ascii_case_insensitive)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$attribute])* #[serde(rename = $text)] #[strum(serialize = $text)] $variant,)*
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse().map_err(|_| Invalid(format!("`{text}` is not one of {}", Self::VARIANTS.join(", "))))
            }
        }
    };
}

choices!(
    /// How often a message's effects happen when something fails.
    Guarantee {
        AtLeastOnce = "ATLEAST_ONCE",
        AtMostOnce = "ATMOST_ONCE",
        EffectivelyOnce = "EFFECTIVELY_ONCE",
        /// The function acks for itself.
        Manual = "MANUAL",
    }
);

choices!(Runtime {
    Java = "JAVA",
    Python = "PYTHON",
    /// Refused, but known, so that the refusal can say so.
    Go = "GO",
    /// Compiled into this program.
    Rust = "RUST",
});

choices!(SubscriptionPosition {
    Latest = "Latest",
    Earliest = "Earliest",
});

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ram: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<u64>,
}

/// Declares a struct in which every field may be absent, and is left out of the JSON when it is.
macro_rules! optional_fields {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }
    };
}
pub(super) use optional_fields;

optional_fields!(
    /// A function as pulsar-admin describes it, or the part of it that an update changes.
    FunctionConfig {
        tenant: String,
        namespace: String,
        name: String,
        fqfn: String,
        runtime: Runtime,
        class_name: String,
        py: String,
        jar: String,
        go: String,
        function_type: String,
        /// The name of a Rust function that is compiled in.
        builtin: String,
        inputs: Vec<String>,
        topics_pattern: String,
        custom_serde_inputs: BTreeMap<String, String>,
        custom_schema_inputs: BTreeMap<String, String>,
        /// Once registered, the only field that holds inputs.
        input_specs: BTreeMap<String, InputSpec>,
        input_type_class_name: String,
        sub_name: String,
        subscription_position: SubscriptionPosition,
        skip_to_latest: bool,
        cleanup_subscription: bool,
        output: String,
        output_schema_type: String,
        output_serde_class_name: String,
        output_type_class_name: String,
        custom_schema_outputs: BTreeMap<String, String>,
        forward_source_message_property: bool,
        producer_config: ProducerConfig,
        batch_builder: String,
        log_topic: String,
        processing_guarantees: Guarantee,
        auto_ack: bool,
        retain_ordering: bool,
        retain_key_ordering: bool,
        max_message_retries: i32,
        dead_letter_topic: String,
        timeout_ms: i64,
        /// Inputs that repeat a value of this message property are acked and not processed.
        deduplication_property: String,
        deduplication_window_seconds: u64,
        parallelism: i32,
        user_config: Map<String, Value>,
        secrets: Map<String, Value>,
        resources: Resources,
        runtime_flags: String,
        custom_runtime_options: String,
        max_pending_async_requests: i32,
        expose_pulsar_admin_client_enabled: bool,
        window_config: Map<String, Value>,
    }
);

impl FunctionConfig {
    /// Reads JSON or YAML that has been parsed. Admin clients send null or `""` for what is unset.
    pub fn from_value(mut value: Value) -> Result<Self, Invalid> {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && value != "");
            // Pulsar reads `parallelism: "2"` and `autoAck: "False"` too.
            for (key, value) in fields {
                let unquoted = value.as_str().and_then(|text| text.to_lowercase().parse::<Value>().ok());
                let fits = |bare: &Value| Self::deserialize(json!({key: bare})).is_ok();
                if let Some(bare) = unquoted.filter(|bare| (bare.is_number() || bare.is_boolean()) && fits(bare)) {
                    *value = bare;
                }
            }
        }
        serde_path_to_error::deserialize(value).map_err(|error| Invalid(format!("function config: {error}")))
    }

    /// Its name; without one, the last part of its class name, as in pulsar-admin.
    pub fn full_name(&self) -> Result<FunctionName, Invalid> {
        if let Some(fqfn) = &self.fqfn {
            return fqfn.parse();
        }
        let class = self.class_name.as_deref().or(self.builtin.as_deref()).and_then(|name| name.rsplit('.').next());
        let name = self.name.as_deref().or(class).ok_or_else(|| Invalid("the function needs a name".into()))?;
        FunctionName::new(self.tenant.as_deref(), self.namespace.as_deref(), name)
    }

    pub fn set_name(&mut self, name: &FunctionName) {
        let FunctionName { tenant, namespace, name } = name.clone();
        (self.tenant, self.namespace, self.name, self.fqfn) = (Some(tenant), Some(namespace), Some(name), None);
    }

    pub fn guarantee(&self) -> Guarantee {
        self.processing_guarantees.unwrap_or(Guarantee::AtLeastOnce)
    }

    pub fn parallelism(&self) -> u32 {
        self.parallelism.unwrap_or(1).unsigned_abs()
    }

    pub fn subscription(&self) -> String {
        self.sub_name.clone().unwrap_or_else(|| self.full_name().map(String::from).unwrap_or_default())
    }

    pub fn subscription_type(&self) -> SubType {
        if self.guarantee() == Guarantee::EffectivelyOnce || self.retain_ordering == Some(true) {
            SubType::Failover
        } else if self.retain_key_ordering == Some(true) {
            SubType::KeyShared
        } else {
            SubType::Shared
        }
    }

    /// Whether the messages of one key leave in the order they came.
    pub fn keeps_key_order(&self) -> bool {
        self.subscription_type() != SubType::Shared
    }

    /// Whether inputs stay unacked until the function's own code acks them.
    pub fn acks_for_itself(&self) -> bool {
        self.guarantee() == Guarantee::Manual
            || (self.guarantee() == Guarantee::AtLeastOnce && self.auto_ack == Some(false))
    }

    /// How often a failed message is tried again before it is a dead letter. `None` is for ever.
    pub fn max_retries(&self) -> Option<u32> {
        self.max_message_retries?.try_into().ok()
    }

    pub fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.timeout_ms?.try_into().ok()?))
    }

    pub fn deduplication_window(&self) -> Duration {
        Duration::from_secs(self.deduplication_window_seconds.unwrap_or(DEFAULT_DEDUPLICATION_WINDOW_SECONDS))
    }

    pub fn output_topic(&self) -> Option<TopicName> {
        self.output.as_deref()?.parse().ok()
    }

    pub fn log_topic(&self) -> Option<TopicName> {
        self.log_topic.as_deref()?.parse().ok()
    }

    /// Where the messages of `input` go once their retries are used up.
    pub fn dead_letter_topic(&self, input: Option<&TopicName>) -> Option<TopicName> {
        self.max_retries()?;
        let name = match (&self.dead_letter_topic, input.filter(|_| self.patterns().next().is_none())) {
            (Some(named), _) => named.clone(),
            (None, Some(input)) => format!("{}-{}-DLQ", input.base(), self.subscription().replace('/', "-")),
            // A name that starts like the input's would often match the pattern too.
            (None, None) => format!("{}-DLQ", self.full_name().ok()?),
        };
        name.parse().ok()
    }

    /// This config as it may be shown.
    pub fn masked(mut self) -> Self {
        self.secrets.iter_mut().flat_map(Map::values_mut).for_each(|secret| *secret = SECRET_MASK.into());
        self
    }
}
