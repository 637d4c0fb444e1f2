//! A send's way through the broker: checked, staged, committed, and only then confirmed and dispatched.

use std::mem::take;
use std::sync::Arc;

use super::context::{Alarm, Context};
use super::entries::{Entries, MAX_ENTRY_MESSAGES, span};
use super::error::{Error, ErrorKind, Result};
use super::housekeeping::DISK_FULL;
use super::policies::PublishRate;
use super::saved::Key;
use super::state::State;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::events::interceptor::{Produced, ProducerInfo, Refused};
use crate::storage::{Record, Tally};
use crate::wire::per_message::{Receipt, SendHeader};
use crate::wire::{self, Command, Entry, MessageId, ServerError, proto};

/// However many messages a send claims to hold, it holds a topic up no longer than this.
const LONGEST_PAUSE_US: u64 = 20_000_000;

/// A topic's sends that wait for their answers, in the order in which they came.
#[derive(Default)]
pub(super) struct Sends {
    answers: Vec<Answer>,
    senders: Vec<Sender>,
}

struct Answer {
    sequence_id: i64,
    highest_sequence_id: i64,
    outcome: Outcome,
}

enum Outcome {
    Stored,
    Duplicate,
    Refused(Box<Error>),
}

/// A producer that made the next `sends` of the sends.
struct Sender {
    info: Arc<ProducerInfo>,
    client_id: u64,
    sends: usize,
    first_entry: u64,
    started_us: u64,
}

/// One topic's part of a commit.
pub(super) struct Publication {
    pub ledger: u64,
    runs: Vec<Arc<Entries>>,
    sends: Sends,
}

/// Keeps a topic to its publish rate, allowing a second's worth at once.
#[derive(Default)]
pub(super) struct Throttle {
    /// When all that was sent so far would have gone through at the limit.
    paid_until_us: u64,
}

impl Throttle {
    /// Counts a send. If that uses the allowance up, returns when the next may come.
    #[inline]
    fn pause_after(&mut self, rate: PublishRate, messages: u32, bytes: usize, now_us: u64) -> Option<u64> {
        if rate.messages <= 0 && rate.bytes <= 0 {
            return None;
        }
        let cost = |amount: u64, limit: i64| if limit > 0 { (amount * 1_000_000).div_ceil(limit as u64) } else { 0 };
        let cost_us = cost(messages.into(), rate.messages).max(cost(bytes as u64, rate.bytes));
        let paid_until_us = self.paid_until_us.max(now_us.saturating_sub(1_000_000)) + cost_us;
        self.paid_until_us = paid_until_us.min(now_us + LONGEST_PAUSE_US);
        let next_us = self.paid_until_us + cost_us.min(1_000_000);
        (next_us > now_us).then(|| next_us.div_ceil(1000))
    }
}

impl State {
    #[inline]
    pub(super) fn publish(&mut self, id: u64, send: &SendHeader, bytes: &[u8]) -> std::result::Result<(), wire::Error> {
        let Some(connection) = self.context.connections.get_mut(&id) else { return Ok(()) };
        let Some(&producer) = connection.producers.get(&send.producer_id) else {
            let closed = connection.closed_producers.contains_key(&send.producer_id);
            return if closed { Ok(()) } else { Err(wire::Error::Unexpected("a send from an unknown producer")) };
        };
        let Some(topic) = self.topics.get(producer.ledger) else { return Ok(()) };
        let rate = topic.policies.publish_rate.unwrap_or_default();
        if let Some(until_ms) = topic.throttle.pause_after(rate, send.messages, bytes.len(), self.context.now_us) {
            connection.throttled_until_ms = until_ms;
            self.context.alarms.insert((until_ms, Alarm::Unthrottle { connection: id }));
        }
        topic.accept(producer.id, send, bytes, &mut self.context)
    }
}

impl Topic {
    #[inline]
    fn accept(
        &mut self,
        id: u64,
        send: &SendHeader,
        bytes: &[u8],
        context: &mut Context,
    ) -> std::result::Result<(), wire::Error> {
        if self.sends.senders.last().is_none_or(|sender| sender.info.id != id) {
            let producer =
                self.producers.get(&id).ok_or(wire::Error::Unexpected("a send from a producer that still waits"))?;
            if self.sends.senders.is_empty() {
                context.journal.publishing.push(self.facts.ledger);
            }
            let (info, client_id, first_entry) = (producer.info.clone(), producer.client_id, self.staged.end.entries);
            self.sends.senders.push(Sender { info, client_id, sends: 0, first_entry, started_us: context.now_us });
        }
        context.journal.staged_bytes += bytes.len() + size_of::<Answer>();
        let outcome =
            self.stage(id, send, bytes, context).unwrap_or_else(|error| self.refuse(id, send, error, context));
        let (sequence_id, highest_sequence_id) = (send.sequence_id, send.highest_sequence_id.unwrap_or(-1));
        self.sends.answers.push(Answer { sequence_id, highest_sequence_id, outcome });
        if let Some(sender) = self.sends.senders.last_mut() {
            sender.sends += 1;
        }
        Ok(())
    }

    #[inline]
    fn stage(&mut self, id: u64, send: &SendHeader, bytes: &[u8], context: &mut Context) -> Result<Outcome> {
        let entry = Entry::parse(bytes)?;
        if !entry.is_intact() {
            return Err(Error::wire(ServerError::ChecksumError, "Checksum failed on the broker"));
        }
        let summary = entry.summary()?;
        if send.in_transaction {
            return Err(Error::no_transactions());
        }
        if summary.messages() > MAX_ENTRY_MESSAGES {
            return Err(ErrorKind::NotAllowed.because(format!("A batch holds at most {MAX_ENTRY_MESSAGES} messages")));
        }
        let is_chunk = summary.chunks > 1;
        if let Some(limit @ 1..) =
            self.policies.max_message_size.filter(|limit| bytes.len() > *limit as usize && !is_chunk)
        {
            return Err(
                ErrorKind::NotAllowed.because(format!("Exceed maximum message size of {limit} bytes for this topic"))
            );
        }
        if let Some((due_ms, policy)) = summary.deliver_at.zip(self.policies.delayed_delivery)
            && let limit_ms @ 1.. = policy.max_delivery_delay_in_millis
            && due_ms.saturating_sub(summary.publish_time) > limit_ms
        {
            return Err(ErrorKind::NotAllowed
                .because(format!("A message may be delayed by at most {limit_ms} ms on this topic")));
        }
        if context.totals.disk_full && self.facts.name.is_persistent() {
            return Err(ErrorKind::Storage.because(DISK_FULL));
        }
        // A message's chunks share one sequence id, so only the last counts.
        let counts = summary.chunk_index.saturating_add(1) >= summary.chunks;
        let marked = self.producers.get(&id).filter(|producer| self.deduplicates(producer) && counts);
        if let Some(producer) = marked.filter(|producer| send.sequence_id <= self.marks.last(&producer.info.name)) {
            context.interceptor.duplicate_dropped(context.now_us, &producer.info, send.sequence_id, summary.messages());
            return Ok(Outcome::Duplicate);
        }
        let shape = (bytes.len(), summary.messages(), is_chunk || summary.deliver_at.is_some());
        self.staged.push(shape, &context.log.chain, |body| entry.write(body))?;
        if let Some(producer) = marked {
            let used_ms = (!producer.always_deduplicated).then(|| context.now_ms());
            self.marks.raise(
                &producer.info.name,
                send.sequence_id.max(send.highest_sequence_id.unwrap_or(-1)),
                used_ms,
            );
        }
        Ok(Outcome::Stored)
    }

    #[cold]
    fn refuse(&mut self, id: u64, send: &SendHeader, error: Error, context: &mut Context) -> Outcome {
        if let Some(producer) = self.producers.get(&id) {
            let (producer, sequence_id, messages) = (&producer.info, send.sequence_id, send.messages);
            let refused = Refused { producer, sequence_id, messages, error: error.code(), reason: &error.message };
            context.interceptor.send_refused(context.now_us, &refused);
        }
        // The client will resend this one, so those behind it must not get in first.
        if error.kind == ErrorKind::Storage {
            self.close_producer(id, &error.message, context);
        }
        Outcome::Refused(Box::new(error))
    }

    /// Hands what is staged over to a commit.
    pub fn take_publication(&mut self, records: &mut Vec<Record>, context: &mut Context) -> Publication {
        let (ledger, persistent) = (self.facts.ledger, self.facts.name.is_persistent());
        self.stamp = self.stamp.max(context.now_ms());
        let runs = self.staged.take().map(|run| {
            let (entries, body) = run.finish(self.stamp);
            if persistent {
                records.push(Record::Run { stream: ledger, run: entries.run, body });
            }
            Arc::new(entries)
        });
        let runs = runs.collect();
        if self.marks.has_unsaved() {
            match persistent {
                true => context.journal.amend(Key::Marks(ledger), context.now_ms()),
                false => _ = self.marks.take_amendment(),
            }
        }
        Publication { ledger, runs, sends: take(&mut self.sends) }
    }

    /// The commit is durable.
    pub fn published(&mut self, Publication { ledger, runs, mut sends }: Publication, context: &mut Context) {
        let (mut answers, mut runs_left) = (&sends.answers[..], &runs[..]);
        for sender in &sends.senders {
            let stored =
                sender.first_entry..self.answer(sender, answers.split_off(..sender.sends).unwrap_or_default(), context);
            context.totals.receipts.add(context.now_us.saturating_sub(sender.started_us), stored.end - stored.start);
            runs_left = &runs_left[runs_left.partition_point(|run| run.ids().end <= stored.start)..];
            for run in runs_left.iter().take_while(|run| run.ids().start < stored.end && !stored.is_empty()) {
                self.report(sender, run, stored.start.max(run.ids().start)..stored.end.min(run.ids().end), context);
            }
        }
        if self.facts.name.is_persistent() {
            runs.iter().for_each(|run| context.log.cache.remember(ledger, run.clone()));
            self.dispatch_all(context);
            let wanted_from = self.subscriptions.values().filter_map(Subscription::wanted_from).min();
            for run in &runs {
                context.log.cache.shelve(ledger, run, wanted_from.is_some_and(|wanted| wanted < run.ids().end));
            }
        } else {
            runs.iter().for_each(|run| self.dispatch_unstored(run, context));
        }
        // Reusing the lists saves growing them again for every commit.
        if self.sends.senders.is_empty() && sends.answers.len() * 4 >= sends.answers.capacity() {
            sends.answers.clear();
            sends.senders.clear();
            self.sends = sends;
        }
    }

    /// Answers one sender's sends, and returns the entry id after the last that it stored.
    fn answer(&self, sender: &Sender, answers: &[Answer], context: &mut Context) -> u64 {
        let (producer_id, mut entry, persistent) =
            (sender.client_id, sender.first_entry, self.facts.name.is_persistent());
        let mut gone = Vec::new();
        let out =
            context.connections.get_mut(&sender.info.connection.id).map_or(&mut gone, |open| open.outbox.buffer());
        for &Answer { sequence_id, highest_sequence_id, ref outcome } in answers {
            let id = match outcome {
                Outcome::Stored => {
                    entry += 1;
                    if persistent { self.facts.id_before(entry) } else { MessageId::new(0, 0) }
                }
                Outcome::Duplicate => MessageId::EARLIEST,
                Outcome::Refused(error) => {
                    let (error, message) = (error.code().into(), error.message.clone());
                    wire::frame::write(
                        out,
                        &Command::SendError(proto::SendError { producer_id, sequence_id, error, message }),
                    );
                    continue;
                }
            };
            Receipt { producer_id, sequence_id, highest_sequence_id, id }.write(out);
        }
        entry
    }

    fn report(&mut self, sender: &Sender, run: &Entries, entries: std::ops::Range<u64>, context: &mut Context) {
        let (now_ms, tally @ Tally { messages, bytes, .. }) = (context.now_ms(), run.tally(entries.clone()));
        self.published.add(now_ms, tally);
        let producer_rate = self.producers.get_mut(&sender.info.id).map_or(0.0, |producer| {
            producer.published.add(now_ms, tally);
            producer.published.read(now_ms).messages_per_second
        });
        let (span, started_us) = (span(self.facts.ledger, entries, messages), sender.started_us);
        let produced = Produced { producer: &sender.info, span, bytes, entries: run, started_us, producer_rate };
        context.interceptor.message_produced(context.now_us, &produced);
    }
}
