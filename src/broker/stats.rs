//! What the broker's state looks like from outside. Looking changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::context::Context;
use super::cursor::Books;
use super::error::{Error, Result};
use super::meter::{Traffic, Waits};
use super::state::State;
use super::subscription::{Consumer, Subscription};
use super::topic::Topic;
use crate::events::interceptor::{ConnectionInfo, ConsumerInfo, ProducerInfo, SubscriptionInfo};
use crate::storage::{Extent, Tally};
use crate::wire::{SubType, TopicName};

/// The most acked ranges that a subscription's stats list.
const LISTED_RANGES: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct BrokerStats {
    pub started_ms: u64,
    pub topics: usize,
    pub connections: usize,
    /// Of the log's segments, spare ones included.
    pub disk_used_bytes: u64,
    pub disk_free_bytes: u64,
    /// Sends are being refused.
    pub disk_full: bool,
    /// One for each write and sync of the log.
    pub syncs: Waits,
    /// One for each entry, from its send being read to its receipt being written.
    pub receipts: Waits,
}

#[derive(Debug, Clone)]
pub struct ConnectionStats {
    pub info: Arc<ConnectionInfo>,
    pub producers: usize,
    pub consumers: usize,
    /// Bytes that wait for the client to read.
    pub unsent_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct TopicStats {
    pub name: TopicName,
    pub ledger: i64,
    pub created_ms: u64,
    /// `stored.entries()` are the entry ids that can be read; `stored.size()` is how much that is.
    pub stored: Extent,
    pub published: Traffic,
    pub dispatched: Traffic,
    pub terminated: bool,
    pub deduplication: bool,
    pub epoch: Option<u64>,
    /// The entry id before which the topic is compacted, and the size of the result.
    pub compacted: Option<(u64, Tally)>,
    pub producers: Vec<ProducerStats>,
    pub waiting_producers: usize,
    pub subscriptions: Vec<SubscriptionStats>,
}

#[derive(Debug, Clone)]
pub struct ProducerStats {
    pub info: Arc<ProducerInfo>,
    /// The id that the client chose.
    pub producer_id: u64,
    pub published: Traffic,
}

#[derive(Debug, Clone)]
pub struct SubscriptionStats {
    pub info: Arc<SubscriptionInfo>,
    /// That of its latest consumers; `None` if it has had none since the broker started.
    pub sub_type: Option<SubType>,
    pub properties: BTreeMap<String, String>,
    /// Entries and messages not yet acked. The bytes are those from the oldest of them to the topic's end.
    pub backlog: Tally,
    pub books: Books,
    /// Entries that wait for their delivery time.
    pub delayed: u64,
    /// Messages delivered and not yet acked.
    pub unacked: u64,
    pub blocked_on_unacked: bool,
    /// All entries before this are acked.
    pub first_unacked: u64,
    /// How many messages of that entry are acked by batch index.
    pub acked_in_first: u32,
    /// When that entry was stored, if there is a backlog.
    pub oldest_unacked_ms: Option<u64>,
    /// The next entry that was never dispatched.
    pub read_position: u64,
    /// How many ranges of acked entries lie past `first_unacked`, and the first thousand of them.
    pub acked_range_count: usize,
    pub acked_ranges: Vec<Range<u64>>,
    pub dispatched: Traffic,
    /// Its `total.entries` counts ack commands.
    pub acked: Traffic,
    pub redelivered: Traffic,
    pub expired: Traffic,
    /// The unacked entry redelivered most often, and how often.
    pub most_redelivered: Option<(u64, u32)>,
    /// Exclusive and Failover.
    pub active_consumer: Option<Arc<ConsumerInfo>>,
    /// Key_Shared: entries whose hash is in no consumer's ranges.
    pub unowned_entries: u64,
    /// Why dispatch has stopped, if an entry cannot be read.
    pub read_error: Option<String>,
    pub consumers: Vec<ConsumerStats>,
}

#[derive(Debug, Clone)]
pub struct ConsumerStats {
    pub info: Arc<ConsumerInfo>,
    pub permits: i64,
    /// When it last granted permits; zero if it never has.
    pub last_flow_ms: u64,
    pub unacked: u64,
    pub blocked_on_unacked: bool,
    pub dispatched: Traffic,
    /// Its `total.entries` counts ack commands.
    pub acked: Traffic,
    pub redelivered: Traffic,
    /// The oldest entry that it holds unacked.
    pub oldest_unacked: Option<u64>,
    /// Key_Shared: entries for this consumer that wait for it to have room.
    pub queued_entries: u64,
    /// Key_Shared: entries for others that wait until this consumer acks an earlier one with their key.
    pub blocking_entries: u64,
}

impl State {
    pub fn broker_stats(&self) -> BrokerStats {
        let (topics, connections) = (self.topics.len(), self.context.connections.len());
        BrokerStats { topics, connections, ..self.context.totals.clone() }
    }

    /// The connections that have said who they are.
    pub fn connection_stats(&self) -> Vec<ConnectionStats> {
        let stats = self.context.connections.values().filter_map(|connection| {
            Some(ConnectionStats {
                info: connection.info.clone()?,
                producers: connection.producers.len(),
                consumers: connection.consumers.len(),
                unsent_bytes: connection.outbox.size(),
            })
        });
        let mut stats: Vec<_> = stats.collect();
        stats.sort_by_key(|connection| connection.info.id);
        stats
    }

    pub fn topic_stats(&mut self, name: &TopicName) -> Result<TopicStats> {
        Ok(self.topics.named(name).ok_or_else(|| Error::no_topic(name))?.stats(&mut self.context))
    }

    /// Up to `limit` topics in name order, starting after `after`. See [`super::Broker::all_topic_stats`].
    pub fn topic_stats_after(&mut self, after: Option<&TopicName>, limit: usize) -> Vec<TopicStats> {
        let ledgers: Vec<_> = self.topics.ledgers_after(after).take(limit).collect();
        ledgers.into_iter().filter_map(|ledger| Some(self.topics.get(ledger)?.stats(&mut self.context))).collect()
    }
}

impl Topic {
    fn stats(&mut self, context: &mut Context) -> TopicStats {
        let now = context.now_ms();
        let producers = self.producers.values().map(|producer| ProducerStats {
            info: producer.info.clone(),
            producer_id: producer.client_id,
            published: producer.published.read(now),
        });
        let mut producers: Vec<_> = producers.collect();
        producers.sort_by_key(|producer| producer.info.id);
        TopicStats {
            name: self.facts.name.clone(),
            ledger: self.facts.ledger as i64,
            created_ms: self.facts.created_ms,
            stored: context.log.store.extent(self.facts.ledger),
            published: self.published.read(now),
            dispatched: self.dispatched.read(now),
            terminated: self.facts.terminated,
            deduplication: self.policies.deduplication == Some(true),
            epoch: self.facts.epoch,
            compacted: self.facts.compacted.map(|view| (view.horizon, context.log.store.extent(view.stream).size())),
            producers,
            waiting_producers: self.waiting_producers.len(),
            subscriptions: self.subscriptions.values_mut().map(|subscription| subscription.stats(context)).collect(),
        }
    }
}

impl Subscription {
    pub(super) fn stats(&mut self, context: &mut Context) -> SubscriptionStats {
        let now = context.now_ms();
        let oldest = self.oldest_unacked(&mut context.log);
        let end = context.log.store.extent(self.ledger).end;
        let books = self.cursor.books(end);
        let backlog = Tally {
            entries: self.cursor.backlog_entries(end),
            messages: books.pending,
            bytes: oldest.map_or(0, |oldest| end.bytes - oldest.bytes_before),
        };
        let mut consumers: Vec<_> = self.consumers.values().map(|consumer| consumer.stats(now)).collect();
        let index: BTreeMap<_, _> = self.consumers.keys().zip(0..).collect();
        let mut holding = self.consumers.values().filter(|consumer| consumer.unacked > 0).count();
        for (entries, holder) in self.pending.iter() {
            if holding == 0 {
                break;
            }
            if let none @ None = &mut consumers[index[&holder.consumer]].oldest_unacked {
                (*none, holding) = (Some(entries.start), holding - 1);
            }
        }
        for (holder, entries) in self.keys.blocked() {
            consumers[index[&holder]].blocking_entries += entries as u64;
        }
        let unacked = self.unacked;
        if let Some(active) = self.active.map(|active| &mut consumers[index[&active]]) {
            (active.unacked, active.oldest_unacked) =
                (unacked, Some(self.cursor.first_unacked()).filter(|_| unacked > 0));
        }
        let acked_ranges = self.cursor.acked_ranges();
        SubscriptionStats {
            info: self.info.clone(),
            sub_type: self.sub_type,
            properties: self.properties.clone(),
            backlog,
            books,
            delayed: self.delayed.len() as u64,
            unacked,
            blocked_on_unacked: self.blocked,
            first_unacked: self.cursor.first_unacked(),
            acked_in_first: self.cursor.partial(self.cursor.first_unacked()).map_or(0, |batch| batch.acked),
            oldest_unacked_ms: oldest.map(|oldest| oldest.stored_ms),
            read_position: self.read.max(self.cursor.first_unacked()),
            acked_range_count: self.cursor.acked_range_count(),
            acked_ranges: acked_ranges.take(LISTED_RANGES).collect(),
            dispatched: self.dispatched.read(now),
            acked: self.acked.read(now),
            redelivered: self.redelivered.read(now),
            expired: self.expired.read(now),
            most_redelivered: self
                .redeliveries
                .iter()
                .map(|(entries, count)| (entries.start, *count))
                .max_by_key(|most| most.1),
            active_consumer: self.active.map(|active| self.consumers[&active].info.clone()),
            unowned_entries: self.keys.unowned() as u64,
            read_error: self.read_error.clone(),
            consumers,
        }
    }
}

impl Consumer {
    fn stats(&self, now_ms: u64) -> ConsumerStats {
        ConsumerStats {
            info: self.info.clone(),
            permits: self.permits,
            last_flow_ms: self.last_flow_ms,
            unacked: self.unacked,
            blocked_on_unacked: self.blocked,
            dispatched: self.dispatched.read(now_ms),
            acked: self.acked.read(now_ms),
            redelivered: self.redelivered.read(now_ms),
            oldest_unacked: None,
            queued_entries: self.queue.len() as u64,
            blocking_entries: 0,
        }
    }
}
