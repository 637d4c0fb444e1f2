//! The events of one broker's interceptor. docs/pulsar.md describes the reply.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use crate::control::{Error, ErrorKind, Result};
use crate::events::interceptor::{ConnectionInfo, ConsumerInfo, ProducerInfo, SubscriptionInfo};
use crate::events::note::{AckType, Label, Note, Run};
use crate::events::{Event, Interceptor, Kind, Observer, Recorder};
use crate::http::client::unreachable;
use crate::http::pulsar::topics::stats::plain_address;
use crate::wire::{AccessMode, SubType, TopicName, now_us};

const FORMAT: u32 = 1;
const CLOSED: &str = "by the client, or its socket";

/// A reader's place in one broker's events.
#[derive(Debug, Clone, Default)]
pub struct Place {
    epoch: u64,
    next: u64,
    totals: BTreeMap<Kind, u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    epoch: u64,
    end: u64,
    pub failures: u64,
    pub last_failure: Option<String>,
    totals: BTreeMap<Kind, u64>,
    runs: Vec<Row>,
    actors: HashMap<u64, Described>,
}

/// Read from an array, in this order.
#[derive(Deserialize)]
pub struct Row {
    kind: Kind,
    pub time_us: u64,
    actor: u64,
    ledger: i64,
    first: i64,
    entries: u32,
    messages: u64,
    size: u64,
    largest: u64,
    latency_us: u64,
    redeliveries: u32,
    cumulative: u8,
    ack_set: Vec<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    address: String,
    version: String,
    protocol: i32,
    topic: Option<String>,
    name: String,
    metadata: BTreeMap<String, String>,
    access_mode: i32,
    subscription: Option<String>,
    sub_type: i32,
    priority: i32,
    durable: bool,
}

#[derive(Clone)]
pub enum Actor {
    Connection(Arc<ConnectionInfo>),
    Producer(Arc<ProducerInfo>),
    Consumer(Arc<ConsumerInfo>),
}

pub async fn read(http: &reqwest::Client, url: &str, token: &str, place: &Place) -> Result<Page> {
    #[derive(Deserialize)]
    struct Version {
        v: u32,
    }
    let request = http.get(format!("{url}/events?epoch={}&from={}", place.epoch, place.next)).bearer_auth(token);
    let response = request.send().await.map_err(|error| unreachable(url, &error))?;
    if response.status() == reqwest::StatusCode::UNAUTHORIZED {
        let reason = format!("{url} refuses the token; give --events-token-file the broker's parkesEventsTokenFile");
        return Err(Error::new(ErrorKind::Unauthorized, reason));
    }
    let body = response.bytes().await.map_err(|error| unreachable(url, &error))?;
    let foreign = |error| Error::failed(format!("what answers at {url} is not the Parkes interceptor: {error}"));
    // The version comes first, and a second pass over megabytes is saved for when it is not ours.
    if !body.starts_with(format!("{{\"v\":{FORMAT},").as_bytes()) {
        let Version { v } = serde_json::from_slice(&body).map_err(foreign)?;
        return Err(Error::unsupported(format!(
            "{url} has format {v}, and this Parkes reads {FORMAT}; use a newer one"
        )));
    }
    serde_json::from_slice(&body).map_err(foreign)
}

impl Page {
    /// Moves `place` past this page. Returns a gap for what the broker dropped before it, and its rows.
    pub fn open(self, url: &str, place: &mut Place) -> (Option<Event>, Vec<(Row, Actor)>) {
        let before = std::mem::replace(place, Place { epoch: self.epoch, next: self.end, totals: self.totals.clone() });
        let (is_same, has_restarted) = (before.epoch == self.epoch, before.epoch != self.epoch && before.epoch > 0);
        let mut missed = self.totals;
        let read = self.runs.iter().map(|row| (row.kind, row.messages));
        for (kind, messages) in before.totals.into_iter().filter(|_| is_same).chain(read) {
            missed.entry(kind).and_modify(|left| *left = left.saturating_sub(messages));
        }
        missed.retain(|_, messages| *messages > 0);
        let why =
            if has_restarted { "restarted; what happened just before is not counted" } else { "no longer holds these" };
        let gap = (has_restarted || !missed.is_empty()).then(|| Event {
            count: missed.values().sum(),
            missed,
            detail: Some(format!("the broker at {url} {why}")),
            ..Event::new(Kind::Gap, self.runs.first().map_or_else(now_us, |row| row.time_us))
        });
        let actors: HashMap<_, _> = self.actors.into_iter().filter_map(|(id, it)| Some((id, it.actor(id)?))).collect();
        (gap, self.runs.into_iter().filter_map(|row| actors.get(&row.actor).cloned().map(|it| (row, it))).collect())
    }
}

impl Described {
    fn actor(self, id: u64) -> Option<Actor> {
        let Self { address, version, protocol, name, metadata, .. } = self;
        let address = plain_address(&address);
        let connection = Arc::new(ConnectionInfo {
            id,
            address,
            client_version: version,
            protocol_version: protocol,
            connected_ms: 0,
        });
        let Some(topic) = self.topic else { return Some(Actor::Connection(connection)) };
        let (topic, name, connected_ms) = (TopicName::parse(&topic).ok()?, name.into(), 0);
        let Some(subscription) = self.subscription else {
            let access_mode = AccessMode::try_from(self.access_mode).unwrap_or_default();
            let producer = ProducerInfo { id, name, topic, access_mode, metadata, connection, connected_ms };
            return Some(Actor::Producer(Arc::new(producer)));
        };
        let subscription = Arc::new(SubscriptionInfo { name: subscription.into(), topic, durable: self.durable });
        let (sub_type, priority_level) = (SubType::try_from(self.sub_type).unwrap_or_default(), self.priority);
        let consumer =
            ConsumerInfo { id, name, subscription, sub_type, priority_level, metadata, connection, connected_ms };
        Some(Actor::Consumer(Arc::new(consumer)))
    }
}

impl Row {
    pub fn record(&self, actor: &Actor, recorder: &Recorder) {
        let time = self.time_us;
        match (self.kind, actor) {
            (Kind::ConnectionCreated, Actor::Connection(it)) => recorder.connection_created(time, it),
            (Kind::ConnectionClosed, Actor::Connection(it)) => {
                recorder.connection_closed(time, it, "the socket closed")
            }
            (Kind::ProducerCreated, Actor::Producer(it)) => recorder.producer_created(time, it),
            (Kind::ProducerClosed, Actor::Producer(it)) => recorder.producer_closed(time, it, CLOSED),
            (Kind::ConsumerCreated, Actor::Consumer(it)) => recorder.consumer_created(time, it),
            (Kind::ConsumerClosed, Actor::Consumer(it)) => recorder.consumer_closed(time, it, CLOSED),
            (_, Actor::Producer(it)) => recorder.observe(it, [self.note()]),
            (_, Actor::Consumer(it)) => recorder.observe(it, [self.note()]),
            (_, Actor::Connection(_)) => {}
        }
    }

    fn note(&self) -> Note<'_> {
        let clamp = |number: u64| number.try_into().unwrap_or(u32::MAX);
        let mut run = Run::at(self.time_us).since(self.time_us.saturating_sub(self.latency_us));
        (run.first, run.entries, run.messages) = (self.first, self.entries, clamp(self.messages));
        (run.size, run.largest) = (clamp(self.size), clamp(self.largest));
        let ack = if self.cumulative > 0 { AckType::Cumulative } else { AckType::Individual };
        let ack = (self.kind == Kind::MessageAcked).then_some(ack);
        let label = Label { ack, redeliveries: self.redeliveries, ..Label::new(self.kind, self.ledger) };
        Note { ack_set: &self.ack_set, ..Note::new(label, run) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn page(epoch: u64, total: u64, held: u64) -> Page {
        let page = json!({
            "epoch": epoch, "end": 9, "failures": 0, "totals": {"message_produced": total},
            "runs": [["message_produced", 5, 1, 3, 0, 1, held, 10, 10, 7, 0, 0, []]],
            "actors": {"1": {"topic": "orders", "name": "till"}},
        });
        serde_json::from_str(&page.to_string()).unwrap()
    }

    #[test]
    fn what_a_broker_dropped_is_counted_once_and_a_restart_is_marked() {
        let mut place = Place::default();
        let mut missed = |page: Page| page.open("u", &mut place).0.map(|gap| gap.count);
        let found = [page(1, 4, 4), page(1, 20, 6), page(1, 22, 2), page(2, 3, 3)].map(&mut missed);
        assert_eq!(found, [None, Some(10), None, Some(0)]);
    }
}
