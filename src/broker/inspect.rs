//! Reading what is stored, with no subscription made and no cursor moved. Each takes one topic or partition.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::cursor::{Books, Cursor};
use super::error::{ErrorKind, Result};
use super::log::Log;
use super::state::State;
use super::subscription_admin::no_subscription;
use super::topic::Topic;
use crate::events::interceptor::{ConsumerInfo, SubscriptionInfo};
use crate::wire::{Entry, MessageId, TopicName};

/// One read returns about this much at most, so that the broker is not held up.
const READ_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone)]
pub struct StoredEntry {
    pub id: MessageId,
    pub stored_ms: u64,
    pub messages: u32,
    /// As its producer sent it, for [`Entry::parse`].
    pub bytes: Bytes,
}

/// Where a message stands on one subscription.
#[derive(Debug, Clone)]
pub enum Standing {
    /// Not with any consumer.
    Waiting,
    Delivered(Arc<ConsumerInfo>),
    /// Acked, expired or skipped, or from before the subscription's start.
    Done,
}

impl State {
    /// The topic's ledger id, and the entry ids that it has stored.
    pub fn stored_range(&mut self, topic: &TopicName) -> Result<(i64, Range<u64>)> {
        let (topic, context) = self.stored_topic(topic)?;
        Ok((topic.facts.ledger as i64, context.log.store.extent(topic.facts.ledger).entries()))
    }

    /// Those of `entries` that are stored, from the first until about a megabyte is read. Ask again for more.
    pub fn read_entries(&mut self, topic: &TopicName, entries: Range<u64>) -> Result<Vec<StoredEntry>> {
        let (ledger, stored) = self.stored_range(topic)?;
        let (mut left, mut read, mut size) =
            (entries.start.max(stored.start)..entries.end.min(stored.end), Vec::new(), 0);
        while !left.is_empty() && size < READ_BYTES {
            let Some(run) = self.context.log.entries_from(ledger as u64, left.start)? else { break };
            let part = left.start.max(run.ids().start)..left.end.min(run.ids().end);
            (left.start, size) = (part.end, size + run.memory());
            read.extend(part.map(|entry| StoredEntry {
                id: MessageId::new(ledger, entry as i64),
                stored_ms: run.run.stamp,
                messages: run.messages(entry),
                bytes: run.share(entry),
            }));
        }
        Ok(read)
    }

    pub fn read_entry(&mut self, topic: &TopicName, id: MessageId) -> Result<StoredEntry> {
        let entry = id.entry.max(0) as u64;
        let found = self.read_entries(topic, entry..entry + 1)?.pop().filter(|found| found.id == id.whole_entry());
        found.ok_or_else(|| ErrorKind::NotFound.because(format!("Message {id} not found in {topic}")))
    }

    /// With the last index, if the entry is a batch. `MessageId::EARLIEST` if nothing is stored.
    pub fn last_message_id(&mut self, topic: &TopicName) -> Result<MessageId> {
        let (topic, context) = self.stored_topic(topic)?;
        topic.last_message_id(false, &mut context.log)
    }

    /// The first entry published at or after `time_ms`; failing that, the id that the next entry will get.
    pub fn id_at_time(&mut self, topic: &TopicName, time_ms: u64) -> Result<MessageId> {
        let (ledger, _) = self.stored_range(topic)?;
        Ok(MessageId::new(ledger, self.context.log.first_published_since(ledger as u64, time_ms)? as i64))
    }

    /// Up to `limit` of a subscription's unacked entries, oldest first, leaving out the first `skip`.
    pub fn unacked_ids(
        &mut self,
        topic: &TopicName,
        subscription: &str,
        mut skip: u64,
        limit: usize,
    ) -> Result<Vec<MessageId>> {
        let (ledger, stored) = self.stored_range(topic)?;
        let entries = self.cursor(topic, subscription)?.unacked(&stored).flat_map(|unacked| {
            let skipped = skip.min(unacked.end - unacked.start);
            skip -= skipped;
            unacked.start + skipped..unacked.end
        });
        Ok(entries.take(limit).map(|entry| MessageId::new(ledger, entry as i64)).collect())
    }

    fn cursor(&mut self, topic: &TopicName, subscription: &str) -> Result<&Cursor> {
        let found = self.stored_topic(topic)?.0.subscriptions.get(subscription);
        Ok(&found.ok_or_else(|| no_subscription(topic, subscription))?.cursor)
    }

    /// A subscription's books, its unacked entries, and how many messages of those are acked by batch index.
    pub fn backlog(&mut self, topic: &TopicName, subscription: &str) -> Result<(Books, Vec<Range<u64>>, u64)> {
        let (ledger, _) = self.stored_range(topic)?;
        let end = self.context.log.store.extent(ledger as u64).end;
        let (cursor, all) = (self.cursor(topic, subscription)?, 0..end.entries);
        Ok((cursor.books(end), cursor.unacked(&all).collect(), cursor.partly_acked(all)))
    }

    /// How many messages the log holds in these entries.
    pub fn messages_in(&mut self, ledger: i64, entries: Range<u64>) -> u64 {
        let (log, ledger) = (&mut self.context.log, ledger as u64);
        let stored = log.store.extent(ledger);
        if stored.size().messages == stored.size().entries {
            return entries.end.saturating_sub(entries.start.max(stored.start.entries));
        }
        log.messages_in(ledger, entries)
    }

    /// Where an entry, or one message of it, stands on each of the topic's subscriptions.
    pub fn standings(&mut self, topic: &TopicName, id: MessageId) -> Result<Vec<(Arc<SubscriptionInfo>, Standing)>> {
        let (topic, _) = self.stored_topic(topic)?;
        let entry = topic.facts.entry_at(id);
        let standings = topic.subscriptions.values().map(|subscription| {
            let acked_in_batch =
                subscription.cursor.partial(entry).zip(id.batch_index).is_some_and(|(batch, index)| {
                    batch.unacked.get(index as usize / 64).is_none_or(|word| word >> (index % 64) & 1 == 0)
                });
            let holder = subscription.pending.get(&entry).map(|holder| holder.consumer);
            let standing = match holder.or(subscription.active.filter(|_| entry < subscription.read)) {
                _ if acked_in_batch || subscription.cursor.is_done(entry) => Standing::Done,
                Some(holder) => Standing::Delivered(subscription.consumers[&holder].info.clone()),
                None => Standing::Waiting,
            };
            (subscription.info.clone(), standing)
        });
        Ok(standings.collect())
    }
}

impl Topic {
    /// Never names a message that a reader would not get, as that reader would wait for ever.
    pub(super) fn last_message_id(&self, read_compacted: bool, log: &mut Log) -> Result<MessageId> {
        let stored = log.store.extent(self.facts.ledger).entries();
        let compacted =
            self.facts.compacted.filter(|view| read_compacted && (view.horizon == stored.end || stored.is_empty()));
        let last = match compacted {
            Some(view) => log.last_run(view.stream)?.map(|last| last.run.stamp),
            None => log.last_run(self.facts.ledger)?.map(|last| last.run.extent.end.entries - 1),
        };
        let Some(last) = last else { return Ok(MessageId::EARLIEST) };
        let Some(run) = log.view(self.facts.ledger, compacted, last)? else { return Ok(MessageId::EARLIEST) };
        let entry = Entry::parse(run.bytes(last))?;
        let kept = || compacted.and_then(|_| self.compaction.last_index(run.bytes(last)));
        let batch_index = entry.summary()?.batch_size.map(|size| kept().unwrap_or(size.saturating_sub(1)));
        Ok(MessageId { batch_index, ..self.facts.id_before(last + 1) })
    }
}
