//! `parkes produce`.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use color_eyre::eyre::{WrapErr, eyre};
use futures_util::StreamExt;
use serde_json::json;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::flags::{self, BrokerFlags, one_of};
use crate::cli::{Context, Exit, Result};
use crate::client::{Batching, CompressionType, HashingScheme, Outgoing, Producer, ProducerConfig, Routing, SendGroup};
use crate::wire::compression::MAX_UNCOMPRESSED_SIZE;
use crate::wire::now_ms;

const READ_SIZE: usize = 256 * 1024;
const LINES_AT_A_TIME: usize = 1000;

#[derive(Args)]
pub struct Arguments {
    /// The topic, such as orders or persistent://tenant/namespace/orders
    topic: String,
    #[command(flatten)]
    broker: BrokerFlags,
    /// The key of every message
    #[arg(short, long)]
    key: Option<String>,
    /// Take each line's key from before the first SEPARATOR in it
    #[arg(long, value_name = "SEPARATOR", conflicts_with = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A property of every message; may be repeated
    #[arg(short, long = "property", value_name = "KEY=VALUE", value_parser = flags::key_value)]
    properties: Vec<(String, String)>,
    /// Hold the messages back from Shared subscriptions for this long
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    deliver_after: Option<Duration>,
    /// The name by which the broker knows and deduplicates this producer
    #[arg(long, value_name = "NAME")]
    producer_name: Option<String>,
    /// The first line's sequence id; the others count on from it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..1 << 62))]
    first_sequence_id: Option<u64>,
    /// How to compress each entry
    #[arg(long, value_name = "CODEC", default_value = "NONE", ignore_case = true, value_parser = flags::compression_types())]
    compression_type: CompressionType,
    /// Send each message as an entry of its own
    #[arg(long, conflicts_with = "Batch")]
    disable_batching: bool,
    /// Split messages that are over the broker's limit; turns batching off
    #[arg(long, conflicts_with = "Batch")]
    chunking: bool,
    #[command(flatten)]
    batch: Batch,
    /// How a key picks its partition
    #[arg(long, value_name = "SCHEME", default_value = "JavaStringHash", ignore_case = true)]
    #[arg(value_parser = one_of([(&["JavaStringHash"], HashingScheme::JavaStringHash), (&["Murmur3_32Hash"], HashingScheme::Murmur3)]))]
    hashing_scheme: HashingScheme,
    /// Where messages without a key go
    #[arg(long, value_name = "MODE", default_value = "RoundRobinPartition", ignore_case = true)]
    #[arg(value_parser = one_of([(&["RoundRobinPartition"], Routing::RoundRobin), (&["SinglePartition"], Routing::SinglePartition)]))]
    message_routing_mode: Routing,
    /// Send everything to this partition
    #[arg(long, value_name = "N", conflicts_with_all = ["hashing_scheme", "message_routing_mode"])]
    partition: Option<u32>,
    /// The most messages without a receipt
    #[arg(long, value_name = "N", default_value_t = ProducerConfig::default().max_pending_messages)]
    max_pending_messages: usize,
    /// Stop with an error when that many are pending, instead of waiting
    #[arg(long)]
    fail_if_queue_full: bool,
}

#[derive(Args)]
struct Batch {
    /// The longest that a batch waits to fill
    #[arg(long, value_name = "MS", default_value_t = Batching::default().max_delay.as_millis() as u64)]
    batching_max_publish_delay: u64,
    /// The most messages in a batch
    #[arg(long, value_name = "N", default_value_t = Batching::default().max_messages)]
    batching_max_messages: usize,
    /// Give each key its own batches, as Key_Shared subscriptions need
    #[arg(long)]
    key_based_batching: bool,
}

pub async fn run(arguments: Arguments, context: &Context) -> Result<Exit> {
    let client = arguments.broker.client(context).await?().build()?;
    let producer = client.producer(&arguments.topic).config(arguments.config()).create().await?;
    let mut sender = Sender { arguments: &arguments, producer: &producer, lines: 0, groups: VecDeque::new() };
    let outcome = sender.send_input().await;
    // The lines before a bad one are still sent, so that the error says exactly where to go on from.
    producer.send_batches();
    while !sender.groups.is_empty() {
        sender.confirm_oldest().await?;
    }
    producer.close().await?;
    outcome?;
    let sent = json!({ "topic": producer.topic(), "messages": sender.lines });
    let plural = if sender.lines == 1 { "" } else { "s" };
    context.print(&sent, |_| format!("sent {} message{plural} to {}", sender.lines, producer.topic()))?;
    Ok(Exit::Done)
}

impl Arguments {
    fn config(&self) -> ProducerConfig {
        let batching = Batching {
            max_delay: Duration::from_millis(self.batch.batching_max_publish_delay),
            max_messages: self.batch.batching_max_messages,
            key_based: self.batch.key_based_batching,
            ..Batching::default()
        };
        ProducerConfig {
            name: self.producer_name.clone(),
            compression: self.compression_type,
            batching: (!self.disable_batching && !self.chunking).then_some(batching),
            chunking: self.chunking,
            block_if_queue_full: !self.fail_if_queue_full,
            max_pending_messages: self.max_pending_messages,
            send_timeout: Some(self.broker.timeout),
            hashing: self.hashing_scheme,
            routing: self.message_routing_mode.clone(),
            ..ProducerConfig::default()
        }
    }
}

struct Sender<'a> {
    arguments: &'a Arguments,
    producer: &'a Producer,
    /// How many were queued.
    lines: u64,
    /// Unconfirmed lines, with the number of the first in each group.
    groups: VecDeque<(u64, SendGroup)>,
}

impl Sender<'_> {
    async fn send_input(&mut self) -> Result<()> {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_UNCOMPRESSED_SIZE);
        let mut input = FramedRead::with_capacity(tokio::io::stdin(), codec, READ_SIZE).ready_chunks(LINES_AT_A_TIME);
        loop {
            tokio::select! {
                biased;
                confirmed = self.confirm_oldest() => confirmed?,
                lines = input.next() => {
                    let Some(lines) = lines else { return Ok(()) };
                    let (first, mut group) = (self.lines + 1, SendGroup::new());
                    let queued = self.enqueue(&mut group, lines).await;
                    self.groups.push_back((first, group));
                    queued.wrap_err_with(|| format!("line {} and those after it were not sent", self.lines + 1))?;
                }
            }
        }
    }

    /// Never returns if nothing is unconfirmed.
    async fn confirm_oldest(&mut self) -> Result<()> {
        let Some((first, group)) = self.groups.front() else { return std::future::pending().await };
        group.confirmed().await.wrap_err_with(|| {
            let confirmed = group.results().iter().take_while(|result| result.is_ok()).count();
            format!("line {} and those after it may not have been stored", first + confirmed as u64)
        })?;
        self.groups.pop_front();
        Ok(())
    }

    async fn enqueue(
        &mut self,
        group: &mut SendGroup,
        lines: Vec<Result<Bytes, AnyDelimiterCodecError>>,
    ) -> Result<()> {
        let arguments = self.arguments;
        let properties: Vec<_> =
            arguments.properties.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let deliver_at = arguments.deliver_after.map(|delay| now_ms() + delay.as_millis() as u64);
        for line in lines {
            let line = line.map_err(|error| match error {
                AnyDelimiterCodecError::Io(error) => eyre!("cannot read standard input: {error}"),
                AnyDelimiterCodecError::MaxChunkLengthExceeded => eyre!("it has over {MAX_UNCOMPRESSED_SIZE} bytes"),
            })?;
            let line = line.strip_suffix(b"\r").unwrap_or(&line);
            let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.lines == 0).unwrap_or(line);
            let (key, payload) = match &arguments.key_separator {
                Some(separator) => split_key(line, separator).map(|(key, payload)| (Some(key), payload))?,
                None => (arguments.key.as_deref(), line),
            };
            let message = Outgoing {
                key,
                properties: &properties,
                deliver_at,
                sequence_id: arguments.first_sequence_id.map(|first| first + self.lines),
                partition: arguments.partition,
                ..Outgoing::new(payload)
            };
            self.producer.enqueue(group, message).await?;
            self.lines += 1;
        }
        Ok(())
    }
}

fn split_key<'a>(line: &'a [u8], separator: &str) -> Result<(&'a str, &'a [u8])> {
    let at =
        memchr::memmem::find(line, separator.as_bytes()).ok_or_else(|| eyre!("it has no {separator:?} after a key"))?;
    Ok((str::from_utf8(&line[..at]).wrap_err("its key is not UTF-8")?, &line[at + separator.len()..]))
}
