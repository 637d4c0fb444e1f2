//! The seven producer settings as flags.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::{Arg, Args, Command};

use crate::defaults::{Invalid, ProducerConfig, Setting, Value};

#[derive(Debug, Clone, Default, Args)]
pub struct SettingFlags {
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::BatchingDisabled.summary(), value_parser = Parser(Setting::BatchingDisabled))]
    batching_disabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::ChunkingEnabled.summary(), value_parser = Parser(Setting::ChunkingEnabled))]
    chunking_enabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::BlockIfQueueFullDisabled.summary(), value_parser = Parser(Setting::BlockIfQueueFullDisabled))]
    block_if_queue_full_disabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "CODEC")]
    #[arg(help = Setting::CompressionType.summary(), value_parser = Parser(Setting::CompressionType))]
    compression_type: Option<(Setting, Value)>,
    #[arg(long, value_name = "SCHEME")]
    #[arg(help = Setting::HashingScheme.summary(), value_parser = Parser(Setting::HashingScheme))]
    hashing_scheme: Option<(Setting, Value)>,
    #[arg(long, value_name = "MODE")]
    #[arg(help = Setting::MessageRoutingMode.summary(), value_parser = Parser(Setting::MessageRoutingMode))]
    message_routing_mode: Option<(Setting, Value)>,
    #[arg(long, value_name = "MS")]
    #[arg(help = Setting::BatchingMaxPublishDelay.summary(), value_parser = Parser(Setting::BatchingMaxPublishDelay))]
    batching_max_publish_delay: Option<(Setting, Value)>,
    /// Make a setting custom at its present value, so that rollouts leave it alone
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pin: Vec<Setting>,
    /// Make a setting take the cluster default, and inherit again
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    release: Vec<Setting>,
}

/// Reads a value as the config files do, and names the choices for the help and for shell completion.
#[derive(Clone)]
struct Parser(Setting);

impl TypedValueParser for Parser {
    type Value = (Setting, Value);

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, text: &OsStr) -> Result<Self::Value, clap::Error> {
        let setting = self.0;
        let parser = StringValueParser::new().try_map(move |text| setting.parse(&text).map(|value| (setting, value)));
        parser.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let choices = self.0.choices();
        let names = choices.clone().into_iter().map(|value| PossibleValue::new(&*value.to_string().leak()));
        (!choices.is_empty()).then(|| Box::new(names) as _)
    }
}

impl SettingFlags {
    /// Flags win over what `config` says.
    pub fn apply_to(&self, config: &mut ProducerConfig) -> Result<(), Invalid> {
        let given = [
            self.batching_disabled,
            self.chunking_enabled,
            self.block_if_queue_full_disabled,
            self.compression_type,
            self.hashing_scheme,
            self.message_routing_mode,
            self.batching_max_publish_delay,
        ];
        for (setting, value) in given.into_iter().flatten() {
            config.request.values.set(setting, value)?;
            config.batching_config.unset(setting);
        }
        config.request.pin.extend(&self.pin);
        config.request.release.extend(&self.release);
        Ok(())
    }
}
