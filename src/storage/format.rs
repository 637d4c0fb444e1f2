//! The bytes of a segment: a header block, then commits, each a series of records. All little-endian.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi as checksum;

use super::segments::SegmentId;
use super::{Error, Extent, FORMAT_VERSION, Run, Tally};

const MAGIC: &[u8; 8] = b"PARKESLG";
/// Where a segment's first commit starts.
pub(super) const FIRST_COMMIT: u64 = super::disk::BLOCK as u64;
/// `u64 salt | u32 size | u32 synced | u32 checksum`.
const COMMIT_HEAD: usize = 20;
/// `u32 size | u32 checksum | u8 kind`.
const RECORD_HEAD: usize = 9;
/// The stream, two tallies and the stamp.
const RUN_HEAD: usize = 64;

/// A place between two commits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub segment: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SegmentHeader {
    pub id: SegmentId,
    /// Random, so that neither a reused file's old commits nor a payload can pass for a commit.
    pub salt: u64,
    /// Where the log ended when this segment began.
    pub previous: Position,
}

impl SegmentHeader {
    const CHECKED: usize = 44;

    pub fn new(id: SegmentId, previous: Position) -> Self {
        Self { id, salt: fastrand::u64(1..), previous }
    }

    pub fn write(&self, block: &mut [u8]) {
        block.fill(0);
        let mut out = &mut *block;
        out.put_slice(MAGIC);
        out.put_u32_le(FORMAT_VERSION);
        for number in [self.id.0, self.salt, self.previous.segment, self.previous.offset] {
            out.put_u64_le(number);
        }
        let (checked, mut rest) = block.split_at_mut(Self::CHECKED);
        rest.put_u32_le(checksum(checked));
    }

    pub fn read(id: SegmentId, segment: &[u8]) -> Result<Self, Error> {
        let damaged = || Error::damaged(id, "its header is unreadable");
        let block = segment.get(..FIRST_COMMIT as usize).ok_or_else(damaged)?;
        let mut bytes = block.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let version = bytes.get_u32_le();
        let [written_id, salt, segment, offset] = [(); 4].map(|()| bytes.get_u64_le());
        if bytes.get_u32_le() != checksum(&block[..Self::CHECKED]) || written_id != id.0 {
            return Err(damaged());
        }
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { file: id.to_string(), found: version });
        }
        Ok(Self { id, salt, previous: Position { segment, offset } })
    }
}

/// One change. The records of a commit survive a crash together or not at all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    Run {
        stream: u64,
        run: Run,
        body: Bytes,
    },
    Put {
        key: Bytes,
        value: Bytes,
    },
    /// Given back after a restart, with the value that it follows, until a checkpoint replaces both.
    Amend {
        key: Bytes,
        change: Bytes,
    },
    Delete {
        key: Bytes,
    },
}

impl Record {
    pub(super) fn size(&self) -> usize {
        RECORD_HEAD
            + match self {
                Self::Run { body, .. } => RUN_HEAD + body.len(),
                Self::Put { key, value: rest } | Self::Amend { key, change: rest } => 4 + key.len() + rest.len(),
                Self::Delete { key } => 4 + key.len(),
            }
    }

    /// The same, holding on to no larger buffer.
    pub(super) fn detached(self) -> Self {
        let own = |bytes: Bytes| Bytes::copy_from_slice(&bytes);
        match self {
            Self::Run { stream, run, body } => Self::Run { stream, run, body: own(body) },
            Self::Put { key, value } => Self::Put { key: own(key), value: own(value) },
            Self::Amend { key, change } => Self::Amend { key: own(key), change: own(change) },
            Self::Delete { key } => Self::Delete { key: own(key) },
        }
    }

    /// Fills `out`, which has this record's size, and returns its checksum.
    fn write(&self, out: &mut [u8]) -> u32 {
        let size = out.len() as u32;
        let (mut head, checked) = out.split_at_mut(8);
        let mut rest = &mut *checked;
        let mut keyed = |kind, key: &[u8], value: &[u8]| {
            rest.put_u8(kind);
            rest.put_u32_le(key.len() as u32);
            rest.put_slice(key);
            rest.put_slice(value);
        };
        match self {
            Self::Put { key, value } => keyed(1, key, value),
            Self::Amend { key, change } => keyed(2, key, change),
            Self::Delete { key } => keyed(3, key, &[]),
            Self::Run { stream, run: Run { extent: Extent { start, end }, stamp }, body } => {
                rest.put_u8(0);
                for number in
                    [*stream, start.entries, start.messages, start.bytes, end.entries, end.messages, end.bytes, *stamp]
                {
                    rest.put_u64_le(number);
                }
                rest.put_slice(body);
            }
        }
        let sum = checksum(checked);
        head.put_u32_le(size);
        head.put_u32_le(sum);
        sum
    }

    /// Reads the record that is the whole of `bytes`, with its checksum. `None` if it is damaged.
    pub(super) fn read(mut bytes: Bytes) -> Option<(Self, u32)> {
        let size = bytes.len();
        if bytes.try_get_u32_le().ok()? as usize != size {
            return None;
        }
        let sum = bytes.try_get_u32_le().ok().filter(|sum| *sum == checksum(&bytes))?;
        let kind = bytes.try_get_u8().ok()?;
        if kind == 0 && bytes.len() >= RUN_HEAD {
            let stream = bytes.get_u64_le();
            let [start, end] = [(); 2].map(|()| Tally {
                entries: bytes.get_u64_le(),
                messages: bytes.get_u64_le(),
                bytes: bytes.get_u64_le(),
            });
            let run = Run { extent: Extent { start, end }, stamp: bytes.get_u64_le() };
            return Some((Self::Run { stream, run, body: bytes }, sum));
        }
        let key_size = bytes.try_get_u32_le().ok().map(|size| size as usize).filter(|size| *size <= bytes.len())?;
        let key = bytes.split_to(key_size);
        let record = match kind {
            1 => Self::Put { key, value: bytes },
            2 => Self::Amend { key, change: bytes },
            3 => Self::Delete { key },
            _ => return None,
        };
        Some((record, sum))
    }
}

/// A commit as recovery finds it.
pub(super) struct Commit {
    /// Each record, with its place in the segment.
    pub records: Vec<(Record, Range<usize>)>,
    /// The segment was synced up to here before this commit was written.
    pub synced: u64,
    pub start: usize,
    pub end: usize,
}

pub(super) fn commit_size(records: &[Record]) -> usize {
    COMMIT_HEAD + records.iter().map(Record::size).sum::<usize>()
}

/// What a commit's checksum covers, before the checksums of its records are appended.
fn commit_identity(salt: u64, offset: u64, size: u32, synced: u32) -> Vec<u8> {
    [salt, offset, size.into(), synced.into()].map(u64::to_le_bytes).concat()
}

/// Fills `out`, which has the commit's size, and tells `placed` where in the segment each record lies.
pub(super) fn write_commit(
    out: &mut [u8],
    (salt, offset, synced): (u64, u64, u64),
    records: &[Record],
    mut placed: impl FnMut(&Record, Range<usize>),
) {
    let (size, synced) = (out.len() as u32, synced as u32);
    let mut identity = commit_identity(salt, offset, size, synced);
    let mut start = COMMIT_HEAD;
    for record in records {
        let end = start + record.size();
        identity.put_u32_le(record.write(&mut out[start..end]));
        placed(record, offset as usize + start..offset as usize + end);
        start = end;
    }
    let mut head = out;
    head.put_u64_le(salt);
    for number in [size, synced, checksum(&identity)] {
        head.put_u32_le(number);
    }
}

/// The commit at `offset`, if a whole one is there.
pub(super) fn read_commit(segment: &Bytes, salt: u64, offset: usize) -> Option<Commit> {
    let mut head = segment.get(offset..offset + COMMIT_HEAD)?.strip_prefix(&salt.to_le_bytes())?;
    let [size, synced, sum] = [(); 3].map(|()| head.get_u32_le());
    let mut identity = commit_identity(salt, offset as u64, size, synced);
    let (mut start, end) = (offset + COMMIT_HEAD, offset + size as usize);
    let mut records = Vec::new();
    while start < end {
        let (record, record_sum, place) = record_at(segment, start..end)?;
        identity.put_u32_le(record_sum);
        start = place.end;
        records.push((record, place));
    }
    (sum == checksum(&identity)).then_some(Commit { records, synced: synced.into(), start: offset, end })
}

/// Every whole commit from `offset` on, also beyond damage.
pub(super) fn commits_from(segment: &Bytes, salt: u64, mut offset: usize) -> impl Iterator<Item = Commit> {
    std::iter::from_fn(move || {
        let mut starts = memchr::memmem::find_iter(segment.get(offset..)?, &salt.to_le_bytes()).into_owned();
        let commit = starts.find_map(|start| read_commit(segment, salt, offset + start))?;
        offset = commit.end;
        Some(commit)
    })
}

/// The record that starts a stretch of a segment and ends within it, with its checksum and place.
pub(super) fn record_at(segment: &Bytes, stretch: Range<usize>) -> Option<(Record, u32, Range<usize>)> {
    let bytes = segment.get(stretch.clone())?;
    let size = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
    // The kind is looked at first, as a search through damage would otherwise sum megabytes at each byte.
    let record = bytes.get(..size).filter(|record| record.get(RECORD_HEAD - 1).is_some_and(|kind| *kind <= 3))?;
    let (record, sum) = Record::read(segment.slice_ref(record))?;
    Some((record, sum, stretch.start..stretch.start + size))
}
