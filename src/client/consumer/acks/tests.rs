//! The tracker against a model broker, over a connection that breaks at random.

use std::collections::BTreeSet;

use super::*;

/// The size of each entry's batch; 0 for an entry that is no batch.
const SIZES: [u32; 12] = [0, 0, 3, 0, 70, 1, 0, 2, 64, 0, 0, 5];

type Id = (Position, u32);

struct Frame {
    proof: Proof,
    acked: Vec<Id>,
}

struct Wire {
    modern: bool,
    receipts: bool,
    serial: u64,
    frames: VecDeque<Frame>,
}

fn messages_of(position: Position) -> impl Iterator<Item = Id> {
    (0..SIZES[position as usize].max(1)).map(move |index| (position, index))
}

fn target((position, batch_index): Id) -> Target {
    Target { position, batch_index, batch_size: SIZES[position as usize] }
}

impl AckSink for Wire {
    fn takes_many(&self) -> bool {
        self.modern
    }

    fn takes_partial(&self) -> bool {
        self.modern
    }

    fn send(&mut self, cumulative: bool, ids: &[(Position, &[i64])]) -> Proof {
        assert!(self.modern && !cumulative || ids.len() == 1);
        let mut acked = Vec::new();
        for &(position, unacked) in ids {
            assert!(self.modern || unacked.is_empty());
            acked.extend(messages_of(position).filter(|(_, index)| !has_bit(unacked, *index)));
            acked.extend((0..position).filter(|_| cumulative).flat_map(messages_of));
        }
        self.serial += u64::from(self.receipts);
        let proof = if self.receipts { Proof::Receipt(self.serial) } else { Proof::Pong(self.serial) };
        self.frames.push_back(Frame { proof, acked });
        proof
    }
}

impl Wire {
    /// Lets the broker take every frame, and answer.
    fn deliver(&mut self, tracker: &mut AckTracker, stored: &mut BTreeSet<Id>) {
        for frame in self.frames.drain(..) {
            stored.extend(frame.acked);
            tracker.proved(frame.proof);
        }
        self.serial += 1;
    }
}

fn simulate(seed: u64) {
    let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
    let grouped = Grouping::Grouped { time: Duration::from_millis(100), max_size: random.bool().then_some(7) };
    let mut tracker = AckTracker::new(if random.bool() { grouped } else { Grouping::Immediate });
    let modern = random.bool();
    let mut wire = Wire { modern, receipts: modern && random.bool(), serial: 0, frames: VecDeque::new() };
    let all: Vec<Id> = (0..SIZES.len() as Position).flat_map(messages_of).collect();
    let (mut acked, mut stored) = (BTreeSet::new(), BTreeSet::new());
    let cumulative = random.bool();

    for _ in 0..random.usize(..400) {
        let open: Vec<Id> = all.iter().copied().filter(|id| !acked.contains(id)).collect();
        match (random.u8(..12), random.choice(open)) {
            (0, _) => tracker.flush(&mut wire),
            (1, _) => wire.deliver(&mut tracker, &mut stored),
            (2, _) => {
                let arrived = random.usize(..=wire.frames.len());
                stored.extend(wire.frames.drain(..).take(arrived).flat_map(|frame| frame.acked));
                tracker.connection_lost();
            }
            (3, _) if wire.receipts => wire.frames.pop_front().map_or((), |frame| tracker.refused(frame.proof, now)),
            (_, Some(id)) if cumulative => {
                tracker.ack_cumulative(target(id), now);
                acked.extend(all.iter().filter(|earlier| **earlier <= id));
            }
            (_, Some(id)) => {
                tracker.ack(target(id), now);
                acked.insert(id);
            }
            (_, None) => break,
        }
        if tracker.is_full() {
            tracker.flush(&mut wire);
        }
        assert!(stored.is_subset(&acked), "seed {seed}: the broker was told of an ack that nobody made");
        for id in &all {
            let is_duplicate = tracker.is_duplicate(target(*id));
            assert!(!is_duplicate || acked.contains(id), "seed {seed}: {id:?} is hidden");
            let is_pending = acked.contains(id) && !stored.contains(id);
            assert!(is_duplicate || !is_pending || !modern && cumulative, "seed {seed}: {id:?} would come twice");
        }
    }

    tracker.flush(&mut wire);
    wire.deliver(&mut tracker, &mut stored);
    assert!(tracker.is_proved(tracker.serial()), "seed {seed}");
    // An old broker can only be told of whole entries.
    let tellable = acked.iter().filter(|(position, _)| modern || messages_of(*position).all(|id| acked.contains(&id)));
    assert_eq!(stored, tellable.copied().collect(), "seed {seed}: acks were lost");
}

#[test]
fn no_ack_is_lost_or_invented_and_no_message_hidden() {
    (0..150).for_each(simulate);
}
