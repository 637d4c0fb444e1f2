//! The compact form of an event: who it is about, by reference, and a few numbers.

use std::collections::BTreeMap;

use super::event::{Event, Kind};
use super::interceptor::{ConnectionInfo, ConsumerInfo, EntryBytes, ProducerInfo, SubscriptionInfo};
use crate::wire::{MessageId, TopicName};

/// Whom an event is about.
pub trait Actor: Send + Sync + 'static {
    fn names(&self) -> Names<'_>;

    /// Events that fit no note are their own actor.
    fn as_event(&self) -> Option<&Event> {
        None
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Names<'a> {
    pub topic: Option<&'a TopicName>,
    pub subscription: Option<&'a str>,
    pub producer: Option<&'a str>,
    pub consumer: Option<&'a str>,
    pub function: Option<&'a str>,
    pub connection: Option<&'a str>,
    /// What a producer or consumer said of itself.
    pub metadata: Option<&'a BTreeMap<String, String>>,
}

/// One event, borrowed from a callback.
#[derive(Clone, Copy)]
pub struct Note<'a> {
    pub label: Label,
    pub run: Run,
    pub ack_set: &'a [i64],
    pub entries: Option<&'a dyn EntryBytes>,
    pub producer_rate: f64,
}

/// The part of a note that repeats from one to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label {
    pub kind: Kind,
    pub ack: Option<AckType>,
    pub redeliveries: u32,
    pub ledger: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum AckType {
    Individual,
    Cumulative,
}

/// The part of a note that differs each time.
#[derive(Debug, Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub struct Run {
    pub time_us: u64,
    /// The first entry id, or a duplicate's sequence id.
    pub first: i64,
    pub entries: u32,
    pub messages: u32,
    /// The entries' bytes, or how many ids an ack listed.
    pub size: u32,
    pub largest: u32,
    /// In microseconds up to [`Self::FINE`], then in milliseconds, so that an old backlog's age fits.
    latency: u32,
}

impl Run {
    const FINE: u32 = 1 << 30;

    pub fn at(time_us: u64) -> Self {
        Self { time_us, ..Self::default() }
    }

    pub fn since(self, started_us: u64) -> Self {
        let micros = self.time_us.saturating_sub(started_us);
        let fine = u64::from(Self::FINE);
        Self { latency: clamp(if micros < fine { micros } else { fine + (micros - fine) / 1000 }), ..self }
    }

    pub fn latency_us(&self) -> u64 {
        u64::from(self.latency.min(Self::FINE)) + u64::from(self.latency.saturating_sub(Self::FINE)) * 1000
    }
}

pub(super) fn clamp(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Label {
    pub fn new(kind: Kind, ledger: i64) -> Self {
        Self { kind, ack: None, redeliveries: 0, ledger }
    }

    /// The same in two words, which are quicker to hash and compare.
    #[inline]
    pub fn packed(self) -> (i64, u64) {
        let Self { kind, ack, redeliveries, ledger } = self;
        (ledger, u64::from(redeliveries) << 32 | ack.map_or(0, |ack| 1 + ack as u64) << 16 | kind as u64)
    }

    pub fn has_bytes(&self) -> bool {
        matches!(self.kind, Kind::MessageProduced | Kind::MessageDispatched)
    }

    pub fn first(&self, run: &Run) -> Option<MessageId> {
        (run.entries > 0).then_some(MessageId::new(self.ledger, run.first))
    }

    pub fn detail<'a>(&self, actor: &'a dyn Actor) -> Option<&'a str> {
        actor.as_event().map_or(self.ack.map(Into::into), |event| event.detail.as_deref())
    }
}

impl Note<'_> {
    pub fn new(label: Label, run: Run) -> Self {
        Self { label, run, ack_set: &[], entries: None, producer_rate: 0.0 }
    }

    /// The note that goes with an event that is its own actor.
    pub fn of(event: &Event) -> Self {
        let first = event.message_id.unwrap_or(MessageId::EARLIEST);
        let run = Run {
            first: first.entry,
            entries: clamp(event.entries),
            messages: clamp(event.count),
            ..Run::at(event.time.as_microsecond().try_into().unwrap_or(0))
        };
        Self::new(Label::new(event.kind, first.ledger), run)
    }

    pub fn to_event(self, actor: &dyn Actor) -> Event {
        if let Some(event) = actor.as_event() {
            return event.clone();
        }
        let Self { label, run, ack_set, .. } = self;
        Event {
            message_id: label.first(&run),
            count: run.messages.into(),
            entries: run.entries.into(),
            size: label.has_bytes().then_some(run.size.into()),
            largest: label.has_bytes().then_some(run.largest.into()),
            latency_us: label.has_bytes().then(|| run.latency_us()),
            redeliveries: label.redeliveries.into(),
            sequence_id: (label.kind == Kind::DuplicateDropped).then_some(run.first),
            ack_ids: label.ack.map(|_| run.size),
            ack_set: ack_set.to_vec(),
            detail: label.detail(actor).map(String::from),
            ..actor.names().event(label.kind, run.time_us)
        }
    }
}

impl<'a> Names<'a> {
    pub fn event(&self, kind: Kind, time_us: u64) -> Event {
        Event {
            topic: self.topic.cloned(),
            subscription: self.subscription.map(String::from),
            producer: self.producer.map(String::from),
            consumer: self.consumer.map(String::from),
            function: self.function.map(String::from),
            connection: self.connection.map(String::from),
            ..Event::new(kind, time_us)
        }
    }

    /// Function workers, Pulsar's too, say in a client's metadata which function it serves.
    fn of_client(connection: &'a ConnectionInfo, metadata: &'a BTreeMap<String, String>) -> Self {
        let is_function = metadata.get("application").is_some_and(|application| application == "pulsar-function");
        let function = metadata.get("id").filter(|_| is_function).map(String::as_str);
        Self { function, metadata: Some(metadata), ..connection.names() }
    }
}

impl Actor for ConnectionInfo {
    fn names(&self) -> Names<'_> {
        Names { connection: Some(&self.address), ..Names::default() }
    }
}

impl Actor for ProducerInfo {
    fn names(&self) -> Names<'_> {
        let client = Names::of_client(&self.connection, &self.metadata);
        Names { topic: Some(&self.topic), producer: Some(&self.name), ..client }
    }
}

impl Actor for SubscriptionInfo {
    fn names(&self) -> Names<'_> {
        Names { topic: Some(&self.topic), subscription: Some(&self.name), ..Names::default() }
    }
}

impl Actor for ConsumerInfo {
    fn names(&self) -> Names<'_> {
        let Names { topic, subscription, .. } = self.subscription.names();
        Names { topic, subscription, consumer: Some(&self.name), ..Names::of_client(&self.connection, &self.metadata) }
    }
}

impl Actor for Event {
    fn names(&self) -> Names<'_> {
        Names {
            topic: self.topic.as_ref(),
            subscription: self.subscription.as_deref(),
            producer: self.producer.as_deref(),
            consumer: self.consumer.as_deref(),
            function: self.function.as_deref(),
            connection: self.connection.as_deref(),
            metadata: Some(&self.metadata),
        }
    }

    fn as_event(&self) -> Option<&Event> {
        Some(self)
    }
}
