//! Plays a broker's part for the tests of this module: makes the callbacks, and keeps the log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::interceptor::*;
use super::journey::{Evidence, Extent, Standing};
use super::{Event, Filter, Log, MAX_PAGE, Position, Recorder};
use crate::wire::proto::{MessageMetadata, SingleMessageMetadata};
use crate::wire::{AccessMode, MessageId, SubType, TopicName, batch, entry, now_us};

pub struct Topic {
    pub recorder: Recorder,
    pub ledger: i64,
    pub producer: Arc<ProducerInfo>,
    pub consumer: Arc<ConsumerInfo>,
    entries: Vec<Vec<u8>>,
    counts: Vec<u64>,
    pub trimmed: i64,
    pub standing: Standing,
}

pub fn connection() -> Arc<ConnectionInfo> {
    let address = "127.0.0.1:1".to_owned();
    Arc::new(ConnectionInfo { id: 1, address, client_version: "test".into(), protocol_version: 21, connected_ms: 0 })
}

impl Topic {
    pub fn new(recorder: &Recorder, name: &str, ledger: i64) -> Self {
        let topic = TopicName::parse(name).unwrap();
        let subscription = Arc::new(SubscriptionInfo { name: "sub".into(), topic: topic.clone(), durable: true });
        let producer = Arc::new(ProducerInfo {
            id: 2,
            name: "writer".into(),
            topic,
            access_mode: AccessMode::Shared,
            metadata: BTreeMap::new(),
            connection: connection(),
            connected_ms: 0,
        });
        let consumer = Arc::new(ConsumerInfo {
            id: 3,
            name: "reader".into(),
            subscription,
            sub_type: SubType::Shared,
            priority_level: 0,
            metadata: BTreeMap::new(),
            connection: connection(),
            connected_ms: 0,
        });
        let (entries, counts, standing) = (Vec::new(), Vec::new(), Standing::Done);
        Self { recorder: recorder.clone(), ledger, producer, consumer, entries, counts, trimmed: 0, standing }
    }

    pub fn id(&self, entry: i64) -> MessageId {
        MessageId::new(self.ledger, entry)
    }

    pub fn span(&self, entries: Range<i64>) -> Span {
        Span { ledger: self.ledger, messages: entries.clone().map(|id| self.counts[id as usize]).sum(), entries }
    }

    /// One run, with an entry for each item and a message for each of its keys. The key is also the payload.
    pub fn produce(&mut self, entries: &[&[&str]]) -> Range<i64> {
        let start = self.entries.len() as i64;
        for keys in entries {
            let mut metadata = MessageMetadata { producer_name: "writer".into(), ..MessageMetadata::default() };
            let mut payload = Vec::new();
            if let [key] = keys {
                metadata.partition_key = Some(key.to_string());
                payload.extend(key.bytes());
            } else {
                metadata.num_messages_in_batch = Some(keys.len() as i32);
                for key in *keys {
                    let (partition_key, payload_size) = (Some(key.to_string()), key.len() as i32);
                    let single = SingleMessageMetadata { partition_key, payload_size, ..Default::default() };
                    batch::append(&mut payload, &single, key.as_bytes());
                }
            }
            let mut bytes = Vec::new();
            entry::write(&mut bytes, &metadata, &payload);
            self.entries.push(bytes);
            self.counts.push(keys.len() as u64);
        }
        let ids = start..self.entries.len() as i64;
        let (span, bytes) = (self.span(ids.clone()), self.bytes(ids.clone()));
        let produced =
            Produced { producer: &self.producer, span, bytes, entries: self, started_us: now_us(), producer_rate: 0.0 };
        self.recorder.message_produced(now_us(), &produced);
        ids
    }

    pub fn dispatch(&self, ids: Range<i64>, redelivery_count: u32) {
        let (span, bytes, stored_ms) = (self.span(ids.clone()), self.bytes(ids), now_us() / 1000);
        let dispatched =
            Dispatched { consumer: &self.consumer, span, bytes, entries: self, redelivery_count, stored_ms };
        self.recorder.message_dispatched(now_us(), &dispatched);
    }

    pub fn ack(&self, ids: Range<i64>) {
        let acked =
            Acked { consumer: &self.consumer, cumulative: true, ids: 1, spans: &[self.span(ids)], partial: &[] };
        self.recorder.message_acked(now_us(), &acked);
    }

    pub fn ack_part(&self, entry: i64, unacked: i64) {
        let partial = &[PartialAck { id: self.id(entry), messages: 1, unacked: vec![unacked] }];
        let acked = Acked { consumer: &self.consumer, cumulative: false, ids: 1, spans: &[], partial };
        self.recorder.message_acked(now_us(), &acked);
    }

    pub fn events(&self, filter: &str) -> Vec<Event> {
        self.recorder.read(&Filter::parse(filter).unwrap(), &Position::Oldest, MAX_PAGE, &[self]).events
    }

    fn bytes(&self, ids: Range<i64>) -> u64 {
        ids.map(|id| self.entry(id).len() as u64).sum()
    }
}

impl EntryBytes for Topic {
    fn entry(&self, entry_id: i64) -> &[u8] {
        &self.entries[entry_id as usize]
    }
}

fn named<'a>(topics: &[&'a Topic], name: &TopicName) -> Option<&'a Topic> {
    topics.iter().copied().find(|topic| topic.producer.topic == *name)
}

impl<const N: usize> Log for [&Topic; N] {
    fn read(&self, name: &TopicName, _: i64, ids: Range<i64>, visit: &mut dyn FnMut(i64, &[u8])) {
        let topic = named(self, name).unwrap();
        (ids.start.max(topic.trimmed)..ids.end.min(topic.entries.len() as i64))
            .for_each(|id| visit(id, topic.entry(id)));
    }
}

impl<const N: usize> Evidence for [&Topic; N] {
    fn extents(&self, name: &TopicName) -> Vec<Extent> {
        let extent = |it: &Topic| Extent {
            topic: name.clone(),
            ledger: it.ledger,
            entries: it.trimmed..it.entries.len() as i64,
        };
        named(self, name).map(extent).into_iter().collect()
    }

    fn stored_us(&self, _: &TopicName, _: MessageId) -> Option<u64> {
        Some(1)
    }

    fn standings(&self, name: &TopicName, _: MessageId) -> Vec<(String, Standing)> {
        vec![("sub".to_owned(), named(self, name).unwrap().standing.clone())]
    }
}
