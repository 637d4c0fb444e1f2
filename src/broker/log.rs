//! Reading entries: from memory for those who keep up, and from the disk for the rest.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entries::Entries;
use super::error::{ErrorKind, Result};
use crate::processors::Chain;
use crate::storage::{RunRef, Store, Tally};
use crate::wire::Entry;

/// A stream and a run's first entry.
type RunKey = (u64, u64);

pub(super) struct Log {
    pub store: Store,
    pub chain: Chain,
    cache: FxHashMap<RunKey, Arc<Entries>>,
    oldest_first: VecDeque<RunKey>,
    cached_bytes: usize,
    cache_limit: usize,
}

/// What the index alone says of an entry.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub entry: u64,
    /// Exact at the start of a run, and in proportion within it.
    pub bytes_before: u64,
    pub stored_ms: u64,
}

impl Log {
    pub fn new(store: Store, chain: Chain, cache_limit: usize) -> Self {
        Self { store, chain, cache: FxHashMap::default(), oldest_first: VecDeque::new(), cached_bytes: 0, cache_limit }
    }

    pub fn remember(&mut self, stream: u64, entries: Arc<Entries>) {
        while self.cached_bytes > self.cache_limit
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.cached_bytes -= self.cache.remove(&oldest).map_or(0, |evicted| evicted.memory());
        }
        let key = (stream, entries.ids().start);
        self.cached_bytes += entries.memory();
        self.oldest_first.push_back(key);
        self.cache.insert(key, entries);
    }

    /// The run that holds `entry`.
    pub fn entries(&mut self, stream: u64, entry: u64) -> Result<Arc<Entries>> {
        if let Some(cached) = self.cache.get(&(stream, entry)) {
            return Ok(cached.clone());
        }
        let missing = || ErrorKind::NotFound.because(format!("Entry {stream}:{entry} is not stored"));
        let run = self.store.find(stream, entry)?.ok_or_else(missing)?;
        self.load(stream, run)
    }

    pub fn load(&mut self, stream: u64, run: RunRef) -> Result<Arc<Entries>> {
        if let Some(cached) = self.cache.get(&(stream, run.run.extent.start.entries)) {
            return Ok(cached.clone());
        }
        let entries = Arc::new(Entries::decode(run.run, self.store.read(stream, run)?, &self.chain)?);
        self.remember(stream, entries.clone());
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
        start + Tally { entries: into, messages: into, bytes: size.bytes * into / size.entries }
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
                    bytes_before: start.bytes + size.bytes * (entry - start.entries) / size.entries,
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
            if Entry::parse(self.entries(stream, middle)?.bytes(middle))?.summary()?.publish_time < time_ms {
                unknown.start = middle + 1;
            } else {
                unknown.end = middle;
            }
        }
        Ok(unknown.start)
    }
}
