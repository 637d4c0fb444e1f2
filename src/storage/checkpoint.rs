//! Folds the log into the catalogue, and takes back the space that no run needs any more.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::catalogue::{Catalogue, Update};
use super::format::{FIRST_COMMIT, Position, SegmentHeader};
use super::run::Location;
use super::segments::{SegmentId, Segments};
use super::{Access, Error, Extent, File, RunRef};

/// A segment is mostly dead when less than this part of it is live.
const SPARSE_DIVISOR: u64 = 4;

/// The state at one place in the log; from [`super::Store::checkpoint`].
pub struct Checkpoint {
    pub(super) position: Position,
    pub(super) log_bytes: u64,
    pub(super) values: Vec<(Bytes, Option<Bytes>)>,
    pub(super) streams: Vec<StreamChange>,
}

pub(super) struct StreamChange {
    pub stream: u64,
    /// `None` once the stream is removed.
    pub extent: Option<Extent>,
    pub new_runs: Vec<RunRef>,
}

/// A durable checkpoint. Give it to [`super::Store::checkpointed`], and then to [`Checkpointer::reclaim`].
pub struct Checkpointed {
    /// For each stream, the entry before which all is in the catalogue.
    pub(super) indexed: Vec<(u64, u64)>,
    pub(super) dead: Vec<SegmentId>,
    /// Another checkpoint would free more space.
    pub(super) unfinished: bool,
    log_bytes: u64,
}

/// After an error, drop it, and recover.
pub struct Checkpointer {
    catalogue: Arc<Catalogue>,
    live_bytes: BTreeMap<SegmentId, u64>,
    mover: Mover,
}

impl Checkpointer {
    pub(super) fn new(
        segments: Arc<Segments>,
        catalogue: Arc<Catalogue>,
        live_bytes: BTreeMap<SegmentId, u64>,
    ) -> Self {
        Self { catalogue, live_bytes, mover: Mover { segments, target: None, sizes: BTreeMap::new() } }
    }

    pub fn save(&mut self, checkpoint: Checkpoint) -> Result<Checkpointed, Error> {
        let Checkpoint { position, log_bytes, values, streams } = checkpoint;
        self.mover.segments.keep_reserve()?;
        let replayed = SegmentId(position.segment)..SegmentId::FIRST_MOVED;
        let mut closed = self.mover.segments.list()?;
        closed.retain(|segment| !replayed.contains(segment));
        let unfinished = self.catalogue.update(position, &mut self.live_bytes, |update| {
            let live_before = update.live_bytes.clone();
            for (key, value) in &values {
                update.set_value(key, value.as_deref())?;
            }
            for StreamChange { stream, extent, new_runs } in &streams {
                update.set_extent(*stream, *extent)?;
                update.add_runs(*stream, new_runs)?;
            }
            self.mover.empty_sparse(update, &closed, &live_before)
        })?;
        closed.retain(|segment| !self.live_bytes.contains_key(segment));
        self.mover.forget(&closed);
        let indexed = streams.iter().filter_map(|change| Some((change.stream, change.extent?.end.entries))).collect();
        Ok(Checkpointed { indexed, dead: closed, unfinished, log_bytes })
    }

    /// Deletes the dead segments, but for as many as the log is likely to need before the next checkpoint.
    pub fn reclaim(&self, checkpointed: Checkpointed) -> Result<(), Error> {
        let segments = &self.mover.segments;
        let wanted = 1 + 2 * (checkpointed.log_bytes / segments.segment_bytes) as usize;
        for segment in checkpointed.dead {
            segments.retire(segment, wanted)?;
        }
        Ok(segments.drop_spares_beyond(wanted)?)
    }

    /// Makes sure that the log's next segment is one that syncs quickly.
    pub fn prepare_spare(&self) -> Result<(), Error> {
        let segments = &self.mover.segments;
        if segments.spares() == 0 && segments.disk.free_bytes()? > 16 * segments.segment_bytes {
            segments.fill_spare()?;
        }
        Ok(())
    }

    /// The bytes that the folder takes, and the bytes still free on its disk.
    pub fn disk_usage(&mut self) -> Result<(u64, u64), Error> {
        let segments = self.mover.segments.clone();
        let mut used = segments.spares() as u64 * segments.segment_bytes;
        let ids = segments.list()?;
        let growing = [ids.iter().rfind(|id| id.is_log()).copied(), self.mover.target.as_ref().map(|target| target.id)];
        for id in ids {
            used += self.mover.size(id)?;
            if growing.contains(&Some(id)) {
                self.mover.sizes.remove(&id);
            }
        }
        Ok((used, segments.keep_reserve()?))
    }
}

/// Copies live runs out of mostly dead segments, so that one slow stream cannot pin the disk.
struct Mover {
    segments: Arc<Segments>,
    target: Option<Target>,
    /// Of files that no longer grow.
    sizes: BTreeMap<SegmentId, u64>,
}

struct Target {
    id: SegmentId,
    file: Arc<dyn File>,
    end: u64,
}

impl Mover {
    fn size(&mut self, id: SegmentId) -> Result<u64, Error> {
        if !self.sizes.contains_key(&id) {
            self.sizes.insert(id, self.segments.open(id, Access::Read)?.size()?);
        }
        Ok(self.sizes[&id])
    }

    fn forget(&mut self, dead: &[SegmentId]) {
        self.target.take_if(|target| dead.contains(&target.id));
        self.sizes.retain(|id, _| dead.binary_search(id).is_err());
    }

    /// Moves about a segment's worth at most. True if sparse segments remain.
    fn empty_sparse(
        &mut self,
        update: &mut Update<'_>,
        closed: &[SegmentId],
        live_before: &BTreeMap<SegmentId, u64>,
    ) -> Result<bool, Error> {
        self.target.take_if(|target| target.end >= self.segments.segment_bytes);
        let (mut moved, mut unfinished) = (0, false);
        for &segment in closed {
            let Some(&live) = update.live_bytes.get(&segment) else { continue };
            let is_target = self.target.as_ref().is_some_and(|target| target.id == segment);
            if is_target || live * SPARSE_DIVISOR >= self.size(segment)?.saturating_sub(FIRST_COMMIT) {
                continue;
            }
            // One that is still shrinking will most likely die unaided.
            if moved >= self.segments.segment_bytes || live_before.get(&segment) != Some(&live) {
                unfinished = true;
                continue;
            }
            self.empty(update, segment, closed)?;
            moved += live;
        }
        if let Some(target) = self.target.as_ref().filter(|_| moved > 0) {
            target.file.sync()?;
        }
        Ok(unfinished)
    }

    fn empty(&mut self, update: &mut Update<'_>, segment: SegmentId, existing: &[SegmentId]) -> Result<(), Error> {
        let target = match &mut self.target {
            Some(target) => target,
            none => {
                let id = existing
                    .last()
                    .map_or(SegmentId::FIRST_MOVED, |last| SegmentId(last.0 + 1))
                    .max(SegmentId::FIRST_MOVED);
                let file = self.segments.begin(&SegmentHeader::new(id, Position::default()))?;
                none.insert(Target { id, file, end: FIRST_COMMIT })
            }
        };
        let source = self.segments.open(segment, Access::Read)?;
        for key @ (stream, _) in update.pages_in(segment)? {
            let mut runs = update.take_page(key)?;
            let mut records = Vec::new();
            for RunRef { location, .. } in &mut runs {
                let start = records.len();
                records.resize(start + location.size as usize, 0);
                // Copied unchecked: a damaged record stays damaged, and is reported when it is read.
                source.read_at(location.offset.into(), &mut records[start..])?;
                *location = Location { segment: target.id, offset: (target.end + start as u64) as u32, ..*location };
            }
            target.file.write_at(target.end, &records)?;
            target.end += records.len() as u64;
            update.add_runs(stream, &runs)?;
        }
        Ok(())
    }
}
