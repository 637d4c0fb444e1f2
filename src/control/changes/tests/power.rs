//! The disk fails at a random moment and then loses power, again and again. `PARKES_SEEDS` sets how many runs.

use super::*;
use crate::storage::simulated::{SimulatedDisk, seeds};

const NAMES: [&str; 3] = ["a", "b", "c"];
const LOST: &str = "a confirmed revision is gone";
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

/// What the defaults and the functions are, if the history is the whole truth. Nobody edits the file, so
/// `None` if the history says that somebody did.
fn replay(history: &[Revision]) -> Option<(Settings, Vec<Resolved>)> {
    let (mut defaults, mut functions) = (Settings::default(), BTreeMap::new());
    for revision in history.iter().filter(|revision| revision.kind != RevisionKind::FailedRollout) {
        defaults = revision.defaults.map_or(defaults, |diff| diff.after);
        functions.extend(revision.functions.iter().map(|diff| (&diff.name, diff.after.clone().unwrap())));
    }
    let is_unedited = history.iter().all(|revision| revision.kind != RevisionKind::FileEdit);
    is_unedited.then(|| (defaults, functions.into_values().collect()))
}

/// Returns how many of the cuts came in a change, or what one has lost.
async fn cut_power(seed: u64, syncs: bool) -> Result<u64, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (world, mut disk) = (Arc::<World>::default(), SimulatedDisk::default());
    let (mut confirmed, mut cuts_in_a_change) = (0, 0);
    for _ in 0..5 {
        let database = storage::open_database_on(&disk, "history").map_err(|error| error.to_string())?;
        let bench = Bench::open(world.clone(), database).await;
        let history = bench.manager.history(None).unwrap();
        if (history.len() as u64) < confirmed {
            return Err(LOST.into());
        }
        let (defaults, functions) = bench.everything().await;
        if (replay(&history), *world.file.lock()) != (Some((defaults, functions)), defaults) {
            return Err("the history, the functions and the file disagree".into());
        }

        if !syncs {
            disk.ignore_database_syncs();
        }
        disk.fail_after(random.u64(0..120) as _);
        for _ in 0..10 {
            confirmed = confirmed.max(change(&bench, &mut random).await.ok().flatten().unwrap_or(0));
        }
        cuts_in_a_change += u64::from(bench.manager.ledger.lock().check().is_err());
        disk = disk.after_power_cut(&mut random);
    }
    Ok(cuts_in_a_change)
}

#[tokio::test(start_paused = true)]
async fn no_confirmed_revision_is_lost_and_no_change_is_left_halfway() {
    let mut cuts_in_a_change = 0;
    for seed in seeds() {
        cuts_in_a_change += cut_power(seed, true).await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    assert!(cuts_in_a_change > seeds().end, "the disk hardly ever failed");
}

#[tokio::test(start_paused = true)]
async fn without_syncs_the_loss_is_noticed() {
    for seed in 0..100 {
        if cut_power(seed, false).await == Err(LOST.into()) {
            return;
        }
    }
    panic!("no seed lost a revision");
}
