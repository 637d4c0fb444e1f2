//! The body of a run: `u8 label size | label | entries`, each entry as `u32 size | u32 messages and flag | bytes`.
//! The label names the payload processors that the entries went through.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::error::{ErrorKind, Result};
use crate::events::interceptor::{EntryBytes, Span};
use crate::processors::Chain;
use crate::storage::{Extent, Run, Tally};

/// A run is read whole, so this bounds the read for one old message.
const FULL_RUN_BYTES: usize = 256 * 1024;
pub(super) const MAX_ENTRY_MESSAGES: u32 = 1 << 20;
const ENTRY_HEAD: usize = 8;
/// Set on a delayed entry or a chunk, whose metadata dispatch has to read.
const SPECIAL: u32 = 1 << 31;

/// Where an entry's head starts in the body, and how many of the run's messages come before it.
#[derive(Clone, Copy)]
struct Slot {
    offset: u32,
    messages_before: u32,
}

/// A run in memory, as clients sent it.
pub(super) struct Entries {
    pub run: Run,
    pub has_special: bool,
    body: Bytes,
    /// One for each entry, and one past the last.
    slots: Vec<Slot>,
}

impl Entries {
    pub fn decode(run: Run, stored: Bytes, chain: &Chain) -> Result<Self> {
        let malformed = || ErrorKind::Storage.because("a stored run is malformed");
        let (label_size, rest) = stored.split_first().ok_or_else(malformed)?;
        let (label, mut rest) = rest.split_at_checked(usize::from(*label_size)).ok_or_else(malformed)?;
        let label = str::from_utf8(label).map_err(|_| malformed())?;
        let mut plain = RunBuilder::new(run.extent.start, stored.len());
        while !rest.is_empty() {
            let mut head = rest.split_off(..ENTRY_HEAD).ok_or_else(malformed)?;
            let (size, messages) = (head.get_u32_le(), head.get_u32_le());
            let entry = rest.split_off(..size as usize).ok_or_else(malformed)?;
            let decoded = (!label.is_empty()).then(|| chain.decode(label, entry)).transpose()?;
            plain.append(messages, |body| body.extend_from_slice(decoded.as_deref().unwrap_or(entry)));
        }
        let (entries, _) = plain.finish(run.stamp);
        (entries.run == run).then_some(entries).ok_or_else(malformed)
    }

    /// One entry by itself, under the id `entry`.
    pub fn single(entry: u64, messages: u32, bytes: &[u8], stamp: u64) -> Self {
        let mut run = RunBuilder::new(Tally { entries: entry, ..Tally::default() }, ENTRY_HEAD + bytes.len());
        run.append(messages, |body| body.put_slice(bytes));
        run.finish(stamp).0
    }

    pub fn ids(&self) -> Range<u64> {
        self.run.extent.entries()
    }

    #[inline]
    fn slot(&self, entry: u64) -> Slot {
        self.slots[(entry - self.run.extent.start.entries) as usize]
    }

    #[inline]
    pub fn bytes(&self, entry: u64) -> &[u8] {
        &self.body[self.slot(entry).offset as usize + ENTRY_HEAD..self.slot(entry + 1).offset as usize]
    }

    /// As [`Self::bytes`], keeping the run alive instead of borrowing it.
    pub fn share(&self, entry: u64) -> Bytes {
        self.body.slice_ref(self.bytes(entry))
    }

    #[inline]
    pub fn messages(&self, entry: u64) -> u32 {
        self.slot(entry + 1).messages_before - self.slot(entry).messages_before
    }

    pub fn tally(&self, entries: Range<u64>) -> Tally {
        let (start, end, count) = (self.slot(entries.start), self.slot(entries.end), entries.end - entries.start);
        let bytes = u64::from(end.offset - start.offset) - count * ENTRY_HEAD as u64;
        Tally { entries: count, messages: u64::from(end.messages_before - start.messages_before), bytes }
    }

    /// The first entry that is not `before`, given that none after it is.
    pub fn partition_point(&self, before: impl Fn(&[u8]) -> bool) -> u64 {
        let slots = &self.slots[..self.slots.len() - 1];
        self.ids().start + slots.partition_point(|slot| before(&self.body[slot.offset as usize + ENTRY_HEAD..])) as u64
    }

    pub fn memory(&self) -> usize {
        self.body.len() + self.slots.capacity() * size_of::<Slot>() + 2 * size_of::<Self>()
    }
}

impl EntryBytes for Entries {
    fn entry(&self, entry_id: i64) -> &[u8] {
        self.bytes(entry_id as u64)
    }

    fn largest(&self, entry_ids: Range<i64>) -> usize {
        let index = |entry: i64| (entry as u64 - self.ids().start) as usize;
        let slots = self.slots[index(entry_ids.start)..=index(entry_ids.end)].windows(2);
        slots.map(|pair| pair[1].offset - pair[0].offset - ENTRY_HEAD as u32).fold(0, u32::max) as usize
    }
}

pub(super) fn span(ledger: u64, entries: Range<u64>, messages: u64) -> Span {
    Span { ledger: ledger as i64, entries: entries.start as i64..entries.end as i64, messages }
}

/// A run that is being filled.
pub(super) struct RunBuilder {
    extent: Extent,
    has_special: bool,
    body: Vec<u8>,
    slots: Vec<Slot>,
    /// The body as the processors wrote it; empty when there are none.
    processed: Vec<u8>,
}

impl RunBuilder {
    pub fn new(start: Tally, expected_bytes: usize) -> Self {
        let mut body = Vec::with_capacity(1 + expected_bytes);
        body.push(0);
        let mut slots = Vec::with_capacity(8);
        slots.push(Slot { offset: 1, messages_before: 0 });
        Self { extent: Extent { start, end: start }, has_special: false, body, slots, processed: Vec::new() }
    }

    #[inline]
    pub fn end(&self) -> Tally {
        self.extent.end
    }

    pub fn is_empty(&self) -> bool {
        self.slots.len() == 1
    }

    /// A large entry starts a run of its own, which spares copying the run as it grows.
    #[inline]
    pub fn has_room_for(&self, entry_size: usize) -> bool {
        self.is_empty()
            || (self.body.len() + entry_size < FULL_RUN_BYTES
                && entry_size < FULL_RUN_BYTES / 8
                && self.slots.len() < 4000)
    }

    /// Adds the entry that `write` appends. If a processor fails, nothing is added.
    #[inline]
    pub fn push(
        &mut self,
        messages: u32,
        special: bool,
        chain: &Chain,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let messages = messages | if special { SPECIAL } else { 0 };
        let label = chain.label();
        if label.is_empty() {
            self.append(messages, write);
            return Ok(());
        }
        let mut plain = Vec::new();
        write(&mut plain);
        let encoded = chain.encode(&plain)?;
        if self.processed.is_empty() {
            let too_long = |_| ErrorKind::Storage.because("the payload processors' names are over 255 bytes together");
            self.processed.put_u8(label.len().try_into().map_err(too_long)?);
            self.processed.put_slice(label.as_bytes());
        }
        self.processed.put_u32_le(encoded.len() as u32);
        self.processed.put_u32_le(messages);
        self.processed.put_slice(&encoded);
        self.append(messages, |body| body.put_slice(&plain));
        Ok(())
    }

    #[inline]
    fn append(&mut self, messages: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let head = self.body.len();
        self.body.extend_from_slice(&(u64::from(messages) << 32).to_le_bytes());
        write(&mut self.body);
        let size = self.body.len() - head - ENTRY_HEAD;
        self.body[head..head + 4].copy_from_slice(&(size as u32).to_le_bytes());
        self.has_special |= messages & SPECIAL != 0;
        self.extent.end += Tally { entries: 1, messages: (messages & !SPECIAL).into(), bytes: size as u64 };
        self.slots.push(Slot { offset: self.body.len() as u32, messages_before: self.extent.size().messages as u32 });
    }

    /// The run for readers, and its body for the log.
    pub fn finish(mut self, stamp: u64) -> (Entries, Bytes) {
        // The cache counts a body's length, so its allocation must not be much larger.
        if self.body.capacity() > 2 * self.body.len() {
            self.body.shrink_to_fit();
        }
        let body = Bytes::from(self.body);
        let stored = if self.processed.is_empty() { body.clone() } else { self.processed.into() };
        let run = Run { extent: self.extent, stamp };
        (Entries { run, has_special: self.has_special, body, slots: self.slots }, stored)
    }
}

/// A stream's entries that no commit has taken yet.
#[derive(Default)]
pub(super) struct Staged {
    /// Where the stream will end once all is written.
    pub end: Tally,
    runs: Vec<RunBuilder>,
    last_run_bytes: usize,
}

impl Staged {
    pub fn at(end: Tally) -> Self {
        Self { end, ..Self::default() }
    }

    /// See [`RunBuilder::push`]. `size` is about what `write` appends.
    #[inline]
    pub fn push(
        &mut self,
        (size, messages, special): (usize, u32, bool),
        chain: &Chain,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let run = match self.runs.last_mut() {
            Some(run) if run.has_room_for(size) => run,
            _ => self.runs.push_mut(RunBuilder::new(self.end, self.last_run_bytes.max(size + 2 * ENTRY_HEAD))),
        };
        run.push(messages, special, chain, write)?;
        self.end = run.end();
        Ok(())
    }

    pub fn take(&mut self) -> impl Iterator<Item = RunBuilder> {
        self.last_run_bytes = self.runs.last().map_or(0, |run| run.body.len().min(FULL_RUN_BYTES));
        self.runs.drain(..).filter(|run| !run.is_empty())
    }
}
