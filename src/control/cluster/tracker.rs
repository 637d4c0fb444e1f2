//! Turns a series of snapshots into what no single one shows: rates, stalls, idle reasons and trends.

use std::collections::VecDeque;
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::{
    Basis, Consumer, ConsumerState, Disk, Finding, Flow, Overview, Sample, Snapshot, Subscription, SubscriptionType,
    Summary,
};

const HISTORY: SignedDuration = SignedDuration::from_mins(10);
/// The disk's trend is taken over this long, and not reported before a third of it has passed.
const TREND: SignedDuration = SignedDuration::from_secs(180);
/// A consumer that has held the oldest message for this long is not just slow.
pub(super) const HOLDING: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub struct Tracker {
    latest: Option<Snapshot>,
    samples: VecDeque<Sample>,
}

impl Tracker {
    pub fn latest(&self) -> Option<&Snapshot> {
        self.latest.as_ref()
    }

    /// Oldest first, about one a second.
    pub fn samples(&self) -> &VecDeque<Sample> {
        &self.samples
    }

    /// `findings` are worst first.
    pub fn summary(&self, findings: &[Finding]) -> Summary {
        let sample = self.samples.back().copied().unwrap_or_default();
        let connections = self.latest.iter().flat_map(|snapshot| &snapshot.connections);
        Summary {
            messages_in: sample.messages_in,
            messages_out: sample.messages_out,
            clients: connections.filter(|connection| !connection.internal).count() as u64,
            findings: findings.len() as u64,
            worst: findings.first().map(|finding| finding.severity),
        }
    }

    pub fn overview(&self, service_url: String, findings: Vec<Finding>) -> Overview {
        let empty = Snapshot::default();
        let snapshot = self.latest.as_ref().unwrap_or(&empty);
        Overview {
            service_url,
            topics: snapshot.topics.len() as u64,
            subscriptions: snapshot.subscriptions.len() as u64,
            producers: snapshot.producers.len() as u64,
            consumers: snapshot.subscriptions.iter().map(|it| it.consumers.len() as u64).sum(),
            disk: snapshot.disk,
            samples: self.samples.iter().copied().collect(),
            findings,
            notes: Vec::new(),
        }
    }

    /// Whether a snapshot taken at `time` will make a sample, and new rates.
    pub fn is_due(&self, time: Timestamp) -> bool {
        self.seconds_since_sample(time).is_none_or(|seconds| seconds >= 0.9)
    }

    fn seconds_since_sample(&self, time: Timestamp) -> Option<f64> {
        self.samples.back().map(|last| time.duration_since(last.time).as_secs_f64().abs())
    }

    /// Takes in a snapshot that has totals, and fills in the rest.
    pub fn observe(&mut self, mut now: Snapshot) -> &mut Snapshot {
        // The first snapshot is its own past, so its rates are zero.
        let before = self.latest.take().unwrap_or_else(|| now.clone());
        let pace = Pace(self.is_due(now.time).then(|| self.seconds_since_sample(now.time).unwrap_or(1.0)));

        let topics = index(&before.topics, |it| &it.name);
        for topic in &mut now.topics {
            let old = topics.get(&topic.name);
            pace.follow(&mut topic.messages_in, old.map(|it| it.messages_in));
            pace.follow(&mut topic.bytes_in, old.map(|it| it.bytes_in));
            pace.follow(&mut topic.messages_out, old.map(|it| it.messages_out));
        }
        let producers = index(&before.producers, |it| (it.client.connection, it.id));
        for producer in &mut now.producers {
            let old = producers.get(&(producer.client.connection, producer.id));
            pace.follow(&mut producer.messages, old.map(|it| it.messages));
            pace.follow(&mut producer.entries, old.map(|it| it.entries));
            pace.follow(&mut producer.bytes, old.map(|it| it.bytes));
            producer.batching = producer.batching.or(old.and_then(|it| it.batching));
        }
        let subscriptions = index(&before.subscriptions, |it| (it.topic.as_str(), it.name.as_str()));
        for subscription in &mut now.subscriptions {
            let old = subscriptions.get(&(subscription.topic.as_str(), subscription.name.as_str())).copied();
            follow_subscription(subscription, old, pace, now.time);
        }
        if pace.0.is_some() {
            self.record(&now);
        }
        let seconds_to_full = now.disk.and_then(|disk| Some(disk.free as f64 / self.backlog_growth()?));
        now.disk = now.disk.map(|disk| Disk { seconds_to_full, ..disk });
        self.latest.insert(now)
    }

    fn record(&mut self, now: &Snapshot) {
        let sample = Sample {
            time: now.time,
            messages_in: now.topics.iter().fold(0.0, |sum, it| sum + it.messages_in.rate),
            messages_out: now.topics.iter().fold(0.0, |sum, it| sum + it.messages_out.rate),
            bytes_in: now.topics.iter().fold(0.0, |sum, it| sum + it.bytes_in.rate),
            backlog: now.subscriptions.iter().map(|it| it.backlog()).sum(),
            backlog_bytes: pinned_bytes(&now.subscriptions),
            sync_seconds: now.sync_seconds,
            receipt_seconds: now.receipt_seconds,
        };
        self.samples.retain(|it| it.time < now.time && it.time > now.time - HISTORY);
        self.samples.push_back(sample);
    }

    /// In bytes a second. Acked messages are kept only up to a limit, so it is the backlog that can fill a disk.
    fn backlog_growth(&self) -> Option<f64> {
        let last = self.samples.back()?;
        let first = self.samples.iter().find(|sample| sample.time > last.time - TREND)?;
        let (elapsed, growth) =
            (last.time.duration_since(first.time), last.backlog_bytes.checked_sub(first.backlog_bytes)?);
        (elapsed >= TREND / 3 && growth > 0).then(|| growth as f64 / elapsed.as_secs_f64())
    }
}

/// Subscriptions of one topic share their bytes.
fn pinned_bytes(subscriptions: &[Subscription]) -> u64 {
    let topics = subscriptions.chunk_by(|a, b| a.topic == b.topic);
    topics.filter_map(|topic| topic.iter().map(|it| it.backlog_bytes).max()).sum()
}

fn index<'a, T, K: Hash + Eq>(items: &'a [T], key: impl Fn(&'a T) -> K) -> FxHashMap<K, &'a T> {
    items.iter().map(|item| (key(item), item)).collect()
}

/// The seconds that new rates are taken over, or `None` if it is too soon and the old ones stand.
#[derive(Clone, Copy)]
struct Pace(Option<f64>);

impl Pace {
    fn follow(self, flow: &mut Flow, before: Option<Flow>) {
        if flow.basis != Basis::Counted {
            return;
        }
        // What is new, or has started again, counted from zero.
        let before = before.filter(|before| before.total <= flow.total).unwrap_or_default();
        *flow = match self.0 {
            Some(seconds) => {
                Flow { rate: (flow.total - before.rated_total) as f64 / seconds, ..Flow::from(flow.total) }
            }
            None => Flow { total: flow.total, ..before },
        };
    }
}

fn follow_subscription(subscription: &mut Subscription, old: Option<&Subscription>, pace: Pace, now: Timestamp) {
    pace.follow(&mut subscription.dispatched, old.map(|it| it.dispatched));
    pace.follow(&mut subscription.acked, old.map(|it| it.acked));
    pace.follow(&mut subscription.ack_commands, old.map(|it| it.ack_commands));
    pace.follow(&mut subscription.redelivered, old.map(|it| it.redelivered));

    let oldest = |subscription: &Subscription| subscription.oldest.as_ref().map(|it| (it.id, it.acked_within));
    let is_due = subscription.backlog_entries > subscription.delayed;
    let unmoved = old.filter(|old| oldest(old) == oldest(subscription));
    // A back end may know better.
    let since = subscription.stalled_since.or(unmoved.and_then(|old| old.stalled_since));
    subscription.stalled_since = is_due.then(|| since.unwrap_or(now));
    if let Some((oldest, known)) = subscription.oldest.as_mut().zip(unmoved.and_then(|old| old.oldest.as_ref())) {
        oldest.key = oldest.key.take().or_else(|| known.key.clone());
    }

    let consumers = index(old.map_or(&[][..], |it| &it.consumers), |it| (it.client.connection, it.id));
    for consumer in &mut subscription.consumers {
        let old = consumers.get(&(consumer.client.connection, consumer.id));
        pace.follow(&mut consumer.dispatched, old.map(|it| it.dispatched));
        pace.follow(&mut consumer.acked, old.map(|it| it.acked));
        pace.follow(&mut consumer.ack_commands, old.map(|it| it.ack_commands));
    }
    let ready = subscription.consumers.iter().filter(|it| it.permits > 0 && !it.at_unacked_limit);
    let best_priority = ready.filter_map(|it| it.priority).min();
    let states: Vec<_> = subscription.consumers.iter().map(|it| state(subscription, it, best_priority, now)).collect();
    subscription.consumers.iter_mut().zip(states).for_each(|(consumer, state)| consumer.state = state);
}

fn state(
    subscription: &Subscription,
    consumer: &Consumer,
    best_priority: Option<i32>,
    now: Timestamp,
) -> ConsumerState {
    let receiving = consumer.dispatched.rate > 0.0;
    let held_since = subscription.stalled_since.filter(|_| consumer.holds_oldest && subscription.durable);
    let held_long = held_since.is_some_and(|since| now.duration_since(since.max(consumer.client.since)) >= HOLDING);
    match subscription.kind {
        _ if consumer.standing_by => ConsumerState::StandingBy,
        _ if subscription.read_error.is_some() && !receiving => ConsumerState::Unreadable,
        _ if consumer.at_unacked_limit && !receiving => ConsumerState::UnackedLimit,
        _ if consumer.permits <= 0 && !receiving && subscription.backlog_entries > 0 => ConsumerState::NoPermits,
        _ if held_long => ConsumerState::NotAcking,
        _ if receiving => ConsumerState::Receiving,
        Some(SubscriptionType::Shared) if best_priority.is_some() && best_priority < consumer.priority => {
            ConsumerState::Outranked
        }
        Some(SubscriptionType::KeyShared) if subscription.undispatched() > 0 => ConsumerState::OtherKeys,
        _ if consumer.unacked > 0 => ConsumerState::Working,
        _ => ConsumerState::CaughtUp,
    }
}
