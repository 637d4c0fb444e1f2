//! The manager on virtual time, over simulated functions whose behaviour follows from their settings.

mod history;
mod power;
mod rollouts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::*;
use crate::control::{Error, Result};
use crate::defaults::{
    FunctionProducer, Output, PartialSettings, Precedence, ProducerConfig, Promises, Request, Resolved, Sample,
    Settings,
};
use crate::wire::proto::MessageMetadata;
use crate::{storage, wire};

/// What goes wrong in a function once its settings are not the built-in ones.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    FailedSends,
    Errors,
    Slow,
    Late,
    Stalled,
    IgnoresSettings,
    CannotSwap,
}

struct Simulated {
    member: Member,
    per_second: u64,
    fault: Fault,
    reading: Reading,
    counted: Instant,
}

impl Simulated {
    fn fault(&self) -> Fault {
        if self.member.producer.settings.values == Settings::default() { Fault::None } else { self.fault }
    }

    fn count(&mut self) {
        let arrived =
            std::mem::replace(&mut self.counted, Instant::now()).elapsed().as_millis() as u64 * self.per_second / 1000;
        let (fault, reading) = (self.fault(), &mut self.reading);
        let done = match fault {
            Fault::Slow => arrived / 2,
            Fault::Stalled => 0,
            _ => arrived,
        };
        reading.received += done;
        reading.completed += done;
        reading.backlog += arrived - done;
        reading.latency_micros += done * if fault == Fault::Late { 900_000 } else { 5_000 };
        // One input in fifty is bad, whatever the settings.
        reading.errors += done / if fault == Fault::Errors { 5 } else { 50 };
        reading.failed_sends += if fault == Fault::FailedSends { done / 10 } else { 0 };
    }
}

#[derive(Default)]
struct World {
    functions: Mutex<BTreeMap<String, Simulated>>,
    swapped: Mutex<Vec<String>>,
    file: Mutex<Settings>,
    file_is_read_only: Mutex<bool>,
    outlives_parkes: bool,
}

#[async_trait]
impl Fleet for World {
    fn outlives_parkes(&self) -> bool {
        self.outlives_parkes
    }

    async fn members(&self) -> Result<Vec<Member>> {
        Ok(self.functions.lock().values().map(|function| function.member.clone()).collect())
    }

    async fn describe(&self, name: &str) -> Result<Option<(Member, Map<String, Value>)>> {
        Ok(self.functions.lock().get(name).map(|function| (function.member.clone(), Map::new())))
    }

    async fn outputs(&self, _: &str) -> Result<Vec<Output>> {
        Ok(vec![Output { topic: "out".into(), partitions: 0, persistent: true, key_shared_subscriptions: Vec::new() }])
    }

    async fn sample(&self, name: &str, _: Option<u64>, _: usize) -> Result<Sample> {
        let function = &self.functions.lock()[name];
        let is_deaf = function.fault() == Fault::IgnoresSettings;
        let codec =
            if is_deaf { Settings::default() } else { function.member.producer.settings.values }.compression_type;
        let metadata =
            MessageMetadata { compression: Some(codec.into()), uncompressed_size: Some(2), ..Default::default() };
        let mut entry = Vec::new();
        wire::entry::write(&mut entry, &metadata, &wire::compression::compress(codec, b"hi"));
        Ok(Sample { partitions: vec![vec![entry.into(); function.per_second.min(1) as usize]], ..Sample::default() })
    }

    async fn reading(&self, name: &str) -> Result<Reading> {
        let mut functions = self.functions.lock();
        let function = functions.get_mut(name).unwrap();
        function.count();
        Ok(function.reading)
    }

    async fn apply(&self, name: &str, settings: &Resolved) -> Result<Swap> {
        tokio::time::sleep(Duration::from_millis(10 + name.len() as u64)).await;
        let mut functions = self.functions.lock();
        let function = functions.get_mut(name).unwrap();
        function.count();
        function.member.producer.settings = settings.clone();
        self.swapped.lock().push(name.rsplit('/').next().unwrap().to_owned());
        match function.fault() {
            Fault::CannotSwap => Err(Error::failed("no room")),
            _ => Ok(Swap { pause_micros: 1, drained: true, opened: true }),
        }
    }
}

impl DefaultsFile for Arc<World> {
    fn name(&self) -> String {
        "worker.yml".into()
    }

    fn read(&self) -> Result<Settings, String> {
        Ok(*self.file.lock())
    }

    fn write(&self, _: &Settings, settings: &Settings) -> Result<(), String> {
        if *self.file_is_read_only.lock() {
            return Err("it is read-only".into());
        }
        *self.file.lock() = *settings;
        Ok(())
    }
}

struct Bench {
    world: Arc<World>,
    manager: Arc<Manager>,
}

fn set(assignments: &str) -> PartialSettings {
    PartialSettings::from_assignments(&assignments.split_whitespace().collect::<Vec<_>>()).unwrap()
}

fn rollout_of(assignments: &str) -> RolloutRequest {
    RolloutRequest {
        plan: PlanRequest { set: set(assignments), ..PlanRequest::default() },
        ..RolloutRequest::default()
    }
}

impl Bench {
    async fn new() -> Self {
        let database = redb::Database::builder().create_with_backend(redb::backends::InMemoryBackend::new());
        Self::open(Arc::default(), database.unwrap()).await
    }

    /// One that a later bench can open again.
    async fn on_disk(world: Arc<World>, path: PathBuf) -> Self {
        Self::open(world, storage::open_database(&path).unwrap()).await
    }

    async fn open(world: Arc<World>, database: redb::Database) -> Self {
        let manager = Manager::open(database, Box::new(world.clone()), world.clone()).await.unwrap();
        Self { world, manager }
    }

    /// Creates or updates a function.
    async fn save(&self, name: &str, custom: &str) -> Result<()> {
        let name = &plan::full_name(name);
        let config =
            ProducerConfig { request: Request { values: set(custom), ..Request::default() }, ..Default::default() };
        let save = |cluster| async move {
            let mut functions = self.world.functions.lock();
            let existing = functions.get(name).map(|function| &function.member.producer);
            let producer = FunctionProducer::resolve(&cluster, existing, &config, Precedence::Existing)?;
            let member =
                Member { name: name.clone(), id: 1, producer, promises: Promises::default(), running: true, sent: 0 };
            let (reading, counted) = (Reading::default(), Instant::now());
            functions
                .insert(name.clone(), Simulated { member, per_second: 1000, fault: Fault::None, reading, counted });
            Ok(())
        };
        self.manager.change_function(name, save).await
    }

    async fn add(&self, name: &str, per_second: u64, fault: Fault) {
        self.save(name, "").await.unwrap();
        let mut functions = self.world.functions.lock();
        let function = functions.get_mut(&plan::full_name(name)).unwrap();
        (function.per_second, function.fault) = (per_second, fault);
    }

    async fn wait_until(&self, is_reached: impl Fn(&RolloutStatus) -> bool) -> RolloutStatus {
        for _ in 0..10_000 {
            if let Some(status) = self.manager.rollout(None).filter(&is_reached) {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("never reached: {:#?}", self.manager.rollout(None));
    }

    async fn ended(&self) -> RolloutStatus {
        self.wait_until(|status| status.state.has_ended()).await
    }

    async fn roll_out(&self, request: RolloutRequest) -> RolloutStatus {
        self.manager.start_rollout(request).await.unwrap();
        self.ended().await
    }

    /// The defaults, and every function's values and origins.
    async fn everything(&self) -> (Settings, Vec<Resolved>) {
        let functions = self.world.members().await.unwrap().into_iter().map(|member| member.producer.settings);
        (self.manager.defaults().await.unwrap().settings, functions.collect())
    }

    fn kinds(&self) -> Vec<RevisionKind> {
        self.manager.history(None).unwrap().iter().map(|revision| revision.kind).collect()
    }
}
