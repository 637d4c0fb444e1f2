//! pulsar-admin's flags for naming and describing a function.

use std::path::{Path, PathBuf};

use clap::Args;
use color_eyre::eyre::{Report, WrapErr, eyre};
use serde_json::{Map, Value, json};

use crate::cli::{Result, SettingFlags, usage};
use crate::config;
use crate::control::functions::{FunctionConfig, FunctionName, Guarantee, Package, SubscriptionPosition};
use crate::http::functions::fetch_package;

#[derive(Args)]
pub struct Name {
    /// The function, as name or tenant/namespace/name
    #[arg(value_name = "FUNCTION", conflicts_with_all = ["fqfn", "name", "tenant", "namespace"])]
    function: Option<FunctionName>,
    /// The same, as pulsar-admin spells it
    #[arg(long, conflicts_with_all = ["name", "tenant", "namespace"])]
    fqfn: Option<FunctionName>,
    /// [default: public]
    #[arg(long)]
    tenant: Option<String>,
    /// [default: default]
    #[arg(long)]
    namespace: Option<String>,
    /// The function's name within its namespace
    #[arg(long)]
    name: Option<String>,
}

impl Name {
    pub fn get(&self) -> Result<FunctionName> {
        let mut config = FunctionConfig::default();
        self.apply_to(&mut config);
        config.name.as_ref().ok_or_else(|| usage("say which function, with --name"))?;
        config.full_name().map_err(usage)
    }

    fn apply_to(&self, config: &mut FunctionConfig) {
        if let Some(name) = self.function.as_ref().or(self.fqfn.as_ref()) {
            config.set_name(name);
        }
        config.tenant = self.tenant.clone().or(config.tenant.take());
        config.namespace = self.namespace.clone().or(config.namespace.take());
        config.name = self.name.clone().or(config.name.take());
    }
}

/// Declares flags that each set the field of the config with the given key.
macro_rules! config_flags {
    ($($(#[$attribute:meta])* $flag:ident: $type:ty => $key:literal,)*) => {
        #[derive(Args)]
        struct ConfigFlags {
            $(#[arg(long)] $(#[$attribute])* $flag: Option<$type>,)*
        }

        impl ConfigFlags {
            fn given(&self) -> impl Iterator<Item = (&'static str, Value)> {
                [$(($key, json!(self.$flag)),)*].into_iter().filter(|(_, value)| !value.is_null())
            }
        }
    };
}

type Object = Map<String, Value>;
/// Not a `Vec`, which clap would read as a flag that repeats.
type List = Box<[String]>;

fn object(text: &str) -> serde_json::Result<Object> {
    serde_json::from_str(text)
}

fn list(text: &str) -> Result<List, std::convert::Infallible> {
    Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
}

fn choice<T: TryFrom<String>>(text: &str) -> Result<T, T::Error> {
    text.to_owned().try_into()
}

fn switch(text: &str) -> Result<bool, std::str::ParseBoolError> {
    text.to_lowercase().parse()
}

config_flags! {
    /// Python code: a .py, .zip or .whl, as a path or a URL
    #[arg(value_name = "FILE", conflicts_with_all = ["jar", "builtin"])]
    py: String => "py",
    /// Java code: a fat .jar or a .nar, as a path or a URL
    #[arg(value_name = "FILE", conflicts_with = "builtin")]
    jar: String => "jar",
    /// A function that is built into Parkes, such as identity
    #[arg(value_name = "NAME")]
    builtin: String => "builtin",
    #[arg(hide = true)]
    go: String => "go",
    #[arg(hide = true)]
    function_type: String => "functionType",
    /// The Java class; for Python, module or module.Class
    #[arg(alias = "className")]
    classname: String => "className",
    /// Input topics, separated by commas
    #[arg(short, value_name = "TOPICS", value_parser = list)]
    inputs: List => "inputs",
    /// Read every topic of a namespace that matches
    #[arg(value_name = "REGEX", alias = "topicsPattern")]
    topics_pattern: String => "topicsPattern",
    /// Input topics with their schemas and queue sizes
    #[arg(value_name = "JSON", value_parser = object)]
    input_specs: Object => "inputSpecs",
    /// Input topics with their SerDe classes
    #[arg(value_name = "JSON", value_parser = object, alias = "customSerdeInputs")]
    custom_serde_inputs: Object => "customSerdeInputs",
    /// Input topics with their schema types
    #[arg(value_name = "JSON", value_parser = object)]
    custom_schema_inputs: Object => "customSchemaInputs",
    /// Output topics with their schema properties
    #[arg(value_name = "JSON", value_parser = object)]
    custom_schema_outputs: Object => "customSchemaOutputs",
    /// The class of the inputs' values
    #[arg(value_name = "CLASS")]
    input_type_class_name: String => "inputTypeClassName",
    /// The topic for the function's results
    #[arg(value_name = "TOPIC")]
    output: String => "output",
    /// The output's schema, such as string, json or avro
    #[arg(value_name = "TYPE")]
    schema_type: String => "outputSchemaType",
    /// The output's SerDe
    #[arg(value_name = "CLASS", alias = "outputSerdeClassName")]
    output_serde_classname: String => "outputSerdeClassName",
    /// The class of the output's values
    #[arg(value_name = "CLASS")]
    output_type_class_name: String => "outputTypeClassName",
    /// Copy each input's properties to its result [default: true]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    forward_source_message_property: bool => "forwardSourceMessageProperty",
    /// The seven settings, queue sizes and batch limits
    #[arg(value_name = "JSON", value_parser = object)]
    producer_config: Object => "producerConfig",
    /// DEFAULT, or KEY_BASED for consumers on a Key_Shared subscription
    #[arg(value_name = "KIND")]
    batch_builder: String => "batchBuilder",
    /// The topic for what the function logs
    #[arg(value_name = "TOPIC", alias = "logTopic")]
    log_topic: String => "logTopic",
    /// ATLEAST_ONCE (the default), ATMOST_ONCE, EFFECTIVELY_ONCE or MANUAL
    #[arg(value_name = "GUARANTEE", alias = "processingGuarantees", value_parser = choice::<Guarantee>)]
    processing_guarantees: Guarantee => "processingGuarantees",
    /// With false, the function acks for itself [default: true]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    #[arg(alias = "autoAck")]
    auto_ack: bool => "autoAck",
    /// Keep each partition's messages in order
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    #[arg(alias = "retainOrdering")]
    retain_ordering: bool => "retainOrdering",
    /// Keep each key's messages in order
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    retain_key_ordering: bool => "retainKeyOrdering",
    /// Retries before a message is a dead letter [default: no limit]
    #[arg(value_name = "N", allow_negative_numbers = true)]
    max_message_retries: i32 => "maxMessageRetries",
    /// [default: TOPIC-SUBSCRIPTION-DLQ]
    #[arg(value_name = "TOPIC")]
    dead_letter_topic: String => "deadLetterTopic",
    /// Fail a call that takes longer, and wait this long before a retry
    #[arg(value_name = "MS", alias = "timeoutMs", allow_negative_numbers = true)]
    timeout_ms: i64 => "timeoutMs",
    /// Skip inputs that repeat a value of this message property
    #[arg(value_name = "NAME")]
    deduplication_property: String => "deduplicationProperty",
    /// How long such values are remembered [default: 3600]
    #[arg(value_name = "SECONDS")]
    deduplication_window_seconds: u64 => "deduplicationWindowSeconds",
    /// The subscription [default: tenant/namespace/name]
    #[arg(value_name = "NAME")]
    subs_name: String => "subName",
    /// Where a new subscription starts: Latest (the default) or Earliest
    #[arg(value_name = "POSITION", value_parser = choice::<SubscriptionPosition>)]
    subs_position: SubscriptionPosition => "subscriptionPosition",
    /// Skip the backlog at every start
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    skip_to_latest: bool => "skipToLatest",
    /// Delete the subscription with the function [default: true]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    cleanup_subscription: bool => "cleanupSubscription",
    /// How many instances run [default: 1]
    #[arg(value_name = "N", allow_negative_numbers = true)]
    parallelism: i32 => "parallelism",
    /// Values for the function to read
    #[arg(value_name = "JSON", value_parser = object, alias = "userConfig")]
    user_config: Object => "userConfig",
    /// Like --user-config, but never shown again
    #[arg(value_name = "JSON")]
    secrets: String => "secrets",
    /// More arguments for java or python3
    #[arg(value_name = "FLAGS", allow_hyphen_values = true)]
    runtime_flags: String => "runtimeFlags",
    #[arg(hide = true)]
    custom_runtime_options: String => "customRuntimeOptions",
    /// The most heap for each Java instance
    #[arg(value_name = "BYTES")]
    ram: u64 => "resources.ram",
    #[arg(hide = true)]
    cpu: f64 => "resources.cpu",
    #[arg(hide = true)]
    disk: u64 => "resources.disk",
    #[arg(hide = true)]
    window_length_count: u64 => "windowConfig.windowLengthCount",
    #[arg(hide = true)]
    window_length_duration_ms: u64 => "windowConfig.windowLengthDurationMs",
    #[arg(hide = true)]
    sliding_interval_count: u64 => "windowConfig.slidingIntervalCount",
    #[arg(hide = true)]
    sliding_interval_duration_ms: u64 => "windowConfig.slidingIntervalDurationMs",
}

#[derive(Args)]
pub struct Description {
    #[command(flatten)]
    name: Name,
    /// The config as YAML, under the names that `get` prints. Flags win over it
    #[arg(long, value_name = "FILE", alias = "functionConfigFile")]
    function_config_file: Option<PathBuf>,
    #[command(flatten)]
    flags: ConfigFlags,
    #[command(flatten, next_help_heading = "Producer settings")]
    settings: SettingFlags,
}

impl Description {
    /// The config, and the package that it names.
    pub async fn load(&self) -> Result<(FunctionConfig, Option<Package>)> {
        let mut fields = self.function_config_file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        for (key, value) in self.flags.given() {
            match (key.split_once('.'), value) {
                (Some((outer, inner)), value) => fields.entry(outer).or_insert(json!({}))[inner] = value,
                // Parsed here, because clap would print a malformed secret in its error.
                (None, Value::String(text)) if key == "secrets" => {
                    let secrets = object(&text).map_err(|_| usage("--secrets must be a JSON object"))?;
                    fields.insert(key.into(), secrets.into());
                }
                (None, value) => drop(fields.insert(key.into(), value)),
            }
        }
        let mut config = FunctionConfig::from_value(fields.into())?;
        self.name.apply_to(&mut config);
        self.settings.apply_to(config.producer_config.get_or_insert_default())?;
        let package = match config.py.as_ref().or(config.jar.as_ref()).or(config.go.as_ref()) {
            Some(place) => Some(fetch_package(place).await?.named_for(&config)),
            None => None,
        };
        Ok((config, package))
    }
}

/// Checked on its own, so that an error names the file.
fn read_file(path: &Path) -> Result<Object> {
    let read = || {
        let mut yaml: serde_yaml::Value = config::parse_yaml(&config::read_text(path)?).map_err(Report::msg)?;
        yaml.apply_merge()?;
        let value = serde_json::to_value(yaml)?;
        value.as_object().ok_or_else(|| eyre!("it must be a map with keys such as name, className and inputs"))?;
        Ok::<_, Report>(FunctionConfig::from_value(value)?.fields())
    };
    read().wrap_err_with(|| path.display().to_string())
}
