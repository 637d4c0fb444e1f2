//! Gathers a partition's messages into batches.

use std::mem;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::group::{Place, Places};
use super::{Batching, Outgoing};

#[derive(Default)]
pub struct Batch {
    /// Uncompressed.
    pub body: Vec<u8>,
    pub messages: usize,
    pub payload_bytes: usize,
    pub first_sequence_id: i64,
    pub last_sequence_id: i64,
    pub places: Places,
    key: Option<String>,
    key_is_base64: bool,
    ordering_key: Option<Vec<u8>>,
}

impl Batch {
    /// The first message's keys, by which the broker dispatches the whole batch.
    pub fn keys(&self) -> Outgoing<'_> {
        let (key, ordering_key) = (self.key.as_deref(), self.ordering_key.as_deref());
        Outgoing { key, key_is_base64: self.key_is_base64, ordering_key, ..Outgoing::default() }
    }
}

pub struct Batcher {
    limits: Batching,
    open: Vec<Batch>,
    /// Where in `open` each key's batch is, when batching by key.
    by_key: FxHashMap<Vec<u8>, usize>,
    /// A sent batch's buffer, for the next to use.
    spare: Vec<u8>,
    messages: usize,
    bytes: usize,
    /// The first and the last sequence id in `open`, and when it is due.
    span: Option<(i64, i64, Instant)>,
}

impl Batcher {
    pub fn new(limits: Batching) -> Self {
        Self {
            limits,
            open: Vec::new(),
            by_key: FxHashMap::default(),
            spare: Vec::new(),
            messages: 0,
            bytes: 0,
            span: None,
        }
    }

    /// Keeps batches under `size` too. Half of it leaves room for the worst that compression can do.
    pub fn fit_within(&mut self, size: usize) {
        self.limits.max_bytes = self.limits.max_bytes.min(size / 2);
    }

    pub fn is_key_based(&self) -> bool {
        self.limits.key_based
    }

    /// Whether a message of `size` can be batched at all.
    pub fn takes(&self, size: usize) -> bool {
        size <= self.limits.max_bytes
    }

    /// Whether a message can join the open batches. The broker discards a whole batch if its first sequence id is
    /// at or below `stored`, its mark for duplicates, so ids must rise and stay on one side of that.
    pub fn has_room(&self, size: usize, sequence_id: i64, stored: i64) -> bool {
        self.span.is_none_or(|(first, last, _)| {
            self.bytes + size <= self.limits.max_bytes
                && sequence_id > last
                && (first > stored) == (sequence_id > stored)
        })
    }

    pub fn add(&mut self, message: &Outgoing<'_>, sequence_id: i64, place: Place<'_>, now: Instant) {
        let mut index = 0;
        if self.limits.key_based {
            let key = message.ordering_key.or(message.key.map(str::as_bytes)).unwrap_or_default();
            index = self.by_key.get(key).copied().unwrap_or(self.open.len());
            if index == self.open.len() {
                self.by_key.insert(key.into(), index);
            }
        }
        if index == self.open.len() {
            self.open.push(Batch {
                body: mem::take(&mut self.spare),
                first_sequence_id: sequence_id,
                key: message.key.map(String::from),
                key_is_base64: message.key_is_base64,
                ordering_key: message.ordering_key.map(Vec::from),
                ..Batch::default()
            });
        }
        let batch = &mut self.open[index];
        let before = batch.body.len();
        message.append_to_batch(&mut batch.body, sequence_id);
        batch.messages += 1;
        batch.payload_bytes += message.payload.len();
        batch.last_sequence_id = sequence_id;
        batch.places.push(place);

        self.messages += 1;
        self.bytes += batch.body.len() - before;
        self.span.get_or_insert_with(|| (sequence_id, sequence_id, now + self.limits.max_delay)).1 = sequence_id;
    }

    pub fn is_full(&self) -> bool {
        self.messages >= self.limits.max_messages
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.span.map(|(_, _, deadline)| deadline)
    }

    /// Passes each open batch to `send`, in the order of their last sequence ids.
    pub fn drain(&mut self, mut send: impl FnMut(&mut Batch)) {
        self.open.sort_unstable_by_key(|batch| batch.last_sequence_id);
        for mut batch in self.open.drain(..) {
            send(&mut batch);
            self.spare = batch.body;
        }
        self.spare.clear();
        self.by_key.clear();
        (self.messages, self.bytes, self.span) = (0, 0, None);
    }
}
