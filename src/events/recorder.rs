//! The interceptor that is always on, so that an operator who arrives after an incident can scroll back.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::event::{Event, Kind, timestamp};
use super::link::Link;
use super::note::{Actor, Note};
use super::observer::Observer;
use super::ring::{Ring, Snapshot};
use crate::wire::{MessageId, TopicName, now_us};

/// A bounded memory of recent events. Cheap to clone. The default is [`Recorder::off`].
#[derive(Clone, Default)]
pub struct Recorder(Option<Arc<Shared>>);

struct Shared {
    /// Also the first sequence number, so that those rise across restarts.
    started_us: u64,
    capacity: usize,
    ring: Mutex<Ring>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecorderStatus {
    /// In records; 0 when the recorder is off.
    pub capacity: usize,
    pub records: u64,
    /// Every event since this time is still held.
    pub complete_since: Option<Timestamp>,
    /// Messages since the start, by kind of event, whether still held or not.
    pub messages: std::collections::BTreeMap<Kind, u64>,
}

impl Recorder {
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// Holds about `capacity` records of 40 bytes, and takes that memory only as they come. 0 turns it off.
    pub fn new(capacity: usize) -> Self {
        let started_us = now_us();
        let ring = Mutex::new(Ring::new(capacity, started_us));
        Self((capacity > 0).then(|| Arc::new(Shared { started_us, capacity, ring })))
    }

    pub fn off() -> Self {
        Self(None)
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Says which stored outputs a function made of which inputs, as `(input, output)`. Call it once for each batch
    /// and pair of topics. `function` is `tenant/namespace/name`, and a partition goes by its own name.
    pub fn function_processed(
        &self,
        function: &str,
        input_topic: &str,
        output_topic: &str,
        latency: Duration,
        pairs: impl IntoIterator<Item = (MessageId, MessageId)>,
    ) {
        let links = if self.is_on() { Link::join(pairs) } else { Vec::new() };
        let Some(first) = links.iter().map(|link| link.input).min() else { return };
        let last = links.iter().map(|link| link.pair(link.count - 1).0.entry).max().unwrap_or(first.entry);
        self.record(Event {
            function: Some(function.to_owned()),
            topic: TopicName::parse(input_topic).ok(),
            output_topic: TopicName::parse(output_topic).ok(),
            message_id: Some(first.whole_entry()),
            entries: last.abs_diff(first.entry) + 1,
            count: links.iter().map(|link| u64::from(link.count)).sum(),
            latency_us: latency.as_micros().try_into().ok(),
            links: Some(links.into()),
            ..Event::new(Kind::FunctionProcessed, now_us())
        });
    }

    pub fn status(&self) -> RecorderStatus {
        let Some(shared) = &self.0 else { return RecorderStatus::default() };
        let Snapshot { chunks, complete_from, .. } = self.snapshot(0);
        let oldest = chunks.iter().find(|chunk| chunk.first_seq == complete_from && complete_from > shared.started_us);
        let since_us = oldest.and_then(|chunk| chunk.records.first()).map_or(shared.started_us, |it| it.run.time_us);
        let totals = chunks.last().map(|chunk| chunk.totals_at(chunk.records.len())).unwrap_or_default();
        RecorderStatus {
            capacity: shared.capacity,
            records: chunks.iter().map(|chunk| chunk.records.len() as u64).sum(),
            complete_since: Some(timestamp(since_us)),
            messages: Kind::iter().zip(totals).filter(|&(_, total)| total > 0).collect(),
        }
    }

    pub(super) fn started_us(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.started_us)
    }

    pub(super) fn snapshot(&self, from_seq: u64) -> Snapshot {
        self.0.as_ref().map(|shared| shared.ring.lock().snapshot(from_seq)).unwrap_or_default()
    }
}

impl Observer for Recorder {
    #[inline]
    fn observe<'a, A: Actor>(&self, actor: &Arc<A>, notes: impl IntoIterator<Item = Note<'a>>) {
        if let Some(shared) = &self.0 {
            let mut ring = shared.ring.lock();
            notes.into_iter().for_each(|note| ring.push(actor, &note));
        }
    }
}
