//! Which configs may be registered, and what an update may change.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{FunctionConfig, Guarantee, InputSpec, Invalid, Runtime, SECRET_MASK, SubscriptionPosition};
use crate::defaults::{BatchBuilder, FunctionProducer, Precedence, ProducerConfig, Settings};
use crate::wire::TopicName;

pub const MAX_PARALLELISM: i32 = 64;
const MAX_INPUTS: usize = 1000;
const MAX_CONFIG_BYTES: usize = 1 << 20;
const FIXED: [&str; 11] = [
    "tenant",
    "namespace",
    "name",
    "runtime",
    "processingGuarantees",
    "retainOrdering",
    "retainKeyOrdering",
    "autoAck",
    "subName",
    "outputSerdeClassName",
    "outputSchemaType",
];

fn refuse_if(condition: bool, reason: impl Into<String>) -> Result<(), Invalid> {
    if condition { Err(Invalid(reason.into())) } else { Ok(()) }
}

impl FunctionConfig {
    /// The complete config and the producer of a new function. `package` is the name of its file.
    pub fn register(mut self, package: Option<&str>, cluster: &Settings) -> Result<(Self, FunctionProducer), Invalid> {
        let producer = FunctionProducer::resolve(cluster, None, &self.take_producer_config()?, Precedence::Existing)?;
        self.check_size()?;
        let mut specs = BTreeMap::new();
        self.fold_inputs(&mut specs)?;
        self.input_specs = Some(specs);
        self.take_runtime(package);
        self.set_name(&self.full_name()?);
        self.processing_guarantees = Some(self.guarantee());
        self.subscription_position.get_or_insert(SubscriptionPosition::Latest);
        self.parallelism.get_or_insert(1);
        self.retain_ordering.get_or_insert(false);
        self.retain_key_ordering.get_or_insert(false);
        self.auto_ack.get_or_insert(true);
        self.cleanup_subscription.get_or_insert(true);
        self.forward_source_message_property.get_or_insert(true);
        self.check_chunking(&producer)?;
        self.with_producer(producer)
    }

    /// This registered config with the fields that `patch` names.
    pub fn update(
        &self,
        existing: &FunctionProducer,
        mut patch: Self,
        package: Option<&str>,
        cluster: &Settings,
        precedence: Precedence,
    ) -> Result<(Self, FunctionProducer), Invalid> {
        let producer = FunctionProducer::resolve(cluster, Some(existing), &patch.take_producer_config()?, precedence)?;
        patch.check_size()?;
        let mut specs = self.input_specs.clone().unwrap_or_default();
        patch.fold_inputs(&mut specs)?;
        refuse_if(
            !specs
                .iter()
                .map(|(name, spec)| (name, spec.is_pattern()))
                .eq(self.specs().map(|(n, s)| (n, s.is_pattern()))),
            "an update cannot change the input topics; delete the function and create it again",
        )?;
        patch.input_specs = Some(specs);
        patch.take_runtime(package);
        patch.fqfn = None;
        patch.sub_name.take_if(|name| *name == self.subscription());
        for (name, secret) in patch.secrets.iter_mut().flatten().filter(|(_, secret)| **secret == SECRET_MASK) {
            let stored = self.secrets.as_ref().and_then(|secrets| secrets.get(name));
            *secret = stored.ok_or_else(|| Invalid(format!("secret {name} is masked, but none is stored")))?.clone();
        }
        let mut fields = self.fields();
        for (key, value) in patch.fields() {
            refuse_if(
                FIXED.contains(&key.as_str()) && fields.get(&key) != Some(&value),
                format!("an update cannot change {key}; delete the function and create it again"),
            )?;
            fields.insert(key, value);
        }
        let updated = Self::from_value(fields.into())?;
        updated.check_chunking(&producer)?;
        updated.with_producer(producer)
    }

    /// This config with `producer` as its `producerConfig`, if the two can run together.
    pub fn with_producer(mut self, producer: FunctionProducer) -> Result<(Self, FunctionProducer), Invalid> {
        producer.settings.values.validate()?;
        self.check_support()?;
        self.check_guarantee(&producer)?;
        self.check_topics()?;
        self.producer_config = Some(producer.to_config());
        Ok((self, producer))
    }

    /// The fields that are present, by their names in JSON.
    pub fn fields(&self) -> Map<String, Value> {
        serde_json::to_value(self).and_then(serde_json::from_value).unwrap_or_default()
    }

    /// Takes out `producerConfig`, with the outer `batchBuilder` folded into it.
    pub fn take_producer_config(&mut self) -> Result<ProducerConfig, Invalid> {
        let mut config = self.producer_config.take().unwrap_or_default();
        if let Some(builder) = self.batch_builder.take() {
            let refusal = || Invalid(format!("batchBuilder cannot be `{builder}`; allowed: DEFAULT, KEY_BASED"));
            config.tuning.batch_builder.get_or_insert(builder.parse().map_err(|_| refusal())?);
        }
        Ok(config)
    }

    /// Infers the runtime and forgets where the package was on the sender's machine.
    pub fn take_runtime(&mut self, package: Option<&str>) {
        self.runtime = self.implied_runtime(package);
        (self.py, self.jar, self.go) = (None, None, None);
    }

    pub(super) fn implied_runtime(&self, package: Option<&str>) -> Option<Runtime> {
        let hints = [
            (&self.builtin, Runtime::Rust),
            (&self.py, Runtime::Python),
            (&self.jar, Runtime::Java),
            (&self.go, Runtime::Go),
        ];
        let named = hints.into_iter().find_map(|(field, runtime)| field.as_ref().map(|_| runtime));
        self.runtime.or(named).or(package.and_then(Runtime::of_package))
    }

    fn check_size(&self) -> Result<(), Invalid> {
        let named = |map: &Option<BTreeMap<String, String>>| map.as_ref().map_or(0, BTreeMap::len);
        let inputs = self.inputs.as_ref().map_or(0, Vec::len)
            + self.specs().count()
            + named(&self.custom_serde_inputs)
            + named(&self.custom_schema_inputs);
        refuse_if(inputs > MAX_INPUTS, format!("a function names at most {MAX_INPUTS} inputs; use topicsPattern"))?;
        let bytes = serde_json::to_vec(self).map_or(0, |json| json.len());
        refuse_if(bytes > MAX_CONFIG_BYTES, "a function's config takes at most 1 MiB; put its data in the package")
    }

    /// Not among the checks of `with_producer`, which a rollback must pass.
    fn check_chunking(&self, producer: &FunctionProducer) -> Result<(), Invalid> {
        refuse_if(
            producer.settings.values.chunking_enabled && self.output_topic().is_some_and(|it| !it.is_persistent()),
            "chunking needs a persistent output topic; give the function chunkingEnabled=false",
        )
    }

    fn check_support(&self) -> Result<(), Invalid> {
        match self.runtime {
            None => Err(Invalid("the function needs code: give py, jar or builtin".into())),
            Some(Runtime::Go) => Err(Invalid("Go functions are not supported; use Python, Java or Rust".into())),
            Some(Runtime::Python) => refuse_if(
                self.class_name.is_none(),
                "a Python function needs className: a module with process(input), or module.Class",
            ),
            Some(Runtime::Rust) => refuse_if(self.builtin.is_none(), "a Rust function needs builtin, its name"),
            Some(Runtime::Java) => Ok(()),
        }?;
        let unsupported = [
            ("windowConfig (windowed functions)", self.window_config.is_some()),
            ("functionType (Pulsar's built-in packages)", self.function_type.is_some()),
            ("exposePulsarAdminClientEnabled", self.expose_pulsar_admin_client_enabled == Some(true)),
            ("an input's cryptoConfig", self.specs().any(|(_, spec)| spec.crypto_config.is_some())),
            (
                "an input's messagePayloadProcessorConfig",
                self.specs().any(|(_, spec)| spec.message_payload_processor_config.is_some()),
            ),
        ];
        for (what, is_used) in unsupported {
            refuse_if(is_used, format!("{what} is not supported by Parkes"))?;
        }
        refuse_if(
            !(1..=MAX_PARALLELISM).contains(&self.parallelism.unwrap_or(1)),
            format!("parallelism is from 1 to {MAX_PARALLELISM}"),
        )?;
        let both = |spec: &InputSpec| spec.schema_type.is_some() && spec.serde_class_name.is_some();
        refuse_if(
            self.specs().any(|(_, spec)| both(spec))
                || (self.output_schema_type.is_some() && self.output_serde_class_name.is_some()),
            "a topic has a schema type or a SerDe, not both",
        )?;
        self.custom_schema_outputs
            .iter()
            .flatten()
            .try_for_each(|(_, spec)| InputSpec::from_custom_schema(spec).map(drop))
    }

    fn check_guarantee(&self, producer: &FunctionProducer) -> Result<(), Invalid> {
        let at_most_once = self.guarantee() == Guarantee::AtMostOnce;
        let effectively_once = self.guarantee() == Guarantee::EffectivelyOnce;
        let by_key = self.retain_key_ordering == Some(true);
        let rules = [
            (self.timeout_ms.is_some_and(|ms| ms <= 0), "timeoutMs must be positive"),
            (self.retain_ordering == Some(true) && by_key, "choose one of retainOrdering and retainKeyOrdering"),
            (
                self.dead_letter_topic.is_some() && self.max_retries().is_none(),
                "deadLetterTopic needs maxMessageRetries: without a limit no message would reach it",
            ),
            (
                at_most_once && (self.max_retries().is_some() || self.timeout_ms.is_some()),
                "ATMOST_ONCE never tries a message again; leave out maxMessageRetries and timeoutMs",
            ),
            (at_most_once && self.auto_ack == Some(false), "ATMOST_ONCE acks before the call; leave autoAck true"),
            (effectively_once && by_key, "EFFECTIVELY_ONCE keeps each partition in order; leave out retainKeyOrdering"),
            (
                effectively_once && producer.tuning.batch_builder == Some(BatchBuilder::KeyBased),
                "EFFECTIVELY_ONCE needs outputs stored in the order they were made, and KEY_BASED batches reorder \
                 them; disable batching instead",
            ),
            (
                self.deduplication_window_seconds.is_some() && self.deduplication_property.is_none(),
                "deduplicationWindowSeconds needs deduplicationProperty",
            ),
            (self.deduplication_window_seconds == Some(0), "deduplicationWindowSeconds must be positive"),
            (
                self.deduplication_property.is_some() && self.acks_for_itself(),
                "deduplicationProperty needs Parkes to ack; leave autoAck true and do not use MANUAL",
            ),
        ];
        rules.into_iter().try_for_each(|(is_broken, reason)| refuse_if(is_broken, reason))
    }

    fn check_topics(&self) -> Result<(), Invalid> {
        let inputs = self.parsed_inputs()?;
        refuse_if(inputs.is_empty(), "the function needs an input: give inputs or topicsPattern")?;
        let default_dead_letter = self.dead_letter_topic(self.input_topics().first()).map(|topic| topic.to_string());
        let dead_letter = self.dead_letter_topic.clone().or(default_dead_letter);
        for (role, name) in [("output", &self.output), ("log", &self.log_topic), ("dead-letter", &dead_letter)] {
            let Some(name) = name else { continue };
            let topic = TopicName::parse(name)?;
            refuse_if(
                inputs.iter().any(|input| input.covers(&topic)),
                format!("the {role} topic {name} is also an input, so the function would feed itself"),
            )?;
        }
        let mut topics = self.specs().map(|(name, _)| name).chain(&self.output).chain(&dead_letter);
        refuse_if(
            self.guarantee() == Guarantee::EffectivelyOnce && topics.any(|name| name.starts_with("non-persistent://")),
            "EFFECTIVELY_ONCE needs persistent topics",
        )
    }
}
