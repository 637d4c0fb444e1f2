//! A topic's stats, in Pulsar's JSON.

use std::collections::BTreeMap;

use axum::routing::get;
use itertools::{EitherOrBoth, Itertools};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::to_raw_value;
use serde_json::{Map, Value, json};

use super::brokers::BUNDLE;
use super::call::{Call, without_nulls};
use super::reply::{Refusal, Reply, iso_time, show};
use super::{Router, TOPIC};
use crate::broker::{ConsumerStats, ProducerStats, SubscriptionStats, TopicStats, Traffic};
use crate::wire::SubType;

/// What Pulsar escapes in the name of a cursor.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');

pub(super) fn routes() -> Router {
    Router::new()
        .route(&format!("{TOPIC}/stats"), get(async |call: Call| single(&call, topic)))
        .route(&format!("{TOPIC}/internalStats"), get(async |call: Call| single(&call, internal)))
        .route(&format!("{TOPIC}/partitioned-stats"), get(partitioned_stats))
        .route(
            &format!("{TOPIC}/partitioned-internalStats"),
            get(async |call: Call| show(partitioned(&call, internal)?)),
        )
        .route("/admin/v2/broker-stats/topics", get(every_topic))
}

type View = fn(&TopicStats, &Call) -> Value;

fn single(call: &Call, view: View) -> Reply {
    let stats = call.state().topic_stats(&call.topic()?)?;
    show(view(&stats, call))
}

fn partitioned(call: &Call, view: View) -> Result<Value, Refusal> {
    let name = call.topic()?;
    let count = call.state().partitions(&name, false)?;
    if count == 0 {
        return Err(Refusal::not_found(format!("Partitioned topic {name} not found: it has no partitions")));
    }
    let found = (0..count).filter_map(|index| call.state().topic_stats(&name.partition(index)).ok());
    let partitions: Value = found.map(|stats| (stats.name.to_string(), view(&stats, call))).collect();
    Ok(json!({ "metadata": { "partitions": count, "deleted": false }, "partitions": partitions }))
}

async fn partitioned_stats(call: Call) -> Reply {
    let mut parts = partitioned(&call, topic)?;
    let each = parts["partitions"].as_object().into_iter().flat_map(Map::values).cloned();
    let mut total = each.reduce(|total, more| add("", total, more)).unwrap_or_else(|| json!({}));
    total["averageMsgSize"] = ratio(total["msgThroughputIn"].as_f64(), total["msgRateIn"].as_f64()).into();
    total["metadata"] = parts["metadata"].take();
    let wants_each = call.parameter::<String>("perPartition")?.is_none() || call.flag("perPartition");
    total["partitions"] = if wants_each { parts["partitions"].take() } else { json!({}) };
    show(total)
}

/// Adds up two partitions' stats. As in Pulsar, producers and consumers are paired by their place in the list.
fn add(key: &str, left: Value, right: Value) -> Value {
    match (left, right) {
        (Value::Object(mut left), Value::Object(right)) => {
            for (key, more) in right {
                let total = match left.remove(&key) {
                    Some(total) => add(&key, total, more),
                    None => more,
                };
                left.insert(key, total);
            }
            left.into()
        }
        (Value::Array(left), Value::Array(right)) => {
            let sum = |pair: EitherOrBoth<Value>| pair.reduce(|left, right| add(key, left, right));
            left.into_iter().zip_longest(right).map(sum).collect()
        }
        (Value::Bool(left), Value::Bool(right)) => (left || right).into(),
        (Value::Number(left), Value::Number(right)) => match (left.as_i64(), right.as_i64()) {
            _ if key == "producerId" || key.starts_with("av") && key != "availablePermits" => left.into(),
            (Some(left), Some(right)) if key.starts_with("last") || key.starts_with("oldest") => left.max(right).into(),
            (Some(left), Some(right)) if key.starts_with("earliest") || key == "topicCreationTimeStamp" => {
                [left, right].into_iter().filter(|time| *time > 0).min().unwrap_or(0).into()
            }
            (Some(left), Some(right)) => (left + right).into(),
            _ => (left.as_f64().unwrap_or(0.0) + right.as_f64().unwrap_or(0.0)).into(),
        },
        (left, _) => left,
    }
}

/// By namespace, bundle, domain and name. Each topic is kept as text, which is far smaller than a tree of values.
async fn every_topic(call: Call) -> Reply {
    type By<'a, T> = BTreeMap<&'a str, T>;
    let (topics, bundle) = (call.node.broker.all_topic_stats(), BUNDLE.join("_"));
    let mut all = By::<By<By<By<_>>>>::new();
    for stats in &topics {
        let domain = if stats.name.is_persistent() { "persistent" } else { "non-persistent" };
        let in_bundle = all.entry(stats.name.namespace()).or_default().entry(&bundle).or_default();
        in_bundle.entry(domain).or_default().insert(stats.name.as_str(), to_raw_value(&topic(stats, &call)).ok());
    }
    show(all)
}

fn ratio(amount: Option<f64>, count: Option<f64>) -> f64 {
    amount.zip(count.filter(|count| *count > 0.0)).map_or(0.0, |(amount, count)| amount / count)
}

fn incoming(traffic: &Traffic) -> Value {
    json!({
        "msgRateIn": traffic.messages_per_second,
        "msgThroughputIn": traffic.bytes_per_second,
        "averageMsgSize": ratio(Some(traffic.bytes_per_second), Some(traffic.messages_per_second)),
    })
}

fn outgoing(traffic: &Traffic) -> Value {
    json!({
        "msgRateOut": traffic.messages_per_second,
        "msgThroughputOut": traffic.bytes_per_second,
        "msgOutCounter": traffic.total.messages,
        "bytesOutCounter": traffic.total.bytes,
    })
}

/// One object with the fields of all, less those that are null.
fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.into_iter().filter_map(|mut object| object.as_object_mut().map(std::mem::take));
    without_nulls(fields.flatten().collect())
}

pub(super) fn backlog_bytes(stats: &TopicStats) -> u64 {
    let durable = stats.subscriptions.iter().filter(|subscription| subscription.info.durable);
    durable.map(|subscription| subscription.backlog.bytes).max().unwrap_or(0)
}

fn topic(stats: &TopicStats, call: &Call) -> Value {
    let publishers: Value = stats.producers.iter().filter(|_| !call.flag("excludePublishers")).map(producer).collect();
    let subscriptions: Value = stats.subscriptions.iter().map(|s| (&*s.info.name, subscription(s, call))).collect();
    let oldest_ms = stats.subscriptions.iter().filter_map(|subscription| subscription.oldest_unacked_ms).min();
    let age = oldest_ms.map_or(-1, |oldest| (crate::wire::now_ms().saturating_sub(oldest) / 1000).cast_signed());
    let own = json!({
        "msgInCounter": stats.published.total.messages,
        "bytesInCounter": stats.published.total.bytes,
        "storageSize": stats.stored.size().bytes,
        "backlogSize": backlog_bytes(stats),
        "oldestBacklogMessageAgeSeconds": age,
        "earliestMsgPublishTimeInBacklogs": oldest_ms.filter(|_| call.flag("getEarliestTimeInBacklog")).unwrap_or(0),
        "publishers": publishers,
        "waitingPublishers": stats.waiting_producers,
        "subscriptions": subscriptions,
        "replication": {},
        "deduplicationStatus": if stats.deduplication { "Enabled" } else { "Disabled" },
        "topicEpoch": stats.epoch,
        "ownerBroker": call.broker_id(),
        "topicCreationTimeStamp": stats.created_ms,
        "lastPublishTimeStamp": stats.published.last_ms,
    });
    joined([incoming(&stats.published), outgoing(&stats.dispatched), own])
}

fn producer(stats: &ProducerStats) -> Value {
    let own = json!({
        "accessMode": stats.info.access_mode.as_str_name(),
        "producerId": stats.producer_id,
        "producerName": stats.info.name,
        "address": format!("/{}", stats.info.connection.address),
        "connectedSince": iso_time(stats.info.connected_ms),
        "clientVersion": stats.info.connection.client_version,
        "metadata": stats.info.metadata,
    });
    joined([incoming(&stats.published), own])
}

fn subscription(stats: &SubscriptionStats, call: &Call) -> Value {
    let consumers: Value = stats.consumers.iter().filter(|_| !call.flag("excludeConsumers")).map(consumer).collect();
    let kind = match stats.sub_type {
        None => "None",
        Some(SubType::Exclusive) => "Exclusive",
        Some(SubType::Failover) => "Failover",
        Some(SubType::Shared) => "Shared",
        Some(SubType::KeyShared) => "Key_Shared",
    };
    let earliest_ms = stats.oldest_unacked_ms.filter(|_| call.flag("getEarliestTimeInBacklog"));
    let own = json!({
        "type": kind,
        "msgBacklog": stats.backlog.entries,
        "msgBacklogNoDelayed": stats.backlog.entries.saturating_sub(stats.delayed),
        "backlogSize": stats.backlog.bytes,
        "earliestMsgPublishTimeInBacklog": earliest_ms.unwrap_or(0),
        "msgDelayed": stats.delayed,
        "unackedMessages": stats.unacked,
        "blockedSubscriptionOnUnackedMsgs": stats.blocked_on_unacked,
        "msgRateRedeliver": stats.redelivered.messages_per_second,
        "messageAckRate": stats.acked.messages_per_second,
        "msgRateExpired": stats.expired.messages_per_second,
        "totalMsgExpired": stats.expired.total.messages,
        "lastExpireTimestamp": stats.expired.last_ms,
        "lastAckedTimestamp": stats.acked.last_ms,
        "lastConsumedTimestamp": stats.dispatched.last_ms,
        "lastConsumedFlowTimestamp": stats.consumers.iter().map(|consumer| consumer.last_flow_ms).max().unwrap_or(0),
        "activeConsumerName": stats.active_consumer.as_ref().map(|active| &active.name),
        "nonContiguousDeletedMessagesRanges": stats.acked_range_count,
        "consumersAfterMarkDeletePosition": {},
        "subscriptionProperties": stats.properties,
        "isDurable": stats.info.durable,
        "durable": stats.info.durable,
        "isReplicated": false,
        "consumers": consumers,
    });
    joined([outgoing(&stats.dispatched), own])
}

fn consumer(stats: &ConsumerStats) -> Value {
    let own = json!({
        "consumerName": stats.info.name,
        "availablePermits": stats.permits,
        "unackedMessages": stats.unacked,
        "blockedConsumerOnUnackedMsgs": stats.blocked_on_unacked,
        "msgRateRedeliver": stats.redelivered.messages_per_second,
        "messageAckRate": stats.acked.messages_per_second,
        "avgMessagesPerEntry": stats.dispatched.total.messages / stats.dispatched.total.entries.max(1),
        "address": format!("/{}", stats.info.connection.address),
        "connectedSince": iso_time(stats.info.connected_ms),
        "clientVersion": stats.info.connection.client_version,
        "lastAckedTimestamp": stats.acked.last_ms,
        "lastConsumedTimestamp": stats.dispatched.last_ms,
        "lastConsumedFlowTimestamp": stats.last_flow_ms,
        "metadata": stats.info.metadata,
    });
    joined([outgoing(&stats.dispatched), own])
}

/// A topic is one ledger for its whole life.
fn internal(stats: &TopicStats, _: &Call) -> Value {
    let (ledger, size) = (stats.ledger, stats.stored.size());
    let before = |entry: u64| format!("{ledger}:{}", entry.cast_signed() - 1);
    let cursor = |subscription: &SubscriptionStats| {
        let ranges =
            subscription.acked_ranges.iter().map(|range| format!("({}..{}]", before(range.start), before(range.end)));
        let fields = json!({
            "markDeletePosition": before(subscription.first_unacked),
            "readPosition": format!("{ledger}:{}", subscription.read_position),
            "individuallyDeletedMessages": format!("[{}]", ranges.format(",")),
            "totalNonContiguousDeletedMessagesRange": subscription.acked_range_count,
            "messagesConsumedCounter": stats.stored.end.entries - subscription.backlog.entries,
            "active": !subscription.consumers.is_empty(),
            "state": "Open",
            "properties": {},
        });
        (utf8_percent_encode(&subscription.info.name, ESCAPED).to_string().replace("%20", "+"), fields)
    };
    let described = |id: i64, entries: i64, bytes: i64| json!({ "ledgerId": id, "entries": entries, "size": bytes, "offloaded": false });
    let compacted = stats.compacted.map(|(_, kept)| (ledger, kept.entries.cast_signed(), kept.bytes.cast_signed()));
    let (compacted_id, compacted_entries, compacted_bytes) = compacted.unwrap_or((-1, -1, -1));
    json!({
        "entriesAddedCounter": stats.published.total.entries,
        "numberOfEntries": size.entries,
        "totalSize": size.bytes,
        "currentLedgerEntries": size.entries,
        "currentLedgerSize": size.bytes,
        "lastLedgerCreatedTimestamp": iso_time(stats.created_ms),
        "lastConfirmedEntry": before(stats.stored.end.entries),
        "state": if stats.terminated { "Terminated" } else { "LedgerOpened" },
        "ledgers": [described(ledger, size.entries.cast_signed(), size.bytes.cast_signed())],
        "compactedLedger": described(compacted_id, compacted_entries, compacted_bytes),
        "cursors": stats.subscriptions.iter().map(cursor).collect::<Value>(),
    })
}
