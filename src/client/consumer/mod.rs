//! Consumers. The connection's task unpacks each run of entries into one queue, from which callers take many at once.

mod acks;
mod builder;
mod chunks;
mod config;
mod cursor;
mod dead_letter;
mod discovery;
mod intake;
mod link;
mod message;
mod metadata;
mod permits;
mod redelivery;
mod shared;
mod source;
mod topics;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::session::{Tasks, until};
use super::{Client, Error, Result};
use crate::wire::TopicName;
pub use builder::{ConsumerBuilder, TopicConfigurationBuilder};
pub use config::{ConsumerConfig, DeadLetter, InitialPosition};
use discovery::Discovery;
pub(super) use intake::Start;
pub use message::{AckId, Message};
use shared::Shared;
use source::Source;
use topics::Overrides;
pub use topics::{TopicConfiguration, TopicSelector};

/// Receives from one subscription on any number of topics. Clones share one queue, and any of them may acknowledge.
///
/// ```no_run
/// use parkes::client::{Client, SubscriptionType};
///
/// # async fn run(client: Client) -> parkes::client::Result<()> {
/// let builder = client.consumer().topics_pattern("orders-.*").subscription("audit");
/// let consumer = builder.subscription_type(SubscriptionType::Shared).subscribe().await?;
/// let mut messages = Vec::new();
/// loop {
///     consumer.receive_many(&mut messages, 1000).await?;
///     for message in &messages {
///         println!("{} bytes from {}", message.payload().len(), message.topic());
///     }
///     consumer.ack_all(&messages);
///     messages.clear();
/// }
/// # }
/// ```
///
/// Dropping the last clone closes the consumer in the background. Call [`Self::close`] before the program ends,
/// or the last acks may not be sent.
#[derive(Clone)]
pub struct Consumer {
    shared: Arc<Shared>,
    _close_on_drop: Arc<DropGuard>,
}

impl Consumer {
    pub(super) async fn subscribe(client: Client, config: ConsumerConfig, reader_start: Option<Start>) -> Result<Self> {
        let config = config.checked()?;
        let shared = Arc::new(Shared {
            overrides: Overrides::new(&config.topic_configurations)?,
            config,
            reader_start,
            state: Mutex::default(),
            arrived: Notify::new(),
            changed: Notify::new(),
            rearm: Notify::new(),
            tasks: Tasks::new(Arc::clone(&client.cluster)),
        });
        let dropped = CancellationToken::new();
        let consumer = Self { shared: Arc::clone(&shared), _close_on_drop: Arc::new(dropped.clone().drop_guard()) };
        tokio::spawn(Arc::clone(&shared).run(dropped));
        Discovery::start(&shared).await?;
        if shared.config.dead_letter.is_some() {
            shared.tasks.spawn(dead_letter::run(Arc::clone(&shared), client));
        }
        Ok(consumer)
    }

    /// Waits for the next message. Cancel-safe. The consumer goes on after [`Error::Unreadable`], and after no
    /// other error.
    pub async fn receive(&self) -> Result<Message> {
        let mut next = None;
        until(&self.shared.arrived, || self.shared.take(1, |message| next = Some(message))).await?;
        next.ok_or(Error::Closed)
    }

    /// Like [`Self::receive`], but appends all the waiting messages, up to `max`, and returns how many.
    pub async fn receive_many(&self, messages: &mut Vec<Message>, max: usize) -> Result<usize> {
        until(&self.shared.arrived, || self.shared.take(max, |message| messages.push(message))).await
    }

    /// Acknowledges a message, given as `&Message` or as its [`AckId`]. See [`ConsumerConfig::ack_grouping_time`]
    /// for when the broker hears of it.
    pub fn ack(&self, message: impl Into<AckId>) {
        self.ack_all([message]);
    }

    /// The iterator runs under the consumer's lock, so it must not call the consumer.
    pub fn ack_all(&self, messages: impl IntoIterator<Item = impl Into<AckId>>) {
        self.shared.with_each(messages.into_iter().map(Into::into), Source::ack);
    }

    /// Acknowledges a message and all before it on its topic or partition. Shared and Key_Shared refuse this.
    pub fn ack_cumulative(&self, message: impl Into<AckId>) -> Result<()> {
        if self.shared.config.is_shared() {
            return Err(Error::invalid("a Shared or Key_Shared subscription takes no cumulative acks"));
        }
        self.shared.with_each([message.into()], Source::ack_cumulative);
        Ok(())
    }

    /// Has a message delivered again after [`ConsumerConfig::nack_delay`]. On Exclusive and Failover subscriptions,
    /// every other unacknowledged message of its topic comes again too.
    pub fn nack(&self, message: impl Into<AckId>) {
        let delay = self.shared.config.nack_delay;
        self.shared.with_each([message.into()], |source, id, now| source.redeliver_after(id, delay, now));
    }

    /// Has every unacknowledged message delivered again, now.
    pub fn redeliver_unacked(&self) {
        let state = &mut *self.shared.state.lock();
        state.sources.values_mut().for_each(|source| source.rewind(&mut state.inbox));
    }

    /// Sends the pending acks, and waits until the broker has every ack made so far, across reconnects.
    pub async fn flush_acks(&self) -> Result<()> {
        self.shared.flush_acks().await
    }

    /// Flushes the acks, for at most the operation timeout, and then closes the consumer.
    pub async fn close(&self) -> Result<()> {
        self.shared.close().await
    }

    pub fn name(&self) -> &str {
        self.shared.config.name.as_deref().unwrap_or_default()
    }

    /// The topics and partitions that it reads now, in order.
    pub fn topics(&self) -> Vec<TopicName> {
        let mut topics: Vec<_> = self.shared.state.lock().sources.values().map(|source| source.topic.clone()).collect();
        topics.sort();
        topics
    }
}
