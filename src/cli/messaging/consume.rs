//! `parkes consume`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use serde_json::json;
use tokio::time;

use super::flags::{self, AckFlags, BrokerFlags, one_of, set};
use crate::cli::{Context, Exit, Result, stop_signal, usage};
use crate::client::{
    self, Consumer, ConsumerConfig, DeadLetter, InitialPosition, Message, MessageId, SubscriptionType,
    TopicConfiguration, TopicSelector,
};
use crate::config;
use crate::control::printable;

const MESSAGES_AT_A_TIME: u64 = 1000;

#[derive(Args)]
pub struct Arguments {
    /// The topics to read, with all their partitions
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// Also read the topics that match, now or later, such as 'orders-.*'
    #[arg(long, value_name = "PATTERN")]
    topics_pattern: Option<String>,
    #[command(flatten)]
    broker: BrokerFlags,
    /// A YAML or JSON file of consumer settings, which the options override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The subscription, which is created if it does not exist
    #[arg(short, long, value_name = "NAME", alias = "subscription-name", required_unless_present = "config")]
    subscription: Option<String>,
    /// How the subscription's consumers share its messages [default: Exclusive]
    #[arg(short = 't', long, value_name = "TYPE", ignore_case = true, value_parser = flags::subscription_types())]
    subscription_type: Option<SubscriptionType>,
    /// Where a new subscription starts [default: Latest]
    #[arg(short = 'p', long, value_name = "POSITION", alias = "initial-position", ignore_case = true)]
    #[arg(value_parser = one_of([(&["Latest"], InitialPosition::Latest), (&["Earliest"], InitialPosition::Earliest)]))]
    subscription_position: Option<InitialPosition>,
    /// First move the subscription: to earliest, latest, LEDGER:ENTRY[:INDEX] or a time such as 2027-01-02T14:00:00Z
    #[arg(long, value_name = "PLACE", value_parser = place)]
    seek: Option<Place>,
    /// Stop after this many messages; 0 never stops
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    num_messages: u64,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "TIME", value_parser = flags::positive_duration)]
    idle_timeout: Option<Duration>,
    /// The name in the topic's stats [default: random]
    #[arg(long, value_name = "NAME")]
    consumer_name: Option<String>,
    /// Shared and Failover subscriptions prefer consumers with a lower number [default: 0]
    #[arg(long, value_name = "N")]
    priority_level: Option<u32>,
    /// The priority level on topics whose whole name matches; may be repeated, and the first match wins
    #[arg(long, value_name = "PATTERN=N", value_parser = topic_priority)]
    topic_priority: Vec<TopicConfiguration>,
    /// How many messages to fetch ahead, for each topic or partition [default: 1000]
    #[arg(long, value_name = "N")]
    receiver_queue_size: Option<u32>,
    #[command(flatten)]
    acks: AckFlags,
    /// Print without acknowledging, so that the messages stay in the subscription
    #[arg(long)]
    no_ack: bool,
    /// Deliver a message again if it is not acknowledged in this time
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    ack_timeout: Option<Duration>,
    /// Move a message to the dead-letter topic after this many redeliveries
    #[arg(long, value_name = "N")]
    max_redeliver_count: Option<u32>,
    /// Where those messages go [default: TOPIC-SUBSCRIPTION-DLQ]
    #[arg(long, value_name = "TOPIC", requires = "max_redeliver_count")]
    dead_letter_topic: Option<String>,
}

#[derive(Clone, Copy)]
enum Place {
    Id(MessageId),
    Time(u64),
}

fn place(text: &str) -> Result<Place, &'static str> {
    let time = || text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok().map(Place::Time);
    match text.to_lowercase().as_str() {
        "earliest" => Ok(Place::Id(MessageId::EARLIEST)),
        "latest" => Ok(Place::Id(MessageId::LATEST)),
        id => {
            id.parse().map(Place::Id).ok().or_else(time).ok_or("write earliest, latest, an id, or a time with its zone")
        }
    }
}

fn topic_priority(text: &str) -> Result<TopicConfiguration, &'static str> {
    let (pattern, level) = text.rsplit_once('=').ok_or("write PATTERN=N, such as '.*-us-east-1=0'")?;
    let level = level.trim().parse().map_err(|_| "the level must be a whole number, 0 or above")?;
    Ok(TopicConfiguration::new(TopicSelector::Pattern(pattern.trim().into())).priority_level(level))
}

fn read_config(path: &Path) -> Result<ConsumerConfig, config::Error> {
    let text = config::read_text(path).map_err(|error| config::Error::new(path, error))?;
    serde_yaml::from_str(&text).map_err(|error| config::Error::new(path, error))
}

impl Arguments {
    fn consumer_config(&self) -> Result<ConsumerConfig> {
        let mut config = self.config.as_deref().map(read_config).transpose().map_err(usage)?.unwrap_or_default();
        if !self.topics.is_empty() || self.topics_pattern.is_some() {
            (config.topics, config.topics_pattern) = (self.topics.clone(), self.topics_pattern.clone());
        }
        set(&mut config.subscription, self.subscription.clone());
        set(&mut config.subscription_type, self.subscription_type);
        set(&mut config.initial_position, self.subscription_position);
        set(&mut config.name, self.consumer_name.clone().map(Some));
        set(&mut config.priority_level, self.priority_level);
        set(&mut config.receiver_queue_size, self.receiver_queue_size);
        set(&mut config.ack_timeout, self.ack_timeout);
        config.topic_configurations.splice(..0, self.topic_priority.iter().cloned());
        self.acks.apply(&mut config);
        if let Some(count) = self.max_redeliver_count {
            let policy = config.dead_letter.get_or_insert_with(DeadLetter::default);
            policy.max_redeliver_count = count;
            set(&mut policy.topic, self.dead_letter_topic.clone().map(Some));
        }
        Ok(config)
    }
}

pub async fn run(arguments: Arguments, context: &Context) -> Result<Exit> {
    let config = arguments.consumer_config()?;
    let client = arguments.broker.client(context).await?().build()?;
    let consumer = client.consumer().config(config).subscribe().await?;
    let outcome = consume(&consumer, &arguments, context).await;
    let closed = consumer.close().await;
    let exit = outcome?;
    closed?;
    Ok(exit)
}

async fn consume(consumer: &Consumer, arguments: &Arguments, context: &Context) -> Result<Exit> {
    match arguments.seek {
        Some(Place::Id(id)) => consumer.seek(id).await?,
        Some(Place::Time(time)) => consumer.seek_time(time).await?,
        None => {}
    }
    let write = match (context.json(), io::stdout().is_terminal()) {
        (true, _) => write_json,
        (false, true) => write_escaped,
        (false, false) => write_raw,
    };
    let mut stop = pin!(stop_signal()?);
    let mut left = if arguments.num_messages == 0 { u64::MAX } else { arguments.num_messages };
    let (mut messages, mut text, mut exit) = (Vec::new(), Vec::new(), Exit::Done);
    while left > 0 {
        let receive = consumer.receive_many(&mut messages, left.min(MESSAGES_AT_A_TIME) as usize);
        let received = tokio::select! {
            biased;
            () = &mut stop => break,
            received = time::timeout(arguments.idle_timeout.unwrap_or(Duration::MAX), receive) => received,
        };
        match received {
            Err(_) => break,
            Ok(Err(error @ client::Error::Unreadable(_))) => {
                tracing::warn!("{error}; it stays unacknowledged");
                exit = Exit::Failed;
            }
            Ok(count) => left -= count? as u64,
        }
        for message in &messages {
            write(&mut text, message);
            text.push(b'\n');
        }
        // Only what has left this process is acknowledged.
        io::stdout().write_all(&text).and_then(|()| io::stdout().flush())?;
        if !arguments.no_ack {
            consumer.ack_all(&messages);
        }
        text.clear();
        messages.clear();
    }
    Ok(exit)
}

fn write_raw(out: &mut Vec<u8>, message: &Message) {
    out.extend_from_slice(message.payload());
}

fn write_escaped(out: &mut Vec<u8>, message: &Message) {
    out.extend_from_slice(printable(&String::from_utf8_lossy(message.payload())).as_bytes());
}

fn write_json(out: &mut Vec<u8>, message: &Message) {
    let mut line = json!({
        "topic": message.topic(),
        "message_id": message.id(),
        "key": message.key(),
        "properties": message.properties().collect::<BTreeMap<_, _>>(),
        "producer": message.producer_name(),
        "sequence_id": message.sequence_id(),
        "publish_time": message.publish_time(),
        "event_time": message.event_time(),
        "redelivery_count": message.redelivery_count(),
    });
    match str::from_utf8(message.payload()) {
        Ok(text) => line["payload"] = json!((!message.is_null()).then_some(text)),
        Err(_) => line["payload_base64"] = json!(BASE64_STANDARD.encode(message.payload())),
    }
    out.extend_from_slice(line.to_string().as_bytes());
}
