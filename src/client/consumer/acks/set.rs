//! Sets of acknowledged entries, and of the messages left in a batch.

use std::mem;
use std::ops::Range;

use rangemap::RangeSet;

/// An entry's place in its topic: the ledger id above the entry id, so that neighbours differ by one.
pub type Position = u128;

/// Acks mostly come in order, so the newest run stays outside the tree, where extending it is free.
#[derive(Debug, Default)]
pub struct EntrySet {
    newest: Range<Position>,
    older: RangeSet<Position>,
}

impl EntrySet {
    pub fn insert(&mut self, run: Range<Position>) {
        if (self.newest.start..=self.newest.end).contains(&run.start) {
            self.newest.end = self.newest.end.max(run.end);
        } else {
            let previous = mem::replace(&mut self.newest, run);
            if !previous.is_empty() {
                self.older.insert(previous);
            }
        }
    }

    pub fn contains(&self, position: Position) -> bool {
        self.newest.contains(&position) || self.older.contains(&position)
    }

    pub fn is_empty(&self) -> bool {
        self.newest.is_empty()
    }

    /// Every entry, in runs that may overlap.
    pub fn runs(&self) -> impl Iterator<Item = Range<Position>> {
        self.older.iter().cloned().chain((!self.is_empty()).then(|| self.newest.clone()))
    }
}

/// The messages of a batch that are still unacknowledged: Pulsar's `ack_set`.
#[derive(Debug)]
pub struct Unacked(Vec<i64>);

impl Unacked {
    pub fn new(indexes: Range<u32>) -> Self {
        let below = |limit: u32, word: u32| u64::MAX.unbounded_shr(64 - limit.saturating_sub(word * 64).min(64));
        let word = |word| (below(indexes.end, word) & !below(indexes.start, word)).cast_signed();
        Self((0..indexes.end.div_ceil(64)).map(word).collect())
    }

    pub fn contains(&self, index: u32) -> bool {
        has_bit(&self.0, index)
    }

    pub fn remove(&mut self, index: u32) {
        if let Some(word) = self.0.get_mut(index as usize / 64) {
            *word &= !(1 << (index % 64));
        }
    }

    /// Keeps only what the broker also holds unacknowledged. It leaves out trailing zero words.
    pub fn intersect(&mut self, words: &[i64]) {
        self.0.truncate(words.len());
        self.0.iter_mut().zip(words).for_each(|(ours, theirs)| *ours &= theirs);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn words(&self) -> &[i64] {
        &self.0
    }
}

pub fn has_bit(words: &[i64], index: u32) -> bool {
    words.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}
