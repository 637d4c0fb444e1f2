//! A function's state and input positions, shared by its instances.
//!
//! A batch of calls works on a [`Draft`]. Applying it makes its writes visible at once, and the outbox then saves them
//! in that order before any output leaves. So the next batch never waits for the disk, and nothing outside the worker
//! ever sees a value that a crash could take back.

mod draft;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{self, watch};

use super::error::blocking;
use super::store::{Commit, Position, Progress, SEEN_PREFIX, Store, StoredState};
use super::{Error, Result};
use crate::function::{Blob, StateEntry};
use crate::wire::MessageId;
pub use draft::{Draft, StateError};

const MAX_KEY_BYTES: usize = 4096;
const MAX_VALUE_BYTES: usize = 5 << 20;
const MAX_CACHED_BYTES: usize = 16 << 20;
const CACHE_ENTRY_BYTES: usize = 150;
const PUT_PATIENCE: Duration = Duration::from_secs(10);

type Value = Option<Arc<StoredState>>;

pub struct State {
    id: u64,
    store: Arc<Store>,
    /// Why this worker's functions may not use state.
    refusal: Option<String>,
    memory: Mutex<Memory>,
    /// Held to apply a draft, and throughout a batch that is run again after a conflict.
    pub turn: sync::Mutex<()>,
    /// Held until the disk is done, even if the caller has been cancelled.
    disk: Arc<sync::Mutex<()>>,
    /// The newest generation that is on the disk.
    saved: watch::Sender<u64>,
}

#[derive(Default)]
struct Memory {
    /// Counts the changes.
    generation: u64,
    /// Each value with the generation that wrote it. Only those that are saved may be evicted.
    values: FxHashMap<Arc<str>, (Value, u64)>,
    bytes: usize,
    positions: BTreeMap<Arc<str>, Position>,
}

/// The stretch of one input partition that a batch covers.
pub struct Advance {
    pub topic: Arc<str>,
    /// The position that the batch started from.
    pub from: MessageId,
    pub to: MessageId,
}

/// What an applied draft leaves to be saved.
#[derive(Default)]
pub struct Changes {
    pub generation: u64,
    pub writes: Vec<(Arc<str>, Value)>,
    pub positions: Vec<(Arc<str>, Position)>,
}

impl State {
    pub fn new(id: u64, store: Arc<Store>, refusal: Option<String>) -> Arc<Self> {
        let (memory, turn, disk, saved) = Default::default();
        Arc::new(Self { id, store, refusal, memory, turn, disk, saved })
    }

    /// Forgets what was applied and not saved, and reads how far the function has come.
    pub async fn reload(self: &Arc<Self>) -> Result<Progress> {
        self.on_disk(|state| {
            let mut progress = state.store.progress(state.id)?;
            let mut memory = state.memory.lock();
            let positions = std::mem::take(&mut progress.positions);
            *memory = Memory { generation: memory.generation + 1, positions, ..Memory::default() };
            state.saved.send_replace(memory.generation);
            Ok(progress)
        })
        .await
    }

    pub fn generation(&self) -> u64 {
        self.memory.lock().generation
    }

    /// Makes the draft's writes visible and moves the positions, or returns `None` if another instance has changed what
    /// the draft rests on. The caller holds the [turn](Self::turn).
    pub fn apply(&self, draft: Draft, advances: &[Advance]) -> Result<Option<Changes>> {
        let mut memory = self.memory.lock();
        if advances.iter().any(|advance| memory.position(&advance.topic).done != advance.from) {
            return Ok(None);
        }
        let generation = memory.generation;
        let Some(writes) = draft.resolve(generation, |key| self.load(&mut memory, key))? else { return Ok(None) };
        memory.generation += u64::from(!writes.is_empty());
        let generation = memory.generation;
        for (key, value) in &writes {
            memory.insert(key.clone(), value.clone(), generation);
        }
        memory.evict(*self.saved.borrow());
        let positions = advances.iter().map(|Advance { topic, to, .. }| {
            let position = Position { done: *to, ..memory.position(topic) };
            memory.positions.insert(topic.clone(), position);
            (topic.clone(), position)
        });
        Ok(Some(Changes { generation, writes, positions: positions.collect() }))
    }

    /// Makes the changes up to `generation` durable, with the rest of `commit`.
    pub async fn save(self: &Arc<Self>, commit: Commit, generation: u64) -> Result<Commit> {
        self.on_disk(move |state| {
            state.store.commit(state.id, &commit)?;
            state.saved.send_modify(|saved| *saved = generation.max(*saved));
            Ok(commit)
        })
        .await
    }

    pub fn position(&self, topic: &str) -> Position {
        self.memory.lock().position(topic)
    }

    /// Notes that the broker has stored the acks up to `entry`.
    pub fn note_acked(&self, topic: &str, entry: MessageId) {
        if let Some(position) = self.memory.lock().positions.get_mut(topic).filter(|it| entry <= it.done) {
            position.acked = entry.max(position.acked);
        }
    }

    pub fn rewind(&self, topic: &str) {
        self.memory.lock().positions.remove(topic);
    }

    pub async fn forget_seen(self: &Arc<Self>, is_old: impl Fn(&[u8]) -> bool + Send + 'static) -> Result<()> {
        self.on_disk(|state| state.store.forget_seen(state.id, is_old)).await
    }

    /// Erases the function.
    pub async fn erase(self: &Arc<Self>) -> Result<()> {
        self.on_disk(|state| state.store.remove_function(state.id)).await
    }

    /// A saved value, for an operator.
    pub async fn entry(self: &Arc<Self>, key: String) -> Result<Option<StateEntry>> {
        check_key(&key).map_err(Error::invalid)?;
        let state = self.clone();
        blocking(move || Ok(state.store.state(state.id, &key)?.map(shown))).await
    }

    pub async fn entries(self: &Arc<Self>, prefix: String, limit: usize) -> Result<Vec<StateEntry>> {
        let state = self.clone();
        blocking(move || Ok(state.store.states(state.id, &prefix, limit)?.into_iter().map(shown).collect())).await
    }

    /// An operator's write, which takes its place between two batches.
    pub async fn put_entry(self: &Arc<Self>, entry: StateEntry) -> Result<()> {
        let (value, is_counter) = entry.value()?;
        check_key(&entry.key).and(check_value(&entry.key, &value)).map_err(Error::invalid)?;
        let pause = async {
            let turn = self.turn.lock().await;
            let generation = self.generation();
            self.saved.subscribe().wait_for(|&saved| saved >= generation).await.ok().map(|_| turn)
        };
        let _turn = tokio::time::timeout(PUT_PATIENCE, pause).await.map_err(|_| {
            Error::Timeout("the function's own writes are held up; stop it, or see its status, and try again".into())
        })?;
        self.on_disk(move |state| {
            let key: Arc<str> = entry.key.as_str().into();
            let version = next_version(state.store.state(state.id, &key)?.as_ref());
            let value = Some(Arc::new(StoredState { key: entry.key, value, is_counter, version }));
            state
                .store
                .commit(state.id, &Commit { writes: [(key.clone(), value.clone())].into(), ..Commit::default() })?;
            let mut memory = state.memory.lock();
            memory.generation += 1;
            memory.insert(key, value, 0);
            state.saved.send_replace(memory.generation);
            Ok(())
        })
        .await
    }

    fn get(&self, key: &Arc<str>) -> Result<Value> {
        self.load(&mut self.memory.lock(), key)
    }

    fn load(&self, memory: &mut Memory, key: &Arc<str>) -> Result<Value> {
        if let Some((value, _)) = memory.values.get(key) {
            return Ok(value.clone());
        }
        let value = self.store.state(self.id, key)?.map(Arc::new);
        memory.insert(key.clone(), value.clone(), 0);
        Ok(value)
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (state, guard) = (self.clone(), self.disk.clone().lock_owned().await);
        blocking(move || {
            let _guard = guard;
            work(&state)
        })
        .await
    }
}

impl Memory {
    fn position(&self, topic: &str) -> Position {
        self.positions.get(topic).copied().unwrap_or(Position::START)
    }

    fn insert(&mut self, key: Arc<str>, value: Value, generation: u64) {
        self.bytes += weight(&value);
        self.bytes -= self.values.insert(key, (value, generation)).map_or(0, |(old, _)| weight(&old));
    }

    fn evict(&mut self, saved: u64) {
        if self.bytes > MAX_CACHED_BYTES {
            self.values.retain(|_, (_, generation)| *generation > saved);
            self.bytes = self.values.values().map(|(value, _)| weight(value)).sum();
        }
    }
}

fn weight(value: &Value) -> usize {
    CACHE_ENTRY_BYTES + value.as_ref().map_or(0, |state| 2 * state.key.len() + state.value.len())
}

fn next_version(before: Option<&StoredState>) -> u64 {
    before.map_or(0, |state| state.version + 1)
}

fn check_key(key: &str) -> Result<(), StateError> {
    if key.len() > MAX_KEY_BYTES || key.starts_with(SEEN_PREFIX) {
        return Err(StateError(format!("a state key has at most {MAX_KEY_BYTES} bytes, and does not start with NUL")));
    }
    Ok(())
}

fn check_value(key: &str, value: &[u8]) -> Result<(), StateError> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(StateError(format!("state {key:?} would take {} bytes, over the limit of 5 MiB", value.len())));
    }
    Ok(())
}

fn shown(state: StoredState) -> StateEntry {
    let mut entry = StateEntry { key: state.key, version: Some(state.version), ..StateEntry::default() };
    if let (true, Ok(bytes)) = (state.is_counter, state.value.as_slice().try_into()) {
        entry.number_value = Some(i64::from_be_bytes(bytes));
    } else {
        match String::from_utf8(state.value) {
            Ok(text) => entry.string_value = Some(text),
            Err(error) => entry.byte_value = Some(Blob(error.into_bytes())),
        }
    }
    entry
}

#[cfg(test)]
mod tests;
