//! Readers: consumers that leave no subscription behind.

use super::consumer::Start;
use super::{Client, Consumer, ConsumerConfig, Message, MessageId, Result, Schema};

/// Reads a topic in order from a chosen place, and holds nothing back for itself at the broker.
///
/// ```no_run
/// use parkes::client::{Client, MessageId};
///
/// # async fn run(client: Client) -> parkes::client::Result<()> {
/// let reader = client.reader("orders").start_at(MessageId::EARLIEST).create().await?;
/// while reader.has_message_available().await? {
///     println!("{:?}", reader.read().await?.key());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reader(Consumer);

impl Reader {
    /// Waits for the next message. Cancel-safe.
    pub async fn read(&self) -> Result<Message> {
        let message = self.0.receive().await?;
        // This only keeps the backlog in the topic's stats true.
        self.0.ack_cumulative(&message)?;
        Ok(message)
    }

    /// Whether [`Self::read`] would return without waiting for a producer.
    pub async fn has_message_available(&self) -> Result<bool> {
        self.0.has_message_available().await
    }

    /// See [`Consumer::seek`].
    pub async fn seek(&self, id: MessageId) -> Result<()> {
        self.0.seek(id).await
    }

    /// See [`Consumer::seek_time`].
    pub async fn seek_time(&self, publish_time: u64) -> Result<()> {
        self.0.seek_time(publish_time).await
    }

    pub async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[must_use]
pub struct ReaderBuilder {
    client: Client,
    config: ConsumerConfig,
    start: Start,
}

impl ReaderBuilder {
    pub(super) fn new(client: &Client, topic: String) -> Self {
        let subscription = format!("reader-{:016x}", fastrand::u64(..));
        let config = ConsumerConfig { topics: vec![topic], subscription, ..ConsumerConfig::default() };
        Self { client: client.clone(), config, start: Start::after(MessageId::LATEST) }
    }

    /// Starts with this message. By default a reader gets only what is published after it was created.
    /// On a partitioned topic, `id` must be [`MessageId::EARLIEST`] or [`MessageId::LATEST`].
    pub fn start_at(self, id: MessageId) -> Self {
        Self { start: Start { id, inclusive: true }, ..self }
    }

    /// Starts with the message after this one.
    pub fn start_after(self, id: MessageId) -> Self {
        Self { start: Start::after(id), ..self }
    }

    /// Sets [`ConsumerConfig::name`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.config.name = Some(name.into());
        self
    }

    setters!(ConsumerConfig { schema: impl Into<Option<Schema>>, receiver_queue_size: u32, read_compacted: bool, existing_only: bool });

    pub async fn create(self) -> Result<Reader> {
        let consumer = Consumer::subscribe(self.client, self.config, Some(self.start)).await?;
        consumer.check_names_one_place(self.start.id)?;
        Ok(Reader(consumer))
    }
}
