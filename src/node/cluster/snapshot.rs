//! The broker's stats as the views of `control`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;

use crate::broker::{ConnectionStats, ConsumerStats, ProducerStats, SubscriptionStats, TopicStats, Traffic, Waits};
use crate::control::cluster::{
    AckMap, Client, Connection, Consumer, ConsumerState, Producer, Snapshot, Subscription, SubscriptionType, Topic,
    Unacked,
};
use crate::events::interceptor::ConnectionInfo;
use crate::events::timestamp;
use crate::wire::{MessageId, SubType};

/// More ranges than this cannot be told apart in a strip.
const LISTED_RANGES: usize = 256;

fn time(millis: u64) -> Timestamp {
    timestamp(millis.saturating_mul(1000))
}

fn last_time(traffic: &Traffic) -> Option<Timestamp> {
    (traffic.last_ms > 0).then(|| time(traffic.last_ms))
}

fn client(connection: &ConnectionInfo, since_ms: u64, metadata: &BTreeMap<String, String>) -> Client {
    Client {
        connection: connection.id,
        address: connection.address.clone(),
        version: connection.client_version.clone(),
        since: time(since_ms),
        metadata: metadata.clone(),
    }
}

pub fn add_topic(snapshot: &mut Snapshot, stats: &TopicStats) {
    let entries = stats.stored.entries();
    snapshot.producers.extend(stats.producers.iter().map(producer));
    snapshot.subscriptions.extend(stats.subscriptions.iter().map(|it| subscription(it, stats)));
    snapshot.topics.push(Topic {
        name: stats.name.clone(),
        loaded: true,
        messages_in: stats.published.total.messages.into(),
        bytes_in: stats.published.total.bytes.into(),
        messages_out: stats.dispatched.total.messages.into(),
        stored_bytes: stats.stored.size().bytes,
        backlog: stats.subscriptions.iter().map(|it| it.backlog.messages).sum(),
        producers: stats.producers.len() as u64,
        subscriptions: stats.subscriptions.len() as u64,
        last_publish: last_time(&stats.published),
        last_entry: entries.last().map(|entry| MessageId::new(stats.ledger, entry as i64)),
    });
}

fn producer(ProducerStats { info, published, .. }: &ProducerStats) -> Producer {
    Producer {
        topic: info.topic.clone(),
        name: info.name.to_string(),
        id: info.id,
        client: client(&info.connection, info.connected_ms, &info.metadata),
        messages: published.total.messages.into(),
        entries: published.total.entries.into(),
        bytes: published.total.bytes.into(),
        batching: None,
    }
}

fn subscription(stats: &SubscriptionStats, topic: &TopicStats) -> Subscription {
    let first = stats.first_unacked;
    let acked = stats.acked_ranges.iter().take(LISTED_RANGES);
    Subscription {
        topic: topic.name.clone(),
        name: stats.info.name.to_string(),
        kind: stats.sub_type.map(|kind| match kind {
            SubType::Exclusive => SubscriptionType::Exclusive,
            SubType::Failover => SubscriptionType::Failover,
            SubType::Shared => SubscriptionType::Shared,
            SubType::KeyShared => SubscriptionType::KeyShared,
        }),
        durable: stats.info.durable,
        backlog_messages: Some(stats.backlog.messages),
        backlog_entries: stats.backlog.entries,
        backlog_bytes: stats.backlog.bytes,
        delayed: stats.delayed,
        waiting_for_key: stats.consumers.iter().map(|it| it.queued_entries + it.blocking_entries).sum::<u64>()
            + stats.unowned_entries,
        dispatched: stats.dispatched.total.messages.into(),
        acked: stats.acked.total.messages.into(),
        ack_commands: stats.acked.total.entries.into(),
        redelivered: stats.redelivered.total.messages.into(),
        most_redeliveries: stats.most_redelivered.map_or(0, |(_, times)| times),
        oldest: (stats.backlog.entries > 0).then(|| Unacked {
            id: MessageId::new(topic.ledger, first as i64),
            acked_within: stats.acked_in_first,
            published: stats.oldest_unacked_ms.map(time),
            key: None,
        }),
        acks: Some(AckMap {
            holes: stats.acked_range_count as u64,
            entries: topic.stored.entries().end.saturating_sub(first),
            read: stats.read_position - first,
            acked: acked.map(|range| (range.start - first, range.end - first)).collect(),
        }),
        stalled_since: None,
        read_error: stats.read_error.clone(),
        consumers: stats.consumers.iter().map(|it| consumer(it, stats)).collect(),
    }
}

fn consumer(stats: &ConsumerStats, subscription: &SubscriptionStats) -> Consumer {
    let info = &stats.info;
    Consumer {
        topic: subscription.info.topic.clone(),
        subscription: subscription.info.name.to_string(),
        name: info.name.to_string(),
        id: info.id,
        client: client(&info.connection, info.connected_ms, &info.metadata),
        priority: Some(info.priority_level),
        permits: stats.permits,
        unacked: stats.unacked,
        at_unacked_limit: stats.blocked_on_unacked || (subscription.blocked_on_unacked && stats.unacked > 0),
        standing_by: subscription.active_consumer.as_ref().is_some_and(|active| active.id != info.id),
        holds_oldest: stats.oldest_unacked == Some(subscription.first_unacked),
        blocking: stats.blocking_entries,
        dispatched: stats.dispatched.total.messages.into(),
        acked: stats.acked.total.messages.into(),
        ack_commands: stats.acked.total.entries.into(),
        last_ack: last_time(&stats.acked),
        state: ConsumerState::default(),
    }
}

pub fn connection(ConnectionStats { info, producers, consumers, unsent_bytes }: &ConnectionStats) -> Connection {
    Connection {
        client: client(info, info.connected_ms, &BTreeMap::new()),
        // The worker's pipe has a name where a socket has an address.
        internal: info.address.parse::<SocketAddr>().is_err(),
        producers: *producers as u64,
        consumers: *consumers as u64,
        unsent_bytes: Some(*unsent_bytes as u64),
    }
}

/// The 99th percentile of the waits since `before`, in seconds, placed evenly within its bucket.
pub fn p99(now: &Waits, before: &Waits) -> Option<f64> {
    let counts = now.counts.iter().zip(before.counts).map(|(now, before)| (now - before) as f64);
    let mut rank = counts.clone().sum::<f64>() * 0.99;
    let mut low = 0;
    for (count, high) in counts.zip(Waits::BOUNDS_US.into_iter().chain(Waits::BOUNDS_US.last().copied())) {
        if count > 0.0 && rank <= count {
            return Some((low as f64 + (high - low) as f64 * rank / count) / 1e6);
        }
        (rank, low) = (rank - count, high);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_of_the_new_waits_alone() {
        let mut before = Waits::default();
        before.counts[16] = 500;
        let mut now = before;
        assert_eq!(p99(&now, &before), None);
        // 98 waits of up to 50 µs, and two of 1 to 2 ms.
        (now.counts[0], now.counts[8]) = (98, 2);
        assert_eq!(p99(&now, &before), Some(0.0015));
    }
}
