//! The checkpointed state, in an embedded database: values, stream extents and the index of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::RangeInclusive;

use crc_fast::crc32_iscsi;
use prost::Message;
use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition,
    WriteTransaction,
};

use super::format::Position;
use super::run::Location;
use super::segments::SegmentId;
use super::{Disk, Error, Extent, FORMAT_VERSION, Run, RunRef, Saved, Tally, open_database_on};

pub(super) const FILE: &str = "catalogue.redb";
/// The most runs in one index page.
const PAGE_RUNS: usize = 256;

const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");
const VALUES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("values");
const EXTENTS: TableDefinition<u64, [u64; 6]> = TableDefinition::new("extents");
/// By stream and the entry after the page's last.
const PAGES: TableDefinition<PageKey, &[u8]> = TableDefinition::new("pages");
const PAGES_BY_SEGMENT: TableDefinition<(u64, u64, u64), ()> = TableDefinition::new("pages_by_segment");
const LIVE_BYTES: TableDefinition<u64, u64> = TableDefinition::new("live_bytes");

pub(super) type PageKey = (u64, u64);
type Values = Vec<(Vec<u8>, Vec<u8>)>;

pub(super) struct Catalogue(Database);

/// Everything in the catalogue but the index.
#[derive(Default)]
pub(super) struct Contents {
    /// Where replay starts.
    pub position: Position,
    pub values: Values,
    pub extents: Vec<(u64, Extent)>,
    pub live_bytes: BTreeMap<SegmentId, u64>,
}

impl Contents {
    fn read(read: &ReadTransaction) -> Result<Self, Error> {
        let mut contents = Self::default();
        // The tables appear with the first checkpoint.
        if read.list_tables()?.next().is_none() {
            return Ok(contents);
        }
        let facts = read.open_table(FACTS)?;
        let fact = |name| facts.get(name)?.map(|fact| fact.value()).ok_or_else(|| Error::damaged(FILE, name));
        let version = fact("version")? as u32;
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { file: FILE.into(), found: version });
        }
        contents.position = Position { segment: fact("segment")?, offset: fact("offset")? };
        contents.values = sound_values(read)?;
        for row in read.open_table(EXTENTS)?.iter()? {
            let (stream, numbers) = row?;
            let numbers = numbers.value();
            contents.extents.push((stream.value(), Extent { start: tally(&numbers), end: tally(&numbers[3..]) }));
        }
        for row in read.open_table(LIVE_BYTES)?.iter()? {
            let (segment, bytes) = row?;
            contents.live_bytes.insert(SegmentId(segment.value()), bytes.value());
        }
        Ok(contents)
    }

    pub fn take_saved(&mut self) -> impl Iterator<Item = (Vec<u8>, Saved)> + use<> {
        std::mem::take(&mut self.values)
            .into_iter()
            .map(|(key, value)| (key, Saved { value: Some(value), ..Saved::default() }))
    }

    /// The log's segments from the checkpoint on, given the segments that are `present`, in order.
    pub fn replayed_segments(&self, present: &[SegmentId]) -> RangeInclusive<u64> {
        let newest = present.iter().rfind(|id| id.is_log()).map_or(0, |id| id.0);
        self.position.segment.max(1)..=newest.max(self.position.segment)
    }

    pub fn needed_segments(&self, present: &[SegmentId]) -> impl Iterator<Item = SegmentId> + use<> {
        let replayed = self.replayed_segments(present).map(SegmentId);
        self.live_bytes.keys().copied().chain(replayed).collect::<BTreeSet<_>>().into_iter()
    }
}

/// Each value has a checksum of its own, so that those of a damaged catalogue can be told apart.
fn value_checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    (crc32_iscsi(key).rotate_left(1) ^ crc32_iscsi(value)).to_le_bytes()
}

fn sound_values(read: &ReadTransaction) -> Result<Values, Error> {
    let values = read.open_table(VALUES)?;
    let sound = values.iter()?.map_while(Result::ok).filter_map(|(key, stored)| {
        let (value, checksum) = stored.value().split_last_chunk()?;
        (*checksum == value_checksum(key.value(), value)).then(|| (key.value().to_vec(), value.to_vec()))
    });
    Ok(sound.collect())
}

/// The sound values in a damaged catalogue's bytes. Nothing else in it can be trusted.
pub(super) fn salvage(bytes: &[u8]) -> Option<Contents> {
    let copy = InMemoryBackend::new();
    copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, bytes)).ok()?;
    let database = ManuallyDrop::new(Database::builder().create_with_backend(copy).ok()?);
    // With no position, every change that the log still has is applied over these, in order.
    Some(Contents { values: sound_values(&database.begin_read().ok()?).ok()?, ..Contents::default() })
}

impl Catalogue {
    pub fn open(disk: &dyn Disk, name: &str) -> Result<(Self, Contents), Error> {
        let database = open_database_on(disk, name)?;
        let contents = Contents::read(&database.begin_read()?)?;
        Ok((Self(database), contents))
    }

    /// The stream and end of each run that a repair gave up.
    pub fn lost_runs(&self) -> Result<BTreeSet<PageKey>, Error> {
        match self.0.begin_read()?.open_table(PAGES_BY_SEGMENT) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(BTreeSet::new()),
            table => Ok(pages_in(&table?, SegmentId::LOST)?.into_iter().collect()),
        }
    }

    /// The page that holds `entry`.
    pub fn page(&self, stream: u64, entry: u64) -> Result<Vec<RunRef>, Error> {
        let pages = self.0.begin_read()?.open_table(PAGES)?;
        let row = pages.range((stream, entry + 1)..=(stream, u64::MAX))?.next().transpose()?;
        row.map_or(Ok(Vec::new()), |(_, page)| decode_page(page.value()))
    }

    /// Runs `change` as one durable transaction, which also records where replay starts.
    pub fn update<T>(
        &self,
        position: Position,
        live_bytes: &mut BTreeMap<SegmentId, u64>,
        change: impl FnOnce(&mut Update<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise opening after a crash reads the whole file.
        transaction.set_quick_repair(true);
        let mut update = Update::new(&transaction, live_bytes.clone())?;
        let outcome = change(&mut update)?;
        let changed_bytes = update.finish(&transaction, position, live_bytes)?;
        transaction.commit()?;
        *live_bytes = changed_bytes;
        Ok(outcome)
    }
}

pub(super) struct Update<'a> {
    values: Table<'a, &'static [u8], &'static [u8]>,
    extents: Table<'a, u64, [u64; 6]>,
    pages: Table<'a, PageKey, &'static [u8]>,
    pages_by_segment: Table<'a, (u64, u64, u64), ()>,
    /// Holds only segments with live runs.
    pub live_bytes: BTreeMap<SegmentId, u64>,
}

impl<'a> Update<'a> {
    fn new(transaction: &'a WriteTransaction, live_bytes: BTreeMap<SegmentId, u64>) -> Result<Self, Error> {
        Ok(Self {
            values: transaction.open_table(VALUES)?,
            extents: transaction.open_table(EXTENTS)?,
            pages: transaction.open_table(PAGES)?,
            pages_by_segment: transaction.open_table(PAGES_BY_SEGMENT)?,
            live_bytes,
        })
    }

    fn finish(
        self,
        transaction: &WriteTransaction,
        position: Position,
        before: &BTreeMap<SegmentId, u64>,
    ) -> Result<BTreeMap<SegmentId, u64>, Error> {
        let mut facts = transaction.open_table(FACTS)?;
        for (name, fact) in
            [("version", FORMAT_VERSION.into()), ("segment", position.segment), ("offset", position.offset)]
        {
            facts.insert(name, fact)?;
        }
        let mut table = transaction.open_table(LIVE_BYTES)?;
        for segment in before.keys().filter(|segment| !self.live_bytes.contains_key(segment)) {
            table.remove(segment.0)?;
        }
        for (segment, bytes) in self.live_bytes.iter().filter(|(segment, bytes)| before.get(segment) != Some(bytes)) {
            table.insert(segment.0, bytes)?;
        }
        Ok(self.live_bytes)
    }

    pub fn set_value(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        match value {
            Some(value) => self.values.insert(key, &*[value, &value_checksum(key, value)].concat())?,
            None => self.values.remove(key)?,
        };
        Ok(())
    }

    /// Records a stream's extent, or that it is gone, and forgets the runs outside it.
    pub fn set_extent(&mut self, stream: u64, extent: Option<Extent>) -> Result<(), Error> {
        let before = match extent {
            Some(Extent { start, end }) => self
                .extents
                .insert(stream, [start.entries, start.messages, start.bytes, end.entries, end.messages, end.bytes])?,
            None => self.extents.remove(stream)?,
        };
        let start = extent.map_or(u64::MAX, |extent| extent.start.entries);
        if before.is_none_or(|before| before.value()[0] == start) {
            return Ok(());
        }
        loop {
            let first =
                self.pages.range((stream, 0)..=(stream, u64::MAX))?.next().transpose()?.map(|(key, _)| key.value());
            let Some(key) = first else { return Ok(()) };
            let mut runs = self.take_page(key)?;
            runs.retain(|run| run.run.extent.start.entries >= start);
            if !runs.is_empty() {
                return self.add_runs(stream, &runs);
            }
        }
    }

    /// Indexes consecutive runs. A page never spans segments, so that a segment's runs can be found.
    pub fn add_runs(&mut self, stream: u64, runs: &[RunRef]) -> Result<(), Error> {
        let by_segment = runs.chunk_by(|one, next| one.location.segment == next.location.segment);
        for page in by_segment.flat_map(|runs| runs.chunks(PAGE_RUNS)) {
            let (segment, end) = (page[0].location.segment, page[page.len() - 1].run.extent.end.entries);
            self.pages.insert((stream, end), &*encode_page(page))?;
            self.pages_by_segment.insert((segment.0, stream, end), ())?;
            if segment != SegmentId::LOST {
                *self.live_bytes.entry(segment).or_default() += stored_bytes(page);
            }
        }
        Ok(())
    }

    /// Takes a page out of the index.
    pub fn take_page(&mut self, (stream, end): PageKey) -> Result<Vec<RunRef>, Error> {
        let page = self.pages.remove((stream, end))?.ok_or_else(|| Error::damaged(FILE, "an index page is missing"))?;
        let runs = decode_page(page.value())?;
        let segment = runs[0].location.segment;
        self.pages_by_segment.remove((segment.0, stream, end))?;
        let left = self.live_bytes.remove(&segment).unwrap_or_default().saturating_sub(stored_bytes(&runs));
        if left > 0 {
            self.live_bytes.insert(segment, left);
        }
        Ok(runs)
    }

    pub fn pages_in(&self, segment: SegmentId) -> Result<Vec<PageKey>, Error> {
        pages_in(&self.pages_by_segment, segment)
    }
}

fn pages_in(table: &impl ReadableTable<(u64, u64, u64), ()>, segment: SegmentId) -> Result<Vec<PageKey>, Error> {
    let rows = table.range((segment.0, 0, 0)..=(segment.0, u64::MAX, u64::MAX))?;
    rows.map(|row| Ok(row?.0.value())).map(|key| key.map(|(_, stream, end)| (stream, end))).collect()
}

fn stored_bytes(runs: &[RunRef]) -> u64 {
    runs.iter().map(|run| u64::from(run.location.size)).sum()
}

fn tally(numbers: &[u64]) -> Tally {
    Tally { entries: numbers[0], messages: numbers[1], bytes: numbers[2] }
}

#[derive(prost::Message)]
struct Page {
    /// The segment, the first run's starting tally, and its stamp.
    #[prost(uint64, repeated, tag = 1)]
    start: Vec<u64>,
    /// For each run: its entries, messages and bytes, how far its stamp is past the last, its offset and size.
    #[prost(uint64, repeated, tag = 2)]
    runs: Vec<u64>,
}

fn encode_page(runs: &[RunRef]) -> Vec<u8> {
    let RunRef { run: Run { extent: Extent { start, .. }, mut stamp }, location } = runs[0];
    let start = vec![location.segment.0, start.entries, start.messages, start.bytes, stamp];
    let numbers = runs.iter().flat_map(|RunRef { run, location }| {
        let (size, later) = (run.extent.size(), run.stamp.wrapping_sub(std::mem::replace(&mut stamp, run.stamp)));
        [size.entries, size.messages, size.bytes, later, location.offset.into(), location.size.into()]
    });
    Page { start, runs: numbers.collect() }.encode_to_vec()
}

/// Never returns an empty page.
fn decode_page(bytes: &[u8]) -> Result<Vec<RunRef>, Error> {
    let page = Page::decode(bytes).ok().filter(|page| page.start.len() == 5 && page.runs.len() >= 6);
    let page = page.ok_or_else(|| Error::damaged(FILE, "an index page is unreadable"))?;
    let (segment, mut end, mut stamp) = (SegmentId(page.start[0]), tally(&page.start[1..]), page.start[4]);
    let runs = page.runs.chunks_exact(6).map(|numbers| {
        let start = end;
        end += tally(numbers);
        stamp = stamp.wrapping_add(numbers[3]);
        let location = Location { segment, offset: numbers[4] as u32, size: numbers[5] as u32 };
        RunRef { run: Run { extent: Extent { start, end }, stamp }, location }
    });
    Ok(runs.collect())
}
