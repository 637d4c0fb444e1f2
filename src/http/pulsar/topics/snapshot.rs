//! Pulsar's figures as the views of `control`.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::glance::{Counter, SubscriptionGlance};
use super::stats::{ClientStats, SubscriptionStats, count, plain_address, time};
use super::watched::Watched;
use crate::control::cluster::{
    Client, Connection, Consumer, ConsumerState, Flow, Producer, Snapshot, Subscription, SubscriptionType, Topic,
    Unacked,
};
use crate::wire::TopicName;

/// A rate is taken over at least this long.
const LEAST_SECONDS: f64 = 0.5;
/// How often Pulsar works out its own.
const RATE_PERIOD: SignedDuration = SignedDuration::from_mins(1);

/// Rates of counters that are each read at a pace of their own.
#[derive(Default)]
pub struct Meters {
    now: FxHashMap<u64, (Counter, Instant)>,
    before: FxHashMap<u64, (Counter, Instant)>,
}

impl Meters {
    fn flow(&mut self, key: impl Hash, counter: Counter, read: Instant) -> Flow {
        let key = id(key);
        let metered = match self.before.get(&key) {
            Some(&(old, then)) if old.total <= counter.total => {
                match read.saturating_duration_since(then).as_secs_f64() {
                    ..LEAST_SECONDS => (old, then),
                    seconds => (Counter { rate: (counter.total - old.total) as f64 / seconds, ..counter }, read),
                }
            }
            _ => (counter, read),
        };
        self.now.insert(key, metered);
        Flow::given(counter.total, metered.0.rate)
    }
}

fn id(key: impl Hash) -> u64 {
    FxBuildHasher.hash_one(key)
}

pub fn take(listed: &[TopicName], loaded: &BTreeMap<TopicName, Watched>, meters: &mut Meters) -> Snapshot {
    meters.before = std::mem::take(&mut meters.now);
    let mut snapshot = Snapshot::default();
    loaded.iter().for_each(|(topic, watched)| add_topic(&mut snapshot, topic, watched, meters));
    snapshot.topics.extend(listed.iter().filter(|topic| !loaded.contains_key(*topic)).map(unloaded));
    snapshot.topics.sort_by(|a, b| a.name.cmp(&b.name));
    snapshot.connections = connections(&snapshot);
    snapshot
}

/// Whether it has consumers whose state is too old to explain a stall.
pub fn is_stall_unknown(subscription: &Subscription, loaded: &BTreeMap<TopicName, Watched>) -> bool {
    let glance = &loaded[&subscription.topic].glance.subscriptions[&subscription.name];
    subscription.stalled_since.is_none() && glance.consumers > 0
}

fn unloaded(name: &TopicName) -> Topic {
    Topic {
        name: name.clone(),
        loaded: false,
        messages_in: Flow::UNKNOWN,
        bytes_in: Flow::UNKNOWN,
        messages_out: Flow::UNKNOWN,
        stored_bytes: 0,
        backlog: 0,
        producers: 0,
        subscriptions: 0,
        last_publish: None,
        last_entry: None,
    }
}

fn add_topic(snapshot: &mut Snapshot, name: &TopicName, watched: &Watched, meters: &mut Meters) {
    let (glance, detail) = (&watched.glance, watched.detail.as_ref());
    let first = snapshot.subscriptions.len();
    snapshot.subscriptions.extend(glance.subscriptions.iter().map(|it| subscription(name, it, watched, meters)));
    let dispatched = snapshot.subscriptions[first..].iter().map(|it| it.dispatched);
    let (total, rate) = dispatched.fold((0, 0.0), |(total, rate), flow| (total + flow.total, rate + flow.rate));
    let publishers = detail.iter().filter(|_| glance.producers > 0).flat_map(|detail| &detail.stats.publishers);
    let messages_in = meters.flow((name, 0), glance.messages_in, watched.read);
    let bytes_in = meters.flow((name, 1), glance.bytes_in, watched.read);
    let alone = (glance.producers == 1).then_some((messages_in.rate, bytes_in.rate));
    snapshot.producers.extend(publishers.map(|it| producer(name, it, alone)));
    snapshot.topics.push(Topic {
        loaded: true,
        messages_in,
        bytes_in,
        messages_out: Flow::given(total, rate),
        stored_bytes: glance.stored_bytes,
        backlog: glance.subscriptions.values().map(|it| it.backlog).sum(),
        producers: glance.producers,
        subscriptions: glance.subscriptions.len() as u64,
        last_publish: detail.and_then(|detail| time(detail.stats.last_publish_time_stamp)),
        last_entry: detail.and_then(|detail| detail.internal.as_ref()?.newest_first().next()),
        name: name.clone(),
    });
}

fn client(stats: &ClientStats) -> Client {
    Client {
        connection: id(&stats.address),
        address: plain_address(&stats.address),
        version: stats.client_version.clone().unwrap_or_default(),
        since: stats.connected_since,
        metadata: stats.metadata.clone(),
    }
}

/// A producer that is `alone` on its topic has the topic's rates. Otherwise there are only Pulsar's, of the last minute.
fn producer(topic: &TopicName, stats: &ClientStats, alone: Option<(f64, f64)>) -> Producer {
    let is_rated = stats.msg_rate_in > 0.0 || Timestamp::now().duration_since(stats.connected_since) > RATE_PERIOD;
    let rates = alone.or(is_rated.then_some((stats.msg_rate_in, stats.msg_throughput_in)));
    Producer {
        topic: topic.clone(),
        name: stats.name.clone(),
        id: stats.producer_id,
        client: client(stats),
        messages: rates.map_or(Flow::UNKNOWN, |(messages, _)| Flow::rated(messages)),
        entries: Flow::UNKNOWN,
        bytes: rates.map_or(Flow::UNKNOWN, |(_, bytes)| Flow::rated(bytes)),
        batching: None,
    }
}

fn subscription(
    topic: &TopicName,
    (name, glance): (&String, &SubscriptionGlance),
    watched: &Watched,
    meters: &mut Meters,
) -> Subscription {
    let mut view = Subscription {
        topic: topic.clone(),
        name: name.clone(),
        kind: None,
        durable: true,
        backlog_messages: None,
        backlog_entries: glance.backlog,
        backlog_bytes: 0,
        delayed: glance.delayed,
        waiting_for_key: 0,
        dispatched: meters.flow((topic, name), glance.dispatched, watched.read),
        acked: Flow::UNKNOWN,
        ack_commands: Flow::UNKNOWN,
        redelivered: Flow::UNKNOWN,
        most_redeliveries: 0,
        oldest: None,
        acks: None,
        stalled_since: None,
        read_error: None,
        consumers: Vec::new(),
    };
    let Some((detail, stats)) = watched.detail.as_ref().and_then(|it| Some((it, it.stats.subscriptions.get(name)?)))
    else {
        return view;
    };
    view.kind = serde_json::from_value(stats.kind.clone().into()).ok();
    view.durable = stats.is_durable.unwrap_or(true);
    view.backlog_bytes = if glance.backlog > 0 { count(stats.backlog_size) } else { 0 };
    view.redelivered = Flow::rated(stats.msg_rate_redeliver);
    if view.kind == Some(SubscriptionType::KeyShared) {
        view.waiting_for_key = count(stats.msg_in_replay);
    }
    if glance.consumers > 0 {
        view.consumers = stats.consumers.iter().map(|it| consumer(&view, stats, it, detail.read, meters)).collect();
    }

    let is_current = glance.advanced_ms == stats.last_mark_delete_advanced_timestamp
        && glance.consumers == stats.consumers.len() as u64;
    let internal = detail.internal.as_ref().filter(|_| is_current);
    if let Some((internal, cursor)) = internal.and_then(|it| Some((it, it.cursor(name)?))) {
        let published = time(stats.earliest_msg_publish_time_in_backlog);
        let oldest = internal.first_unacked(cursor).filter(|_| glance.backlog > 0);
        view.oldest = oldest.map(|id| Unacked { id, acked_within: 0, published, key: None });
        view.acks = Some(internal.ack_map(cursor));
        // A cursor that has never moved has had only since its first consumer came.
        let moved = time(glance.advanced_ms).or(stats.consumers.iter().map(|it| it.connected_since).min());
        view.stalled_since = oldest.and(published.max(moved));
        find_holder(&mut view);
    }
    view
}

fn consumer(
    of: &Subscription,
    subscription: &SubscriptionStats,
    stats: &ClientStats,
    read: Instant,
    meters: &mut Meters,
) -> Consumer {
    let id = id((&of.topic, &of.name, &stats.name, &stats.address, stats.connected_since));
    let counter = stats.msg_out_counter.map(|total| Counter { total, rate: stats.msg_rate_out });
    let unacked = count(stats.unacked_messages);
    Consumer {
        topic: of.topic.clone(),
        subscription: of.name.clone(),
        name: stats.name.clone(),
        id,
        client: client(stats),
        priority: None,
        permits: stats.available_permits,
        unacked,
        at_unacked_limit: stats.blocked_consumer_on_unacked_msgs
            || (subscription.blocked_subscription_on_unacked_msgs && unacked > 0),
        standing_by: subscription.active_consumer_name.as_ref().is_some_and(|active| *active != stats.name),
        holds_oldest: false,
        blocking: 0,
        dispatched: counter.map_or(Flow::rated(stats.msg_rate_out), |counter| meters.flow(id, counter, read)),
        acked: Flow::UNKNOWN,
        ack_commands: Flow::UNKNOWN,
        last_ack: time(stats.last_acked_timestamp),
        state: ConsumerState::default(),
    }
}

/// Pulsar does not say who holds an entry. It is known where only one consumer can.
fn find_holder(Subscription { kind, acks, consumers, backlog_entries, .. }: &mut Subscription) {
    let Some(acks) = acks.as_ref().filter(|acks| acks.read > 0) else { return };
    if matches!(kind, Some(SubscriptionType::Exclusive | SubscriptionType::Failover))
        && let Some(active) = consumers.iter_mut().find(|it| !it.standing_by)
    {
        active.unacked = backlog_entries.saturating_sub(acks.entries.saturating_sub(acks.read));
    }
    let mut holders = consumers.iter_mut().filter(|it| it.unacked > 0);
    if let (Some(only), None) = (holders.next(), holders.next()) {
        only.holds_oldest = true;
    }
}

/// Pulsar lists no connections, so these are the ones that have a producer or a consumer.
fn connections(snapshot: &Snapshot) -> Vec<Connection> {
    let producers = snapshot.producers.iter().map(|it| (&it.client, 1, 0));
    let consumers = snapshot.subscriptions.iter().flat_map(|it| &it.consumers).map(|it| (&it.client, 0, 1));
    let mut connections = BTreeMap::new();
    for (client, producers, consumers) in producers.chain(consumers) {
        let connection = connections.entry(&client.address).or_insert_with(|| {
            let client = Client { metadata: BTreeMap::new(), ..client.clone() };
            Connection { client, internal: false, producers: 0, consumers: 0, unsent_bytes: None }
        });
        connection.client.since = connection.client.since.min(client.since);
        connection.producers += producers;
        connection.consumers += consumers;
    }
    connections.into_values().collect()
}
