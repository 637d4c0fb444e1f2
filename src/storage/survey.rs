//! Reads a stopped log from end to end, past any damage, and can build a new catalogue from what is sound.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use rangemap::RangeSet;

use super::catalogue::{self, Catalogue, Contents, PageKey};
use super::format::{self, FIRST_COMMIT, Position, SegmentHeader};
use super::recovery::{Saved, apply_to_values};
use super::run::Location;
use super::segments::{SegmentId, Segments};
use super::{Access, Disk, Error, Extent, Record, Run, RunRef, SEGMENT_BYTES, Tally, Writer};

const NEW_CATALOGUE: &str = "catalogue.repaired";

/// What a log holds, and what is wrong with it.
pub struct Survey {
    /// Each damaged or missing file, with what is wrong.
    pub damage: Vec<(String, String)>,
    /// Entries that should be there and cannot be read, by stream. Not those that an earlier repair gave up.
    pub lost: Vec<(u64, Extent)>,
    /// What a repair would save. The caller may add to it.
    pub saved: BTreeMap<Vec<u8>, Saved>,
    /// Consecutive, with stand-ins for the lost ones.
    streams: BTreeMap<u64, (Extent, Vec<RunRef>)>,
    segments: Arc<Segments>,
    end: Position,
}

#[derive(Default)]
struct Scan {
    damage: Vec<(String, String)>,
    runs: BTreeMap<u64, BTreeMap<u64, RunRef>>,
    /// Puts, amendments and deletions, in order.
    changes: Vec<(Position, Record)>,
    /// Each with the bytes that fail their checksum.
    gaps: Vec<(SegmentId, Range<usize>)>,
    end: Position,
}

impl Survey {
    /// The caller makes sure that no other process has the log open.
    pub fn of(disk: Arc<dyn Disk>) -> Result<Self, Error> {
        let segments = Arc::new(Segments::new(disk, SEGMENT_BYTES)?);
        let mut scan = Scan::default();
        let (mut contents, given_up, catalogue_is_whole) = scan.read_catalogue(&*segments.disk)?;
        let present = segments.list()?;
        for missing in contents.needed_segments(&present).filter(|id| catalogue_is_whole && !present.contains(id)) {
            scan.damage.push((missing.to_string(), "it is missing".into()));
        }
        for &id in &present {
            let known_end = match segments.header(SegmentId(id.0 + 1)) {
                Ok(next) if id.is_log() => Some(next.previous.offset),
                Err(newer @ Error::NewerFormat { .. }) => return Err(newer),
                _ => None,
            };
            scan.read_segment(&segments, id, known_end, contents.position)?;
        }

        let mut saved: BTreeMap<_, _> = contents.take_saved().collect();
        // A salvaged value is newer than any change before the checkpoint, but where that was is unknown. Applying
        // an older put can only lose acks, which brings messages again; so all that the log still has is applied.
        let replayed = scan.changes.into_iter().filter(|(at, _)| *at >= contents.position);
        replayed.for_each(|(_, record)| apply_to_values(&mut saved, record));

        let mut extents: BTreeMap<_, _> = contents.extents.into_iter().collect();
        for (stream, runs) in &scan.runs {
            let replays = |run: &&RunRef| run.location.segment.is_log() && run.location.position() >= contents.position;
            if let Some(first) = runs.values().find(|run| !catalogue_is_whole || replays(run)) {
                let start = if catalogue_is_whole { Tally::default() } else { first.run.extent.start };
                extents.entry(*stream).or_insert(Extent { start, end: start });
            }
        }
        let (mut streams, mut lost) = (BTreeMap::new(), Vec::new());
        for (stream, extent) in extents {
            let (extent, runs) = consecutive(extent, scan.runs.remove(&stream).unwrap_or_default());
            let missing = runs.iter().filter(|run| run.is_lost()).map(|run| (stream, run.run.extent));
            lost.extend(missing.filter(|(stream, extent)| !given_up.contains(&(*stream, extent.end.entries))));
            streams.insert(stream, (extent, runs));
        }
        // Bytes that an earlier repair left behind, or that nothing needs, are no reason for another.
        for (id, bytes) in scan.gaps {
            if !lost.is_empty()
                || (id.is_log() && (Position { segment: id.0, offset: bytes.start as u64 }) >= contents.position)
            {
                scan.damage
                    .push((id.to_string(), format!("bytes {} to {} fail their checksum", bytes.start, bytes.end - 1)));
            }
        }
        let end = scan.end.max(contents.position);
        Ok(Self { damage: scan.damage, lost, saved, streams, segments, end })
    }

    /// Each stream, with its newest stamp.
    pub fn streams(&self) -> impl Iterator<Item = (u64, u64)> {
        self.streams.iter().map(|(id, (_, runs))| (*id, runs.last().map_or(0, |run| run.run.stamp)))
    }

    /// Gives up what is lost and makes the log open again. Each damaged file is first copied to `keep`.
    pub fn repair(self, keep: &dyn Disk) -> Result<(), Error> {
        let disk = &*self.segments.disk;
        let present = disk.list()?;
        let kept: BTreeSet<_> = self.damage.iter().map(|(file, _)| &**file).chain([catalogue::FILE]).collect();
        for name in present.iter().filter(|name| kept.contains(name.as_str())) {
            let copy = keep.open(name, Access::Write)?;
            copy.write_at(0, &read_whole(disk, name)?)?;
            copy.sync()?;
        }
        keep.sync()?;

        // Only the broker can fold amendments into values, so they go into the log for it to replay.
        let mut writer = Writer::after(self.segments.clone(), self.end)?;
        let position = writer.position();
        let amendments = self.saved.iter().flat_map(|(key, saved)| {
            saved
                .amendments
                .iter()
                .map(|change| Record::Amend { key: key.clone().into(), change: change.clone().into() })
        });
        writer.write(&amendments.collect::<Vec<_>>(), true)?;

        if present.iter().any(|name| name == NEW_CATALOGUE) {
            disk.remove(NEW_CATALOGUE)?;
        }
        Catalogue::open(disk, NEW_CATALOGUE)?.0.update(position, &mut BTreeMap::new(), |update| {
            self.saved.iter().try_for_each(|(key, saved)| update.set_value(key, saved.value.as_deref()))?;
            self.streams.iter().try_for_each(|(stream, (extent, runs))| {
                update.set_extent(*stream, Some(*extent))?;
                update.add_runs(*stream, runs)
            })
        })?;
        disk.rename(NEW_CATALOGUE, catalogue::FILE)?;
        Ok(disk.sync()?)
    }
}

fn read_whole(disk: &dyn Disk, name: &str) -> io::Result<Bytes> {
    let file = disk.open(name, Access::Read)?;
    let mut bytes = vec![0; file.size()? as usize];
    file.read_at(0, &mut bytes)?;
    Ok(bytes.into())
}

/// The runs from the extent's start on, with a stand-in for each stretch that is missing.
fn consecutive(Extent { start, end }: Extent, mut found: BTreeMap<u64, RunRef>) -> (Extent, Vec<RunRef>) {
    let (mut runs, mut reached, mut stamp) = (Vec::new(), start, 0);
    for next in found.split_off(&start.entries).into_values() {
        if next.run.extent.start.entries > reached.entries {
            runs.push(RunRef::lost(Run {
                extent: Extent { start: reached, end: next.run.extent.start },
                stamp: next.run.stamp,
            }));
        }
        (reached, stamp) = (next.run.extent.end, next.run.stamp);
        runs.push(next);
    }
    if end.entries > reached.entries {
        runs.push(RunRef::lost(Run { extent: Extent { start: reached, end }, stamp }));
        reached = end;
    }
    (Extent { start, end: reached }, runs)
}

impl Scan {
    /// What can be read of it, the ends of the runs that it knows to be lost, and whether it is whole.
    fn read_catalogue(&mut self, disk: &dyn Disk) -> Result<(Contents, BTreeSet<PageKey>, bool), Error> {
        let what = match disk
            .list()?
            .iter()
            .any(|name| name == catalogue::FILE)
            .then(|| Catalogue::open(disk, catalogue::FILE))
        {
            Some(Ok((catalogue, contents))) => return Ok((contents, catalogue.lost_runs()?, true)),
            Some(Err(Error::Damaged { what, .. })) => what,
            Some(Err(error)) => return Err(error),
            None => "it is missing".into(),
        };
        self.damage.push((catalogue::FILE.into(), what));
        // Unchecked pages can make the database panic.
        let salvaged = catch_unwind(AssertUnwindSafe(|| catalogue::salvage(&read_whole(disk, catalogue::FILE).ok()?)));
        Ok((salvaged.ok().flatten().unwrap_or_default(), BTreeSet::new(), false))
    }

    fn read_segment(
        &mut self,
        segments: &Segments,
        id: SegmentId,
        known_end: Option<u64>,
        checkpoint: Position,
    ) -> Result<(), Error> {
        let bytes = read_whole(&*segments.disk, &id.to_string())?;
        let salt = match SegmentHeader::read(id, &bytes) {
            Ok(header) => header.salt,
            Err(Error::Damaged { file, what }) => {
                self.damage.extend((id.is_log() && id.0 >= checkpoint.segment).then_some((file, what)));
                bytes.get(FIRST_COMMIT as usize..).and_then(|mut first| first.try_get_u64_le().ok()).unwrap_or(1)
            }
            Err(error) => return Err(error),
        };
        let mut reached = FIRST_COMMIT as usize;
        if !id.is_log() {
            let unreadable = self.pick_up_records(id, &bytes, reached..bytes.len());
            self.gaps.extend(unreadable.into_iter().map(|gap| (id, gap)));
            return Ok(());
        }
        let commits: Vec<_> = format::commits_from(&bytes, salt, reached).collect();
        let recorded =
            commits.iter().map(|commit| commit.synced).chain((id.0 == checkpoint.segment).then_some(checkpoint.offset));
        let synced = known_end.or(recorded.max()).unwrap_or(0) as usize;
        for commit in commits {
            if commit.start > reached && reached >= synced {
                break;
            }
            if commit.start > reached {
                self.gaps.push((id, reached..commit.start));
                self.pick_up_records(id, &bytes, reached..commit.start);
            }
            commit.records.into_iter().for_each(|(record, place)| self.add(record, Location::at(id, place)));
            reached = commit.end;
        }
        if reached < synced {
            self.gaps.push((id, reached..synced));
            self.pick_up_records(id, &bytes, reached..synced.min(bytes.len()));
        }
        self.end = Position { segment: id.0, offset: reached.max(synced) as u64 };
        Ok(())
    }

    /// Takes every record in a stretch that passes its own checksum, and returns the bytes between those.
    fn pick_up_records(&mut self, id: SegmentId, bytes: &Bytes, mut stretch: Range<usize>) -> RangeSet<usize> {
        let mut unreadable = RangeSet::from_iter((!stretch.is_empty()).then(|| stretch.clone()));
        while !stretch.is_empty() {
            if let Some((record, _, place)) = format::record_at(bytes, stretch.clone()) {
                unreadable.remove(stretch.start..place.end);
                stretch.start = place.end;
                self.add(record, Location::at(id, place));
            } else {
                stretch.start += 1;
            }
        }
        unreadable
    }

    fn add(&mut self, record: Record, location: Location) {
        match record {
            Record::Run { stream, run, .. } => {
                self.runs.entry(stream).or_default().insert(run.extent.start.entries, RunRef { run, location });
            }
            // Copied, so that it does not keep the whole segment in memory.
            change => self.changes.push((location.position(), change.detached())),
        }
    }
}
