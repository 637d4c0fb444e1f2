//! Reading the recorder, a page at a time and on the reader's own time.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::event::{Event, Kind, timestamp};
use super::filter::{Figures, Filter, Verdict};
use super::narrow::{Log, Narrower};
use super::recorder::Recorder;
use super::ring::{Chunk, Snapshot, Totals};
use crate::wire::now_us;

/// The most events that a page may be asked for.
pub const MAX_PAGE: usize = 10_000;
/// A page ends early once it has looked up this many messages in the log.
const LOOKUPS_PER_PAGE: u64 = 50_000;

/// A reader's place. It carries the counts up to there, which is how a gap knows what was missed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    recorder: u64,
    seq: u64,
    totals: Totals,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// The oldest events held.
    #[default]
    Oldest,
    /// The oldest events after a page's cursor.
    After(Cursor),
    /// The newest events, going back no further than a page's cursor.
    Newest(Option<Cursor>),
    /// The newest events before this sequence number.
    Before(u64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// Oldest first. Gaps pass every filter, and may take a page past its limit; so may the pieces of one run.
    pub events: Vec<Event>,
    /// Where to go on from, towards newer events.
    pub cursor: Cursor,
    /// The page ended before the search did. Going forwards, ask again at once; going back, ask for `Before(older)`.
    pub more: bool,
    /// The lowest sequence number searched.
    pub older: u64,
    /// The sequence number that the next event to be recorded will have.
    pub end: u64,
    /// Entries left out because the filter asks for a key or size that the log no longer holds.
    pub undecided: u64,
}

impl Cursor {
    /// The sequence number of the next event to read.
    pub fn seq(&self) -> u64 {
        self.seq
    }
}

impl Recorder {
    pub fn read(&self, filter: &Filter, position: &Position, limit: usize, log: &dyn Log) -> Page {
        let started = self.started_us();
        let given = match position {
            Position::After(cursor) | Position::Newest(Some(cursor)) => Some(cursor),
            _ => None,
        };
        let start = Cursor { recorder: started, seq: started, totals: Totals::default() };
        let from = given.filter(|cursor| cursor.recorder == started).unwrap_or(&start);
        let snapshot = self.snapshot(from.seq);
        let Some(open) = snapshot.chunks.last() else { return Page::default() };
        let cursor = Cursor { seq: open.end_seq(), totals: open.totals_at(open.records.len()), ..start };
        let page = Page { older: from.seq, end: cursor.seq, cursor, ..Page::default() };
        let mut search =
            Search { filter, narrower: Narrower::new(filter, log), limit: limit.clamp(1, MAX_PAGE), page, from };
        match position {
            Position::Oldest | Position::After(_) => search.forwards(&snapshot),
            Position::Newest(_) => search.backwards(&snapshot, u64::MAX),
            Position::Before(seq) => search.backwards(&snapshot, *seq),
        }
        let mut page = Page { undecided: search.narrower.undecided, ..search.page };
        if given.is_some_and(|cursor| cursor.recorder != started) {
            let detail = Some("Parkes restarted; what happened just before that is not counted".to_owned());
            page.events.insert(0, Event { detail, seq: started - 1, ..Event::new(Kind::Gap, started) });
        }
        page
    }
}

struct Search<'a> {
    filter: &'a Filter,
    narrower: Narrower<'a>,
    limit: usize,
    from: &'a Cursor,
    page: Page,
}

impl Search<'_> {
    fn forwards(&mut self, snapshot: &Snapshot) {
        for chunk in &snapshot.chunks {
            self.page.events.extend(self.gap_before(chunk, snapshot));
            if let Some(index) = self.scan(chunk, indexes(chunk, self.from.seq..u64::MAX), false) {
                let seq = chunk.first_seq + index as u64 + 1;
                let is_past_gap = chunk.first_seq >= snapshot.complete_from;
                let totals = if is_past_gap { chunk.totals_at(index + 1) } else { self.from.totals };
                self.page.cursor = Cursor { seq, totals, ..*self.from };
                self.page.more = seq < self.page.end;
                return;
            }
        }
    }

    fn backwards(&mut self, snapshot: &Snapshot, before: u64) {
        for chunk in snapshot.chunks.iter().rev().filter(|chunk| chunk.first_seq <= before) {
            if let Some(index) = self.scan(chunk, indexes(chunk, self.from.seq..before).rev(), true) {
                self.page.older = chunk.first_seq + index as u64;
                self.page.more = self.page.older > self.from.seq;
                break;
            }
            self.page.events.extend(self.gap_before(chunk, snapshot));
        }
        self.page.events.reverse();
    }

    /// Adds the matching records to the page, and returns the index of the one that filled it.
    fn scan(&mut self, chunk: &Chunk, indexes: impl Iterator<Item = usize>, newest_first: bool) -> Option<usize> {
        let mut headings = vec![None; chunk.origins.len()];
        for index in indexes {
            let record = &chunk.records[index];
            let origin = &chunk.origins[record.origin as usize];
            let heading = *headings[record.origin as usize].get_or_insert_with(|| {
                self.filter.heading(origin.label.kind, origin.actor.names(), origin.label.detail(&*origin.actor))
            });
            let verdict = match heading.verdict {
                Verdict::Maybe => {
                    self.filter.judge(heading, &Figures::of_note(&*origin.actor, &origin.label, &record.run))
                }
                settled => settled,
            };
            let events = &mut self.page.events;
            let held = events.len();
            match verdict {
                Verdict::No => continue,
                Verdict::Yes => events.push(chunk.event(index)),
                Verdict::Maybe => events.extend(self.narrower.matching_pieces(heading, &chunk.event(index))),
            }
            if newest_first {
                events[held..].reverse();
            }
            if events.len() >= self.limit || self.narrower.lookups >= LOOKUPS_PER_PAGE {
                return Some(index);
            }
        }
        None
    }

    /// The gap, if `chunk` is the oldest complete one and the reader missed something before it.
    fn gap_before(&self, chunk: &Chunk, snapshot: &Snapshot) -> Option<Event> {
        if chunk.first_seq != snapshot.complete_from || self.from.seq > chunk.first_seq {
            return None;
        }
        let totals = chunk.totals_before.iter().zip(self.from.totals).map(|(now, then)| now.saturating_sub(then));
        let missed: BTreeMap<Kind, u64> = Kind::iter()
            .zip(totals)
            .filter(|&(kind, count)| count > 0 && !kind.is_rare() && self.filter.judge_kind(kind) != Verdict::No)
            .collect();
        let lost_rare = self.from.seq < snapshot.rare_dropped_before
            && Kind::iter().any(|kind| kind.is_rare() && self.filter.judge_kind(kind) != Verdict::No);
        let mut detail = "the recorder dropped these before they were read".to_owned();
        if missed.keys().any(|&kind| self.filter.judge_kind(kind) == Verdict::Maybe) {
            detail += "; not all may have matched the filter";
        }
        if lost_rare {
            detail += "; events about connections, clients and settings are missing too";
        }
        (lost_rare || !missed.is_empty()).then(|| Event {
            kind: Kind::Gap,
            time: timestamp(chunk.records.first().map_or_else(now_us, |record| record.run.time_us)),
            count: missed.values().sum(),
            missed,
            detail: Some(detail),
            seq: chunk.first_seq - 1,
            ..Event::default()
        })
    }
}

fn indexes(chunk: &Chunk, seqs: Range<u64>) -> Range<usize> {
    let index = |seq: u64| (seq.clamp(chunk.first_seq, chunk.end_seq()) - chunk.first_seq) as usize;
    index(seqs.start)..index(seqs.end)
}
