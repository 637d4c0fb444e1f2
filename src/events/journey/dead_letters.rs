//! Dead-lettering is the client's doing: it sends a copy, which names the original in its properties, and then acks.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::search::scan_newest;
use super::{Evidence, Extent};
use crate::events::ring::Snapshot;
use crate::events::{Event, Kind};
use crate::wire::{Entry, MessageId, TopicName};

/// Each search may take this fraction of a scan's limits.
const SHARE: usize = 100;
/// How many of the consumer's own sends are opened.
const MAX_SENDS: usize = 64;

/// A message that may have been dead-lettered.
pub(super) struct Original<'a> {
    pub topic: &'a TopicName,
    pub id: MessageId,
    /// If the log still has it.
    pub payload: Option<&'a [u8]>,
}

impl Original<'_> {
    /// The copy made by the consumer of the subscription, whose `events` these are.
    pub fn copy(
        &self,
        snapshot: &Snapshot,
        evidence: &dyn Evidence,
        subscription: &str,
        events: &[Event],
    ) -> Option<(TopicName, MessageId)> {
        let own: Vec<&Event> = events.iter().filter(|it| it.subscription.as_deref() == Some(subscription)).collect();
        let last = |kind| own.iter().rfind(|event| event.kind == kind);
        let function = own.iter().find_map(|event| event.function.as_ref());
        let made = events.iter().filter(|event| event.function.as_ref() == function);
        let mut places: Vec<Extent> = made.flat_map(|event| self.outputs(event)).dedup().take(MAX_SENDS).collect();
        if let Some((dispatch, ack)) = last(Kind::MessageDispatched).zip(last(Kind::MessageAcked))
            && (dispatch.redeliveries > 0 || last(Kind::RedeliveryRequested).is_some())
        {
            places.extend(sent_during(snapshot, ack.connection.as_deref(), dispatch.seq..=ack.seq));
        }
        let subscription = subscription.replace('/', "-");
        for (base, suffix) in
            [self.topic.base(), self.topic.clone()].into_iter().dedup().cartesian_product(["DLQ", "RETRY"])
        {
            let usual = TopicName::parse(&format!("{base}-{subscription}-{suffix}"));
            places.extend(usual.iter().flat_map(|name| evidence.extents(name)));
        }
        places.into_iter().find_map(|place| {
            let (found, _) = scan_newest(evidence, &place, SHARE, 1, |at, entry| self.copies_in(at, entry));
            Some((place.topic, *found.first()?))
        })
    }

    /// A function's dead letters are among its outputs.
    fn outputs<'a>(&self, event: &'a Event) -> impl Iterator<Item = Extent> + use<'a> {
        event.outputs_of(self.id).map(|(topic, id)| Extent {
            topic,
            ledger: id.ledger,
            entries: id.entry..id.entry + 1,
        })
    }

    fn copies_in(&self, at: MessageId, entry: &[u8]) -> Vec<MessageId> {
        let Ok((metadata, messages)) = Entry::parse(entry).and_then(|entry| entry.messages()) else {
            return Vec::new();
        };
        let copies = messages.iter().zip(0..).filter(|(message, _)| {
            let values = |names: &'static [&str]| {
                let properties = message.metadata.properties.iter();
                properties.filter(move |pair| names.contains(&pair.key.as_str())).map(|pair| pair.value.as_str())
            };
            // Older clients misspell the property, and not all say which message of a batch they mean.
            values(&["ORIGIN_MESSAGE_ID", "ORIGIN_MESSAGE_IDY_TIME"]).any(|id| self.is_named_by(id))
                && values(&["REAL_TOPIC"])
                    .filter_map(|real| TopicName::parse(real).ok())
                    .any(|real| real.base() == self.topic.base())
                && self.payload.is_none_or(|payload| payload == message.payload)
        });
        copies
            .map(|(_, index)| MessageId { batch_index: metadata.num_messages_in_batch.map(|_| index), ..at })
            .collect()
    }

    /// Pulsar's clients write ledger, entry, partition and perhaps batch index, as `3:17:-1:2` or `(3,17,-1,2)`.
    /// A [`MessageId`] as text has no partition.
    fn is_named_by(&self, text: &str) -> bool {
        let numbers = text.trim_matches(['(', ')']).split([':', ',']).map_while(|part| part.parse::<i64>().ok());
        let (ledger, entry, index) = match numbers.collect_vec()[..] {
            [ledger, entry] => (ledger, entry, -1),
            [ledger, entry, partition] if u32::try_from(partition).ok() == self.topic.partition_index().or(Some(0)) => {
                (ledger, entry, -1)
            }
            [ledger, entry, .., index] => (ledger, entry, index),
            _ => return false,
        };
        let is_same_index = u32::try_from(index).ok().zip(self.id.batch_index).is_none_or(|(named, own)| named == own);
        MessageId::new(ledger, entry) == self.id.whole_entry() && is_same_index
    }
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
    own.take(MAX_SENDS).collect()
}
