//! Entries coming back from consumers: acked, or to be delivered again.

use std::ops::Range;

use super::context::Context;
use super::entries::span;
use super::error::Error;
use super::log::Log;
use super::state::State;
use super::subscription::{ConsumerKey, Holder, Subscription};
use crate::events::interceptor::{Acked, PartialAck, Removal, Span};
use crate::storage::Tally;
use crate::wire::per_message::AckHeader;
use crate::wire::{self, Command, MessageId, ServerError, proto};

/// Adds entries to a list of ranges, extending the last one where that fits.
fn extend(ranges: &mut Vec<Range<u64>>, entries: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if (last.start..=last.end).contains(&entries.start) => last.end = last.end.max(entries.end),
        _ => ranges.push(entries),
    }
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut merged = Vec::with_capacity(ranges.len());
    ranges.into_iter().for_each(|range| extend(&mut merged, range));
    merged
}

fn push_span(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if last.entries.end == span.entries.start => {
            (last.entries.end, last.messages) = (span.entries.end, last.messages + span.messages);
        }
        _ => spans.push(span),
    }
}

impl State {
    pub(super) fn ack(&mut self, connection: u64, ack: &AckHeader<'_>) -> Result<(), wire::Error> {
        let consumer = self.consumer(connection, ack.consumer_id);
        let mut refusal = consumer.as_ref().err().cloned().or_else(|| ack.in_transaction.then(Error::no_transactions));
        if let Ok(consumer) = consumer
            && let Some(subscription) = self.topics.subscription(&consumer).filter(|_| refusal.is_none())
        {
            if ack.cumulative && subscription.is_shared() {
                refusal =
                    Some(Error::wire(ServerError::NotAllowedError, "A shared subscription takes no cumulative acks"));
            }
            subscription.ack(consumer.key, ack, &mut self.context)?;
            self.stir(&consumer);
        }
        if ack.request_id.is_some() {
            let (error, message) = refusal.map(|error| (i32::from(error.code()), error.message)).unzip();
            let response =
                proto::AckResponse { consumer_id: ack.consumer_id, request_id: ack.request_id, error, message };
            self.context.journal.reply(connection, Command::AckResponse(response));
        }
        Ok(())
    }

    pub(super) fn redeliver(&mut self, connection: u64, request: proto::Redeliver) {
        if let Ok(consumer) = self.consumer(connection, request.consumer_id)
            && let Some(subscription) = self.topics.subscription(&consumer)
        {
            subscription.redeliver(consumer.key, request, &mut self.context);
            self.stir(&consumer);
        }
    }
}

impl Subscription {
    /// The entry that `id` names, if it is one of this topic's first `end`.
    #[inline]
    fn entry_of(&self, id: MessageId, end: u64) -> Option<u64> {
        u64::try_from(id.entry).ok().filter(|entry| id.ledger == self.ledger as i64 && *entry < end)
    }

    fn ack(&mut self, key: ConsumerKey, ack: &AckHeader<'_>, context: &mut Context) -> Result<(), wire::Error> {
        let ignored = ack.cumulative && self.is_shared();
        let end = if ignored { 0 } else { context.log.store.extent(self.ledger).end.entries };
        let (mut ids, mut whole, mut batches) = (0, Vec::new(), Vec::new());
        ack.for_each_id(|id, unacked| {
            ids += 1;
            let Some(entry) = self.entry_of(id, end) else { return };
            if !unacked.is_empty() {
                batches.push((entry, unacked.to_vec()));
            }
            let entries = if ack.cumulative { 0 } else { entry }..entry + u64::from(unacked.is_empty());
            if !entries.is_empty() {
                extend(&mut whole, entries);
            }
        })?;

        let (mut spans, mut partial) = (Vec::new(), Vec::new());
        for entries in merged(whole) {
            self.settle(entries, None, &mut spans, &mut context.log);
        }
        for (entry, unacked) in batches {
            partial.extend(self.ack_in_batch(entry, &unacked, &mut spans, &mut context.log));
        }
        self.save_acks(context);

        let Some(consumer) = self.consumers.get_mut(&key) else { return Ok(()) };
        let messages =
            spans.iter().map(|span| span.messages).chain(partial.iter().map(|batch| batch.messages.into())).sum();
        for meter in [&mut consumer.acked, &mut self.acked] {
            meter.add(context.now_ms(), Tally { entries: 1, messages, bytes: 0 });
        }
        let acked =
            Acked { consumer: &consumer.info, cumulative: ack.cumulative, ids, spans: &spans, partial: &partial };
        context.interceptor.message_acked(context.now_us, &acked);
        Ok(())
    }

    /// Acks some messages of a batch. If those are its last, the entry goes into `spans` instead.
    pub fn ack_in_batch(
        &mut self,
        entry: u64,
        unacked: &[i64],
        spans: &mut Vec<Span>,
        log: &mut Log,
    ) -> Option<PartialAck> {
        if self.cursor.is_done(entry) {
            return None;
        }
        let holder = self.pending.get(&entry).copied();
        let size = match holder {
            Some(holder) => holder.messages_each,
            // An entry that only the compacted view still has cannot be sized, and is acked with the rest of its batch.
            None => log.entries(self.ledger, entry).ok()?.messages(entry),
        };
        let Some(messages) = self.cursor.ack_in_batch(entry, size, unacked) else {
            self.settle(entry..entry + 1, None, spans, log);
            return None;
        };
        match holder {
            Some(holder) => self.count_unacked(holder.consumer, -i64::from(messages)),
            None => self.release_from_active(entry, messages.into()),
        }
        let unacked = self.cursor.partial(entry).filter(|_| messages > 0)?.unacked.clone();
        Some(PartialAck { id: MessageId::new(self.ledger as i64, entry as i64), messages, unacked })
    }

    /// Finishes those of `entries` that are unacked, and adds them to `spans`. Call [`Self::save_acks`] after.
    pub fn settle(&mut self, mut entries: Range<u64>, removal: Option<Removal>, spans: &mut Vec<Span>, log: &mut Log) {
        while !entries.is_empty() {
            let Some(unacked) = self.cursor.unacked(&entries).next() else { return };
            let held = self.pending.overlapping(&unacked).next().map(|(held, holder)| (held.clone(), *holder));
            let (piece, messages) = match held {
                Some((held, holder)) if held.start <= unacked.start => {
                    let piece = unacked.start..held.end.min(unacked.end);
                    (piece.clone(), self.release(piece, holder))
                }
                _ => {
                    let end = held.map_or(unacked.end, |(held, _)| held.start);
                    let piece = unacked.start..if unacked.start < self.read { end.min(self.read) } else { end };
                    self.replay.remove(piece.clone());
                    let messages = self.unacked_messages(piece.clone(), log);
                    self.release_from_active(piece.start, messages);
                    (piece, messages)
                }
            };
            if !self.redeliveries.is_empty() {
                self.redeliveries.remove(piece.clone());
            }
            self.cursor.finish(piece.clone(), messages, removal);
            entries.start = piece.end;
            push_span(spans, span(self.ledger, piece, messages));
        }
    }

    pub fn save_acks(&mut self, context: &mut Context) {
        match self.info.durable {
            true if self.cursor.has_unsaved() => context.journal.amend(self.key(), context.now_ms()),
            true => {}
            false => self.cursor.forget_unsaved(),
        }
    }

    /// Saturates, as a reader with hash ranges or a compacted view is not sent all that dispatch passes.
    fn release_from_active(&mut self, entry: u64, messages: u64) {
        if !self.is_shared() && entry < self.read {
            self.unacked = self.unacked.saturating_sub(messages);
        }
    }

    /// Takes entries from their holder, and returns how many unacked messages they have.
    fn release(&mut self, entries: Range<u64>, holder: Holder) -> u64 {
        let count = entries.end - entries.start;
        let messages = count * u64::from(holder.messages_each) - self.cursor.partly_acked(entries.clone());
        self.pending.remove(entries);
        self.count_unacked(holder.consumer, -(messages as i64));
        self.keys.release(holder.hash, count, &mut self.consumers);
        messages
    }

    /// Takes those of `entries` that the consumer holds back for another delivery.
    pub fn requeue(&mut self, key: ConsumerKey, entries: Range<u64>) -> Vec<Span> {
        let held = self.pending.overlapping(&entries).filter(|(_, holder)| holder.consumer == key);
        let held: Vec<_> =
            held.map(|(held, holder)| (held.start.max(entries.start)..held.end.min(entries.end), *holder)).collect();
        let mut spans = Vec::new();
        for (piece, holder) in held {
            let messages = self.release(piece.clone(), holder);
            self.replay.insert(piece.clone());
            push_span(&mut spans, span(self.ledger, piece, messages));
        }
        spans
    }

    fn redeliver(&mut self, key: ConsumerKey, request: proto::Redeliver, context: &mut Context) {
        let spans = match self.is_shared() {
            true => self.redeliver_held(key, &request.message_ids),
            false if self.active == Some(key) => self.redeliver_all(&mut context.log),
            false => Vec::new(),
        };
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.epoch = consumer.epoch.max(request.consumer_epoch);
        if !spans.is_empty() {
            let messages = spans.iter().map(|span| span.messages).sum();
            for meter in [&mut consumer.redelivered, &mut self.redelivered] {
                meter.add(context.now_ms(), Tally { entries: 1, messages, bytes: 0 });
            }
            context.interceptor.redelivery_requested(context.now_us, &consumer.info, &spans);
        }
    }

    fn redeliver_all(&mut self, log: &mut Log) -> Vec<Span> {
        let first = self.cursor.first_unacked();
        let delivered = first..self.rewind().max(first);
        let spans = self.cursor.unacked(&delivered);
        let spans = spans.map(|entries| span(self.ledger, entries.clone(), self.unacked_messages(entries, log)));
        spans.collect()
    }

    /// With no ids, everything that the consumer holds.
    fn redeliver_held(&mut self, key: ConsumerKey, ids: &[proto::MessageIdData]) -> Vec<Span> {
        let listed = ids.iter().filter_map(|id| self.entry_of(id.into(), self.read)).map(|entry| entry..entry + 1);
        let ranges = merged(listed.chain(ids.is_empty().then_some(0..u64::MAX)).collect());
        let spans: Vec<_> = ranges.into_iter().flat_map(|entries| self.requeue(key, entries)).collect();
        for entry in spans.iter().flat_map(|span| span.entries.start as u64..span.entries.end as u64) {
            let count = self.redeliveries.get(&entry).copied().unwrap_or(0);
            self.redeliveries.insert(entry..entry + 1, count.saturating_add(1));
        }
        spans
    }
}
