//! Cuts a run down to the messages that match a filter. The recorder holds no keys, so this asks the log.

use std::collections::BTreeMap;
use std::ops::Range;

use super::event::Event;
use super::filter::{Figures, Filter, Heading, Key, Verdict};
use super::page::MAX_PAGE;
use crate::wire::{Entry, MessageId, TopicName};

/// Entries are ruled out, or read, so many at a time.
const BLOCK: usize = 1024;
/// One cumulative ack can cover a whole backlog. What lies beyond this much of it is left undecided.
const LOOKUPS_PER_RUN: u64 = 1_000_000;

/// Read access to stored entries.
pub trait Log {
    /// Visits, in order, those of the entries that can still be read.
    fn read(&self, topic: &TopicName, ledger: i64, entries: Range<i64>, visit: &mut dyn FnMut(i64, &[u8]));
}

/// For events that come without their log, such as a recording's.
pub struct NoLog;

impl Log for NoLog {
    fn read(&self, _: &TopicName, _: i64, _: Range<i64>, _: &mut dyn FnMut(i64, &[u8])) {}
}

/// The batch index and key of each message of an entry, unless they are hidden by encryption or damage.
pub fn message_keys(entry: &[u8]) -> Option<Vec<(Option<u32>, Option<String>)>> {
    let entry = Entry::parse(entry).ok()?;
    let summary = entry.summary().ok()?;
    if summary.batch_size.is_none() {
        return Some(vec![(None, summary.partition_key.map(|key| String::from_utf8_lossy(key).into_owned()))]);
    }
    let messages = entry.messages().ok()?.1.into_iter().zip(0..);
    Some(messages.map(|(message, index)| (Some(index), message.metadata.partition_key)).collect())
}

struct Stored {
    size: u64,
    messages: u64,
    keys: Option<Vec<(Option<u32>, Option<String>)>>,
}

pub(super) struct Narrower<'a> {
    filter: &'a Filter,
    log: &'a dyn Log,
    pub lookups: u64,
    pub undecided: u64,
}

impl<'a> Narrower<'a> {
    pub fn new(filter: &'a Filter, log: &'a dyn Log) -> Self {
        Self { filter, log, lookups: 0, undecided: 0 }
    }

    pub fn matching_pieces(&mut self, heading: Heading, run: &Event) -> Vec<Event> {
        let (Some(topic), Some(first)) = (&run.topic, run.message_id) else { return Vec::new() };
        let whole = Figures::of(run);
        let part = |ids: &Range<i64>| Figures { ids: Some((first.ledger, ids.clone())), ..whole.clone() };
        let (ids, mut pieces) = (run.entry_ids(), Vec::new());
        let last_lookup = self.lookups + LOOKUPS_PER_RUN;
        for block in ids.clone().step_by(BLOCK).map(|start| start..ids.end.min(start.saturating_add(BLOCK as i64))) {
            let (start, entries) = (MessageId::new(first.ledger, block.start), block.end.abs_diff(block.start));
            match self.filter.judge(heading, &part(&block)) {
                Verdict::No => continue,
                Verdict::Yes if run.count == run.entries && run.size.is_none() => {
                    append(&mut pieces, Some(Event { entries, ..piece(run, start, entries, None) }));
                    continue;
                }
                _ => {}
            }
            if pieces.len() >= MAX_PAGE || self.lookups >= last_lookup {
                self.undecided += ids.end.abs_diff(block.start);
                break;
            }
            let mut stored = self.look_up(topic, first.ledger, block.clone());
            for entry in block {
                let (id, figures) = (MessageId::new(first.ledger, entry), part(&(entry..entry + 1)));
                let piece = match stored.remove(&entry) {
                    Some(stored) => self.stored_piece(heading, run, id, figures, stored),
                    None => match self.verdict(heading, &figures) {
                        false => None,
                        true if run.count == run.entries => Some(piece(run, id, 1, None)),
                        // Without the log there is no telling how the run's messages divide among its batches.
                        true => return vec![run.clone()],
                    },
                };
                append(&mut pieces, piece);
            }
        }
        pieces
    }

    fn look_up(&mut self, topic: &TopicName, ledger: i64, ids: Range<i64>) -> BTreeMap<i64, Stored> {
        let (mut found, wants_keys) = (BTreeMap::new(), self.filter.asks_for_keys());
        self.lookups += ids.end.abs_diff(ids.start);
        self.log.read(topic, ledger, ids, &mut |id, bytes| {
            let messages = Entry::parse(bytes).and_then(|entry| entry.summary()).map_or(1, |it| it.messages()).into();
            self.lookups += messages - 1;
            let keys = wants_keys.then(|| message_keys(bytes)).flatten();
            found.insert(id, Stored { size: bytes.len() as u64, messages, keys });
        });
        found
    }

    fn stored_piece(
        &mut self,
        heading: Heading,
        run: &Event,
        id: MessageId,
        figures: Figures<'_>,
        Stored { size, messages, keys }: Stored,
    ) -> Option<Event> {
        let size = run.size.map(|_| size);
        let figures = Figures { sizes: size.map(|size| (size, size)), ..figures };
        let Some(mut keys) = keys else {
            return self.verdict(heading, &figures).then(|| piece(run, id, messages, size));
        };
        keys.retain(|&(index, _)| !run.leaves_unacked(index));
        keys.retain(|(_, key)| self.verdict(heading, &Figures { key: Key::Known(key.as_deref()), ..figures.clone() }));
        let (index, key) = keys.first()?.clone();
        let id = MessageId { batch_index: index.filter(|_| keys.len() == 1), ..id };
        let key = key.filter(|key| keys.iter().all(|(_, other)| other.as_ref() == Some(key)));
        Some(Event { key, ..piece(run, id, keys.len() as u64, size) })
    }

    fn verdict(&mut self, heading: Heading, figures: &Figures<'_>) -> bool {
        let verdict = self.filter.judge(heading, figures);
        self.undecided += u64::from(verdict == Verdict::Maybe);
        verdict == Verdict::Yes
    }
}

fn piece(run: &Event, id: MessageId, count: u64, size: Option<u64>) -> Event {
    Event { message_id: Some(id), entries: 1, count: count.min(run.count), size, largest: size, ..run.clone() }
}

/// Neighbours with the same key stay one run.
fn append(pieces: &mut Vec<Event>, piece: Option<Event>) {
    let Some(piece) = piece else { return };
    match pieces.last_mut() {
        Some(last) if last.entry_ids().end == piece.entry_ids().start && last.key == piece.key => {
            last.message_id = last.message_id.map(MessageId::whole_entry);
            last.entries += piece.entries;
            last.count += piece.count;
            last.size = last.size.zip(piece.size).map(|(earlier, this)| earlier.saturating_add(this));
            last.largest = last.largest.max(piece.largest);
        }
        _ => pieces.push(piece),
    }
}
