//! Stamps payloads, and checks those that come back for loss, repeats and order.

use std::collections::VecDeque;
use std::hash::Hash;

use bytes::{Buf, BufMut};
use rustc_hash::FxHashMap;

pub const STAMP_SIZE: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's messages from any others on the topic.
    pub run: u32,
    pub number: u64,
    /// When it was, or should have been, sent: nanoseconds into the run.
    pub due: u64,
}

impl Stamp {
    pub fn write(self, mut payload: &mut [u8]) {
        payload.put_u32_le(self.run);
        payload.put_u64_le(self.number);
        payload.put_u64_le(self.due);
    }

    pub fn read(payload: &[u8]) -> Option<Self> {
        let mut stamp = payload.get(..STAMP_SIZE)?;
        Some(Self { run: stamp.get_u32_le(), number: stamp.get_u64_le(), due: stamp.get_u64_le() })
    }
}

/// A `Lane` is a stream of messages that must keep their order.
pub struct Check<Lane> {
    /// A bit for each number from `first` on. All before it have arrived.
    seen: VecDeque<u64>,
    first: u64,
    latest: FxHashMap<Lane, u64>,
    pub distinct: u64,
    pub duplicates: u64,
    pub out_of_order: u64,
}

impl<Lane: Hash + Eq> Check<Lane> {
    pub fn new() -> Self {
        Self {
            seen: VecDeque::new(),
            first: 0,
            latest: FxHashMap::default(),
            distinct: 0,
            duplicates: 0,
            out_of_order: 0,
        }
    }

    pub fn arrived(&mut self, lane: Lane, number: u64) {
        if !self.mark(number) {
            self.duplicates += 1;
            return;
        }
        self.distinct += 1;
        let latest = self.latest.entry(lane).or_default();
        self.out_of_order += u64::from(number < *latest);
        *latest = number.max(*latest);
    }

    /// Returns whether `number` is new.
    fn mark(&mut self, number: u64) -> bool {
        let Some(offset) = number.checked_sub(self.first) else { return false };
        let (word, bit) = ((offset / 64) as usize, 1 << (offset % 64));
        if word >= self.seen.len() {
            self.seen.resize(word + 1, 0);
        }
        let is_new = self.seen[word] & bit == 0;
        self.seen[word] |= bit;
        while self.seen.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.first += 64;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_repeats_and_overtaking_are_each_counted() {
        let mut check = Check::new();
        (0..300).filter(|number| ![200, 251].contains(number)).for_each(|number| check.arrived(number % 2, number));
        assert_eq!((check.distinct, check.duplicates, check.out_of_order), (298, 0, 0));
        [5, 299, 200].into_iter().for_each(|number| check.arrived(number % 2, number));
        assert_eq!((check.distinct, check.duplicates, check.out_of_order), (299, 2, 1));
    }
}
