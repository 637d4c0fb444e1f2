//! The segment files of a folder: their names, and the spare ones that wait to be reused.

use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use super::disk::{BLOCK, BlockBuffer};
use super::format::SegmentHeader;
use super::{Access, Disk, Error, File};

const SPARE: &str = ".spare";
const DRAFT: &str = "segment.new";
/// Holds a segment's worth of the disk, to be given up when something else has filled the rest.
const RESERVE: &str = "space.reserved";

/// True for a file that holds nothing: a spare, or one that is still being made.
pub(super) fn is_scratch(name: &str) -> bool {
    name.ends_with(SPARE) || name.ends_with(".new") || name == RESERVE
}

/// Names `N.log`, a part of the log, or `N.moved`, which holds runs moved out of mostly dead segments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SegmentId(pub u64);

impl SegmentId {
    /// Where runs that a repair gave up are said to be. No file has this id.
    pub const LOST: Self = Self(0);
    pub const FIRST_MOVED: Self = Self(1 << 63);

    pub fn is_log(self) -> bool {
        self < Self::FIRST_MOVED
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (number, extension) = name.split_once('.')?;
        let id = Self(number.parse::<u64>().ok()? | if extension == "log" { 0 } else { Self::FIRST_MOVED.0 });
        (id.to_string() == name).then_some(id)
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:012}.{}", self.0 & !Self::FIRST_MOVED.0, if self.is_log() { "log" } else { "moved" })
    }
}

#[derive(Debug)]
pub(super) struct Segments {
    pub disk: Arc<dyn Disk>,
    pub segment_bytes: u64,
    /// Files already written from end to end. Syncing one changes no file system metadata, which halves the wait.
    spares: Mutex<Vec<String>>,
}

impl Segments {
    pub fn new(disk: Arc<dyn Disk>, segment_bytes: u64) -> io::Result<Self> {
        let spares = disk.list()?.into_iter().filter(|name| name.ends_with(SPARE)).collect();
        Ok(Self { disk, segment_bytes, spares: Mutex::new(spares) })
    }

    /// All segments, oldest first, the log before the moved ones.
    pub fn list(&self) -> io::Result<Vec<SegmentId>> {
        let mut ids: Vec<_> = self.disk.list()?.iter().filter_map(|name| SegmentId::parse(name)).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn open(&self, id: SegmentId, access: Access) -> io::Result<Arc<dyn File>> {
        self.disk.open(&id.to_string(), access)
    }

    pub fn header(&self, id: SegmentId) -> Result<SegmentHeader, Error> {
        let file = self.open(id, Access::Read)?;
        let mut block = vec![0; file.size()?.min(BLOCK as u64) as usize];
        file.read_at(0, &mut block)?;
        SegmentHeader::read(id, &block)
    }

    /// Starts a segment. It gets its name only once its header is durable.
    pub fn begin(&self, header: &SegmentHeader) -> io::Result<Arc<dyn File>> {
        let (spare, access) = match header.id.is_log() {
            true => (self.spares.lock().pop(), Access::Blocks),
            false => (None, Access::Write),
        };
        let draft = spare.unwrap_or_else(|| format!("{}.new", header.id));
        let file = self.disk.open(&draft, access)?;
        let mut buffer = BlockBuffer::default();
        header.write(buffer.blocks(BLOCK));
        file.write_at(0, buffer.blocks(BLOCK))?;
        file.sync()?;
        self.disk.rename(&draft, &header.id.to_string())?;
        self.disk.sync()?;
        Ok(file)
    }

    pub fn spares(&self) -> usize {
        self.spares.lock().len()
    }

    /// Deletes a dead segment, or keeps its file if fewer than `wanted` are spare.
    pub fn retire(&self, id: SegmentId, wanted: usize) -> io::Result<()> {
        let file = self.open(id, Access::Read)?;
        if self.spares() < wanted && id.is_log() && file.size()? >= self.segment_bytes && !file.is_pinned() {
            return self.keep_spare(&id.to_string());
        }
        self.disk.remove(&id.to_string())
    }

    pub fn drop_spares_beyond(&self, wanted: usize) -> io::Result<()> {
        let extra = {
            let mut spares = self.spares.lock();
            let kept = wanted.min(spares.len());
            spares.split_off(kept)
        };
        extra.iter().try_for_each(|name| self.disk.remove(name))
    }

    /// Holds the reserve while there is plenty of room, and gives it up before there is none. Returns the free bytes.
    pub fn keep_reserve(&self) -> io::Result<u64> {
        let free_segments = self.disk.free_bytes()? / self.segment_bytes;
        if free_segments < 2 {
            self.release_reserve();
        } else if free_segments >= 6 && self.disk.open(RESERVE, Access::Read).is_err() {
            // A file system that cannot do this merely goes without.
            _ = self.disk.open(RESERVE, Access::Write)?.allocate(self.segment_bytes);
        }
        self.disk.free_bytes()
    }

    /// True if there was one.
    pub fn release_reserve(&self) -> bool {
        self.disk.remove(RESERVE).is_ok()
    }

    /// Makes a spare by writing zeros.
    pub fn fill_spare(&self) -> io::Result<()> {
        let file = self.disk.open(DRAFT, Access::Blocks)?;
        let mut buffer = BlockBuffer::default();
        let zeros = buffer.blocks(self.segment_bytes.min(1024 * 1024) as usize);
        for offset in (0..self.segment_bytes).step_by(zeros.len()) {
            file.write_at(offset, zeros)?;
        }
        file.sync()?;
        self.keep_spare(DRAFT)
    }

    fn keep_spare(&self, name: &str) -> io::Result<()> {
        let spare = format!("{:016x}{SPARE}", fastrand::u64(..));
        self.disk.rename(name, &spare)?;
        self.spares.lock().push(spare);
        Ok(())
    }
}
