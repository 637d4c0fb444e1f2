//! Appends commits to the log.

use std::io;
use std::sync::Arc;

use super::disk::{BLOCK, BlockBuffer};
use super::format::{self, FIRST_COMMIT, Position, SegmentHeader};
use super::run::Location;
use super::segments::{SegmentId, Segments};
use super::{File, Record, RunRef};

/// A segment with this many syncs is being filled by small commits, where a spare's quicker sync is worth making one.
const SYNCS_WORTH_A_SPARE: u32 = 64;

/// The log's one writer. After an error, what is on disk is unknown: drop it, and recover.
pub struct Writer {
    segments: Arc<Segments>,
    header: SegmentHeader,
    file: Arc<dyn File>,
    file_grows: bool,
    end: u64,
    synced: u64,
    syncs: u32,
    sync_failed: bool,
    /// Starts with the log's last, unfinished block, which the next write repeats.
    buffer: BlockBuffer,
}

/// What a commit added to the log, for [`super::Store::committed`].
pub struct Written {
    pub(super) runs: Vec<(u64, RunRef)>,
    pub(super) end: Position,
    pub(super) bytes: u64,
    /// A good moment for [`super::Checkpointer::prepare_spare`].
    pub wants_spare: bool,
    /// The disk was full, and this commit went into the reserve.
    pub used_reserve: bool,
}

impl Writer {
    /// Starts the segment that follows `previous`, which must be synced.
    pub(super) fn after(segments: Arc<Segments>, previous: Position) -> io::Result<Self> {
        let header = SegmentHeader::new(SegmentId(previous.segment + 1), previous);
        let file = segments.begin(&header)?;
        let file_grows = file.size()? < segments.segment_bytes;
        let buffer = BlockBuffer::default();
        Ok(Self {
            segments,
            header,
            file,
            file_grows,
            end: FIRST_COMMIT,
            synced: FIRST_COMMIT,
            syncs: 0,
            sync_failed: false,
            buffer,
        })
    }

    /// Appends one commit. With `sync`, it and all before it are durable on return.
    pub fn write(&mut self, records: &[Record], sync: bool) -> io::Result<Written> {
        // Unlike a failed sync, a write that found no room can safely be made again.
        let (runs, used_reserve) = match self.append(records) {
            Err(error)
                if error.kind() == io::ErrorKind::StorageFull
                    && !self.sync_failed
                    && self.segments.release_reserve() =>
            {
                (self.append(records)?, true)
            }
            appended => (appended?, false),
        };
        if sync {
            self.sync()?;
        }
        let (bytes, wants_spare) = (format::commit_size(records) as u64, sync && self.syncs == SYNCS_WORTH_A_SPARE);
        Ok(Written { runs, end: self.position(), bytes, wants_spare, used_reserve })
    }

    fn append(&mut self, records: &[Record]) -> io::Result<Vec<(u64, RunRef)>> {
        let spare_is_quicker = self.file_grows && self.syncs >= SYNCS_WORTH_A_SPARE && self.segments.spares() > 0;
        if self.end >= self.segments.segment_bytes || spare_is_quicker {
            self.roll()?;
        }
        let size = format::commit_size(records);
        let kept = self.end as usize % BLOCK;
        let blocks = self.buffer.blocks(kept + size);
        let mut runs = Vec::new();
        let frame = (self.header.salt, self.end, self.synced);
        format::write_commit(&mut blocks[kept..kept + size], frame, records, |record, place| {
            if let Record::Run { stream, run, .. } = record {
                runs.push((*stream, RunRef { run: *run, location: Location::at(self.header.id, place) }));
            }
        });
        blocks[kept + size..].fill(0);
        self.file.write_at(self.end - kept as u64, blocks)?;
        blocks.copy_within((kept + size) / BLOCK * BLOCK..kept + size, 0);
        self.end += size as u64;
        Ok(runs)
    }

    pub(super) fn position(&self) -> Position {
        Position { segment: self.header.id.0, offset: self.end }
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.synced < self.end {
            self.file.sync().inspect_err(|_| self.sync_failed = true)?;
            self.synced = self.end;
            self.syncs += 1;
        }
        Ok(())
    }

    fn roll(&mut self) -> io::Result<()> {
        self.sync()?;
        let next = Self::after(self.segments.clone(), self.position())?;
        *self = Self { buffer: std::mem::take(&mut self.buffer), ..next };
        Ok(())
    }
}
