//! The recorder's memory: a bounded queue of chunks. A full chunk never changes, so readers share it without a lock.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use strum::EnumCount;

use super::event::{Event, Kind};
use super::note::{Actor, Label, Note, Run};

/// Capacity is counted in records. Whatever else is held counts as the records that would fit in its place.
pub(super) const RECORD_BYTES: usize = size_of::<Record>();
/// Large, as each chunk names its origins again, and a filter looks at those again.
const CHUNK_RECORDS: usize = 16_384;
const FRESH_RECORDS: usize = 64;
/// What rare events may take once their chunk is gone. That comes out of the capacity, up to a quarter of it.
const RARE_BYTES: usize = 8 << 20;

/// Messages recorded so far, by kind.
pub(super) type Totals = [u64; Kind::COUNT];

#[derive(Clone, Copy)]
pub(super) struct Record {
    pub run: Run,
    pub origin: u32,
}

/// What many records of a chunk have in common. A filter looks at its names once for all of them.
#[derive(Clone)]
pub(super) struct Origin {
    pub actor: Arc<dyn Actor>,
    pub label: Label,
}

#[derive(Clone, Default)]
pub(super) struct Chunk {
    pub first_seq: u64,
    pub totals_before: Totals,
    pub origins: Vec<Origin>,
    pub records: Vec<Record>,
    /// The words of each ack set, each with its record's index.
    ack_sets: Vec<(usize, i64)>,
    /// Until it is queued, without its records.
    bytes: usize,
}

impl Chunk {
    pub fn end_seq(&self) -> u64 {
        self.first_seq + self.records.len() as u64
    }

    pub fn event(&self, index: usize) -> Event {
        let Record { run, origin } = self.records[index];
        let Origin { actor, label } = &self.origins[origin as usize];
        let words = &self.ack_sets[self.ack_sets.partition_point(|&(owner, _)| owner < index)..];
        let ack_set: Vec<i64> = words.iter().take_while(|&&(owner, _)| owner == index).map(|&(_, word)| word).collect();
        let note = Note { ack_set: &ack_set, ..Note::new(*label, run) };
        Event { seq: self.first_seq + index as u64, ..note.to_event(&**actor) }
    }

    /// The totals of everything before the record at `index`.
    pub fn totals_at(&self, index: usize) -> Totals {
        let mut totals = self.totals_before;
        for record in &self.records[..index] {
            totals[self.origins[record.origin as usize].label.kind as usize] += u64::from(record.run.messages);
        }
        totals
    }

    fn add_origin(&mut self, origin: Origin) -> u32 {
        self.bytes += size_of::<Origin>() + origin.actor.as_event().map_or(0, Event::bytes);
        self.origins.push(origin);
        self.origins.len() as u32 - 1
    }
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Arc<Chunk>>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, mut chunk: Chunk) {
        // Most keep their size, so that a later chunk can reuse the memory.
        if chunk.records.len() < chunk.records.capacity() / 2 {
            chunk.records.shrink_to_fit();
        }
        chunk.origins.shrink_to_fit();
        chunk.bytes += size_of::<Chunk>() + chunk.records.capacity() * RECORD_BYTES;
        self.bytes += chunk.bytes;
        self.chunks.push_back(Arc::new(chunk));
    }

    fn pop_above(&mut self, limit: usize) -> Option<Arc<Chunk>> {
        let chunk = self.chunks.pop_front_if(|_| self.bytes > limit)?;
        self.bytes -= chunk.bytes;
        Some(chunk)
    }

    fn from(&self, seq: u64) -> impl Iterator<Item = Arc<Chunk>> {
        self.chunks.range(self.chunks.partition_point(|chunk| chunk.end_seq() <= seq)..).cloned()
    }
}

pub(super) struct Ring {
    limit_bytes: usize,
    chunk_records: usize,
    open: Chunk,
    /// The open chunk's newest records. The chunk's memory is cold, and unlocking would wait for each write to it.
    fresh: Vec<Record>,
    /// The open chunk's origins, by their actor's address and their label.
    /// The chunk keeps the actor alive, so none is reused.
    origins: FxHashMap<(usize, (i64, u64)), u32>,
    totals: Totals,
    sealed: Queue,
    /// A chunk for each rare event that outlived its own.
    rare: Queue,
    rare_dropped_before: u64,
}

/// What the ring held at one moment, from some place on.
#[derive(Default)]
pub(super) struct Snapshot {
    /// Oldest first. The last is the open one.
    pub chunks: Vec<Arc<Chunk>>,
    /// From here on nothing is missing. Before it, only rare events are left.
    pub complete_from: u64,
    pub rare_dropped_before: u64,
}

impl Ring {
    pub fn new(capacity: usize, first_seq: u64) -> Self {
        let limit_bytes = capacity.saturating_mul(RECORD_BYTES);
        Self {
            limit_bytes,
            chunk_records: CHUNK_RECORDS.min(capacity / 4),
            open: Chunk { first_seq, ..Chunk::default() },
            fresh: Vec::new(),
            origins: FxHashMap::default(),
            totals: Totals::default(),
            sealed: Queue::default(),
            rare: Queue::default(),
            rare_dropped_before: 0,
        }
    }

    #[inline]
    pub fn push<A: Actor>(&mut self, actor: &Arc<A>, note: &Note<'_>) {
        if (self.open.records.len() + self.fresh.len()).max(self.open.bytes / RECORD_BYTES) >= self.chunk_records {
            self.seal();
        }
        let (open, label) = (&mut self.open, note.label);
        let key = (Arc::as_ptr(actor).addr(), label.packed());
        let origin = self.origins.get(&key).copied().unwrap_or_else(|| {
            let origin = open.add_origin(Origin { actor: actor.clone(), label });
            self.origins.insert(key, origin);
            origin
        });
        open.ack_sets.extend(note.ack_set.iter().map(|&word| (open.records.len() + self.fresh.len(), word)));
        self.fresh.push(Record { run: note.run, origin });
        if self.fresh.len() == FRESH_RECORDS {
            open.records.append(&mut self.fresh);
        }
        open.bytes += note.ack_set.len() * size_of::<(usize, i64)>();
        self.totals[label.kind as usize] += u64::from(note.run.messages);
    }

    #[cold]
    fn seal(&mut self) {
        self.open.records.append(&mut self.fresh);
        let origins = Vec::with_capacity(self.open.origins.len());
        let next = Chunk { first_seq: self.open.end_seq(), totals_before: self.totals, origins, ..Chunk::default() };
        self.sealed.push(std::mem::replace(&mut self.open, next));
        self.origins.clear();
        let limit_bytes = self.limit_bytes - self.rare.bytes.min(self.limit_bytes / 4);
        while let Some(dropped) = self.sealed.pop_above(limit_bytes) {
            self.keep_rare_events(&dropped);
            // If it were freed, small allocations would split the hole, and the heap would creep.
            if let Some(reused) = Arc::into_inner(dropped) {
                self.open.records = reused.records;
                self.open.records.clear();
            }
        }
        self.open.records.reserve_exact(self.chunk_records);
        while let Some(dropped) = self.rare.pop_above(RARE_BYTES) {
            self.rare_dropped_before = dropped.end_seq();
        }
    }

    fn keep_rare_events(&mut self, dropped: &Chunk) {
        if !dropped.origins.iter().any(|origin| origin.label.kind.is_rare()) {
            return;
        }
        for (record, first_seq) in dropped.records.iter().zip(dropped.first_seq..) {
            let origin = &dropped.origins[record.origin as usize];
            if origin.label.kind.is_rare() {
                let mut chunk = Chunk { first_seq, records: vec![Record { origin: 0, ..*record }], ..Chunk::default() };
                chunk.add_origin(origin.clone());
                self.rare.push(chunk);
            }
        }
    }

    pub fn snapshot(&mut self, from_seq: u64) -> Snapshot {
        self.open.records.append(&mut self.fresh);
        let open = match self.open.end_seq() {
            // An idle reader copies nothing.
            end if end <= from_seq => Chunk { first_seq: end, totals_before: self.totals, ..Chunk::default() },
            _ => self.open.clone(),
        };
        Snapshot {
            chunks: self.rare.from(from_seq).chain(self.sealed.from(from_seq)).chain([Arc::new(open)]).collect(),
            complete_from: self.sealed.chunks.front().map_or(self.open.first_seq, |chunk| chunk.first_seq),
            rare_dropped_before: self.rare_dropped_before,
        }
    }
}
