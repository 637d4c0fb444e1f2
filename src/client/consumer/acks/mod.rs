//! Ack grouping for one subscription, as a state machine.
//!
//! An ack is *pending* until it is flushed and *sent* until the broker proves that it arrived. Only then is it
//! forgotten, so a flush onto a dying connection loses nothing, and no stale mark outlives its use to hide a message.

mod set;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use set::{EntrySet, Unacked};
pub use set::{Position, has_bit};

/// How soon acks that went out at once are proved, or tried again.
const FOLLOW_UP: Duration = Duration::from_millis(100);
/// Keeps an ACK far below the frame limit, whatever the grouping size.
const MAX_IDS_PER_ACK: usize = 10_000;

/// When acks go to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// A non-persistent topic stores nothing that could be acknowledged.
    Never,
    Immediate,
    Grouped {
        time: Duration,
        max_size: Option<usize>,
    },
}

/// One message: an entry, or with a `batch_size` above zero one message of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub position: Position,
    pub batch_index: u32,
    pub batch_size: u32,
}

impl Target {
    pub fn entry(position: Position) -> Self {
        Self { position, batch_index: 0, batch_size: 0 }
    }

    /// The first entry that a cumulative ack of this message does not wholly cover.
    pub fn first_unfinished(self) -> Position {
        self.position + Position::from(self.batch_index + 1 >= self.batch_size)
    }
}

/// The reply that will show that a sent ack arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The answer to the subscription's nth ping, which follows the ack on the wire.
    Pong(u64),
    /// The ack receipt with this request id.
    Receipt(u64),
}

/// Where a flush writes.
pub trait AckSink {
    /// Whether the broker takes several ids in one ACK.
    fn takes_many(&self) -> bool;
    /// Whether the broker understands `ack_set`. One that does not would take it for the whole batch.
    fn takes_partial(&self) -> bool;
    /// Sends one ACK of entries, each with the messages that stay unacknowledged, if any.
    fn send(&mut self, cumulative: bool, ids: &[(Position, &[i64])]) -> Proof;
}

#[derive(Debug, Default)]
struct Acks {
    /// An entry that is also in `AckTracker::batches` is acknowledged only in part.
    entries: EntrySet,
    cumulative: Option<Target>,
    /// At least the number of `entries`.
    count: usize,
    /// The serial number of the earliest ack here.
    oldest: Option<u64>,
}

impl Acks {
    fn absorb(&mut self, other: Self) {
        other.entries.runs().for_each(|run| self.entries.insert(run));
        self.cumulative = self.cumulative.max(other.cumulative);
        self.count += other.count;
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
    }
}

#[derive(Debug)]
pub struct AckTracker {
    grouping: Grouping,
    pending: Acks,
    sent: VecDeque<(Proof, Acks)>,
    /// Batches that are acknowledged in part.
    batches: FxHashMap<Position, Unacked>,
    /// Those of `batches` that went back to the broker and may never return here.
    released: FxHashSet<Position>,
    /// Nothing past this was acknowledged, which settles the duplicate check for nearly every message.
    highest: Option<Position>,
    serial: u64,
    deadline: Option<Instant>,
}

impl AckTracker {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            pending: Acks::default(),
            sent: VecDeque::new(),
            batches: FxHashMap::default(),
            released: FxHashSet::default(),
            highest: None,
            serial: 0,
            deadline: None,
        }
    }

    /// Returns whether that completes the message's entry.
    pub fn ack(&mut self, target: Target, now: Instant) -> bool {
        let Target { position, batch_index, batch_size } = target;
        if !self.begin(position, now) {
            return true;
        }
        self.pending.entries.insert(position..position + 1);
        self.pending.count += 1;
        if batch_size > 1 {
            let unacked = self.batches.entry(position).or_insert_with(|| Unacked::new(0..batch_size));
            unacked.remove(batch_index);
            if !unacked.is_empty() {
                return false;
            }
        }
        if !self.batches.is_empty() {
            self.batches.remove(&position);
        }
        true
    }

    pub fn ack_cumulative(&mut self, target: Target, now: Instant) {
        if self.begin(target.position, now) {
            self.pending.cumulative = self.pending.cumulative.max(Some(target));
            self.batches.retain(|&position, _| position >= target.first_unfinished());
        }
    }

    fn begin(&mut self, position: Position, now: Instant) -> bool {
        if self.grouping == Grouping::Never {
            return false;
        }
        self.serial += 1;
        self.pending.oldest.get_or_insert(self.serial);
        self.highest = self.highest.max(Some(position));
        self.arm(now);
        true
    }

    fn arm(&mut self, now: Instant) {
        let wait = if let Grouping::Grouped { time, .. } = self.grouping { time } else { FOLLOW_UP };
        self.deadline.get_or_insert_with(|| now + wait);
    }

    /// Takes in what the broker says is left of an arriving batch: nothing special, if `ack_set` is empty.
    pub fn batch_arrived(&mut self, position: Position, batch_size: u32, ack_set: &[i64], now: Instant) {
        self.released.remove(&position);
        if ack_set.is_empty() || self.is_duplicate(Target::entry(position)) {
            return;
        }
        self.highest = self.highest.max(Some(position));
        let unacked = self.batches.entry(position).or_insert_with(|| Unacked::new(0..batch_size));
        unacked.intersect(ack_set);
        if unacked.is_empty() {
            self.ack(Target::entry(position), now);
        }
    }

    /// Notes that the broker was asked to deliver an entry again, perhaps to another consumer.
    pub fn release(&mut self, position: Position) {
        if self.batches.contains_key(&position) && self.is_unproved(position) {
            self.released.insert(position);
        } else {
            self.batches.remove(&position);
        }
    }

    /// Whether an arriving message was already acknowledged here.
    #[inline]
    pub fn is_duplicate(&self, target: Target) -> bool {
        Some(target.position) <= self.highest && self.holds_ack_of(target)
    }

    fn holds_ack_of(&self, target: Target) -> bool {
        let covers = |mark: Target| {
            target.position < mark.first_unfinished()
                || target.position == mark.position && target.batch_size > 0 && target.batch_index <= mark.batch_index
        };
        self.unproved().any(|acks| acks.cumulative.is_some_and(covers))
            || match self.batches.get(&target.position) {
                Some(unacked) => target.batch_size > 0 && !unacked.contains(target.batch_index),
                None => self.is_unproved(target.position),
            }
    }

    fn is_unproved(&self, position: Position) -> bool {
        self.unproved().any(|acks| acks.entries.contains(position))
    }

    fn unproved(&self) -> impl Iterator<Item = &Acks> {
        self.sent.iter().map(|(_, acks)| acks).chain([&self.pending])
    }

    /// Whether to flush without waiting for the deadline.
    pub fn is_full(&self) -> bool {
        match self.grouping {
            Grouping::Never => false,
            Grouping::Immediate => self.pending.oldest.is_some(),
            Grouping::Grouped { max_size, .. } => max_size.is_some_and(|most| self.pending.count >= most),
        }
    }

    /// When to flush next, and to ask for proof of what was sent.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Clears the deadline, and returns whether there was one.
    pub fn take_deadline(&mut self) -> bool {
        self.deadline.take().is_some()
    }

    /// Sends the highest cumulative ack, then the individual ones in as few commands as the broker takes.
    pub fn flush(&mut self, sink: &mut impl AckSink) {
        let mut acks = mem::take(&mut self.pending);
        let oldest = acks.oldest;
        if let Some(mark) = acks.cumulative.take() {
            let rest = Unacked::new(mark.batch_index + 1..mark.batch_size);
            let id = match (rest.is_empty(), sink.takes_partial()) {
                (true, _) => Some((mark.position, &[][..])),
                (false, true) => Some((mark.position, rest.words())),
                (false, false) => (mark.position as u64 > 0).then(|| (mark.position - 1, &[][..])),
            };
            if let Some(id) = id {
                let proof = sink.send(true, &[id]);
                self.await_proof(proof, Acks { cumulative: Some(mark), oldest, ..Acks::default() });
            }
        }
        let limit = if sink.takes_many() { MAX_IDS_PER_ACK } else { 1 };
        if acks.count <= limit {
            return self.send_individual(acks, sink);
        }
        let mut positions = acks.entries.runs().flatten().peekable();
        while positions.peek().is_some() {
            let mut part = Acks { count: limit, oldest, ..Acks::default() };
            positions.by_ref().take(limit).for_each(|position| part.entries.insert(position..position + 1));
            self.send_individual(part, sink);
        }
    }

    fn send_individual(&mut self, acks: Acks, sink: &mut impl AckSink) {
        let (batches, takes_partial) = (&self.batches, sink.takes_partial());
        let ids = acks.entries.runs().flatten().filter_map(|position| match batches.get(&position) {
            Some(unacked) => takes_partial.then(|| (position, unacked.words())),
            None => Some((position, &[][..])),
        });
        let ids: Vec<_> = ids.collect();
        if !ids.is_empty() {
            let proof = sink.send(false, &ids);
            self.await_proof(proof, acks);
        }
    }

    fn await_proof(&mut self, proof: Proof, acks: Acks) {
        match self.sent.back_mut() {
            Some((last, earlier)) if *last == proof => earlier.absorb(acks),
            _ => self.sent.push_back((proof, acks)),
        }
    }

    pub fn awaits(&self, proof: Proof) -> bool {
        self.sent.iter().rev().any(|(awaited, _)| *awaited == proof)
    }

    /// Forgets the acks that the broker now has.
    pub fn proved(&mut self, proof: Proof) {
        self.take_sent(proof);
        mem::take(&mut self.released).into_iter().for_each(|position| self.release(position));
    }

    /// Makes the acks that the broker refused pending again.
    pub fn refused(&mut self, proof: Proof, now: Instant) {
        if let Some(acks) = self.take_sent(proof) {
            self.pending.absorb(acks);
            self.arm(now);
        }
    }

    fn take_sent(&mut self, proof: Proof) -> Option<Acks> {
        let index = self.sent.iter().position(|(awaited, _)| *awaited == proof)?;
        self.sent.remove(index).map(|(_, acks)| acks)
    }

    /// The connection broke, so whatever was sent on it may not have arrived.
    pub fn connection_lost(&mut self) {
        for (_, acks) in mem::take(&mut self.sent) {
            self.pending.absorb(acks);
        }
    }

    /// The broker closed the consumer, which it does when an operator moves the cursor. Acks that it was sent are
    /// its own business now, and a cumulative one would undo the move.
    pub fn cursor_may_have_moved(&mut self) {
        self.sent.clear();
        self.pending.cumulative = None;
        self.batches.retain(|&position, _| self.pending.entries.contains(position));
        if self.pending.entries.is_empty() {
            self.pending.oldest = None;
        }
    }

    /// Forgets everything, for a seek: what was acknowledged before it is to be delivered again.
    pub fn clean(&mut self) {
        *self = Self { serial: self.serial, ..Self::new(self.grouping) };
    }

    /// The serial number of the latest ack.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether the broker has every ack up to `serial`.
    pub fn is_proved(&self, serial: u64) -> bool {
        self.unproved().all(|acks| acks.oldest.is_none_or(|oldest| oldest > serial))
    }
}
