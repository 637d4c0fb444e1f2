//! Runs that were written or read a moment ago, so that consumers who keep up never wait for the disk.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entries::Entries;

/// A stream and a run's first entry.
type RunKey = (u64, u64);

const DELIVERED_BYTES: usize = 512 * 1024;
/// How many calls of [`Cache::age`] a run stays for, so that memory follows the traffic and not the uptime.
const LIFETIME: u64 = 5;

pub(super) struct Cache {
    runs: FxHashMap<RunKey, Arc<Entries>>,
    age: u64,
    awaited: Shelf,
    /// Runs that no subscription waits for. They go soon, while their memory is still in the processor's cache.
    delivered: Shelf,
}

/// Cached runs that share a limit.
struct Shelf {
    /// Each with the cache's age at which it goes.
    oldest_first: VecDeque<(RunKey, u64)>,
    bytes: usize,
    limit: usize,
}

impl Shelf {
    fn evict(&mut self, runs: &mut FxHashMap<RunKey, Arc<Entries>>, age: u64) {
        while let Some((key, _)) = self.oldest_first.pop_front_if(|(_, until)| self.bytes > self.limit || *until < age)
        {
            self.bytes -= runs.remove(&key).map_or(0, |evicted| evicted.memory());
        }
    }
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        let shelf = |limit| Shelf { oldest_first: VecDeque::new(), bytes: 0, limit };
        Self { runs: FxHashMap::default(), age: 0, awaited: shelf(limit), delivered: shelf(limit.min(DELIVERED_BYTES)) }
    }

    /// The run that starts at `first_entry`.
    pub fn get(&self, stream: u64, first_entry: u64) -> Option<Arc<Entries>> {
        self.runs.get(&(stream, first_entry)).cloned()
    }

    /// Holds a run until [`Self::shelve`] says for how long.
    pub fn remember(&mut self, stream: u64, entries: Arc<Entries>) {
        self.runs.insert((stream, entries.ids().start), entries);
    }

    pub fn shelve(&mut self, stream: u64, entries: &Entries, awaited: bool) {
        let shelf = if awaited { &mut self.awaited } else { &mut self.delivered };
        shelf.evict(&mut self.runs, self.age);
        shelf.bytes += entries.memory();
        shelf.oldest_first.push_back(((stream, entries.ids().start), self.age + LIFETIME));
    }

    /// To be called each second.
    pub fn age(&mut self) {
        self.age += 1;
        self.awaited.evict(&mut self.runs, self.age);
        self.delivered.evict(&mut self.runs, self.age);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(cache: &mut Cache, entry: u64) {
        let run = Arc::new(Entries::single(entry, 1, &[0; 1000], 0));
        cache.remember(1, run.clone());
        cache.shelve(1, &run, true);
    }

    fn held(cache: &Cache) -> Vec<u64> {
        (0..10).filter(|entry| cache.get(1, *entry).is_some()).collect()
    }

    #[test]
    fn runs_go_when_the_cache_is_full_and_when_they_are_old() {
        let mut cache = Cache::new(3000);
        (0..5).for_each(|entry| add(&mut cache, entry));
        assert_eq!(held(&cache), [2, 3, 4]);
        (0..LIFETIME).for_each(|_| cache.age());
        assert_eq!(held(&cache), [3, 4]);
        add(&mut cache, 5);
        cache.age();
        assert_eq!(held(&cache), [5]);
    }
}
