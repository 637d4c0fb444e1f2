use std::collections::BTreeMap;

use super::*;
use crate::processors::Chain;
use crate::storage::simulated::{SimulatedDisk, seeds};
use crate::worker::store::PendingOutputs;

const ID: u64 = 7;
const TOPIC: &str = "in";
const LOST: &str = "a confirmed commit is gone";

fn open(disk: &SimulatedDisk) -> Result<Arc<State>> {
    Ok(State::new(ID, Arc::new(Store::on_disk(disk, Chain::default())?), None))
}

fn commit(changes: Changes) -> Commit {
    Commit {
        writes: changes.writes.into_iter().collect(),
        positions: changes.positions.into_iter().collect(),
        ..Commit::default()
    }
}

#[derive(Clone, Copy)]
enum Step {
    Add(i64),
    Put(i64),
    Delete,
    Read,
}

/// Instances whose batches overlap in time end up as if the batches had run one after another, in the order in which
/// they were applied, with nothing left of the calls that failed.
#[test]
fn overlapping_drafts_are_serialisable() {
    let (mut conflicts, mut applied) = (0, 0);
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let state = open(&SimulatedDisk::default()).unwrap();
        let mut model: BTreeMap<String, i64> = BTreeMap::new();
        let mut open_drafts = Vec::new();
        for _ in 0..200 {
            let mut draft = Draft::new(state.clone(), None);
            let mut steps = Vec::new();
            for call in 0..random.u32(1..5) {
                let key = random.u8(..6).to_string();
                let step = [Step::Add(random.i64(-9..9)), Step::Put(random.i64(0..100)), Step::Delete, Step::Read]
                    [random.usize(..4)];
                let mut seen = None;
                match step {
                    Step::Add(amount) => draft.add(call, &key, amount).unwrap(),
                    Step::Put(value) => draft.put(call, &key, Some(&value.to_be_bytes())).unwrap(),
                    Step::Delete => draft.put(call, &key, None).unwrap(),
                    Step::Read => seen = Some(draft.counter(&key).unwrap()),
                }
                steps.push((key, step, seen));
            }
            let returned = random.usize(..=steps.len());
            draft.discard_from(returned as u32);
            steps.truncate(returned);
            open_drafts.push((draft, steps));
            if open_drafts.len() < 3 {
                continue;
            }
            let (draft, steps) = open_drafts.swap_remove(random.usize(..3));
            if state.apply(draft, &[]).unwrap().is_none() {
                conflicts += 1;
                continue;
            }
            applied += 1;
            for (key, step, seen) in steps {
                let value = model.entry(key).or_default();
                match step {
                    Step::Add(amount) => *value += amount,
                    Step::Put(new) => *value = new,
                    Step::Delete => *value = 0,
                    Step::Read => assert_eq!(seen, Some(*value), "seed {seed}"),
                }
            }
        }
        let mut reader = Draft::new(state, None);
        assert!(model.iter().all(|(key, value)| reader.counter(key) == Ok(*value)), "seed {seed}");
    }
    assert!(conflicts > 0 && applied > conflicts);
}

#[test]
fn counting_never_conflicts_but_a_position_that_has_moved_does() {
    let state = open(&SimulatedDisk::default()).unwrap();
    let counting = || {
        let mut draft = Draft::new(state.clone(), None);
        draft.add(0, "n", 1).unwrap();
        draft
    };
    let (first, second, third) = (counting(), counting(), counting());
    let advance = || [Advance { topic: TOPIC.into(), from: MessageId::EARLIEST, to: MessageId::new(1, 0) }];
    assert!(state.apply(first, &advance()).unwrap().is_some());
    assert!(state.apply(second, &[]).unwrap().is_some());
    assert!(state.apply(third, &advance()).unwrap().is_none());
    let mut draft = Draft::new(state, None);
    assert_eq!(draft.counter("n"), Ok(2));
    assert!(draft.add(0, "n", i64::MAX).unwrap_err().0.contains("overflow"));
}

/// Each input adds one to a counter and makes one output, until the disk fails.
async fn work_until_failure(state: Result<Arc<State>>, random: &mut fastrand::Rng, confirmed: &mut u64) -> Result<()> {
    let state = state?;
    let mut next = state.reload().await?.next_sequence;
    loop {
        let count = random.u64(1..20);
        let mut draft = Draft::new(state.clone(), None);
        draft.add(0, "count", count as i64).map_err(Error::failed)?;
        let advance = Advance {
            topic: TOPIC.into(),
            from: state.position(TOPIC).done,
            to: MessageId::new(1, (next + count) as i64),
        };
        let changes = state.apply(draft, &[advance])?.unwrap();
        let outputs = PendingOutputs {
            records: vec![next as u8; random.usize(..20_000)],
            partitions: vec![0; count as usize],
            ..Default::default()
        };
        let generation = changes.generation;
        state
            .save(Commit { pending: vec![(next, outputs)], confirmed_below: next, ..commit(changes) }, generation)
            .await?;
        next += count;
        *confirmed = next;
    }
}

/// Returns how many inputs were confirmed, or what a power cut has lost.
async fn cut_power(seed: u64, syncs: bool) -> Result<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut disk, mut confirmed) = (SimulatedDisk::default(), 0);
    for _ in 0..4 {
        disk.fail_after(random.u64(..150) as i64 + 1);
        let state = open(&disk);
        if !syncs {
            disk.ignore_database_syncs();
        }
        work_until_failure(state, &mut random, &mut confirmed).await.unwrap_err();
        disk = disk.after_power_cut(&mut random);

        let state = open(&disk)?;
        let Progress { next_sequence, pending, .. } = state.reload().await?;
        if next_sequence < confirmed {
            return Err(Error::failed(LOST));
        }
        let count = state.entry("count".into()).await?.and_then(|entry| entry.number_value).unwrap_or(0);
        assert_eq!([count, state.position(TOPIC).done.entry.max(0)], [next_sequence as i64; 2], "seed {seed}");
        let ends: Vec<_> = pending.iter().map(|(first, outputs)| first + outputs.partitions.len() as u64).collect();
        assert_eq!(ends, Vec::from_iter((next_sequence > 0).then_some(next_sequence)), "seed {seed}");
        for (first, outputs) in pending {
            assert!(outputs.records == vec![first as u8; outputs.records.len()], "seed {seed}");
        }
    }
    Ok(confirmed)
}

#[tokio::test]
async fn state_positions_and_outputs_agree_after_any_power_cut() {
    let mut total = 0;
    for seed in seeds() {
        total += cut_power(seed, true).await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    assert!(total > 0);
}

#[tokio::test]
async fn without_syncs_the_loss_is_noticed() {
    for seed in 0..100 {
        if cut_power(seed, false).await == Err(Error::failed(LOST)) {
            return;
        }
    }
    panic!("no seed lost a commit");
}
