//! The streams as readers see them: what is stored, where, and what the next checkpoint has to record.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::catalogue::{self, Catalogue};
use super::checkpoint::StreamChange;
use super::format::Position;
use super::run::holding;
use super::segments::{SegmentId, Segments};
use super::{Access, Checkpoint, Checkpointed, Error, Extent, File, Record, Run, RunRef, Written};

/// These two bound the replay after a crash, and the index held in memory.
const SEGMENTS_PER_CHECKPOINT: u64 = 4;
const RUNS_PER_CHECKPOINT: usize = 50_000;
const CACHED_PAGES: usize = 256;
const OPEN_FILES: usize = 64;

#[derive(Default)]
struct Stream {
    extent: Extent,
    /// The newest runs, until a checkpoint has them.
    recent: Vec<RunRef>,
}

pub struct Store {
    segments: Arc<Segments>,
    /// The database closes with the checkpointer, however long this is kept.
    catalogue: Weak<Catalogue>,
    streams: FxHashMap<u64, Stream>,
    pub(super) position: Position,
    /// Since the last checkpoint.
    changed: BTreeSet<u64>,
    pub(super) new_bytes: u64,
    new_runs: usize,
    unreclaimed: bool,
    pages: FxHashMap<u64, Vec<RunRef>>,
    files: FxHashMap<SegmentId, Arc<dyn File>>,
}

impl Store {
    pub(super) fn new(segments: Arc<Segments>, catalogue: Weak<Catalogue>, extents: Vec<(u64, Extent)>) -> Self {
        Self {
            segments,
            catalogue,
            streams: extents.into_iter().map(|(id, extent)| (id, Stream { extent, recent: Vec::new() })).collect(),
            position: Position::default(),
            changed: BTreeSet::new(),
            new_bytes: 0,
            new_runs: 0,
            unreclaimed: false,
            pages: FxHashMap::default(),
            files: FxHashMap::default(),
        }
    }

    /// Empty for a stream with no runs yet.
    pub fn extent(&self, stream: u64) -> Extent {
        self.streams.get(&stream).map(|stream| stream.extent).unwrap_or_default()
    }

    pub fn streams(&self) -> Vec<u64> {
        self.streams.keys().copied().collect()
    }

    /// Makes a commit's runs readable.
    pub fn committed(&mut self, written: Written) {
        for (stream, run) in written.runs {
            self.add(stream, run);
        }
        self.position = written.end;
        self.new_bytes += written.bytes;
    }

    pub(super) fn add(&mut self, id: u64, run: RunRef) {
        let stream = self.streams.entry(id).or_default();
        stream.extent.end = run.run.extent.end;
        if stream.recent.is_empty() {
            self.changed.insert(id);
        }
        stream.recent.push(run);
        self.new_runs += 1;
    }

    /// The run that holds `entry`, if that is stored.
    pub fn find(&mut self, id: u64, entry: u64) -> Result<Option<RunRef>, Error> {
        let Some(stream) = self.streams.get(&id).filter(|stream| stream.extent.entries().contains(&entry)) else {
            return Ok(None);
        };
        if let Some(run) = holding(&stream.recent, entry).or_else(|| holding(self.pages.get(&id)?, entry)) {
            return Ok(Some(run));
        }
        let page = self.catalogue.upgrade().ok_or_else(|| io::Error::other("the log is closed"))?.page(id, entry)?;
        let missing = || Error::damaged(catalogue::FILE, format!("entry {id}:{entry} is not in the index"));
        let run = holding(&page, entry).ok_or_else(missing)?;
        if self.pages.len() >= CACHED_PAGES {
            self.pages.clear();
        }
        self.pages.insert(id, page);
        Ok(Some(run))
    }

    /// The first run that is `reached`, given that all after it are too.
    pub fn search(&mut self, stream: u64, reached: impl Fn(&Run) -> bool) -> Result<Option<RunRef>, Error> {
        let (mut unknown, mut first) = (self.extent(stream).entries(), None);
        // Most searches end at the very first run.
        let mut probe = unknown.start;
        while !unknown.is_empty()
            && let Some(found) = self.find(stream, probe)?
        {
            if reached(&found.run) {
                (unknown.end, first) = (found.run.extent.start.entries, Some(found));
            } else {
                unknown.start = found.run.extent.end.entries;
            }
            probe = unknown.start.midpoint(unknown.end);
        }
        Ok(first)
    }

    /// A run's body, checked. `run` must come from a search made since the last [`Self::checkpointed`].
    pub fn read(&mut self, id: u64, RunRef { run, location }: RunRef) -> Result<Bytes, Error> {
        if !self.files.contains_key(&location.segment) {
            if self.files.len() >= OPEN_FILES {
                self.files.clear();
            }
            self.files.insert(location.segment, self.segments.open(location.segment, Access::Read)?);
        }
        let mut bytes = vec![0; location.size as usize];
        self.files[&location.segment].read_at(location.offset.into(), &mut bytes)?;
        match Record::read(bytes.into()) {
            Some((Record::Run { stream, run: stored, body }, _)) if (stream, stored) == (id, run) => Ok(body),
            _ => {
                let (first, last) = (run.extent.start.entries, run.extent.end.entries - 1);
                Err(Error::damaged(
                    location.segment,
                    format!("entries {id}:{first} to {id}:{last} fail their checksum"),
                ))
            }
        }
    }

    /// Gives up the runs that end at or before `entry`, and returns what went.
    pub fn trim(&mut self, id: u64, entry: u64) -> Result<Extent, Error> {
        let Extent { start, end } = self.extent(id);
        if entry <= start.entries {
            return Ok(Extent { start, end: start });
        }
        let kept = self.find(id, entry)?.map_or(end, |run| run.run.extent.start);
        if let Some(stream) = self.streams.get_mut(&id).filter(|_| kept != start) {
            stream.extent.start = kept;
            self.changed.insert(id);
        }
        Ok(Extent { start, end: kept })
    }

    /// Forgets a stream that no commit on its way to the disk has runs of. Its id must not be used again.
    pub fn remove(&mut self, stream: u64) {
        if self.streams.remove(&stream).is_some() {
            self.changed.insert(stream);
        }
    }

    /// So much was written that a checkpoint should not wait.
    pub fn checkpoint_is_due(&self) -> bool {
        self.new_bytes >= SEGMENTS_PER_CHECKPOINT * self.segments.segment_bytes || self.new_runs >= RUNS_PER_CHECKPOINT
    }

    /// A checkpoint would record a change to the streams, or free space.
    pub fn checkpoint_has_work(&self) -> bool {
        !self.changed.is_empty() || self.unreclaimed
    }

    /// Starts a checkpoint at the last commit, which must be synced. Only one may be under way.
    /// `values` holds, as of that commit, every key that was put, amended or deleted since the last checkpoint.
    pub fn checkpoint(&mut self, values: Vec<(Bytes, Option<Bytes>)>) -> Checkpoint {
        let streams = std::mem::take(&mut self.changed).into_iter().map(|id| {
            let stream = self.streams.get(&id);
            let kept = stream.iter().flat_map(|stream| {
                stream.recent.iter().filter(|run| run.run.extent.start.entries >= stream.extent.start.entries)
            });
            StreamChange { stream: id, extent: stream.map(|stream| stream.extent), new_runs: kept.copied().collect() }
        });
        self.new_runs = 0;
        let log_bytes = std::mem::take(&mut self.new_bytes);
        Checkpoint { position: self.position, log_bytes, values, streams: streams.collect() }
    }

    /// Lets go of all that points into the segments that the checkpoint emptied.
    pub fn checkpointed(&mut self, checkpointed: &Checkpointed) {
        for &(id, end) in &checkpointed.indexed {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            let indexed = stream.recent.partition_point(|run| run.run.extent.end.entries <= end);
            stream.recent = stream.recent.split_off(indexed);
            if !stream.recent.is_empty() {
                self.changed.insert(id);
            }
        }
        self.pages.clear();
        self.files.retain(|segment, _| !checkpointed.dead.contains(segment));
        self.unreclaimed = checkpointed.unfinished || self.segments.spares() > 1 || !checkpointed.dead.is_empty();
    }
}
