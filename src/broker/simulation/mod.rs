//! Seeded simulations of the whole broker. `PARKES_SEEDS` sets how many seeds each runs.

mod damage;
mod lane;
mod rig;
mod scenarios;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;

use super::{Result, Settings};
use crate::storage::simulated::{SimulatedDisk, seeds};
use crate::wire::SubType;
use lane::Lane;
use rig::Rig;

const STEPS: usize = 700;
const START_US: u64 = 1_700_000_000_000_000;

fn settings(random: &mut Rng) -> Settings {
    Settings {
        broker_deduplication_enabled: true,
        keep_alive_interval_seconds: 0,
        managed_ledger_cache_size_mb: Some(random.u32(..2)),
        recent_messages_size_in_mb: u32::from(random.u8(..4) == 0),
        max_unacked_messages_per_consumer: random.choice([0, 10, 40]).unwrap(),
        max_unacked_messages_per_subscription: random.choice([0, 60]).unwrap(),
        ..Settings::default()
    }
}

/// A busy topic, and a slow one whose old entries have to be moved out of the busy one's segments.
struct World {
    random: Rng,
    settings: Settings,
    rig: Rig,
    lanes: [Lane; 2],
}

impl World {
    fn new(seed: u64, sub_type: SubType, disk: SimulatedDisk) -> Self {
        let mut random = Rng::with_seed(seed);
        let settings = settings(&mut random);
        let mut rig = Rig::open(Arc::new(disk), settings.clone(), START_US).unwrap();
        let lanes = ["busy", "slow"].map(|name| Lane::new(name, sub_type, &mut rig));
        Self { random, settings, rig, lanes }
    }

    fn step(&mut self) -> Result<()> {
        let Self { random, rig, lanes: [busy, slow], .. } = self;
        match random.u16(..1000) {
            0..250 => busy.produce(random, rig),
            250..270 => slow.produce(random, rig),
            270..650 => busy.consume(random, rig)?,
            650..660 => slow.consume(random, rig)?,
            660..900 => rig.step_commit()?,
            900..940 => rig.step_checkpoint()?,
            940..970 => rig.pass_time(random.u64(..30)),
            970..995 => rig.pass_time(random.u64(..4000)),
            995..998 => rig.disk.fail_after(random.i64(1..40)),
            _ => self.cut_power(),
        }
        Ok(())
    }

    /// Sometimes again, during recovery.
    fn cut_power(&mut self) {
        let mut disk = self.rig.disk.clone();
        self.rig = loop {
            disk = Arc::new(disk.after_power_cut(&mut self.random));
            let fails = self.random.u8(..4) == 0;
            disk.fail_after(if fails { self.random.i64(1..12) } else { 0 });
            match Rig::open(disk.clone(), self.settings.clone(), self.rig.state.context.now_us) {
                Ok(rig) => break rig,
                Err(error) => assert!(fails, "the broker does not start: {error}"),
            }
        };
        self.lanes.iter_mut().for_each(|lane| lane.restarted(&mut self.rig));
    }

    fn run(mut self) {
        for _ in 0..STEPS {
            if self.step().is_err() {
                self.cut_power();
            }
            self.lanes.iter_mut().for_each(|lane| lane.observe(&mut self.rig));
        }
        while self.rig.disk.is_failing() {
            self.cut_power();
        }
        let Self { mut random, mut rig, lanes: [mut busy, mut slow], .. } = self;
        busy.drain(&mut random, &mut rig, &mut |rig| slow.observe(rig));
        slow.drain(&mut random, &mut rig, &mut |rig| busy.observe(rig));
    }
}

fn simulate(sub_type: SubType) {
    for seed in seeds().map(|index| 4 * index + sub_type as u64) {
        let run = AssertUnwindSafe(|| World::new(seed, sub_type, SimulatedDisk::default()).run());
        assert!(catch_unwind(run).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn exclusive_survives_churn_and_power_cuts() {
    simulate(SubType::Exclusive);
}

#[test]
fn failover_survives_churn_and_power_cuts() {
    simulate(SubType::Failover);
}

#[test]
fn shared_survives_churn_and_power_cuts() {
    simulate(SubType::Shared);
}

#[test]
fn key_shared_survives_churn_and_power_cuts() {
    simulate(SubType::KeyShared);
}

#[test]
fn the_checker_notices_a_disk_that_does_not_sync() {
    let loses_a_message = |seed| {
        let world = World::new(seed, SubType::Shared, SimulatedDisk::default());
        world.rig.disk.ignore_syncs();
        let failure = catch_unwind(AssertUnwindSafe(|| world.run())).err();
        failure.is_some_and(|failure| failure.downcast_ref::<&str>() == Some(&"lost a receipted message"))
    };
    assert!((0..40).any(loses_a_message));
}
