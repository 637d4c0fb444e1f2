//! `parkes perf`: a load generator that checks what comes back.

mod check;
mod load;
mod report;
mod setup;

use std::num::NonZero;
use std::time::Duration;

use clap::Args;
use color_eyre::eyre::bail;

use super::flags::{self, AckFlags, BrokerFlags};
use crate::cli::{Context, Exit, Result, usage};
use crate::client::{CompressionType, SubscriptionType};
use check::STAMP_SIZE;

/// The most payload bytes in flight, and so in memory.
const MAX_BYTES_IN_FLIGHT: u64 = 4 << 30;

#[derive(Args)]
pub struct Arguments {
    /// The topic; with --topics, TOPIC-0, TOPIC-1 and so on
    #[arg(default_value = "perf")]
    topic: String,
    #[command(flatten)]
    broker: BrokerFlags,
    /// Bytes in each payload, which is random after a 20-byte stamp
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = size)]
    size: usize,
    /// Messages in a batch; 1 turns batching off
    #[arg(long, value_name = "N", default_value = "1")]
    batch: NonZero<u32>,
    /// The most messages without a receipt, over all topics [default: 1000, or 50 batches]
    #[arg(long, value_name = "N")]
    in_flight: Option<NonZero<u32>>,
    /// How many topics take turns, a message or a batch each
    #[arg(long, value_name = "N", default_value = "1")]
    topics: NonZero<u16>,
    /// How many keys take turns; 0 sends none
    #[arg(long, value_name = "N", default_value_t = 0)]
    keys: u16,
    /// How to compress each entry
    #[arg(long, value_name = "CODEC", default_value = "NONE", ignore_case = true, value_parser = flags::compression_types())]
    compression_type: CompressionType,
    /// Split messages that are over the broker's limit
    #[arg(long, conflicts_with = "batch")]
    chunking: bool,
    /// Messages a second; latency then counts from when each was due [default: as fast as possible]
    #[arg(long, value_name = "N")]
    rate: Option<NonZero<u32>>,
    /// How long to measure, after the warm-up [default: 10s, or until --messages are sent]
    #[arg(long, value_name = "TIME", value_parser = flags::positive_duration)]
    duration: Option<Duration>,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N", alias = "num-messages")]
    messages: Option<NonZero<u64>>,
    /// How long to run before measuring [default: 2s, or none with --messages]
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    warm_up: Option<Duration>,
    /// Hold each message back this long; latency to its arrival then leaves that out
    #[arg(long, value_name = "TIME", conflicts_with = "batch", value_parser = flags::duration)]
    deliver_after: Option<Duration>,
    /// How many subscriptions each get every message; with --subscription, NAME-0, NAME-1 and so on
    #[arg(long, value_name = "N", default_value = "1")]
    subscriptions: NonZero<u16>,
    /// How many consumers share each subscription; 0 only produces
    #[arg(long, value_name = "N", default_value_t = 1)]
    consumers: u16,
    /// A subscription to use and keep [default: a new one, deleted afterwards]
    #[arg(short, long, value_name = "NAME")]
    subscription: Option<String>,
    /// How the consumers share the messages
    #[arg(short = 't', long, value_name = "TYPE", default_value = "Shared", ignore_case = true)]
    #[arg(value_parser = flags::subscription_types())]
    subscription_type: SubscriptionType,
    /// Consume only after all is produced, to measure reading a backlog
    #[arg(long, conflicts_with = "warm_up")]
    consume_later: bool,
    /// How many messages a consumer fetches ahead, for each topic
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    receiver_queue_size: u32,
    /// Leave every other message unacknowledged; needs an Exclusive or Failover subscription
    #[arg(long)]
    ack_holes: bool,
    #[command(flatten)]
    acks: AckFlags,
}

fn size(text: &str) -> Result<usize, String> {
    let size = text.parse::<bytesize::ByteSize>()?.as_u64() as usize;
    if size < STAMP_SIZE { Err(format!("a payload needs {STAMP_SIZE} bytes for its stamp")) } else { Ok(size) }
}

impl Arguments {
    fn in_flight(&self) -> u32 {
        self.in_flight.map_or(self.batch.get().saturating_mul(50).max(1000), NonZero::get)
    }

    fn warm_up(&self) -> Duration {
        let unless_counted = Duration::from_secs(if self.messages.is_some() || self.consume_later { 0 } else { 2 });
        self.warm_up.unwrap_or(unless_counted)
    }

    /// How long to produce, warm-up included.
    fn time_limit(&self) -> Option<Duration> {
        Some(self.warm_up() + self.duration.or(self.messages.is_none().then_some(Duration::from_secs(10)))?)
    }

    fn topic_names(&self) -> Vec<String> {
        numbered(&self.topic, self.topics)
    }
}

fn numbered(name: &str, count: NonZero<u16>) -> Vec<String> {
    match count.get() {
        1 => vec![name.into()],
        count => (0..count).map(|index| format!("{name}-{index}")).collect(),
    }
}

pub async fn run(arguments: Arguments, context: &Context) -> Result<Exit> {
    if arguments.in_flight() < arguments.batch.get() {
        return Err(usage("--in-flight counts messages, and must hold at least one --batch"));
    }
    if u64::from(arguments.in_flight()).saturating_mul(arguments.size as u64) > MAX_BYTES_IN_FLIGHT {
        return Err(usage("--in-flight times --size is over 4 GiB; lower --in-flight"));
    }
    let is_shared = matches!(arguments.subscription_type, SubscriptionType::Shared | SubscriptionType::KeyShared);
    if arguments.ack_holes && is_shared {
        return Err(usage(
            "--ack-holes would stop a shared subscription at its limit of unacked messages; add -t Exclusive",
        ));
    }
    if arguments.deliver_after.is_some() && !is_shared {
        return Err(usage("--deliver-after holds messages back only from Shared and Key_Shared subscriptions"));
    }
    let client = arguments.broker.client(context).await?;
    let must_keep_order = arguments.subscription_type != SubscriptionType::Shared;
    let show_progress = !context.json() || std::io::IsTerminal::is_terminal(&std::io::stderr());
    // On one thread the load costs no wake-ups between cores, and leaves the others to the broker.
    let report = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(setup::run(&arguments, client, show_progress))
    })
    .await??;
    context.print(&report, ToString::to_string)?;
    if report.lost > 0 {
        bail!("{} confirmed messages never arrived", report.lost);
    }
    if must_keep_order && report.out_of_order > 0 {
        bail!("{} messages arrived out of order", report.out_of_order);
    }
    Ok(Exit::Done)
}
