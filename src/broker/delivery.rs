//! Sending entries to a consumer, within its permits and limits, and recording who holds them.

use std::ops::Range;

use super::context::Context;
use super::entries::{Entries, span};
use super::meter::Meter;
use super::policies::Policies;
use super::rates::Allowance;
use super::subscription::{Consumer, ConsumerKey, Holder, Subscription, is_blocked};
use super::topic::Facts;
use crate::events::interceptor::Dispatched;
use crate::storage::Tally;
use crate::wire::MessageId;
use crate::wire::per_message::DeliveryHeader;

/// What a subscription needs of its topic for a round of dispatch.
pub(super) struct Round<'a> {
    pub facts: &'a Facts,
    pub policies: &'a Policies,
    pub dispatched: &'a mut Meter,
    pub allowance: &'a mut Allowance,
    pub context: &'a mut Context,
}

fn room_under(limit: u64, unacked: u64, blocked: bool) -> i64 {
    match limit {
        0 => i64::MAX,
        _ if blocked => 0,
        _ => limit.saturating_sub(unacked) as i64,
    }
}

impl Consumer {
    /// How many messages it can take now. If only its connection is full, it is served again once that drains.
    pub fn room(&mut self, unacked_limit: u64, context: &mut Context) -> i64 {
        let room = self.permits.min(room_under(unacked_limit, self.unacked, self.blocked));
        let connection = context.connections.get_mut(&self.info.connection.id);
        let Some(connection) = connection.filter(|connection| room > 0 && connection.hanging_up.is_none()) else {
            return 0;
        };
        if connection.has_room() {
            return room;
        }
        if !std::mem::replace(&mut self.starved, true) {
            connection.starved.push_back(self.client_id);
        }
        0
    }
}

impl Subscription {
    pub fn shared_room(&self, round: &Round<'_>) -> i64 {
        room_under(self.unacked_limits.1, self.unacked, self.blocked)
            .min(self.allowance.room())
            .min(round.allowance.room())
    }

    pub fn room(&mut self, key: ConsumerKey, round: &mut Round<'_>) -> i64 {
        let (limit, shared_room) = (self.unacked_limits.0, self.shared_room(round));
        self.consumers.get_mut(&key).map_or(0, |consumer| consumer.room(limit, round.context).min(shared_room))
    }

    /// Sends the first of `entries`, and those after it until about `room` messages have gone.
    /// Returns the first entry that it did not send.
    pub fn deliver(
        &mut self,
        key: ConsumerKey,
        run: &Entries,
        entries: Range<u64>,
        (room, hash): (i64, u16),
        round: &mut Round<'_>,
    ) -> u64 {
        let (first, persistent, shared) = (entries.start, round.facts.name.is_persistent(), self.is_shared());
        let (redelivery_count, limit) = self.alike(entries);
        let partial = self.cursor.partial(first);
        let context = &mut *round.context;
        let consumer = self.consumers.get_mut(&key).expect("dispatch picks among the consumers");
        let connection = context.connections.get_mut(&consumer.info.connection.id);

        let mut header = DeliveryHeader {
            consumer_id: consumer.client_id,
            id: MessageId::new(0, 0),
            partition: round.facts.partition,
            redelivery_count,
            ack_set: partial.map(|partial| partial.unacked.clone()).unwrap_or_default(),
            consumer_epoch: consumer.epoch.filter(|_| !shared),
        };
        let (mut end, mut left) = (first + 1, room - i64::from(run.messages(first)));
        while end < limit && left >= run.messages(end).into() {
            left -= i64::from(run.messages(end));
            end += 1;
        }
        if let Some(outbox) = connection.map(|connection| &mut connection.outbox) {
            for entry in first..end {
                if persistent {
                    header.id = MessageId::new(self.ledger as i64, entry as i64);
                }
                header.write_before_entry(outbox.buffer(), run.bytes(entry).len());
                outbox.append_entry(run, entry);
            }
        }

        let whole = run.tally(first..end);
        let sent = Tally { messages: whole.messages - partial.map_or(0, |partial| partial.acked.into()), ..whole };
        consumer.permits -= sent.messages as i64;
        self.last_served = key;
        if persistent {
            self.allowance.spend(sent);
            round.allowance.spend(sent);
        }
        for meter in [&mut consumer.dispatched, &mut self.dispatched, round.dispatched] {
            meter.add(context.now_ms(), sent);
        }
        let (span, stored_ms) = (span(self.ledger, first..end, sent.messages), run.run.stamp);
        let dispatched =
            Dispatched { consumer: &consumer.info, span, bytes: sent.bytes, entries: run, redelivery_count, stored_ms };
        context.interceptor.message_dispatched(context.now_us, &dispatched);
        if shared && persistent {
            self.count_unacked(key, sent.messages as i64);
            self.hold(key, run, first..end, hash);
        } else if persistent {
            self.unacked += sent.messages;
        }
        end
    }

    /// The first entry's redelivery count, and how far the entries after it can go under the same header.
    fn alike(&self, entries: Range<u64>) -> (u32, u64) {
        let end =
            self.cursor.next_partial(entries.clone()).map_or(entries.end, |partial| partial.max(entries.start + 1));
        match self.redeliveries.overlapping(entries.start..end).next() {
            Some((counted, count)) if counted.start <= entries.start => (*count, counted.end.min(end)),
            Some((counted, _)) => (0, counted.start),
            None => (0, end),
        }
    }

    fn hold(&mut self, consumer: ConsumerKey, run: &Entries, mut entries: Range<u64>, hash: u16) {
        self.keys.hold(hash, consumer);
        while !entries.is_empty() {
            let messages_each = run.messages(entries.start);
            let end = entries.clone().find(|entry| run.messages(*entry) != messages_each).unwrap_or(entries.end);
            self.pending.insert(entries.start..end, Holder { consumer, messages_each, hash });
            entries.start = end;
        }
    }

    pub fn count_unacked(&mut self, key: ConsumerKey, change: i64) {
        if let Some(consumer) = self.consumers.get_mut(&key) {
            consumer.unacked = consumer.unacked.strict_add_signed(change);
            consumer.blocked = is_blocked(consumer.blocked, consumer.unacked, self.unacked_limits.0);
        }
        self.unacked = self.unacked.strict_add_signed(change);
        self.blocked = is_blocked(self.blocked, self.unacked, self.unacked_limits.1);
    }
}
