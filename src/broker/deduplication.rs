//! The highest sequence id that each producer name has stored in a topic.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::saved::to_json;

/// A producer with this pair in its metadata is deduplicated whatever the topic's policy, and never forgotten.
pub const ALWAYS_DEDUPLICATE: (&str, &str) = ("parkes.deduplicate", "always");

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    sequence_id: i64,
    /// When it last rose; `None` if it never expires.
    used_ms: Option<u64>,
}

#[derive(Default)]
pub(super) struct Marks {
    by_name: FxHashMap<Arc<str>, Mark>,
    unsaved: Vec<Arc<str>>,
}

impl Marks {
    /// -1 for a name that has stored nothing.
    #[inline]
    pub fn last(&self, name: &str) -> i64 {
        self.by_name.get(name).map_or(-1, |mark| mark.sequence_id)
    }

    #[inline]
    pub fn raise(&mut self, name: &Arc<str>, sequence_id: i64, used_ms: Option<u64>) {
        match self.by_name.get_mut(name) {
            Some(mark) => *mark = Mark { sequence_id, used_ms },
            None => _ = self.by_name.insert(name.clone(), Mark { sequence_id, used_ms }),
        }
        if self.unsaved.last().is_none_or(|last| !Arc::ptr_eq(last, name)) {
            self.unsaved.push(name.clone());
        }
    }

    /// Forgets the names that `expired` picks by name and last use. True if there were any.
    pub fn forget(&mut self, expired: impl Fn(&str, u64) -> bool) -> bool {
        let before = self.by_name.len();
        self.by_name.retain(|name, mark| !mark.used_ms.is_some_and(|used_ms| expired(name, used_ms)));
        self.by_name.len() < before
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn saved(&self) -> Option<Bytes> {
        (!self.by_name.is_empty()).then(|| to_json(&self.by_name))
    }

    pub fn take_amendment(&mut self) -> Bytes {
        let changed = self.unsaved.drain(..).filter_map(|name| self.by_name.get_key_value(&name));
        to_json(&changed.collect::<FxHashMap<_, _>>())
    }

    pub fn restore(&mut self, part: FxHashMap<Arc<str>, Mark>) {
        self.by_name.extend(part);
    }
}
