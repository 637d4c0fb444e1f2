//! Key_Shared: which consumer owns a key, and the entries that have to wait so that keys stay in order.
//!
//! A key is unacked at one consumer at most. An entry waits in its owner's queue for room, or here until
//! the key's last owner has acked. Queues are in entry order, and an entry never passes its owner's queue.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::error::{Error, Result};
use super::subscription::{Consumer, ConsumerKey};
use crate::wire::ServerError;
use crate::wire::entry::Summary;
use crate::wire::hashing::murmur3;
use crate::wire::proto::{KeySharedMeta, key_shared_meta::Mode};

const RING_POINTS: u32 = 100;
const SLOTS: u32 = 1 << 16;

type Consumers = BTreeMap<ConsumerKey, Consumer>;

#[derive(Default)]
pub(super) struct KeyRouter {
    sticky: bool,
    ordered: bool,
    ring: BTreeSet<(u16, ConsumerKey)>,
    /// Tells consumers of one name apart, so that each has its own points.
    namesakes: FxHashMap<ConsumerKey, u32>,
    ranges: RangeMap<u32, ConsumerKey>,
    held: FxHashMap<u16, Held>,
    unowned: Vec<(u64, u16)>,
    /// How many entries wait, here or in a queue.
    waiting: usize,
}

struct Held {
    by: ConsumerKey,
    entries: u64,
    /// For the key's new owner.
    blocked: Vec<u64>,
}

fn ring_slot(hash: u32) -> u16 {
    (hash % (SLOTS - 1) + 1) as u16
}

/// The slot that a sticky consumer's or a reader's ranges are about.
pub(super) fn sticky_slot(entry: &Summary<'_>) -> u16 {
    (murmur3(&entry.sticky_key()) % SLOTS).max(1) as u16
}

pub(super) fn ranges(meta: &KeySharedMeta) -> impl Iterator<Item = Range<u32>> {
    meta.hash_ranges.iter().map(|range| range.start as u32..(range.end as u32).wrapping_add(1))
}

/// Which of these Failover consumers serves a topic that is not a partition.
pub(super) fn failover_choice(candidates: &[(&str, ConsumerKey)], topic: &str) -> Option<ConsumerKey> {
    let points = candidates.iter().flat_map(|(name, key)| {
        (0..RING_POINTS).map(move |point| (murmur3(format!("{name}{point}").as_bytes()), *key))
    });
    let (ring, hash): (BTreeMap<_, _>, _) = (points.collect(), murmur3(topic.as_bytes()));
    ring.range(hash..).chain(&ring).next().map(|(_, key)| *key)
}

impl KeyRouter {
    pub fn check(&self, meta: &KeySharedMeta) -> Result<()> {
        let refuse = |reason| Err(Error::wire(ServerError::ConsumerAssignError, reason));
        if meta.mode() != Mode::Sticky {
            return Ok(());
        }
        let mut own = RangeMap::new();
        for range in ranges(meta) {
            if range.is_empty() || range.end > SLOTS {
                return refuse("A hash range must run upward within 0 to 65535");
            }
            if self.ranges.overlaps(&range) || own.overlaps(&range) {
                return refuse("Range conflict: a hash range overlaps another of this subscription");
            }
            own.insert(range, ());
        }
        if own.is_empty() { refuse("A sticky Key_Shared consumer needs at least one hash range") } else { Ok(()) }
    }

    pub fn join(&mut self, key: ConsumerKey, consumers: &mut Consumers) {
        let Consumer { key_meta: meta, info, .. } = &consumers[&key];
        (self.sticky, self.ordered) = (meta.mode() == Mode::Sticky, !meta.allow_out_of_order_delivery());
        if self.sticky {
            self.ranges.extend(ranges(meta).map(|range| (range, key)));
        } else {
            let namesakes = self.namesakes.iter().filter(|(other, _)| consumers[other].info.name == info.name);
            let taken: BTreeSet<_> = namesakes.map(|(_, index)| *index).collect();
            let index = (0..).find(|index| !taken.contains(index)).unwrap_or_default();
            self.namesakes.insert(key, index);
            let point = |point| ring_slot(murmur3(format!("{}\0{index}\0{point}", info.name).as_bytes()));
            self.ring.extend((0..RING_POINTS).map(|number| (point(number), key)));
        }
        self.reroute(BTreeMap::new(), consumers);
    }

    /// After the consumer has left `consumers` and has released what it held.
    pub fn leave(&mut self, key: ConsumerKey, queue: BTreeMap<u64, u16>, consumers: &mut Consumers) {
        self.ring.retain(|(_, owner)| *owner != key);
        self.namesakes.remove(&key);
        self.ranges = take(&mut self.ranges).into_iter().filter(|(_, owner)| *owner != key).collect();
        self.reroute(queue, consumers);
    }

    fn reroute(&mut self, also: BTreeMap<u64, u16>, consumers: &mut Consumers) {
        let mut waiting = take(&mut self.unowned);
        waiting.extend(consumers.values_mut().flat_map(|consumer| take(&mut consumer.queue)).chain(also));
        for (hash, held) in &mut self.held {
            waiting.extend(held.blocked.drain(..).map(|entry| (entry, *hash)));
        }
        self.waiting = 0;
        waiting.into_iter().for_each(|(entry, hash)| self.enqueue(entry, hash, consumers));
    }

    pub fn hash(&self, entry: &Summary<'_>) -> u16 {
        if self.sticky { sticky_slot(entry) } else { ring_slot(murmur3(&entry.sticky_key())) }
    }

    fn owner(&self, hash: u16) -> Option<ConsumerKey> {
        match self.sticky {
            true => self.ranges.get(&hash.into()).copied(),
            false => self.ring.range((hash, (i32::MIN, 0))..).next().or(self.ring.first()).map(|(_, key)| *key),
        }
    }

    /// The key's owner, unless another consumer still holds the key.
    pub fn recipient(&self, hash: u16) -> Option<ConsumerKey> {
        self.owner(hash).filter(|owner| self.held.get(&hash).is_none_or(|held| held.by == *owner))
    }

    pub fn enqueue(&mut self, entry: u64, hash: u16, consumers: &mut Consumers) {
        self.waiting += 1;
        if let Some(recipient) = self.recipient(hash).and_then(|key| consumers.get_mut(&key)) {
            recipient.queue.insert(entry, hash);
        } else if let Some(held) = self.held.get_mut(&hash) {
            held.blocked.push(entry);
        } else {
            self.unowned.push((entry, hash));
        }
    }

    pub fn dequeue(&mut self, consumer: &mut Consumer) -> Option<(u64, u16)> {
        consumer.queue.pop_first().inspect(|_| self.waiting -= 1)
    }

    /// Forgets the waiting entries before `entry`, which have all been skipped or have expired.
    pub fn forget_before(&mut self, entry: u64, consumers: &mut Consumers) {
        self.unowned.retain(|(waiting, _)| *waiting >= entry);
        self.held.values_mut().for_each(|held| held.blocked.retain(|waiting| *waiting >= entry));
        consumers.values_mut().for_each(|consumer| consumer.queue = consumer.queue.split_off(&entry));
        self.reroute(BTreeMap::new(), consumers);
    }

    pub fn hold(&mut self, hash: u16, by: ConsumerKey) {
        if self.ordered {
            self.held.entry(hash).or_insert(Held { by, entries: 0, blocked: Vec::new() }).entries += 1;
        }
    }

    pub fn release(&mut self, hash: u16, entries: u64, consumers: &mut Consumers) {
        let Some(held) = self.held.get_mut(&hash) else { return };
        held.entries -= entries;
        if held.entries == 0 {
            let blocked = take(&mut held.blocked);
            self.held.remove(&hash);
            self.waiting -= blocked.len();
            blocked.into_iter().for_each(|entry| self.enqueue(entry, hash, consumers));
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn unowned(&self) -> usize {
        self.unowned.len()
    }

    /// For each held key, its holder and how many entries wait for it.
    pub fn blocked(&self) -> impl Iterator<Item = (ConsumerKey, usize)> {
        self.held.values().map(|held| (held.by, held.blocked.len()))
    }
}
