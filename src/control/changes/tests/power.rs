//! The disk fails at a random moment and then loses power, again and again. `PARKES_SEEDS` sets how many runs.

use super::*;
use crate::storage::simulated::SimulatedDisk;

const NAMES: [&str; 3] = ["a", "b", "c"];
const CODECS: [&str; 4] = ["LZ4", "ZSTD", "ZLIB", "NONE"];

/// Makes a random change. Returns the number of the revision that it was told of, if any.
async fn change(bench: &Bench, random: &mut fastrand::Rng) -> Result<Option<u64>> {
    let assignment = format!("compressionType={}", random.choice(CODECS).unwrap());
    Ok(match random.u8(0..4) {
        0 => {
            bench.save(random.choice(NAMES).unwrap(), if random.bool() { &assignment } else { "" }).await?;
            Some(bench.manager.head()?.1)
        }
        1 => {
            let request = DefaultsRequest { set: set(&assignment), ..DefaultsRequest::default() };
            bench.manager.set_defaults(request).await?.map(|revision| revision.revision)
        }
        2 => Some(bench.manager.rollback(RollbackRequest::default()).await?.revision),
        _ => {
            let options = RolloutOptions { watch_ms: 0, ..RolloutOptions::default() };
            bench.manager.start_rollout(RolloutRequest { options, ..rollout_of(&assignment) }).await?;
            bench.ended().await.revision
        }
    })
}

/// What the defaults and the functions are, if the history is the whole truth.
fn replay(history: &[Revision]) -> (Settings, Vec<Resolved>) {
    let (mut defaults, mut functions) = (Settings::default(), BTreeMap::new());
    for revision in history.iter().filter(|revision| revision.kind != RevisionKind::FailedRollout) {
        assert_ne!(revision.kind, RevisionKind::FileEdit, "nobody edited the file");
        defaults = revision.defaults.map_or(defaults, |diff| diff.after);
        functions.extend(revision.functions.iter().map(|diff| (&diff.name, diff.after.clone().unwrap())));
    }
    (defaults, functions.into_values().collect())
}

#[tokio::test(start_paused = true)]
async fn no_confirmed_revision_is_lost_and_no_change_is_left_halfway() {
    let seeds = std::env::var("PARKES_SEEDS").map_or(25, |count| count.parse().unwrap());
    let mut cuts_in_a_change = 0;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (world, mut disk, mut confirmed) = (Arc::<World>::default(), SimulatedDisk::default(), 0);
        for _ in 0..5 {
            let bench = Bench::open(world.clone(), storage::open_database_on(&disk, "history").unwrap()).await;
            let history = bench.manager.history(None).unwrap();
            assert!(history.len() as u64 >= confirmed, "seed {seed}");
            let (defaults, functions) = bench.everything().await;
            assert_eq!((replay(&history), *world.file.lock()), ((defaults, functions), defaults), "seed {seed}");

            disk.fail_after(random.u64(0..120) as _);
            for _ in 0..10 {
                confirmed = confirmed.max(change(&bench, &mut random).await.ok().flatten().unwrap_or(0));
            }
            cuts_in_a_change += u64::from(bench.manager.ledger.lock().check().is_err());
            disk = disk.after_power_cut(&mut random);
        }
    }
    assert!(cuts_in_a_change > seeds, "the disk hardly ever failed");
}
