//! What the broker does by the clock: keep-alive, expiry, quotas, retention and checkpoints.

use super::context::Context;
use super::error::Result;
use super::saved::Key;
use super::state::State;
use super::stats::BrokerStats;
use super::topic::Topic;
use crate::storage::Checkpointed;
use crate::wire::{Command, TopicName, proto};

pub(super) const DISK_FULL: &str =
    "The broker's disk is full: sends are refused until consumers catch up or space is freed";
/// Kept free for acks, checkpoints and moves, without which a full disk could never drain.
const DISK_RESERVE_BYTES: u64 = 64 * 1024 * 1024;
const INTERVAL_MS: u64 = 1000;
/// How long an unused non-persistent topic, or the id of a closed producer, is remembered.
const REMEMBERED_MS: u64 = 60_000;

pub(super) struct Schedule {
    pub housekeeping_ms: u64,
    slow_checks_ms: u64,
    /// That an operator asked for.
    pub trims: Vec<TopicName>,
}

impl Schedule {
    pub fn starting(now_ms: u64) -> Self {
        Self { housekeeping_ms: now_ms + INTERVAL_MS, slow_checks_ms: now_ms, trims: Vec::new() }
    }
}

impl BrokerStats {
    pub(super) fn set_free_bytes(&mut self, free_bytes: u64) {
        (self.disk_free_bytes, self.disk_full) = (free_bytes, free_bytes < DISK_RESERVE_BYTES);
    }
}

impl State {
    pub(super) fn keep_house(&mut self) {
        self.apply_requested_trims();
        if self.context.log.store.checkpoint_is_due() && !self.context.journal.is_checkpointing() {
            self.apply_retention();
            self.context.journal.request_checkpoint();
        }
        let now_ms = self.context.now_ms();
        // Also when the clock has been set back.
        if (now_ms + 1..=now_ms + INTERVAL_MS).contains(&self.schedule.housekeeping_ms) {
            return;
        }
        self.schedule.housekeeping_ms = now_ms + INTERVAL_MS;
        let quota_interval_ms = u64::from(self.context.settings.backlog_quota_check_interval_in_seconds) * 1000;
        let slow_checks = now_ms.abs_diff(self.schedule.slow_checks_ms) >= quota_interval_ms;
        if slow_checks {
            self.schedule.slow_checks_ms = now_ms;
        }
        let mut unused = Vec::new();
        for topic in self.topics.iter_mut() {
            if let Err(error) = topic.keep_house(slow_checks, &mut self.context) {
                tracing::error!("{}: {error}", topic.facts.name);
            }
            if !topic.facts.name.is_persistent()
                && topic.facts.partition.is_none()
                && topic.used_ms + REMEMBERED_MS < now_ms
            {
                unused.push(topic.facts.name.clone());
            }
        }
        self.remove_topics(&unused);
        self.check_connections();
        self.context.log.cache.age();
        self.apply_retention();
        self.context.journal.settle();
        self.checkpoint_if_stale();
    }

    fn check_connections(&mut self) {
        let (now_ms, interval_ms) =
            (self.context.now_ms(), u64::from(self.context.settings.keep_alive_interval_seconds) * 1000);
        let mut dead = Vec::new();
        for (id, connection) in &mut self.context.connections {
            connection.closed_producers.retain(|_, closed_ms| *closed_ms + REMEMBERED_MS > now_ms);
            let quiet_since_ms = connection.pinged_ms.unwrap_or(connection.heard_ms).max(connection.throttled_until_ms);
            if interval_ms == 0 || quiet_since_ms + interval_ms > now_ms {
                continue;
            }
            if connection.info.is_none() || connection.pinged_ms.replace(now_ms).is_some() {
                dead.push(*id);
            } else {
                connection.outbox.send(&Command::Ping(proto::Ping {}));
            }
        }
        dead.into_iter().for_each(|id| self.disconnect(id, "it did not answer the keep-alive"));
    }

    pub(super) fn checkpointed(&mut self, checkpointed: &Checkpointed) {
        self.context.log.store.checkpointed(checkpointed);
        self.context.journal.checkpoint_finished(self.context.now_ms());
    }

    pub(super) fn set_disk_usage(&mut self, (used_bytes, free_bytes): (u64, u64)) {
        self.context.totals.disk_used_bytes = used_bytes;
        self.context.totals.set_free_bytes(free_bytes);
    }
}

impl Topic {
    fn keep_house(&mut self, slow_checks: bool, context: &mut Context) -> Result<()> {
        let now_ms = context.now_ms();
        self.subscriptions.retain(|_, subscription| !subscription.is_unused_reader(now_ms));
        if !(self.producers.is_empty() && self.subscriptions.is_empty()) {
            self.used_ms = now_ms;
        }
        if slow_checks {
            self.forget_idle_producer_names(context);
            self.enforce_backlog_quotas(context)?;
        }
        self.delete_expired_subscriptions(context);
        self.expire(context)?;
        self.compact_if_due(slow_checks, context)
    }

    fn delete_expired_subscriptions(&mut self, context: &mut Context) {
        let (now_ms, limit_ms) =
            (context.now_ms(), self.policies.subscription_expiry_minutes.map_or(0, u64::from) * 60_000);
        let mut expired = Vec::new();
        for (name, unused) in self.subscriptions.iter_mut().filter(|(_, found)| found.consumers.is_empty()) {
            if *unused.unused_since_ms.get_or_insert(now_ms) + limit_ms <= now_ms && limit_ms > 0 {
                expired.push(name.clone());
            }
        }
        expired.iter().for_each(|name| self.remove_subscription(name, context));
    }

    fn forget_idle_producer_names(&mut self, context: &mut Context) {
        let idle_ms = u64::from(context.settings.broker_deduplication_producer_inactivity_timeout_minutes) * 60_000;
        let connected = |name: &str| self.producers.values().any(|producer| *producer.info.name == *name);
        if self.marks.forget(|name, used_ms| used_ms + idle_ms < context.now_ms() && !connected(name))
            && self.facts.name.is_persistent()
        {
            context.journal.touch(Key::Marks(self.facts.ledger));
        }
    }
}
