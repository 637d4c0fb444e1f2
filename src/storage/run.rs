//! Runs: consecutive entries of one stream, stored and indexed together.

use std::ops::{Add, AddAssign, Range, Sub};

use super::format::Position;
use super::segments::SegmentId;

/// An amount of a stream. Counted from the stream's beginning, it is also a place in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub entries: u64,
    /// An entry may hold several.
    pub messages: u64,
    pub bytes: u64,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            entries: self.entries + more.entries,
            messages: self.messages + more.messages,
            bytes: self.bytes + more.bytes,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self {
            entries: self.entries - less.entries,
            messages: self.messages - less.messages,
            bytes: self.bytes - less.bytes,
        }
    }
}

/// The part of a stream that is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: Tally,
    pub end: Tally,
}

impl Extent {
    pub fn entries(&self) -> Range<u64> {
        self.start.entries..self.end.entries
    }

    pub fn size(&self) -> Tally {
        self.end - self.start
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub extent: Extent,
    /// A number that never falls along a stream, such as a time, for runs to be searched by.
    pub stamp: u64,
}

/// A run and where its record is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunRef {
    pub run: Run,
    pub(super) location: Location,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub segment: SegmentId,
    pub offset: u32,
    pub size: u32,
}

/// The run that holds `entry`, among consecutive ones.
pub(super) fn holding(runs: &[RunRef], entry: u64) -> Option<RunRef> {
    let index = runs.partition_point(|run| run.run.extent.end.entries <= entry);
    runs.get(index).filter(|run| run.run.extent.start.entries <= entry).copied()
}

impl RunRef {
    pub(super) fn lost(run: Run) -> Self {
        Self { run, location: Location::at(SegmentId::LOST, 0..0) }
    }

    /// A repair gave these entries up. They keep their ids, and cannot be read.
    pub fn is_lost(&self) -> bool {
        self.location.segment == SegmentId::LOST
    }
}

impl Location {
    pub fn position(&self) -> Position {
        Position { segment: self.segment.0, offset: self.offset.into() }
    }

    pub fn at(segment: SegmentId, place: Range<usize>) -> Self {
        Self { segment, offset: place.start as u32, size: place.len() as u32 }
    }
}
