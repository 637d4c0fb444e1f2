//! Producers. A send goes from the caller's task straight into the connection's buffer, under one lock.

mod batcher;
mod config;
mod encoder;
mod group;
mod handover;
mod link;
mod outgoing;
mod partition;
mod pending;
mod state;

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cluster::Cluster;
use super::session::{Tasks, for_each_topic, run_timer, until};
use super::{Error, Result};
use crate::wire::{MessageId, TopicName};
pub use config::{Batching, ProducerBuilder, ProducerConfig, Routing};
pub use group::SendGroup;
pub use handover::Unconfirmed;
use link::Link;
pub use outgoing::Outgoing;
use partition::Now;
use state::State;

/// How long [`Producer::abandon`] waits for the broker's last receipts.
const LAST_RECEIPTS: Duration = Duration::from_secs(1);

/// Sends to one topic, or to all of its partitions. Clones share one queue.
///
/// [`Self::send`] waits for each receipt. For speed, enqueue many messages and wait once:
///
/// ```no_run
/// use parkes::client::{Client, CompressionType, Outgoing, SendGroup};
///
/// # async fn run(client: Client) -> parkes::client::Result<()> {
/// let producer = client.producer("scores").compression(CompressionType::Lz4).create().await?;
/// let mut group = SendGroup::new();
/// for score in 0..10_000 {
///     producer.enqueue(&mut group, Outgoing::new(score.to_string().as_bytes())).await?;
/// }
/// group.confirmed().await?;
/// producer.close().await
/// # }
/// ```
///
/// Dropping the last clone closes the producer in the background.
#[derive(Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    _close_on_drop: Arc<DropGuard>,
}

struct Shared {
    topic: TopicName,
    config: ProducerConfig,
    state: Mutex<State>,
    /// Wakes its waiters whenever sends settle.
    progress: Notify,
    rearm: Notify,
    tasks: Tasks,
}

impl Producer {
    pub(super) async fn create(cluster: Arc<Cluster>, topic: TopicName, config: ProducerConfig) -> Result<Self> {
        let partitions = cluster.expand(&topic).await?;
        let refresh = config.partition_refresh.filter(|_| partitions[0] != topic);
        let mut state = State::default();
        (state.ready, state.turn) = (partitions.len() as u32, fastrand::u32(..partitions.len() as u32));
        let (state, tasks) = (Mutex::new(state), Tasks::new(cluster));
        let shared = Arc::new(Shared { topic, config, state, progress: Notify::new(), rearm: Notify::new(), tasks });

        let dropped = CancellationToken::new();
        let producer = Self { shared: Arc::clone(&shared), _close_on_drop: Arc::new(dropped.clone().drop_guard()) };
        tokio::spawn(Arc::clone(&shared).run(dropped));
        for_each_topic(partitions.into_iter().map(|topic| shared.tasks.open(Link::add(&shared, topic))).collect())
            .await?;
        if let Some(interval) = refresh {
            shared.tasks.spawn(Arc::clone(&shared).follow_partitions(interval));
        }
        Ok(producer)
    }

    /// Sends a message at once, and waits until the broker has stored it.
    pub async fn send(&self, message: Outgoing<'_>) -> Result<MessageId> {
        let mut group = SendGroup::new();
        self.enqueue(&mut group, message).await?;
        self.send_batches();
        group.confirmed().await?;
        group.results().swap_remove(0)
    }

    /// Queues a message as the next of `group`, waiting only for room. After an error, or if the call is
    /// cancelled, the message is neither queued nor in the group.
    pub async fn enqueue(&self, group: &mut SendGroup, message: Outgoing<'_>) -> Result<()> {
        self.enqueue_all(group, iter::once(message)).await
    }

    /// Like [`Self::enqueue`] for each message, but cheaper. [`SendGroup::len`] tells how far it got.
    /// The iterator runs under the producer's lock, so it must not call the producer.
    pub async fn enqueue_all<'a>(
        &self,
        group: &mut SendGroup,
        messages: impl IntoIterator<Item = Outgoing<'a>>,
    ) -> Result<()> {
        let shared = &*self.shared;
        let mut messages = messages.into_iter().peekable();
        until(&shared.progress, || {
            let (mut state, now) = (shared.state.lock(), Now::read());
            let outcome = loop {
                let Some(message) = messages.peek() else { break Some(Ok(())) };
                if state.ended.is_none() && !state.has_room(&shared.config, message) {
                    // No receipt will make room for a batch that is only waiting to fill.
                    state.seal(now, |partition| partition.pending.oldest().is_none());
                    break (!shared.config.block_if_queue_full).then_some(Err(Error::QueueFull));
                }
                if let Err(error) = state.push(&shared.config, message, group.next_place(), now) {
                    break Some(Err(error));
                }
                group.count_one();
                messages.next();
            };
            state.commit(&shared.rearm);
            outcome
        })
        .await
    }

    /// Sends the open batches without waiting for their delay.
    pub fn send_batches(&self) {
        self.shared.send_batches();
    }

    /// Sends the open batches, and waits until all that was queued has settled. Fails if a send fails meanwhile.
    pub async fn flush(&self) -> Result<()> {
        self.shared.flush().await
    }

    /// Flushes, for at most the operation timeout, and then closes the producer.
    pub async fn close(&self) -> Result<()> {
        self.shared.close().await
    }

    /// Closes the producer without draining it, and returns the sends that have no answer. The broker may have
    /// stored some of them; it discards those if it deduplicates and the adopting producer has the same name.
    pub async fn abandon(&self) -> Unconfirmed {
        let shared = &self.shared;
        shared.state.lock().ended.get_or_insert(Error::Closed);
        _ = time::timeout(LAST_RECEIPTS, shared.tasks.stop()).await;
        let mut state = shared.state.lock();
        let unconfirmed = Unconfirmed::take(&mut state.partitions, Now::read());
        state.fail(Error::Closed, Now::read());
        shared.progress.notify_waiters();
        unconfirmed
    }

    /// Queues another producer's sends, encoded with this one's settings, even past its queue limits.
    /// Each keeps its partition, its sequence id and its place in its group.
    pub fn adopt(&self, unconfirmed: Unconfirmed) {
        let mut state = self.shared.state.lock();
        unconfirmed.push_into(&mut state, &self.shared.config, Now::read());
        state.commit(&self.shared.rearm);
    }

    pub fn topic(&self) -> &TopicName {
        &self.shared.topic
    }

    /// The name that was set, or the one that the first partition's broker made up.
    pub fn name(&self) -> String {
        self.shared.state.lock().partitions[0].encoder.producer_name().into()
    }

    /// 1 for a topic that is not partitioned.
    pub fn partition_count(&self) -> u32 {
        self.shared.state.lock().ready
    }

    /// The partition that `message` would go to. For a keyless message this uses up a turn.
    pub fn route(&self, message: &Outgoing<'_>) -> u32 {
        self.shared.state.lock().route(&self.shared.config, message, Now::read())
    }

    /// The highest sequence id known to be stored on a partition. With deduplication on, the broker remembers it
    /// from earlier producers of this name.
    pub fn last_sequence_id(&self, partition: u32) -> Option<u64> {
        self.shared.state.lock().partitions.get(partition as usize)?.stored.try_into().ok()
    }
}

impl Shared {
    async fn run(self: Arc<Self>, dropped: CancellationToken) {
        let timer = run_timer(&self.rearm, |_| {
            let next = self.state.lock().tick(Now::read());
            self.progress.notify_waiters();
            next
        });
        dropped.run_until_cancelled(timer).await;
        if let Err(error) = self.close().await {
            tracing::warn!(topic = %self.topic, %error, "a dropped producer could not send all it had");
        }
    }

    async fn follow_partitions(self: Arc<Self>, interval: Duration) {
        loop {
            time::sleep(interval).await;
            let known = self.state.lock().ready;
            for index in known..self.tasks.cluster.partitions(&self.topic).await.unwrap_or(known) {
                let opened = self.tasks.open(Link::add(&self, self.topic.partition(index))).await;
                let mut state = self.state.lock();
                if let Err(error) = opened {
                    tracing::warn!(topic = %self.topic, %error, "cannot use a new partition yet");
                    state.partitions.pop();
                    break;
                }
                state.ready += 1;
            }
        }
    }

    fn send_batches(&self) {
        if self.config.batching.is_some() {
            let mut state = self.state.lock();
            state.seal(Now::read(), |_| true);
            state.commit(&self.rearm);
        }
    }

    async fn flush(&self) -> Result<()> {
        let (accepted, failures) = {
            let state = self.state.lock();
            (state.partitions.iter().map(|partition| partition.accepted).collect::<Vec<_>>(), state.settled.failures)
        };
        self.send_batches();
        until(&self.progress, || {
            let state = self.state.lock();
            let settled =
                iter::zip(&state.partitions, &accepted).all(|(partition, all)| partition.pending.settled >= *all);
            settled.then(|| {
                state.settled.last_error.clone().filter(|_| state.settled.failures > failures).map_or(Ok(()), Err)
            })
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        self.state.lock().ended.get_or_insert(Error::Closed);
        let flushed = self.tasks.cluster.in_time(self.flush()).await;
        self.state.lock().fail(Error::Closed, Now::read());
        self.progress.notify_waiters();
        self.tasks.stop().await;
        flushed
    }
}
