//! Options that the messaging commands share.

use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use color_eyre::eyre::OptionExt;

use crate::cli::{Context, Result};
use crate::client::{ClientBuilder, CompressionType, ConsumerConfig, SubscriptionType};

#[derive(Args)]
pub struct BrokerFlags {
    /// Any Pulsar broker, such as pulsar://host:6650 [default: the running Parkes]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// How long to wait for the broker to answer a request or confirm a send
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
}

impl BrokerFlags {
    pub async fn client(&self, context: &Context) -> Result<impl Fn() -> ClientBuilder + Send + use<>> {
        let (client, timeout) = (context.broker(self.url.clone()).await?, self.timeout);
        let client = client
            .ok_or_eyre("no Parkes is running on the data folder; start `parkes serve`, or give --data-dir or --url")?;
        Ok(move || client().operation_timeout(timeout))
    }
}

#[derive(Args)]
pub struct AckFlags {
    /// How long acks wait to be sent together; 0 or less sends each at once [default: 100]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    ack_grouping_time: Option<i64>,
    /// How many acks are sent without waiting any longer; 0 or less lifts the limit [default: 1000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    ack_grouping_max_size: Option<i64>,
    /// Have the broker confirm that it has stored each group of acks
    #[arg(long)]
    ack_receipts: bool,
}

impl AckFlags {
    pub fn apply(&self, config: &mut ConsumerConfig) {
        let not_below_zero = |number: i64| number.try_into().unwrap_or(0);
        set(&mut config.ack_grouping_time, self.ack_grouping_time.map(not_below_zero).map(Duration::from_millis));
        set(&mut config.ack_grouping_max_size, self.ack_grouping_max_size.map(not_below_zero));
        config.ack_receipts |= self.ack_receipts;
    }
}

/// Lets an option that was given replace a setting.
pub fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("it must be above zero".into()),
        duration => Ok(duration),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let duration = humantime::parse_duration(text).map_err(|error| format!("{error}; write, say, 500ms or 10s"))?;
    if duration > LONGEST { Err("it must be at most a year".into()) } else { Ok(duration) }
}

/// Parses one of `choices` by any of its names. The option must set `ignore_case`.
pub fn one_of<T: Clone + Send + Sync + 'static, const N: usize>(
    choices: [(&'static [&'static str], T); N],
) -> impl TypedValueParser<Value = T> {
    let values = choices.each_ref().map(|(names, _)| PossibleValue::new(names[0]).aliases(&names[1..]));
    PossibleValuesParser::new(values).try_map(move |given| {
        let is_given = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&given));
        choices.iter().find(|(names, _)| is_given(names)).map(|(_, value)| value.clone()).ok_or("unknown value")
    })
}

pub fn subscription_types() -> impl TypedValueParser<Value = SubscriptionType> {
    use SubscriptionType::*;
    let key_shared = &["Key_Shared", "KeyShared", "key-shared"];
    one_of([(&["Exclusive"], Exclusive), (&["Shared"], Shared), (&["Failover"], Failover), (key_shared, KeyShared)])
}

pub fn compression_types() -> impl TypedValueParser<Value = CompressionType> {
    use CompressionType::*;
    one_of([(&["NONE"], None), (&["LZ4"], Lz4), (&["ZLIB"], Zlib), (&["ZSTD"], Zstd), (&["SNAPPY"], Snappy)])
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}
