//! The broker as a state machine: bytes and time in, bytes and commits out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::access::Access;
use super::connection::{Connection, ConsumerRef, Outbox};
use super::context::{Alarm, Context};
use super::discovery::Watcher;
use super::error::Result;
use super::housekeeping::Schedule;
use super::journal::Journal;
use super::log::Log;
use super::namespaces::{Namespace, Tenant};
use super::schemas::SchemaHistory;
use super::settings::Settings;
use super::stats::BrokerStats;
use super::topic::Topics;
use super::topic_admin::TopicConfig;
use crate::events::Interceptor;
use crate::processors::Chain;
use crate::storage::{Saved, Store};
use crate::wire::frame::Incoming;
use crate::wire::{self, Frame, TopicName};

/// The most that a client may send in one frame before it has said who it is.
const GREETING_LIMIT: usize = 64 * 1024;
/// The address of connections that have no socket.
pub(super) const IN_PROCESS: &str = "in-process";

/// Everything that the broker knows. Get at it through [`super::Broker::lock`] or [`super::Broker::change`].
pub struct State {
    pub(super) context: Context,
    pub(super) topics: Topics,
    pub(super) tenants: BTreeMap<String, Tenant>,
    pub(super) namespaces: BTreeMap<String, Namespace>,
    pub(super) topic_configs: BTreeMap<TopicName, TopicConfig>,
    pub(super) schemas: BTreeMap<TopicName, SchemaHistory>,
    /// By connection and the id that its client chose.
    pub(super) watchers: BTreeMap<(u64, u64), Watcher>,
    /// From `broker.conf`, and what an operator has put over that.
    pub(super) configured: Arc<Settings>,
    pub(super) overrides: BTreeMap<String, String>,
    pub(super) service_url: String,
    pub(super) service_url_tls: Option<String>,
    pub(super) access: Arc<Access>,
    pub(super) expiry_checked_ms: u64,
    pub(super) schedule: Schedule,
    /// Subscriptions that the frames being read gave a reason to dispatch.
    pub(super) stirred: Vec<(u64, Arc<str>)>,
}

/// What a [`State`] is made from, beside what is stored.
pub(super) struct Parts {
    pub settings: Arc<Settings>,
    pub interceptor: Arc<dyn Interceptor>,
    pub chain: Chain,
    pub service_url: String,
}

impl State {
    pub(super) fn new(parts: Parts, store: Store, saved: BTreeMap<Vec<u8>, Saved>, now_us: u64) -> Result<Self> {
        parts.settings.policies().validate()?;
        let context = Context {
            now_us,
            log: Log::new(store, parts.chain, parts.settings.cache_bytes()),
            settings: parts.settings.clone(),
            interceptor: parts.interceptor,
            connections: Default::default(),
            journal: Journal::default(),
            alarms: BTreeSet::new(),
            totals: BrokerStats { started_ms: now_us / 1000, ..BrokerStats::default() },
            last_id: 0,
            last_ledger: 0,
        };
        let mut state = Self {
            context,
            topics: Topics::default(),
            tenants: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            topic_configs: BTreeMap::new(),
            schemas: BTreeMap::new(),
            watchers: BTreeMap::new(),
            configured: parts.settings,
            overrides: BTreeMap::new(),
            service_url: parts.service_url,
            service_url_tls: None,
            access: Arc::default(),
            expiry_checked_ms: 0,
            schedule: Schedule::starting(now_us / 1000),
            stirred: Vec::new(),
        };
        state.restore(saved)?;
        if state.context.last_ledger == 0 {
            state.create_first_namespaces();
        }
        Ok(state)
    }

    /// A new connection's id, or `None` if there are too many.
    pub(super) fn connect(&mut self, address: String) -> Option<u64> {
        let limit = self.context.settings.broker_max_connections;
        let (all, is_full) = (&self.context.connections, |count: usize| limit > 0 && count >= limit as usize);
        let sockets = || all.values().filter(|connection| connection.address != IN_PROCESS).count();
        if address != IN_PROCESS && is_full(all.len()) && is_full(sockets()) {
            tracing::warn!("refused a connection from {address}: brokerMaxConnections is {limit}");
            return None;
        }
        let id = self.context.new_id();
        self.context
            .connections
            .insert(id, Connection { address, heard_ms: self.context.now_ms(), ..Connection::default() });
        Some(id)
    }

    pub(super) fn disconnect(&mut self, id: u64, reason: &str) {
        let Some(mut connection) = self.context.connections.remove(&id) else { return };
        connection.hang_up(reason);
        let reason = connection.hanging_up.as_deref().unwrap_or(reason);
        if let Some(info) = &connection.info {
            self.context.interceptor.connection_closed(self.context.now_us, info, reason);
        }
        for producer in connection.producers.values() {
            self.drop_producer(*producer, reason);
        }
        for consumer in connection.consumers.values() {
            self.drop_consumer(consumer, reason);
        }
        self.watchers.extract_if((id, 0)..=(id, u64::MAX), |_, _| true).for_each(drop);
        self.dispatch_stirred();
    }

    /// Handles whole frames and takes them off `bytes`; false if the connection is to end. Pending, with the
    /// rest left in `bytes`, while the connection must not be read from: `reader` is then woken for another try.
    pub(super) fn receive(&mut self, id: u64, bytes: &mut &[u8], reader: &Waker) -> Poll<bool> {
        let now_ms = self.context.now_ms();
        let message_limit = self.context.settings.max_message_size as usize + wire::FRAME_PADDING;
        let mut outcome = Poll::Ready(false);
        while let Some(connection) = self.context.connections.get_mut(&id).filter(|open| open.hanging_up.is_none()) {
            if self.context.journal.is_full() || connection.throttled_until_ms > now_ms || connection.is_clogged() {
                connection.reader = Some(reader.clone());
                if self.context.journal.is_full() {
                    self.context.journal.paused.push(id);
                }
                outcome = Poll::Pending;
                break;
            }
            // A greeting that comes byte by byte gets no more time.
            let mut limit = GREETING_LIMIT;
            if connection.info.is_some() {
                (connection.heard_ms, connection.pinged_ms, limit) = (now_ms, None, message_limit);
            }
            let handled = match Frame::take(bytes, limit) {
                Ok(Some(frame)) => self.handle(id, frame),
                Ok(None) => {
                    outcome = Poll::Ready(true);
                    break;
                }
                Err(error) => Err(error),
            };
            if let Err(error) = handled
                && let Some(connection) = self.context.connections.get_mut(&id)
            {
                tracing::warn!("closing the connection from {}: {error}", connection.address);
                connection.hang_up(error);
            }
        }
        self.dispatch_stirred();
        outcome
    }

    #[inline]
    fn handle(&mut self, connection: u64, frame: Frame<'_>) -> std::result::Result<(), wire::Error> {
        match frame.incoming()? {
            Incoming::Send(send) => self.publish(connection, &send, frame.entry),
            Incoming::Ack(ack) => self.ack(connection, &ack),
            Incoming::Other(command) => self.command(connection, *command),
            Incoming::Receipt(_) | Incoming::Delivery(_) => {
                Err(wire::Error::Unexpected("a command that only a broker sends"))
            }
        }
    }

    /// Swaps the connection's outbox with the emptied `sent`. False once nothing more will come.
    pub(super) fn take_output(&mut self, id: u64, sent: &mut Outbox, writer: &Waker) -> Poll<bool> {
        let Some(connection) = self.context.connections.get_mut(&id) else { return Poll::Ready(false) };
        if connection.outbox.size() == 0 {
            connection.outbox.writer = Some(writer.clone());
            return if connection.hanging_up.is_some() { Poll::Ready(false) } else { Poll::Pending };
        }
        if connection.is_clogged() {
            connection.wake_reader();
        }
        std::mem::swap(&mut connection.outbox, sent);
        for _ in 0..connection.starved.len() {
            let Some(connection) = self.context.connections.get_mut(&id).filter(|open| open.has_room()) else { break };
            if let Some(consumer) =
                connection.starved.pop_front().and_then(|consumer| connection.consumers.get(&consumer))
            {
                let consumer = consumer.clone();
                self.feed_starved(&consumer);
            }
        }
        Poll::Ready(true)
    }

    fn feed_starved(&mut self, consumer: &ConsumerRef) {
        if let Some(starved) =
            self.topics.subscription(consumer).and_then(|found| found.consumers.get_mut(&consumer.key))
        {
            starved.starved = false;
            self.dispatch(consumer.ledger, &consumer.subscription);
        }
    }

    /// Has a subscription dispatched once the frames in hand are all handled.
    pub(super) fn stir(&mut self, consumer: &ConsumerRef) {
        if self.stirred.last().is_none_or(|(ledger, name)| (*ledger, name) != (consumer.ledger, &consumer.subscription))
        {
            self.stirred.push((consumer.ledger, consumer.subscription.clone()));
        }
    }

    fn dispatch_stirred(&mut self) {
        while let Some((ledger, subscription)) = self.stirred.pop() {
            self.dispatch(ledger, &subscription);
        }
    }

    pub(super) fn dispatch(&mut self, ledger: u64, subscription: &str) {
        if let Some(topic) = self.topics.get(ledger) {
            topic.dispatch(subscription, &mut self.context);
        }
    }

    /// When [`Self::tick`] or [`Self::take_commit`] next has something to do.
    pub(super) fn due_ms(&self) -> u64 {
        let alarm = self.context.alarms.first().map(|(due_ms, _)| *due_ms);
        [alarm, self.context.journal.due_ms()].into_iter().flatten().fold(self.schedule.housekeeping_ms, u64::min)
    }

    /// Does what the time calls for. Only between commits: trimming relies on that.
    pub(super) fn tick(&mut self) {
        let now_ms = self.context.now_ms();
        if self.context.alarms.first().is_some_and(|(due_ms, _)| *due_ms <= now_ms) {
            let later = self.context.alarms.split_off(&(now_ms + 1, Alarm::Unthrottle { connection: 0 }));
            for (_, alarm) in std::mem::replace(&mut self.context.alarms, later) {
                self.ring(alarm);
            }
        }
        self.check_expiry();
        self.keep_house();
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Unthrottle { connection } => {
                _ = self.context.connections.entry(connection).and_modify(Connection::wake_reader)
            }
            Alarm::Dispatch { ledger, subscription } => self.dispatch(ledger, &subscription),
            Alarm::Compact { ledger } => {
                if let Some(topic) = self.topics.get(ledger) {
                    topic.compact_further(&mut self.context);
                }
            }
        }
    }
}
