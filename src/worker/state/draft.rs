//! What one batch of calls has read and written.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{State, Value, check_key, check_value, next_version};
use crate::worker::store::{SEEN_PREFIX, StoredState};
use crate::worker::{Error, Result};

type Resolved = Vec<(Arc<str>, Value)>;

/// A use of state that fails the call which made it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StateError(pub(super) String);

impl From<Error> for StateError {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

pub struct Draft {
    state: Arc<State>,
    /// Set when the calls may read from the host's own cache, which is right only for this generation.
    rests_on: Option<u64>,
    index: FxHashMap<Arc<str>, usize>,
    slots: Vec<Slot>,
    /// For each write: its call, its slot, and the change that it replaced.
    undo: Vec<(u32, usize, Change)>,
    has_read: bool,
}

struct Slot {
    key: Arc<str>,
    /// The value when this batch first touched the key.
    base: Value,
    is_read: bool,
    change: Change,
}

#[derive(Clone)]
enum Change {
    None,
    /// A delta, so that instances which only count never conflict.
    Add(i64),
    SetCounter(i64),
    Set(Option<Arc<[u8]>>),
}

impl Draft {
    pub fn new(state: Arc<State>, rests_on: Option<u64>) -> Self {
        Self { state, rests_on, index: FxHashMap::default(), slots: Vec::new(), undo: Vec::new(), has_read: false }
    }

    /// Whether a call has read or put a value, so that a host's cache may hold one.
    pub fn has_read(&self) -> bool {
        self.has_read
    }

    pub fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>, StateError> {
        self.has_read = true;
        let at = self.user_slot(key)?;
        self.read(at)
    }

    pub fn counter(&mut self, key: &str) -> Result<i64, StateError> {
        counter(key, self.get(key)?.as_deref())
    }

    /// `None` deletes the key.
    pub fn put(&mut self, call: u32, key: &str, value: Option<&[u8]>) -> Result<(), StateError> {
        check_value(key, value.unwrap_or_default())?;
        self.has_read = true;
        let at = self.user_slot(key)?;
        self.write(call, at, Change::Set(value.map(Arc::from)));
        Ok(())
    }

    pub fn add(&mut self, call: u32, key: &str, amount: i64) -> Result<(), StateError> {
        let at = self.user_slot(key)?;
        let slot = &self.slots[at];
        let overflow = || StateError(format!("counter {key:?} would overflow 64 bits"));
        let total = |before: i64| before.checked_add(amount).ok_or_else(overflow);
        let change = match &slot.change {
            Change::Set(value) => Change::SetCounter(total(counter(key, value.as_deref())?)?),
            Change::SetCounter(before) => Change::SetCounter(total(*before)?),
            unset => {
                let delta = if let Change::Add(delta) = unset { *delta } else { 0 };
                total(counter(key, bytes(&slot.base))?.wrapping_add(delta))?;
                Change::Add(delta.wrapping_add(amount))
            }
        };
        self.write(call, at, change);
        Ok(())
    }

    /// What is remembered about a value of the deduplication property.
    pub fn seen(&mut self, value: &str) -> Result<Option<Vec<u8>>, StateError> {
        let at = self.slot(&format!("{SEEN_PREFIX}{value}"))?;
        self.read(at)
    }

    pub fn mark_seen(&mut self, call: u32, value: &str, mark: &[u8]) -> Result<(), StateError> {
        let at = self.slot(&format!("{SEEN_PREFIX}{value}"))?;
        self.write(call, at, Change::Set(Some(mark.into())));
        Ok(())
    }

    /// Takes back the writes of `call` and of those after it.
    pub fn discard_from(&mut self, call: u32) {
        for (_, at, before) in self.undo.drain(..).rev().filter(|(writer, ..)| *writer >= call) {
            self.slots[at].change = before;
        }
    }

    /// The new values, given the `current` ones; `None` if something that was read has changed since.
    pub(super) fn resolve(
        self,
        generation: u64,
        mut current: impl FnMut(&Arc<str>) -> Result<Value>,
    ) -> Result<Option<Resolved>> {
        if self.rests_on.is_some_and(|known| known != generation) {
            return Ok(None);
        }
        let mut writes = Vec::new();
        for Slot { key, base, is_read, change } in self.slots {
            let now = current(&key)?;
            if is_read && bytes(&now) != bytes(&base) {
                return Ok(None);
            }
            let (value, is_counter) = match change {
                Change::None => continue,
                Change::Set(value) => (value.as_deref().map(Vec::from), false),
                Change::SetCounter(total) => (Some(total.to_be_bytes().into()), true),
                Change::Add(delta) => match counter(&key, bytes(&now)).ok().and_then(|now| now.checked_add(delta)) {
                    Some(total) => (Some(total.to_be_bytes().into()), true),
                    None => return Ok(None),
                },
            };
            let version = next_version(now.as_deref());
            let state = value.map(|value| Arc::new(StoredState { key: key.to_string(), value, is_counter, version }));
            writes.push((key, state));
        }
        Ok(Some(writes))
    }

    fn user_slot(&mut self, key: &str) -> Result<usize, StateError> {
        check_key(key)?;
        self.slot(key)
    }

    fn slot(&mut self, key: &str) -> Result<usize, StateError> {
        if let Some(&at) = self.index.get(key) {
            return Ok(at);
        }
        if let Some(refusal) = &self.state.refusal {
            return Err(StateError(refusal.clone()));
        }
        let key: Arc<str> = key.into();
        self.slots.push(Slot { key: key.clone(), base: self.state.get(&key)?, is_read: false, change: Change::None });
        self.index.insert(key, self.slots.len() - 1);
        Ok(self.slots.len() - 1)
    }

    fn read(&mut self, at: usize) -> Result<Option<Vec<u8>>, StateError> {
        let slot = &mut self.slots[at];
        slot.is_read |= matches!(slot.change, Change::None | Change::Add(_));
        Ok(match &slot.change {
            Change::None => bytes(&slot.base).map(Vec::from),
            Change::Add(delta) => {
                Some(counter(&slot.key, bytes(&slot.base))?.wrapping_add(*delta).to_be_bytes().into())
            }
            Change::SetCounter(total) => Some(total.to_be_bytes().into()),
            Change::Set(value) => value.as_deref().map(Vec::from),
        })
    }

    fn write(&mut self, call: u32, at: usize, change: Change) {
        let before = std::mem::replace(&mut self.slots[at].change, change);
        // One call's first write of a key is enough to take back all of them.
        if self.undo.last().is_none_or(|&(writer, slot, _)| (writer, slot) != (call, at)) {
            self.undo.push((call, at, before));
        }
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    value.as_ref().map(|state| state.value.as_slice())
}

/// As in Pulsar, a counter is any value of eight bytes, big-endian.
fn counter(key: &str, value: Option<&[u8]>) -> Result<i64, StateError> {
    let bytes = value.map_or(Ok([0; 8]), TryInto::try_into);
    bytes.map(i64::from_be_bytes).map_err(|_| StateError(format!("state {key:?} is not a counter")))
}
