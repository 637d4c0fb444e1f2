//! Random damage to a stopped log: it is reported or harmless, and a repair loses only what it says.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::rig::Rig;
use super::scenarios::{name, publish, received, restart, rig, subscribe};
use crate::broker::Settings;
use crate::broker::repair::Inspection;
use crate::storage::simulated::{SimulatedDisk, seeds};
use crate::storage::{Access, Disk};
use crate::wire::Entry;

const ENTRIES: u64 = 60;

fn payload(entry: u64) -> Vec<u8> {
    vec![entry as u8; 900]
}

/// Holds entries in moved, checkpointed and replayed segments.
fn filled() -> Rig {
    let mut rig = rig(Settings { recent_messages_size_in_mb: 0, ..Settings::default() });
    subscribe(&mut rig, "t", 0, 0);
    for entry in 0..ENTRIES {
        publish(&mut rig, "t", 1, &payload(entry));
        match entry {
            ..15 => publish(&mut rig, "busy", 1, &[0; 9000]),
            15 | 45 => rig.idle(20).unwrap(),
            _ => {}
        }
        rig.step_checkpoint().unwrap();
    }
    rig.idle(1).unwrap();
    rig
}

fn damage(disk: &SimulatedDisk, random: &mut Rng) {
    let mut files = disk.list().unwrap();
    files.retain(|file| [".log", ".moved", ".redb"].iter().any(|kind| file.ends_with(kind)));
    // Nothing records that the newest segment exists.
    let newest = files.iter().rfind(|file| file.ends_with(".log")).cloned();
    let victim = random.choice(files).unwrap();
    if random.u8(..5) == 0 && Some(&victim) != newest.as_ref() {
        disk.remove(&victim).unwrap();
        return disk.sync().unwrap();
    }
    let file = disk.open(&victim, Access::Write).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(0, &mut bytes).unwrap();
    let used: Vec<_> = (0..bytes.len()).filter(|place| bytes[*place] != 0).collect();
    let place = random.choice(used).unwrap();
    file.write_at(place as u64, &[bytes[place] ^ 1 << random.u8(..8)]).unwrap();
    file.sync().unwrap();
}

#[test]
fn a_repair_loses_only_what_it_reports() {
    let (whole, mut repairs) = (filled(), 0);
    for seed in 0..4 * seeds().end {
        let mut random = Rng::with_seed(seed);
        let disk = Arc::new(whole.disk.after_power_cut(&mut random));
        damage(&disk, &mut random);
        let inspection = Inspection::of(disk.clone()).unwrap();
        let (mut findings, kept) = (Default::default(), SimulatedDisk::default());
        if !inspection.findings.is_empty() {
            findings = inspection.repair(&kept).unwrap();
            repairs += 1;
            assert!(!kept.list().unwrap().is_empty() || findings.damage[0].problem == "it is missing");
            assert!(Inspection::of(disk.clone()).unwrap().findings.is_empty(), "seed {seed}: still damaged");
        }

        let mut rig = Rig::open(disk, (*whole.state.context.settings).clone(), whole.state.context.now_us).unwrap();
        rig.settle().unwrap();
        let mut rig = restart(&rig).unwrap();
        let topic = if rig.state.parts(&name("t")).is_ok() { "t" } else { "recovered-2" };
        let consumer = subscribe(&mut rig, topic, 0, 1000);
        let mut accounted = BTreeSet::new();
        for id in received(&mut rig, consumer) {
            let stored = rig.state.read_entry(&name(topic), (&id).into()).unwrap();
            assert_eq!(Entry::parse(&stored.bytes).unwrap().payload, payload(id.entry_id as u64), "seed {seed}");
            accounted.insert(id.entry_id);
        }
        let lost = findings.lost.iter().filter(|loss| loss.topic == name(topic));
        accounted.extend(lost.flat_map(|loss| loss.first.entry..=loss.last.entry));
        // Only the damage itself shows that a stream's very last record was there.
        let unaccounted: Vec<_> = (0..ENTRIES as i64).filter(|entry| !accounted.contains(entry)).collect();
        let excused = unaccounted == [ENTRIES as i64 - 1] && !findings.damage.is_empty();
        assert!(unaccounted.is_empty() || excused, "seed {seed}: {unaccounted:?} vanished, with {findings:?}");
    }
    assert!(repairs > seeds().end);
}
