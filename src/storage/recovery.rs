//! Opening: the last checkpoint, then the log written since.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::catalogue::{self, Catalogue};
use super::format::{self, FIRST_COMMIT, Position};
use super::run::Location;
use super::segments::{SegmentId, Segments};
use super::{Access, Checkpointer, Disk, Error, Record, RunRef, Store, Writer};

pub struct Opened {
    pub store: Store,
    pub writer: Writer,
    pub checkpointer: Checkpointer,
    pub saved: BTreeMap<Vec<u8>, Saved>,
}

/// What is stored under a key.
#[derive(Debug, Default)]
pub struct Saved {
    pub value: Option<Vec<u8>>,
    pub amendments: Vec<Vec<u8>>,
    /// The key changed since the last checkpoint, so the next one has to include it.
    pub replayed: bool,
}

/// Opens the log in `disk`, or starts one. The caller makes sure that no other process has it open.
pub fn open(disk: Arc<dyn Disk>, segment_bytes: u64) -> Result<Opened, Error> {
    let segments = Arc::new(Segments::new(disk, segment_bytes)?);
    segments.keep_reserve()?;
    let present = segments.list()?;
    if !present.is_empty() && !segments.disk.list()?.iter().any(|name| name == catalogue::FILE) {
        return Err(Error::damaged(catalogue::FILE, "it is missing"));
    }
    let (catalogue, mut contents) = Catalogue::open(&*segments.disk, catalogue::FILE)?;
    if let Some(missing) = contents.needed_segments(&present).find(|id| present.binary_search(id).is_err()) {
        return Err(Error::damaged(missing, "it is missing"));
    }

    let (catalogue, start, replayed) = (Arc::new(catalogue), contents.position, contents.replayed_segments(&present));
    let saved = contents.take_saved().collect();
    let store = Store::new(segments.clone(), Arc::downgrade(&catalogue), contents.extents);
    let mut replay = Replay { segments: &segments, store, saved };
    let mut end = Position::default();
    for id in replayed.clone().map(SegmentId) {
        let from = if id.0 == start.segment { start.offset } else { FIRST_COMMIT };
        let next = (id.0 < *replayed.end()).then(|| segments.header(SegmentId(id.0 + 1))).transpose()?;
        end = Position { segment: id.0, offset: replay.segment(id, from, next.map(|next| next.previous.offset))? };
    }
    let Replay { mut store, saved, .. } = replay;

    // Never the old segment: a torn tail may hide later commits that reached the disk out of order.
    let writer = Writer::after(segments.clone(), end)?;
    store.position = writer.position();
    Ok(Opened { store, writer, checkpointer: Checkpointer::new(segments, catalogue, contents.live_bytes), saved })
}

struct Replay<'a> {
    segments: &'a Segments,
    store: Store,
    saved: BTreeMap<Vec<u8>, Saved>,
}

impl Replay<'_> {
    /// Applies a segment's commits and returns where they end. Only the newest segment has no known end.
    fn segment(&mut self, id: SegmentId, from: u64, known_end: Option<u64>) -> Result<u64, Error> {
        let salt = self.segments.header(id)?.salt;
        let file = self.segments.open(id, Access::Write)?;
        // What a killed process left in the page cache is about to be served as durable.
        file.sync()?;
        let size = file.size()?.min(known_end.unwrap_or(u64::MAX));
        let mut bytes = vec![0; size as usize];
        let tail = bytes.get_mut(from as usize..).ok_or_else(|| Error::damaged(id, "it has been cut short"))?;
        file.read_at(from, tail)?;
        let bytes = Bytes::from(bytes);

        let mut end = from as usize;
        while let Some(commit) = format::read_commit(&bytes, salt, end) {
            for (record, place) in commit.records {
                self.apply(record, Location::at(id, place));
            }
            end = commit.end;
        }
        self.store.new_bytes += end as u64 - from;

        let synced_later = format::commits_from(&bytes, salt, end).map(|commit| commit.synced);
        if synced_later.chain(known_end).any(|synced| synced > end as u64) {
            return Err(Error::damaged(id, format!("the commit at byte {end} was synced and fails its checksum")));
        }
        if memchr::memmem::find(&bytes[end..], &salt.to_le_bytes()).is_some() {
            tracing::warn!("{id}: set aside a torn tail from byte {end}; it was written after the last recorded sync");
        }
        Ok(end as u64)
    }

    fn apply(&mut self, record: Record, location: Location) {
        match record {
            Record::Run { stream, run, .. } => self.store.add(stream, RunRef { run, location }),
            change => apply_to_values(&mut self.saved, change),
        }
    }
}

pub(super) fn apply_to_values(saved: &mut BTreeMap<Vec<u8>, Saved>, record: Record) {
    let replaced = |value| Saved { value, amendments: Vec::new(), replayed: true };
    match record {
        Record::Run { .. } => {}
        Record::Put { key, value } => _ = saved.insert(key.to_vec(), replaced(Some(value.to_vec()))),
        Record::Delete { key } => _ = saved.insert(key.to_vec(), replaced(None)),
        Record::Amend { key, change } => {
            let saved = saved.entry(key.to_vec()).or_default();
            saved.amendments.push(change.to_vec());
            saved.replayed = true;
        }
    }
}
