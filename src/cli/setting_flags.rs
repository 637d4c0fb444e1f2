//! The seven producer settings as flags.

use clap::Args;

use crate::defaults::{Invalid, ProducerConfig, Setting, Value};

#[derive(Debug, Clone, Default, Args)]
pub struct SettingFlags {
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::BatchingDisabled.summary(), value_parser = parser(Setting::BatchingDisabled))]
    batching_disabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::ChunkingEnabled.summary(), value_parser = parser(Setting::ChunkingEnabled))]
    chunking_enabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(help = Setting::BlockIfQueueFullDisabled.summary(), value_parser = parser(Setting::BlockIfQueueFullDisabled))]
    block_if_queue_full_disabled: Option<(Setting, Value)>,
    #[arg(long, value_name = "CODEC")]
    #[arg(help = help(Setting::CompressionType), value_parser = parser(Setting::CompressionType))]
    compression_type: Option<(Setting, Value)>,
    #[arg(long, value_name = "SCHEME")]
    #[arg(help = help(Setting::HashingScheme), value_parser = parser(Setting::HashingScheme))]
    hashing_scheme: Option<(Setting, Value)>,
    #[arg(long, value_name = "MODE")]
    #[arg(help = help(Setting::MessageRoutingMode), value_parser = parser(Setting::MessageRoutingMode))]
    message_routing_mode: Option<(Setting, Value)>,
    #[arg(long, value_name = "MS")]
    #[arg(help = Setting::BatchingMaxPublishDelay.summary(), value_parser = parser(Setting::BatchingMaxPublishDelay))]
    batching_max_publish_delay: Option<(Setting, Value)>,
    /// Make a setting custom at its present value, so that rollouts leave it alone
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pin: Vec<Setting>,
    /// Make a setting take the cluster default, and inherit again
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    release: Vec<Setting>,
}

fn help(setting: Setting) -> String {
    format!("{} [{}]", setting.summary(), setting.allowed())
}

fn parser(setting: Setting) -> impl Fn(&str) -> Result<(Setting, Value), Invalid> + Clone + Send + Sync + 'static {
    move |text| Ok((setting, setting.parse(text)?))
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
