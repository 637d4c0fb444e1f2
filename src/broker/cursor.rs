//! The durable part of a subscription: what is acked, down to single messages of a batch, and its books.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use rangemap::RangeSet;

use super::error::{ErrorKind, Result};
use crate::events::interceptor::Removal;
use crate::storage::Tally;

/// In messages, since the subscription was created or last moved: `produced` is the sum of the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Books {
    pub produced: u64,
    pub acked: u64,
    pub pending: u64,
    pub expired: u64,
    /// By an operator or a backlog quota, or passed over by a reader.
    pub skipped: u64,
}

#[derive(Default)]
pub(super) struct Cursor {
    /// Every entry that is finished with, those before the subscription's start included.
    done: RangeSet<u64>,
    done_entries: u64,
    partial: BTreeMap<u64, PartialBatch>,
    counts: Counts,
    unsaved: Vec<Range<u64>>,
    unsaved_partial: BTreeSet<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct PartialBatch {
    /// A set bit for each message that is still unacked.
    #[prost(sfixed64, repeated, tag = 1)]
    pub unacked: Vec<i64>,
    #[prost(uint32, tag = 2)]
    pub acked: u32,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Counts {
    #[prost(uint64, tag = 1)]
    before_start: u64,
    #[prost(uint64, tag = 2)]
    acked: u64,
    #[prost(uint64, tag = 3)]
    expired: u64,
    #[prost(uint64, tag = 4)]
    skipped: u64,
}

/// A whole cursor, or a change to one.
#[derive(Message)]
struct SavedCursor {
    /// For each range, its distance from the end of the last, and its length.
    #[prost(sint64, repeated, tag = 1)]
    done: Vec<i64>,
    #[prost(btree_map = "uint64, message", tag = 2)]
    partial: BTreeMap<u64, PartialBatch>,
    #[prost(message, required, tag = 3)]
    counts: Counts,
    #[prost(btree_map = "string, string", tag = 4)]
    properties: BTreeMap<String, String>,
}

impl Cursor {
    /// A cursor for which the entry after `before` comes next.
    pub fn after(before: Tally) -> Self {
        let mut cursor =
            Self { counts: Counts { before_start: before.messages, ..Counts::default() }, ..Self::default() };
        if before.entries > 0 {
            cursor.done.insert(0..before.entries);
            cursor.done_entries = before.entries;
        }
        cursor
    }

    /// True if it has acks at or past `end`.
    pub fn reaches(&self, end: u64) -> bool {
        self.done.last().is_some_and(|last| last.end > end) || self.partial.range(end..).next().is_some()
    }

    pub fn first_unacked(&self) -> u64 {
        self.done.first().filter(|first| first.start == 0).map_or(0, |first| first.end)
    }

    pub fn is_done(&self, entry: u64) -> bool {
        self.done.contains(&entry)
    }

    /// The unacked parts of `entries`.
    pub fn unacked<'a>(&'a self, entries: &'a Range<u64>) -> impl Iterator<Item = Range<u64>> + 'a {
        self.done.gaps(entries)
    }

    pub fn partial(&self, entry: u64) -> Option<&PartialBatch> {
        self.partial.get(&entry)
    }

    pub fn next_partial(&self, entries: Range<u64>) -> Option<u64> {
        self.partial.range(entries).next().map(|(entry, _)| *entry)
    }

    /// How many messages of these unacked entries are acked by batch index.
    pub fn partly_acked(&self, entries: Range<u64>) -> u64 {
        self.partial.range(entries).map(|(_, batch)| u64::from(batch.acked)).sum()
    }

    /// Finishes unacked entries that have `messages` left, by an ack or else by a `removal`.
    pub fn finish(&mut self, entries: Range<u64>, messages: u64, removal: Option<Removal>) {
        self.partial.extract_if(entries.clone(), |_, _| true).for_each(drop);
        self.done.insert(entries.clone());
        self.done_entries += entries.end - entries.start;
        *match removal {
            None => &mut self.counts.acked,
            Some(Removal::Expired) => &mut self.counts.expired,
            Some(Removal::Skipped | Removal::Evicted) => &mut self.counts.skipped,
        } += messages;
        match self.unsaved.last_mut() {
            Some(last) if last.end == entries.start => last.end = entries.end,
            _ => self.unsaved.push(entries),
        }
    }

    /// Acks those of an unacked batch's `messages` whose bit in `unacked` is clear, and returns how many that newly is.
    /// `None`, with nothing changed, if that is the whole rest of the batch.
    pub fn ack_in_batch(&mut self, entry: u64, messages: u32, unacked: &[i64]) -> Option<u32> {
        let before = self.partial.get(&entry);
        let words = (0..messages.div_ceil(64) as usize).zip(unacked).map(|(index, word)| {
            let in_batch = (u64::MAX >> (64 * (index as u32 + 1)).saturating_sub(messages)) as i64;
            word & before.map_or(in_batch, |before| before.unacked.get(index).copied().unwrap_or(0))
        });
        let unacked: Vec<_> = words.collect();
        let acked = messages - unacked.iter().map(|word| word.count_ones()).sum::<u32>();
        if acked == messages {
            return None;
        }
        let newly = acked - before.map_or(0, |before| before.acked);
        if newly > 0 {
            self.partial.insert(entry, PartialBatch { unacked, acked });
            self.unsaved_partial.insert(entry);
            self.counts.acked += u64::from(newly);
        }
        Some(newly)
    }

    pub fn backlog_entries(&self, end: Tally) -> u64 {
        end.entries.saturating_sub(self.done_entries)
    }

    pub fn books(&self, end: Tally) -> Books {
        let Counts { before_start, acked, expired, skipped } = self.counts;
        let produced = end.messages.saturating_sub(before_start);
        Books { produced, acked, pending: produced.saturating_sub(acked + expired + skipped), expired, skipped }
    }

    /// The acked ranges past the first unacked entry.
    pub fn acked_ranges(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.done.iter().filter(|range| range.start > 0).cloned()
    }

    pub fn acked_range_count(&self) -> usize {
        self.done.len() - usize::from(self.first_unacked() > 0)
    }

    pub fn has_unsaved(&self) -> bool {
        !(self.unsaved.is_empty() && self.unsaved_partial.is_empty())
    }

    pub fn forget_unsaved(&mut self) {
        self.unsaved.clear();
        self.unsaved_partial.clear();
    }

    pub fn saved(&self, properties: &BTreeMap<String, String>) -> Bytes {
        self.encode(self.done.iter(), self.partial.clone(), properties.clone())
    }

    /// What changed since this was last called.
    pub fn take_amendment(&mut self) -> Bytes {
        let (done, partial) = (take(&mut self.unsaved), take(&mut self.unsaved_partial));
        let partial = partial.into_iter().filter_map(|entry| Some((entry, self.partial.get(&entry)?.clone())));
        self.encode(done.iter(), partial.collect(), BTreeMap::new())
    }

    fn encode<'a>(
        &self,
        done: impl Iterator<Item = &'a Range<u64>>,
        partial: BTreeMap<u64, PartialBatch>,
        properties: BTreeMap<String, String>,
    ) -> Bytes {
        let mut last_end = 0;
        let done = done.flat_map(|range| {
            [range.start as i64 - std::mem::replace(&mut last_end, range.end) as i64, (range.end - range.start) as i64]
        });
        SavedCursor { done: done.collect(), partial, counts: self.counts, properties }.encode_to_vec().into()
    }

    /// A cursor and its subscription's properties, from its saved value and the amendments since.
    pub fn restore(parts: &[Vec<u8>]) -> Result<(Self, BTreeMap<String, String>)> {
        let (mut cursor, mut properties) = (Self::default(), BTreeMap::new());
        for part in parts {
            let unreadable = |error| ErrorKind::Storage.because(format!("a stored cursor is unreadable: {error}"));
            let saved = SavedCursor::decode(&part[..]).map_err(unreadable)?;
            let mut end = 0;
            for range in saved.done.chunks_exact(2) {
                let start = end + range[0];
                end = start + range[1];
                cursor.done.insert(start as u64..end as u64);
            }
            cursor.partial.extend(saved.partial);
            cursor.counts = saved.counts;
            properties.extend(saved.properties);
        }
        cursor.partial.retain(|entry, _| !cursor.done.contains(entry));
        cursor.done_entries = cursor.done.iter().map(|range| range.end - range.start).sum();
        Ok((cursor, properties))
    }
}
