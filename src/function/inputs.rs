//! A function's inputs, which a config can spell in five ways.

use std::collections::BTreeMap;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::optional_fields;
use super::{FunctionConfig, Invalid};
use crate::wire::TopicName;

optional_fields!(
    /// Pulsar's `ConsumerConfig`.
    InputSpec {
        schema_type: String,
        serde_class_name: String,
        #[serde(alias = "isRegexPattern")]
        regex_pattern: bool,
        receiver_queue_size: u32,
        schema_properties: BTreeMap<String, String>,
        consumer_properties: BTreeMap<String, String>,
        pool_messages: bool,
        crypto_config: Value,
        message_payload_processor_config: Value,
    }
);

impl InputSpec {
    pub fn is_pattern(&self) -> bool {
        self.regex_pattern == Some(true)
    }

    /// Reads a value of `customSchemaInputs` or `customSchemaOutputs`: a spec as JSON, or only a schema type.
    pub fn from_custom_schema(text: &str) -> Result<Self, Invalid> {
        if text.trim_start().starts_with('{') {
            serde_json::from_str(text).map_err(|error| Invalid(format!("custom schema {text}: {error}")))
        } else {
            Ok(Self { schema_type: Some(text.into()), ..Self::default() })
        }
    }

    fn tidied(self) -> Self {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        Self {
            regex_pattern: Some(self.is_pattern()),
            schema_type: given(self.schema_type),
            serde_class_name: given(self.serde_class_name),
            receiver_queue_size: self.receiver_queue_size.filter(|&size| size > 0),
            schema_properties: Some(self.schema_properties.unwrap_or_default()),
            consumer_properties: Some(self.consumer_properties.unwrap_or_default()),
            pool_messages: Some(self.pool_messages.unwrap_or_default()),
            ..self
        }
    }
}

/// One topic, or every topic of a namespace that matches.
#[derive(Debug, Clone)]
pub enum Input {
    Topic(TopicName),
    Pattern(Regex),
}

impl Input {
    pub fn parse(text: &str, spec: &InputSpec) -> Result<Self, Invalid> {
        let name = TopicName::parse(text)?;
        if !spec.is_pattern() {
            return Ok(Self::Topic(name));
        }
        let before = name.as_str().strip_suffix(name.local_name()).unwrap_or_default();
        let pattern = Regex::new(&format!("^{}(?:{})$", regex::escape(before), name.local_name()));
        pattern.map(Self::Pattern).map_err(|error| Invalid(format!("{text} is not a topics pattern: {error}")))
    }

    /// Whether this input reads what is published to `topic`, which may be a partition.
    pub fn covers(&self, topic: &TopicName) -> bool {
        match self {
            Self::Topic(own) => own == topic || *own == topic.base() || own.base() == *topic,
            Self::Pattern(pattern) => pattern.is_match(topic.base().as_str()),
        }
    }
}

impl FunctionConfig {
    /// The inputs of a registered function, by the names it was given them.
    pub fn specs(&self) -> impl Iterator<Item = (&String, &InputSpec)> {
        self.input_specs.iter().flatten()
    }

    /// The inputs that are not patterns.
    pub fn input_topics(&self) -> Vec<TopicName> {
        self.specs().filter(|(_, spec)| !spec.is_pattern()).filter_map(|(name, _)| name.parse().ok()).collect()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.specs().filter(|(_, spec)| spec.is_pattern()).map(|(name, _)| name.as_str())
    }

    /// The inputs, parsed, in the order of [`Self::specs`].
    pub fn parsed_inputs(&self) -> Result<Vec<Input>, Invalid> {
        self.specs().map(|(name, spec)| Input::parse(name, spec)).collect()
    }

    /// Moves every spelling of an input into `specs`. A bare name keeps the spec that is there for it.
    pub(super) fn fold_inputs(&mut self, specs: &mut BTreeMap<String, InputSpec>) -> Result<(), Invalid> {
        let mut put = |name: String, spec: Option<InputSpec>, is_pattern: bool| {
            let topic = TopicName::parse(name.trim())?;
            let known = specs.keys().find(|known| known.parse().as_ref() == Ok(&topic)).cloned();
            let slot = specs.entry(known.unwrap_or_else(|| name.trim().into())).or_default();
            let spec = spec.unwrap_or_else(|| slot.clone());
            *slot = InputSpec { regex_pattern: Some(is_pattern), ..spec }.tidied();
            Ok::<_, Invalid>(())
        };
        for name in self.inputs.take().into_iter().flatten() {
            put(name, None, false)?;
        }
        if let Some(pattern) = self.topics_pattern.take() {
            put(pattern, None, true)?;
        }
        for (name, serde) in self.custom_serde_inputs.take().into_iter().flatten() {
            put(name, Some(InputSpec { serde_class_name: Some(serde), ..InputSpec::default() }), false)?;
        }
        for (name, schema) in self.custom_schema_inputs.take().into_iter().flatten() {
            put(name, Some(InputSpec::from_custom_schema(&schema)?), false)?;
        }
        for (name, spec) in self.input_specs.take().into_iter().flatten() {
            let is_pattern = spec.is_pattern();
            put(name, Some(spec), is_pattern)?;
        }
        Ok(())
    }
}
