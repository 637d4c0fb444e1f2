//! Retrying later and dead-lettering are the client's doing: it sends a copy of the message, and then acks.
//!
//! The copy names the original in its properties. A copy of a copy usually still names the first message, with a
//! higher count of retries.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::search::scan_newest;
use super::{Evidence, Extent, Outcome};
use crate::events::ring::Snapshot;
use crate::events::{Event, Kind};
use crate::wire::entry::Unpacked;
use crate::wire::{Entry, MessageId, TopicName};

/// Each search may take this fraction of a scan's limits.
const SHARE: usize = 100;
/// How many of the consumer's own sends are opened.
const MAX_SENDS: usize = 64;

/// What a copy says of the message that it was made from.
struct Descent {
    topic: TopicName,
    id: MessageId,
    /// Of an id in three parts, Pulsar's clients mean the third as the partition, and Parkes as the batch index.
    is_ambiguous: bool,
    retries: u32,
}

impl Descent {
    fn of(copy: &Unpacked) -> Option<Self> {
        let value = |name| copy.metadata.properties.iter().find(|pair| pair.key == name).map(|pair| &pair.value);
        // Older clients misspell the property.
        let id = value("ORIGIN_MESSAGE_ID").or(value("ORIGIN_MESSAGE_IDY_TIME"))?;
        let retries = value("RECONSUMETIMES").and_then(|count| count.parse().ok()).unwrap_or(0);
        let is_ambiguous = id.split(':').count() == 3;
        Some(Self { topic: value("REAL_TOPIC")?.parse().ok()?, id: id.parse().ok()?, is_ambiguous, retries })
    }

    /// Not all clients say which message of a batch they mean.
    fn names(&self, topic: &TopicName, id: MessageId) -> bool {
        let named =
            self.id.batch_index.filter(|&index| !self.is_ambiguous || index != topic.partition_index().unwrap_or(0));
        self.topic.base() == topic.base()
            && self.id.whole_entry() == id.whole_entry()
            && named.zip(id.batch_index).is_none_or(|(named, own)| named == own)
    }
}

pub(super) struct Successor {
    pub topic: TopicName,
    pub id: MessageId,
    /// `Retried` or `DeadLettered`.
    pub outcome: Outcome,
    retries: u32,
}

/// A message that may have been copied.
pub(super) struct Original<'a> {
    topic: &'a TopicName,
    id: MessageId,
    /// If the log still has it.
    payload: Option<&'a [u8]>,
    /// If it is a copy itself.
    descent: Option<Descent>,
}

impl<'a> Original<'a> {
    pub fn new(topic: &'a TopicName, id: MessageId, message: Option<&'a Unpacked>) -> Self {
        Self { topic, id, payload: message.map(|it| &it.payload[..]), descent: message.and_then(Descent::of) }
    }

    /// The next copy made by the consumer of the subscription, whose `events` these are.
    pub fn copy(
        &self,
        snapshot: &Snapshot,
        evidence: &dyn Evidence,
        subscription: &str,
        events: &[Event],
    ) -> Option<Successor> {
        let own: Vec<&Event> = events.iter().filter(|it| it.subscription.as_deref() == Some(subscription)).collect();
        let last = |kind| own.iter().rfind(|event| event.kind == kind);
        let function = own.iter().find_map(|event| event.function.as_ref());
        let made = events.iter().filter(|event| event.function.as_ref() == function);
        let mut places: Vec<Extent> = made.flat_map(|event| self.outputs(event)).dedup().take(MAX_SENDS).collect();
        if let Some((dispatch, ack)) = last(Kind::MessageDispatched).zip(last(Kind::MessageAcked))
            && (function.is_none() || dispatch.redeliveries > 0 || last(Kind::RedeliveryRequested).is_some())
        {
            places.extend(sent_during(snapshot, ack.connection.as_deref(), dispatch.seq..=ack.seq));
        }
        places.extend(self.usual_topics(subscription).iter().flat_map(|name| evidence.extents(name)));

        let stored_us = self.descent.as_ref().and_then(|_| evidence.stored_us(self.topic, self.id));
        let copies = places.iter().flat_map(|place| {
            scan_newest(evidence, place, SHARE, usize::MAX, |at, entry| self.copies_in(&place.topic, at, entry)).0
        });
        // The copies that came before this one name the same first message.
        let later = copies.filter(|copy| {
            (copy.id.whole_entry() != self.id.whole_entry())
                && evidence.stored_us(&copy.topic, copy.id).is_none_or(|copied_us| Some(copied_us) >= stored_us)
        });
        later.min_by_key(|copy| (copy.retries, copy.outcome != Outcome::Retried))
    }

    /// The names that clients give to retry and dead-letter topics unless told otherwise.
    fn usual_topics(&self, subscription: &str) -> Vec<TopicName> {
        let subscription = subscription.replace('/', "-");
        let sources = [self.topic].into_iter().chain(self.descent.as_ref().map(|descent| &descent.topic));
        let bases = sources.flat_map(|topic| [topic.base(), topic.clone()]).unique();
        let names = bases.flat_map(|base| ["DLQ", "RETRY"].map(|suffix| format!("{base}-{subscription}-{suffix}")));
        names.filter_map(|name| name.parse().ok()).collect()
    }

    /// A function's dead letters are among its outputs.
    fn outputs<'e>(&self, event: &'e Event) -> impl Iterator<Item = Extent> + use<'e> {
        event.outputs_of(self.id).map(|(topic, id)| Extent {
            topic,
            ledger: id.ledger,
            entries: id.entry..id.entry + 1,
        })
    }

    fn copies_in(&self, topic: &TopicName, at: MessageId, entry: &[u8]) -> Vec<Successor> {
        let Ok((metadata, messages)) = Entry::parse(entry).and_then(|entry| entry.messages()) else {
            return Vec::new();
        };
        let is_retry = metadata.deliver_at_time.is_some() || topic.base().as_str().ends_with("-RETRY");
        let copy = |(message, index): (&Unpacked, u32)| {
            let descent = Descent::of(message).filter(|_| self.payload.is_none_or(|own| own == message.payload))?;
            let is_later_sibling = self.descent.as_ref().is_some_and(|own| {
                (&own.topic, own.id) == (&descent.topic, descent.id)
                    && (descent.retries > own.retries || (descent.retries == own.retries && !is_retry))
            });
            (descent.names(self.topic, self.id) || is_later_sibling).then(|| Successor {
                topic: topic.clone(),
                id: MessageId { batch_index: metadata.num_messages_in_batch.map(|_| index), ..at },
                outcome: if is_retry && descent.retries > 0 { Outcome::Retried } else { Outcome::DeadLettered },
                retries: descent.retries,
            })
        };
        messages.iter().zip(0..).filter_map(copy).collect()
    }
}

/// A retry or dead-letter topic may have any name, so look at what the consumer's connection sent meanwhile.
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
