//! What the embedded broker knows of messages. Its lock is taken for one short look at a time.

use std::ops::Range;

use crate::broker::{self, Broker};
use crate::control::traffic::{Books, Store};
use crate::control::{Error, Result};
use crate::events::Log;
use crate::events::journey::{Evidence, Extent, Standing};
use crate::schema::SchemaInfo;
use crate::wire::{MessageId, TopicName};

/// Counting a range of unacked entries may take two reads of the disk.
const RANGES_PER_LOCK: usize = 64;

impl Log for Broker {
    fn read(&self, topic: &TopicName, ledger: i64, entries: Range<i64>, visit: &mut dyn FnMut(i64, &[u8])) {
        let (mut next, end) = (entries.start.max(0).unsigned_abs(), entries.end.max(0).unsigned_abs());
        let mut leap = 1;
        while next < end {
            let read = self.lock().read_entries(topic, next..end);
            match read.as_deref() {
                Ok(entries @ [.., last]) if last.id.ledger == ledger => {
                    entries.iter().for_each(|entry| visit(entry.id.entry, &entry.bytes));
                    (next, leap) = (last.id.entry.unsigned_abs() + 1, 1);
                }
                // Entries further on may have been written with a key or a processor that is still there.
                Err(error) if error.kind == broker::ErrorKind::Storage => (next, leap) = (next + leap, leap * 2),
                _ => return,
            }
        }
    }
}

impl Evidence for Broker {
    fn extents(&self, topic: &TopicName) -> Vec<Extent> {
        let parts = self.lock().parts(topic).unwrap_or_default();
        let extent = |topic: TopicName| {
            let (ledger, entries) = self.lock().stored_range(&topic).ok()?;
            Some(Extent { topic, ledger, entries: entries.start as i64..entries.end as i64 })
        };
        parts.into_iter().filter_map(extent).collect()
    }

    fn stored_us(&self, topic: &TopicName, id: MessageId) -> Option<u64> {
        Some(self.lock().read_entry(topic, id).ok()?.stored_ms * 1000)
    }

    fn standings(&self, topic: &TopicName, id: MessageId) -> Vec<(String, Standing)> {
        let mut state = self.lock();
        // A topic that was deleted and made again knows nothing of the old one's messages.
        let is_same_topic = state.stored_range(topic).is_ok_and(|(ledger, _)| ledger == id.ledger);
        let standings = state.standings(topic, id).into_iter().flatten().filter(|_| is_same_topic);
        let plain = standings.map(|(subscription, standing)| {
            let standing = match standing {
                broker::Standing::Waiting => Standing::Waiting,
                broker::Standing::Delivered(consumer) => Standing::Delivered { consumer: consumer.name.to_string() },
                broker::Standing::Done => Standing::Done,
            };
            (subscription.name.to_string(), standing)
        });
        plain.collect()
    }
}

impl Store for Broker {
    fn entry(&self, topic: &TopicName, id: MessageId) -> Result<(TopicName, Vec<u8>)> {
        if !topic.is_persistent() {
            return Err(Error::not_found(format!("{topic} is not persistent, so it stores no messages")));
        }
        let extent = self.extents(topic).into_iter().find(|extent| extent.ledger == id.ledger);
        let extent = extent.ok_or_else(|| Error::not_found(format!("{topic} has no message {id}")))?;
        if (0..extent.entries.start).contains(&id.entry) {
            return Err(Error::not_found(format!("retention has deleted message {id} of {topic}")));
        }
        let entry = self.lock().read_entry(&extent.topic, id).map_err(refusal)?;
        Ok((extent.topic, entry.bytes.into()))
    }

    fn schema(&self, topic: &TopicName, version: u64) -> Option<SchemaInfo> {
        Some(self.lock().schema(topic, Some(version)).ok()?.info.clone())
    }

    fn books(&self, topic: Option<&TopicName>) -> Result<Vec<Books>> {
        let topics = match topic {
            Some(topic) => {
                let parts = self.lock().parts(topic).map_err(refusal)?;
                // A partition that was never used has no stats.
                parts.iter().filter_map(|part| self.lock().topic_stats(part).ok()).collect()
            }
            None => self.all_topic_stats(),
        };
        let subscriptions = topics.iter().flat_map(|topic| &topic.subscriptions);
        // A non-persistent topic has no books, and a subscription may have gone meanwhile.
        let mut books: Vec<Books> =
            subscriptions.filter_map(|it| books_of(self, &it.info.topic, &it.info.name).ok()).collect();
        books.sort_by(|a, b| (&a.topic, &a.subscription).cmp(&(&b.topic, &b.subscription)));
        Ok(books)
    }
}

/// `pending` is counted from the cursor and the log, apart from the other figures, so their sum is a real check.
fn books_of(broker: &Broker, topic: &TopicName, subscription: &str) -> broker::Result<Books> {
    'count: loop {
        let mut state = broker.lock();
        let (ledger, stored) = state.stored_range(topic)?;
        let (books, unacked, partly_acked) = state.backlog(topic, subscription)?;
        let mut messages = 0;
        for ranges in unacked.chunks(RANGES_PER_LOCK) {
            let (ledger_now, stored_now) = state.stored_range(topic)?;
            // Entries that were unacked at the start have since been acked and deleted.
            if ledger_now != ledger || stored_now.start > stored.start.max(ranges[0].start) {
                continue 'count;
            }
            messages += ranges.iter().map(|entries| state.messages_in(ledger, entries.clone())).sum::<u64>();
            drop(state);
            state = broker.lock();
        }
        return Ok(Books {
            topic: topic.clone(),
            subscription: subscription.into(),
            produced: books.produced,
            acked: books.acked,
            pending: messages.saturating_sub(partly_acked),
            pending_entries: unacked.iter().map(|entries| entries.end - entries.start).sum(),
            expired: books.expired,
            skipped: books.skipped,
        });
    }
}

fn refusal(error: broker::Error) -> Error {
    match error.kind {
        broker::ErrorKind::NotFound => Error::not_found(error),
        _ => Error::failed(error),
    }
}
