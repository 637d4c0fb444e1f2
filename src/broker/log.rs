//! Reading entries: from memory for those who keep up, and from the disk for the rest.

use std::ops::Range;
use std::sync::Arc;

use super::cache::Cache;
use super::entries::Entries;
use super::error::{ErrorKind, Result};
use crate::processors::Chain;
use crate::storage::{RunRef, Store, Tally};
use crate::wire::Entry;

pub(super) struct Log {
    pub store: Store,
    pub chain: Chain,
    /// With its stream.
    pub last_compacted: Option<(u64, Arc<Entries>)>,
    pub cache: Cache,
}

/// What the index alone says of an entry.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub entry: u64,
    /// Exact at the start of a run, and in proportion within it.
    pub bytes_before: u64,
    pub stored_ms: u64,
}

/// The share of a run's bytes that its first `entries` would have if all were of one size.
fn bytes_into(run: Tally, entries: u64) -> u64 {
    run.bytes * entries / run.entries
}

impl Log {
    pub fn new(store: Store, chain: Chain, cache_limit: usize) -> Self {
        Self { store, chain, last_compacted: None, cache: Cache::new(cache_limit) }
    }

    /// The run that holds `entry`.
    pub fn entries(&mut self, stream: u64, entry: u64) -> Result<Arc<Entries>> {
        if let Some(cached) = self.cache.get(stream, entry) {
            return Ok(cached);
        }
        let missing = || ErrorKind::NotFound.because(format!("Entry {stream}:{entry} is not stored"));
        let run = self.store.find(stream, entry)?.ok_or_else(missing)?;
        self.load(stream, run)
    }

    /// The run with the first entry at or after `entry` that is neither trimmed nor lost.
    pub fn entries_from(&mut self, stream: u64, mut entry: u64) -> Result<Option<Arc<Entries>>> {
        if let Some(cached) = self.cache.get(stream, entry) {
            return Ok(Some(cached));
        }
        entry = entry.max(self.store.extent(stream).start.entries);
        while let Some(run) = self.store.find(stream, entry)? {
            if !run.is_lost() {
                return self.load(stream, run).map(Some);
            }
            entry = run.run.extent.end.entries;
        }
        Ok(None)
    }

    /// The last run that can be read.
    pub fn last_run(&mut self, stream: u64) -> Result<Option<RunRef>> {
        let mut end = self.store.extent(stream).end.entries;
        while let Some(run) = end.checked_sub(1).map(|last| self.store.find(stream, last)).transpose()?.flatten() {
            if !run.is_lost() {
                return Ok(Some(run));
            }
            end = run.run.extent.start.entries;
        }
        Ok(None)
    }

    pub fn load(&mut self, stream: u64, run: RunRef) -> Result<Arc<Entries>> {
        if let Some(cached) = self.cache.get(stream, run.run.extent.start.entries) {
            return Ok(cached);
        }
        if run.is_lost() {
            let first = run.run.extent.start.entries;
            return Err(
                ErrorKind::NotFound.because(format!("Entry {stream}:{first} was damaged, and a repair gave it up"))
            );
        }
        let entries = Arc::new(Entries::decode(run.run, self.store.read(stream, run)?, &self.chain)?);
        self.cache.remember(stream, entries.clone());
        self.cache.shelve(stream, &entries, true);
        Ok(entries)
    }

    /// How much of the stream comes before `entry`, or before the stored entry nearest to it.
    /// Messages are counted exactly, but for a run that cannot be read: that counts from its start.
    pub fn before(&mut self, stream: u64, entry: u64) -> Tally {
        let extent = self.store.extent(stream);
        let Ok(Some(found)) = self.store.find(stream, entry) else {
            return if entry < extent.end.entries { extent.start } else { extent.end };
        };
        let (start, size) = (found.run.extent.start, found.run.extent.size());
        let into = entry - start.entries;
        if into > 0
            && size.messages > size.entries
            && let Ok(entries) = self.load(stream, found)
        {
            return start + entries.tally(start.entries..entry);
        }
        start + Tally { entries: into, messages: into, bytes: bytes_into(size, into) }
    }

    pub fn messages_in(&mut self, stream: u64, entries: Range<u64>) -> u64 {
        self.before(stream, entries.end).messages.saturating_sub(self.before(stream, entries.start).messages)
    }

    /// Where `entry` is, if it is stored. `known` spares the look-up while the same entry is asked for.
    pub fn place(&mut self, stream: u64, entry: u64, known: &mut Option<Place>) -> Option<Place> {
        if known.is_none_or(|known| known.entry != entry) {
            *known = self.store.find(stream, entry).ok().flatten().map(|RunRef { run, .. }| {
                let (start, size) = (run.extent.start, run.extent.size());
                Place {
                    entry,
                    bytes_before: start.bytes + bytes_into(size, entry - start.entries),
                    stored_ms: run.stamp,
                }
            });
        }
        *known
    }

    /// The first entry stored at or after `time_ms`, or the stream's end.
    pub fn first_stored_since(&mut self, stream: u64, time_ms: u64) -> Result<u64> {
        let run = self.store.search(stream, |run| run.stamp >= time_ms)?;
        Ok(run.map_or(self.store.extent(stream).end, |run| run.run.extent.start).entries)
    }

    /// The first entry that has at most `bytes` of the stream from it on, or the stream's end.
    pub fn first_within_last(&mut self, stream: u64, bytes: u64) -> Result<u64> {
        let end = self.store.extent(stream).end;
        let from = end.bytes.saturating_sub(bytes);
        let Some(RunRef { run, .. }) = self.store.search(stream, |run| run.extent.end.bytes > from)? else {
            return Ok(end.entries);
        };
        let (start, size) = (run.extent.start, run.extent.size());
        Ok(start.entries + (from.saturating_sub(start.bytes) * size.entries).div_ceil(size.bytes))
    }

    /// The first entry that its producer published at or after `time_ms`, or the stream's end.
    pub fn first_published_since(&mut self, stream: u64, time_ms: u64) -> Result<u64> {
        let mut unknown = self.store.extent(stream).entries();
        while !unknown.is_empty() {
            let middle = unknown.start.midpoint(unknown.end);
            let published_ms = match self.entries_from(stream, middle)? {
                Some(run) => Entry::parse(run.bytes(middle.max(run.ids().start)))?.summary()?.publish_time,
                None => u64::MAX,
            };
            if published_ms < time_ms {
                unknown.start = middle + 1;
            } else {
                unknown.end = middle;
            }
        }
        Ok(unknown.start)
    }
}
