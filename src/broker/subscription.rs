//! A subscription: its cursor, its consumers, and who holds which entry.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;

use super::commands::NO_REQUEST;
use super::context::{Alarm, Context};
use super::cursor::Cursor;
use super::error::{Error, Result};
use super::keys::{self, KeyRouter};
use super::log::{Log, Place};
use super::meter::Meter;
use super::rates::Allowance;
use super::saved::Key;
use super::topic::Facts;
use crate::events::interceptor::{ConsumerInfo, SubscriptionInfo};
use crate::storage::Tally;
use crate::wire::{Command, MessageId, ServerError, SubType, proto};

/// How long a reader's position waits for it to come back after a seek.
const READER_GRACE_MS: u64 = 60_000;

/// Orders consumers by priority level, the best first, and then by arrival.
pub(super) type ConsumerKey = (i32, u64);

pub(super) struct Consumer {
    pub info: Arc<ConsumerInfo>,
    pub client_id: u64,
    /// In messages. A batch may take it below zero.
    pub permits: i64,
    pub last_flow_ms: u64,
    pub epoch: Option<u64>,
    pub read_compacted: bool,
    pub key_meta: proto::KeySharedMeta,
    /// Shared and Key_Shared: the messages that it holds, and whether that is too many.
    pub unacked: u64,
    pub blocked: bool,
    /// Key_Shared: entries that wait for it to have room, with their hashes.
    pub queue: BTreeMap<u64, u16>,
    /// It is in its connection's list of starved consumers.
    pub starved: bool,
    pub told_of_end: bool,
    pub dispatched: Meter,
    pub acked: Meter,
    pub redelivered: Meter,
}

/// Who has been sent a range of entries and has not acked it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder {
    pub consumer: ConsumerKey,
    pub messages_each: u32,
    /// Zero unless Key_Shared.
    pub hash: u16,
}

pub(super) struct Subscription {
    pub info: Arc<SubscriptionInfo>,
    pub ledger: u64,
    pub cursor: Cursor,
    pub properties: BTreeMap<String, String>,
    pub sub_type: Option<SubType>,
    pub consumers: BTreeMap<ConsumerKey, Consumer>,
    /// Dispatch has not looked at this entry or any after it.
    pub read: u64,
    pub read_error: Option<String>,
    /// A reader with no consumer is kept until then.
    pub kept_until_ms: u64,
    /// Since when it has had no consumer, as housekeeping saw it.
    pub unused_since_ms: Option<u64>,
    pub allowance: Allowance,
    oldest: Option<Place>,

    /// Exclusive and Failover: all between the cursor and `read` is held by this consumer.
    pub active: Option<ConsumerKey>,
    /// Failover: when the active consumer takes over.
    pub activation_ms: Option<u64>,

    /// Shared and Key_Shared: each unacked entry before `read` is in exactly one of these three, or waits in `keys`.
    pub pending: RangeMap<u64, Holder>,
    pub replay: RangeSet<u64>,
    pub delayed: BTreeSet<(u64, u64)>,
    pub keys: KeyRouter,
    pub redeliveries: RangeMap<u64, u32>,
    /// In messages, and for every type.
    pub unacked: u64,
    pub blocked: bool,
    /// For a consumer, and for all together. Zero is none.
    pub unacked_limits: (u64, u64),
    pub last_served: ConsumerKey,
    /// By uuid, for the messages whose last chunk is still to come.
    pub chunk_owners: FxHashMap<Vec<u8>, ConsumerKey>,

    pub dispatched: Meter,
    pub acked: Meter,
    pub redelivered: Meter,
    pub expired: Meter,
}

/// Blocking starts at the limit and lifts at half of it.
pub(super) fn is_blocked(was_blocked: bool, unacked: u64, limit: u64) -> bool {
    limit > 0 && (unacked >= limit || (was_blocked && unacked > limit / 2))
}

impl Consumer {
    fn unregister(&self, reason: &str, context: &mut Context) {
        context.interceptor.consumer_closed(context.now_us, &self.info, reason);
        if let Some(connection) = context.connections.get_mut(&self.info.connection.id) {
            connection.consumers.remove(&self.client_id);
        }
    }
}

impl Subscription {
    pub fn new(
        topic: &Facts,
        name: Arc<str>,
        durable: bool,
        cursor: Cursor,
        properties: BTreeMap<String, String>,
    ) -> Self {
        Self {
            info: Arc::new(SubscriptionInfo { name, topic: topic.name.clone(), durable }),
            ledger: topic.ledger,
            read: cursor.first_unacked(),
            cursor,
            properties,
            sub_type: None,
            consumers: BTreeMap::new(),
            read_error: None,
            kept_until_ms: 0,
            unused_since_ms: None,
            allowance: Allowance::default(),
            oldest: None,
            active: None,
            activation_ms: None,
            pending: RangeMap::new(),
            replay: RangeSet::new(),
            delayed: BTreeSet::new(),
            keys: KeyRouter::default(),
            redeliveries: RangeMap::new(),
            unacked: 0,
            blocked: false,
            unacked_limits: (0, 0),
            last_served: (0, 0),
            chunk_owners: FxHashMap::default(),
            dispatched: Meter::default(),
            acked: Meter::default(),
            redelivered: Meter::default(),
            expired: Meter::default(),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.sub_type, Some(SubType::Shared | SubType::KeyShared))
    }

    pub fn key(&self) -> Key {
        Key::Cursor(self.ledger, self.info.name.clone())
    }

    /// Saves the whole of it, or that it is gone.
    pub fn save(&self, context: &mut Context) {
        if self.info.durable {
            context.journal.touch(self.key());
        }
    }

    pub fn dispatch_at(&self, due_ms: u64, context: &mut Context) {
        context.alarms.insert((due_ms, Alarm::Dispatch { ledger: self.ledger, subscription: self.info.name.clone() }));
    }

    /// From where dispatch will soon read entries, if it has consumers.
    pub fn wanted_from(&self) -> Option<u64> {
        let is_reading_back = self.keys.waiting() > 0 || !self.delayed.is_empty();
        (!self.consumers.is_empty()).then_some(if is_reading_back { 0 } else { self.read })
    }

    pub fn oldest_unacked(&mut self, log: &mut Log) -> Option<Place> {
        let entry = self.cursor.first_unacked().max(log.store.extent(self.ledger).start.entries);
        log.place(self.ledger, entry, &mut self.oldest)
    }

    /// Of entries that are all unacked.
    pub fn unacked_messages(&self, entries: Range<u64>, log: &mut Log) -> u64 {
        log.messages_in(self.ledger, entries.clone()).saturating_sub(self.cursor.partly_acked(entries))
    }

    pub fn check_may_join(&self, sub_type: SubType, key_meta: &proto::KeySharedMeta) -> Result<()> {
        let busy = |reason: String| Err(Error::wire(ServerError::ConsumerBusy, reason));
        let mode = |meta: &proto::KeySharedMeta| (meta.mode, meta.allow_out_of_order_delivery());
        match self.consumers.values().next() {
            Some(other) if other.info.sub_type != sub_type => busy(format!(
                "Subscription is of different type: its consumers are {:?}, and this one is {sub_type:?}",
                other.info.sub_type
            )),
            Some(_) if sub_type == SubType::Exclusive => busy("Exclusive consumer is already connected".into()),
            Some(other) if sub_type == SubType::KeyShared && mode(&other.key_meta) != mode(key_meta) => {
                busy("Subscription is of different key_shared mode or allowOutOfOrderDelivery".into())
            }
            _ if sub_type == SubType::KeyShared => self.keys.check(key_meta),
            _ => Ok(()),
        }
    }

    pub fn join(&mut self, consumer: Consumer, context: &mut Context) -> ConsumerKey {
        let key = (consumer.info.priority_level, consumer.info.id);
        self.sub_type = Some(consumer.info.sub_type);
        (self.kept_until_ms, self.unused_since_ms) = (0, None);
        context.interceptor.consumer_created(context.now_us, &consumer.info);
        self.consumers.insert(key, consumer);
        match self.sub_type {
            Some(SubType::KeyShared) => self.keys.join(key, &mut self.consumers),
            Some(SubType::Exclusive) => self.active = Some(key),
            Some(SubType::Failover) => {
                self.elect(context);
                if self.activation_ms.is_none() || self.active != Some(key) {
                    self.announce_active(key, context);
                }
            }
            _ => {}
        }
        key
    }

    pub fn leave(&mut self, key: ConsumerKey, reason: &str, context: &mut Context) {
        if self.consumers.len() > 1 && self.consumers.get(&key).is_some_and(|consumer| consumer.unacked > 0) {
            self.requeue(key, 0..u64::MAX);
        }
        let Some(consumer) = self.consumers.remove(&key) else { return };
        consumer.unregister(reason, context);
        self.chunk_owners.retain(|_, owner| *owner != key);
        match self.sub_type {
            _ if self.consumers.is_empty() => self.forget_deliveries(),
            Some(SubType::KeyShared) => self.keys.leave(key, consumer.queue, &mut self.consumers),
            Some(SubType::Failover) => self.elect(context),
            _ => {}
        }
    }

    /// Tells every consumer's client to reconnect.
    pub fn close_consumers(&mut self, reason: &str, context: &mut Context) {
        self.forget_deliveries();
        for consumer in std::mem::take(&mut self.consumers).into_values() {
            consumer.unregister(reason, context);
            let close = proto::CloseConsumer { consumer_id: consumer.client_id, request_id: NO_REQUEST };
            context.journal.reply(consumer.info.connection.id, Command::CloseConsumer(close));
        }
    }

    /// Dispatch starts again from the oldest unacked entry. Returns where it had come to.
    pub fn rewind(&mut self) -> u64 {
        self.unacked = 0;
        std::mem::replace(&mut self.read, self.cursor.first_unacked())
    }

    fn forget_deliveries(&mut self) {
        self.rewind();
        self.chunk_owners.clear();
        (self.active, self.activation_ms, self.read_error) = (None, None, None);
        (self.pending, self.replay, self.delayed, self.keys, self.redeliveries) = Default::default();
        self.blocked = false;
    }

    /// Makes `entry` the next to be delivered and forgets every ack. `unacked` picks messages within it.
    pub fn move_to(&mut self, entry: u64, unacked: &[i64], context: &mut Context) {
        self.close_consumers("the cursor was moved", context);
        let id = |entry| MessageId::new(self.ledger as i64, entry as i64);
        context.interceptor.cursor_moved(context.now_us, &self.info, id(self.cursor.first_unacked()), id(entry));
        self.cursor = Cursor::after(Tally { entries: entry, ..context.log.before(self.ledger, entry) });
        if !unacked.is_empty() && context.log.store.extent(self.ledger).entries().contains(&entry) {
            self.ack_in_batch(entry, unacked, &mut Vec::new(), &mut context.log);
        }
        self.forget_deliveries();
        self.kept_until_ms = context.now_ms() + READER_GRACE_MS;
        self.save(context);
    }

    /// Picks Failover's active consumer as Pulsar does, so that the same names give the same choice.
    fn elect(&mut self, context: &mut Context) {
        let best = self.consumers.keys().next().map(|(level, _)| *level);
        let candidates = self.consumers.iter().take_while(|((level, _), _)| Some(*level) == best);
        let mut candidates: Vec<_> = candidates.map(|(key, consumer)| (&*consumer.info.name, *key)).collect();
        candidates.sort_unstable();
        let elected = match self.info.topic.partition_index() {
            Some(partition) => Some(candidates[partition as usize % candidates.len()].1),
            None => keys::failover_choice(&candidates, self.info.topic.as_str()),
        };
        if std::mem::replace(&mut self.active, elected) != elected && self.activation_ms.is_none() {
            // The wait lets the last consumer's acks arrive, so that less is delivered twice.
            let wait_ms = context.settings.active_consumer_failover_delay_time_millis;
            let due_ms = context.now_ms() + if self.info.topic.is_persistent() { wait_ms.into() } else { 0 };
            self.activation_ms = Some(due_ms);
            self.dispatch_at(due_ms, context);
        }
    }

    pub fn activate_if_due(&mut self, context: &mut Context) {
        if self.activation_ms.take_if(|due_ms| *due_ms <= context.now_ms()).is_some() {
            self.rewind();
            self.consumers.keys().for_each(|key| self.announce_active(*key, context));
        }
    }

    fn announce_active(&self, key: ConsumerKey, context: &mut Context) {
        let Consumer { info, client_id, .. } = &self.consumers[&key];
        if info.connection.protocol_version >= 12 {
            let change =
                proto::ActiveConsumerChange { consumer_id: *client_id, is_active: Some(self.active == Some(key)) };
            context.send(info.connection.id, &Command::ActiveConsumerChange(change));
        }
    }
}
