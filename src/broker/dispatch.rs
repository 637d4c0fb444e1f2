//! Choosing which consumer gets which entry next.

use std::ops::{Bound, Range};

use super::context::Context;
use super::delivery::Round;
use super::entries::Entries;
use super::error::Result;
use super::keys;
use super::subscription::{ConsumerKey, Subscription, is_blocked};
use super::topic::Topic;
use crate::events::interceptor::Removal;
use crate::wire::entry::Summary;
use crate::wire::{Command, Entry, SubType, proto};

/// After this many runs, others get their turn.
const RUNS_PER_ROUND: usize = 64;
/// How many messages one Shared consumer gets before the next has its turn.
const SHARED_TURN: i64 = 20;
/// Key_Shared reads no further ahead while this many entries wait.
const LOOK_AHEAD: usize = 100_000;

/// Every stored entry was parsed when it was accepted.
fn summary(run: &Entries, entry: u64) -> Summary<'_> {
    Entry::parse(run.bytes(entry)).and_then(|entry| entry.summary()).unwrap_or_default()
}

impl Topic {
    fn with_subscriptions(
        &mut self,
        only: Option<&str>,
        context: &mut Context,
        mut act: impl FnMut(&mut Subscription, &mut Round<'_>),
    ) {
        let mut round = Round {
            facts: &self.facts,
            policies: &self.policies,
            dispatched: &mut self.dispatched,
            allowance: &mut self.allowance,
            context,
        };
        let act = |subscription: &mut Subscription| {
            if !subscription.consumers.is_empty() {
                act(subscription, &mut round);
            }
        };
        match only {
            Some(name) => self.subscriptions.get_mut(name).into_iter().for_each(act),
            None => self.subscriptions.values_mut().for_each(act),
        }
    }

    pub fn dispatch(&mut self, subscription: &str, context: &mut Context) {
        self.with_subscriptions(Some(subscription), context, Subscription::dispatch);
    }

    pub fn dispatch_all(&mut self, context: &mut Context) {
        self.with_subscriptions(None, context, Subscription::dispatch);
    }

    /// For a non-persistent topic: what no consumer has room for now is dropped.
    pub fn dispatch_unstored(&mut self, run: &Entries, context: &mut Context) {
        self.with_subscriptions(None, context, |subscription, round| _ = subscription.offer(run, run.ids(), round));
    }
}

impl Subscription {
    fn dispatch(&mut self, round: &mut Round<'_>) {
        self.activate_if_due(round.context);
        self.apply_limits(round);
        let now_ms = round.context.now_ms();
        while let Some((_, entry)) = self.delayed.first().copied().filter(|(due_ms, _)| *due_ms <= now_ms) {
            self.delayed.pop_first();
            self.replay_unless_done(entry);
        }
        let error = self.send_what_is_due(round).err().map(|error| error.message);
        if let Some(error) = error.as_ref().filter(|_| self.read_error.is_none()) {
            tracing::error!("dispatch has stopped on {} for {}: {error}", self.info.topic, self.info.name);
        }
        self.read_error = error;
        let delayed_until_ms = self.delayed.first().map(|(due_ms, _)| *due_ms);
        for due_ms in
            [delayed_until_ms, self.allowance.spent_until_ms(), round.allowance.spent_until_ms()].into_iter().flatten()
        {
            self.dispatch_at(due_ms, round.context);
        }
        if round.facts.terminated {
            self.tell_of_end(round.context);
        }
    }

    fn replay_unless_done(&mut self, entry: u64) {
        if !self.cursor.is_done(entry) {
            self.replay.insert(entry..entry + 1);
        }
    }

    fn apply_limits(&mut self, round: &mut Round<'_>) {
        let published = || round.context.log.store.extent(self.ledger).end;
        self.allowance.renew(round.policies.subscription_dispatch_rate, round.context.now_ms(), published);
        round.allowance.renew(round.policies.dispatch_rate, round.context.now_ms(), published);
        let limit = |limit: Option<u32>| limit.filter(|_| self.info.durable && self.is_shared()).map_or(0, u64::from);
        let limits =
            (limit(round.policies.max_unacked_per_consumer), limit(round.policies.max_unacked_per_subscription));
        if std::mem::replace(&mut self.unacked_limits, limits) != limits {
            self.consumers
                .values_mut()
                .for_each(|consumer| consumer.blocked = is_blocked(false, consumer.unacked, limits.0));
            self.blocked = is_blocked(false, self.unacked, limits.1);
        }
    }

    fn send_what_is_due(&mut self, round: &mut Round<'_>) -> Result<()> {
        if self.sub_type == Some(SubType::KeyShared) {
            self.serve_key_queues(round)?;
        }
        let end = round.context.log.store.extent(self.ledger).end.entries;
        let reads_compacted = self.active.is_some_and(|active| self.consumers[&active].read_compacted);
        let compacted = round.facts.compacted.filter(|_| reads_compacted);
        for _ in 0..RUNS_PER_ROUND {
            let unread = self.read.min(end)..end;
            let Some(due) = self.replay.first().cloned().or_else(|| self.cursor.unacked(&unread).next()) else {
                return Ok(());
            };
            if self.keys.waiting() >= LOOK_AHEAD || self.next_recipient(round).is_none() {
                return Ok(());
            }
            let run = round.context.log.view(self.ledger, compacted, due.start)?;
            let visible = run.as_ref().map_or(due.end, |run| run.ids().start.min(due.end));
            let handled = match run {
                Some(run) if visible <= due.start => self.offer(&run, due.start..due.end.min(run.ids().end), round),
                _ => self.pass_over(due.start..visible, round.context),
            };
            if due.start < self.read {
                self.replay.remove(due.start..handled);
            }
            self.read = self.read.max(handled);
        }
        self.dispatch_at(round.context.now_ms(), round.context);
        Ok(())
    }

    /// For entries that this subscription will never see, so that they leave no hole in its acks.
    fn pass_over(&mut self, entries: Range<u64>, context: &mut Context) -> u64 {
        self.settle(entries.clone(), Some(Removal::Skipped), &mut Vec::new(), &mut context.log);
        self.save_acks(context);
        entries.end
    }

    /// Deals with `entries` for as long as a consumer has room, and returns the first that it did not deal with.
    fn offer(&mut self, run: &Entries, mut entries: Range<u64>, round: &mut Round<'_>) -> u64 {
        if self.sub_type == Some(SubType::KeyShared) {
            entries.clone().for_each(|entry| self.offer_by_key(run, entry, round));
            return entries.end;
        }
        while !entries.is_empty()
            && let Some((key, room)) = self.next_recipient(round)
        {
            let one = entries.start..entries.start + 1;
            entries.start = if self.is_shared() && run.has_special {
                self.offer_special(key, run, entries.start, round);
                one.end
            } else if !self.is_shared() && !self.consumers[&key].key_meta.hash_ranges.is_empty() {
                let slot = keys::sticky_slot(&summary(run, one.start)).into();
                let wanted = keys::ranges(&self.consumers[&key].key_meta).any(|range| range.contains(&slot));
                match wanted {
                    true => self.deliver(key, run, one, (room, 0), round),
                    // A durable subscription keeps them for a consumer with other ranges.
                    false if self.info.durable => one.end,
                    false => self.pass_over(one, round.context),
                }
            } else {
                let turn = if self.is_shared() && self.consumers.len() > 1 { room.min(SHARED_TURN) } else { room };
                self.deliver(key, run, entries.clone(), (turn, 0), round)
            };
        }
        entries.start
    }

    /// Shared: delays an entry, or keeps a message's chunks together.
    fn offer_special(&mut self, next: ConsumerKey, run: &Entries, entry: u64, round: &mut Round<'_>) {
        let summary = summary(run, entry);
        if self.delay(&summary, entry, round) {
            return;
        }
        let mut recipient = next;
        if summary.chunks > 1 {
            // Later chunks go whatever the permits, as the consumer can hand nothing over without them.
            recipient = self.chunk_owners.remove(summary.uuid).filter(|_| summary.chunk_index > 0).unwrap_or(next);
            if summary.chunk_index < summary.chunks - 1 {
                self.chunk_owners.insert(summary.uuid.into(), recipient);
            }
        }
        self.deliver(recipient, run, entry..entry + 1, (1, 0), round);
    }

    fn delay(&mut self, summary: &Summary<'_>, entry: u64, round: &Round<'_>) -> bool {
        let delays =
            round.policies.delayed_delivery.is_none_or(|policy| policy.active) && round.facts.name.is_persistent();
        let due_ms = summary.deliver_at.filter(|due_ms| delays && *due_ms > round.context.now_ms());
        self.delayed.extend(due_ms.map(|due_ms| (due_ms, entry)));
        due_ms.is_some()
    }

    fn offer_by_key(&mut self, run: &Entries, entry: u64, round: &mut Round<'_>) {
        let summary = summary(run, entry);
        if self.delay(&summary, entry, round) {
            return;
        }
        let hash = self.keys.hash(&summary);
        let recipient =
            self.keys.recipient(hash).filter(|key| self.consumers[key].queue.is_empty() && self.room(*key, round) > 0);
        match recipient {
            Some(key) => _ = self.deliver(key, run, entry..entry + 1, (1, hash), round),
            None if round.facts.name.is_persistent() => self.keys.enqueue(entry, hash, &mut self.consumers),
            None => {}
        }
    }

    fn serve_key_queues(&mut self, round: &mut Round<'_>) -> Result<()> {
        // All of these first: a queue must not be served while an earlier entry of its keys is missing from it.
        while let Some(entries) = self.replay.first().cloned() {
            let run = round.context.log.entries(self.ledger, entries.start)?;
            let entries = entries.start..entries.end.min(run.ids().end);
            self.replay.remove(entries.clone());
            entries
                .for_each(|entry| self.keys.enqueue(entry, self.keys.hash(&summary(&run, entry)), &mut self.consumers));
        }
        if self.keys.waiting() == 0 {
            return Ok(());
        }
        let queued = self.consumers.iter().filter(|(_, consumer)| !consumer.queue.is_empty());
        for key in queued.map(|(key, _)| *key).collect::<Vec<_>>() {
            while self.room(key, round) > 0
                && let Some((entry, hash)) =
                    self.consumers.get_mut(&key).and_then(|consumer| self.keys.dequeue(consumer))
            {
                if !self.cursor.is_done(entry) {
                    let run = round
                        .context
                        .log
                        .entries(self.ledger, entry)
                        .inspect_err(|_| self.replay_unless_done(entry))?;
                    self.deliver(key, &run, entry..entry + 1, (1, hash), round);
                }
            }
        }
        Ok(())
    }

    /// The consumer whose turn it is, and how many messages it has room for.
    fn next_recipient(&mut self, round: &mut Round<'_>) -> Option<(ConsumerKey, i64)> {
        if !self.is_shared() {
            let active = self.active.filter(|_| self.activation_ms.is_none())?;
            return Some((active, self.room(active, round))).filter(|(_, room)| *room > 0);
        }
        let (limits, shared_room) = (self.unacked_limits, self.shared_room(round));
        let mut first_with_room = |bounds: (Bound<ConsumerKey>, Bound<ConsumerKey>)| {
            let rooms =
                self.consumers.range_mut(bounds).map(|(key, consumer)| (*key, consumer.room(limits.0, round.context)));
            rooms.map(|(key, room)| (key, room.min(shared_room))).find(|(_, room)| *room > 0)
        };
        // The best level that has room, and within it the next after the last one served.
        let first @ ((level, _), _) = first_with_room((Bound::Unbounded, Bound::Unbounded))?;
        let rest_of_level = (Bound::Excluded(self.last_served), Bound::Included((level, u64::MAX)));
        Some((self.last_served.0 == level).then(|| first_with_room(rest_of_level)).flatten().unwrap_or(first))
    }

    fn tell_of_end(&mut self, context: &mut Context) {
        let end = context.log.store.extent(self.ledger).end;
        if self.cursor.backlog_entries(end) > 0 {
            return;
        }
        for consumer in self.consumers.values_mut().filter(|consumer| !consumer.told_of_end) {
            consumer.told_of_end = true;
            let connection = &consumer.info.connection;
            // The C++ and Go clients drop the connection at this command, and would reconnect for ever.
            let understood = connection.protocol_version >= 9
                && !["CPP", "Go"].iter().any(|name| connection.client_version.contains(name));
            if understood {
                let end = proto::ReachedEndOfTopic { consumer_id: consumer.client_id };
                context.journal.reply(connection.id, Command::ReachedEndOfTopic(end));
            }
        }
    }
}
