//! Dead-lettering is the client's doing: it sends a copy, which names the original in its properties, and then acks.

use std::ops::RangeInclusive;

use super::search::scan_newest;
use super::{Evidence, Extent};
use crate::events::ring::Snapshot;
use crate::events::{Event, Kind};
use crate::wire::{Entry, MessageId, TopicName};

/// Each search may take this fraction of a scan's limits.
const SHARE: usize = 100;
/// How many of the consumer's own sends before its ack are opened.
const RECENT_SENDS: usize = 64;

/// The copy that the subscription's consumer made of a message. `events` are the message's.
pub(super) fn copy(
    snapshot: &Snapshot,
    evidence: &dyn Evidence,
    (topic, id): (&TopicName, MessageId),
    subscription: &str,
    events: &[Event],
) -> Option<(TopicName, MessageId)> {
    let last =
        |kind| events.iter().rfind(|event| event.kind == kind && event.subscription.as_deref() == Some(subscription));
    let mut places = match (last(Kind::MessageDispatched), last(Kind::MessageAcked)) {
        (Some(dispatch), Some(ack)) => sent_during(snapshot, ack.connection.as_deref(), dispatch.seq..=ack.seq),
        _ => Vec::new(),
    };
    let mut bases = vec![topic.base(), topic.clone()];
    bases.dedup();
    for name in bases.iter().flat_map(|base| ["DLQ", "RETRY"].map(|suffix| format!("{base}-{subscription}-{suffix}"))) {
        places.extend(TopicName::parse(&name).iter().flat_map(|name| evidence.extents(name)));
    }
    places.into_iter().find_map(|place| {
        let (found, _) = scan_newest(evidence, &place, SHARE, 1, |at, entry| copies_in(at, entry, topic, id));
        Some((place.topic, *found.first()?))
    })
}

/// A dead-letter topic may have any name, so look at what the consumer's connection sent meanwhile.
fn sent_during(snapshot: &Snapshot, connection: Option<&str>, seqs: RangeInclusive<u64>) -> Vec<Extent> {
    let chunks = snapshot.chunks.iter().rev().filter(|chunk| chunk.first_seq <= *seqs.end());
    let records = chunks.take_while(|chunk| chunk.end_seq() > *seqs.start()).flat_map(|chunk| {
        let numbered = chunk.records.iter().enumerate().rev();
        numbered
            .map(|(index, record)| (chunk.first_seq + index as u64, &chunk.origins[record.origin as usize], record.run))
    });
    let sends = records.filter(|(seq, origin, _)| seqs.contains(seq) && origin.label.kind == Kind::MessageProduced);
    let own = sends.filter_map(|(_, origin, run)| {
        let names = origin.actor.names();
        let topic = names.topic.filter(|_| names.connection == connection)?.clone();
        Some(Extent { topic, ledger: origin.label.ledger, entries: run.first..run.first + i64::from(run.entries) })
    });
    own.take(RECENT_SENDS).collect()
}

fn copies_in(at: MessageId, entry: &[u8], topic: &TopicName, original: MessageId) -> Vec<MessageId> {
    let Ok((metadata, messages)) = Entry::parse(entry).and_then(|entry| entry.messages()) else { return Vec::new() };
    let copies = messages.iter().zip(0..).filter(|(message, _)| {
        let values = |names: &'static [&str]| {
            let properties = message.metadata.properties.iter();
            properties.filter(move |pair| names.contains(&pair.key.as_str())).map(|pair| pair.value.as_str())
        };
        // Older clients misspell it.
        values(&["ORIGIN_MESSAGE_ID", "ORIGIN_MESSAGE_IDY_TIME"]).any(|id| names_message(id, original))
            && values(&["REAL_TOPIC"]).any(|real| TopicName::parse(real).is_ok_and(|real| real.base() == topic.base()))
    });
    copies.map(|(_, index)| MessageId { batch_index: metadata.num_messages_in_batch.map(|_| index), ..at }).collect()
}

/// Clients write ledger, entry, partition and perhaps batch index, as `3:17:-1:2` or `(3,17,-1,2)`.
fn names_message(text: &str, id: MessageId) -> bool {
    let numbers: Vec<i64> =
        text.trim_matches(['(', ')']).split([':', ',']).map_while(|part| part.parse().ok()).collect();
    let index = numbers.get(3).and_then(|&index| u32::try_from(index).ok());
    numbers.starts_with(&[id.ledger, id.entry]) && index.zip(id.batch_index).is_none_or(|(named, own)| named == own)
}
