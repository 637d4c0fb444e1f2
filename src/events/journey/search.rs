//! Finding messages in the log, and their events in the recorder.

use std::ops::Range;

use super::{Evidence, Extent};
use crate::events::note::Run;
use crate::events::ring::{Origin, Snapshot};
use crate::events::{Event, Log, message_keys};
use crate::wire::{MessageId, TopicName};

/// A scan of the log stops after this many entries or bytes.
const SCAN_ENTRIES: u64 = 1_000_000;
const SCAN_BYTES: usize = 256 << 20;
const BLOCK: i64 = 256;

/// Visits the extent's entries, in blocks from the newest, until it has found `enough` or used its `share` of the limits.
/// Returns what it found, newest first, and how many entries it left unread.
pub(super) fn scan_newest<T>(
    log: &dyn Log,
    extent: &Extent,
    share: usize,
    enough: usize,
    mut find: impl FnMut(MessageId, &[u8]) -> Vec<T>,
) -> (Vec<T>, u64) {
    let Range { start, mut end } = extent.entries;
    let (mut found, mut bytes) = (Vec::new(), 0);
    let floor = start.max(end.saturating_sub_unsigned(SCAN_ENTRIES.div_ceil(share as u64)));
    while end > floor && bytes < SCAN_BYTES / share && found.len() < enough {
        let (block, mut in_block) = (floor.max(end - BLOCK)..end, Vec::new());
        end = block.start;
        log.read(&extent.topic, extent.ledger, block, &mut |entry, stored| {
            bytes += stored.len();
            in_block.extend(find(MessageId::new(extent.ledger, entry), stored));
        });
        found.extend(in_block.into_iter().rev());
    }
    (found, end.abs_diff(start))
}

/// The newest `limit` messages with the key, oldest first, and a note on what was not searched.
pub(super) fn by_key(
    evidence: &dyn Evidence,
    extents: &[Extent],
    key: &str,
    limit: usize,
) -> (Vec<(TopicName, MessageId)>, Option<String>) {
    let (mut found, mut unread, mut readable, mut stored) = (Vec::new(), 0, 0, 0);
    for extent in extents {
        let (ids, left) = scan_newest(evidence, extent, extents.len(), limit + 1, |id, entry| {
            let keys = message_keys(entry);
            readable += u64::from(keys.is_some());
            let matching = keys.into_iter().flatten().filter(|(_, other)| other.as_deref() == Some(key));
            matching.map(|(batch_index, _)| MessageId { batch_index, ..id }).collect()
        });
        found.extend(ids.into_iter().take(limit + 1).map(|id| (extent.topic.clone(), id)));
        unread += left;
        stored += extent.entries.end.abs_diff(extent.entries.start);
    }
    found.sort_by_cached_key(|(topic, id)| (evidence.stored_us(topic, *id), *id));
    let note = match (found.drain(..found.len().saturating_sub(limit)).count(), stored - unread - readable) {
        (1.., _) => Some(format!("These are the newest {limit} messages with this key; there are older ones.")),
        (0, 0) if unread == 0 => None,
        (0, 0) => Some(format!(
            "The search stopped at its limit, before the oldest {unread} of {stored} entries. \
             Trace an older message by its id, or name one partition to search further back in it."
        )),
        (0, hidden) => Some(format!("The keys in {} of {stored} entries could not be read.", hidden + unread)),
    };
    (found, note)
}

/// For each message, the recorded events that cover its entry, in order. One pass serves them all.
pub(super) fn recorded(snapshot: &Snapshot, messages: &[(TopicName, MessageId)]) -> Vec<Vec<Event>> {
    let mut events = vec![Vec::new(); messages.len()];
    let mut sorted: Vec<(MessageId, usize)> = messages.iter().map(|(_, id)| id.whole_entry()).zip(0..).collect();
    sorted.sort();
    for chunk in &snapshot.chunks {
        for (index, record) in chunk.records.iter().enumerate() {
            let Origin { actor, label } = &chunk.origins[record.origin as usize];
            let Run { first, entries, .. } = record.run;
            let from = sorted.partition_point(|&(id, _)| (id.ledger, id.entry) < (label.ledger, first));
            let is_covered = |id: MessageId| id.ledger == label.ledger && id.entry.abs_diff(first) < entries.into();
            for &(_, message) in sorted[from..].iter().take_while(|&&(id, _)| is_covered(id)) {
                if actor.names().topic == Some(&messages[message].0) {
                    events[message].push(chunk.event(index));
                }
            }
        }
    }
    events
}

/// `topic`, or the partition of it, that the recorder has seen with this ledger.
pub(super) fn recorded_topic(snapshot: &Snapshot, topic: &TopicName, ledger: i64) -> Option<TopicName> {
    let origins =
        snapshot.chunks.iter().flat_map(|chunk| &chunk.origins).filter(|origin| origin.label.ledger == ledger);
    origins
        .filter_map(|origin| origin.actor.names().topic)
        .find(|seen| *seen == topic || seen.base() == *topic)
        .cloned()
}
