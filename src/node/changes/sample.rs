//! Reads a function's newest entries from the log.

use bytes::Bytes;

use crate::broker::{Broker, Result};
use crate::defaults::Sample;
use crate::wire::{Entry, TopicName};

/// Other producers may share the topic. The search gives up after this many times the wanted bytes.
const SEARCH_FACTOR: usize = 8;
const MAX_PAGE_ENTRIES: u64 = 512;

/// One partition's entries with their publish times, newest first.
#[derive(Default)]
struct Tail {
    entries: Vec<(u64, Bytes)>,
    /// Older entries were left unread.
    is_cut: bool,
}

/// About `max_bytes` of what producers named `producer…` published to `parts` after `since_ms`.
pub(super) fn read(
    broker: &Broker,
    parts: &[TopicName],
    producer: &str,
    since_ms: u64,
    max_bytes: usize,
) -> Result<Sample> {
    let share = max_bytes / parts.len().max(1);
    let tails = parts.iter().map(|part| tail(broker, part, producer, since_ms, share)).collect::<Result<Vec<_>>>()?;
    // Rates need every partition over the same time, which the busiest one limits.
    let from_ms = tails.iter().filter(|tail| tail.is_cut).filter_map(|tail| Some(tail.entries.last()?.0)).max();
    let in_stretch = |tail: Tail| {
        tail.entries
            .into_iter()
            .rev()
            .filter(|&(time_ms, _)| Some(time_ms) >= from_ms)
            .map(|(_, bytes)| bytes)
            .collect()
    };
    Ok(Sample { partitions: tails.into_iter().map(in_stretch).collect(), ..Sample::default() })
}

fn tail(broker: &Broker, part: &TopicName, producer: &str, since_ms: u64, max_bytes: usize) -> Result<Tail> {
    let (_, mut unread) = broker.lock().stored_range(part)?;
    let (mut tail, mut kept, mut searched, mut page_entries) = (Tail::default(), 0, 0, 1);
    while !unread.is_empty() {
        let wanted = unread.end.saturating_sub(page_entries).max(unread.start)..unread.end;
        let page = broker.lock().read_entries(part, wanted.clone())?;
        if page.last().is_some_and(|last| last.id.entry as u64 + 1 < wanted.end) {
            // The read stopped short of the newest entries, which are the ones that count.
            page_entries /= 2;
            continue;
        }
        for stored in page.iter().rev() {
            if stored.stored_ms < since_ms {
                return Ok(tail);
            }
            if kept >= max_bytes.max(1) || searched > SEARCH_FACTOR * max_bytes {
                return Ok(Tail { is_cut: true, ..tail });
            }
            searched += stored.bytes.len();
            if let Ok(summary) = Entry::parse(&stored.bytes).and_then(|entry| entry.summary())
                && summary.producer_name.starts_with(producer.as_bytes())
                && summary.publish_time > since_ms
            {
                kept += stored.bytes.len().max(summary.uncompressed_size as usize);
                tail.entries.push((summary.publish_time, stored.bytes.clone()));
            }
        }
        unread.end = if page.is_empty() { unread.start } else { wanted.start };
        page_entries = (2 * page_entries).min(MAX_PAGE_ENTRIES);
    }
    Ok(tail)
}
