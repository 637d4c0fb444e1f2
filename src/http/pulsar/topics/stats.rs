//! Pulsar's `stats` and `internalStats`. `broker-stats/topics` has a part of the first, under some other names.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use crate::control::cluster::AckMap;
use crate::wire::MessageId;

/// More ranges than this cannot be told apart in a strip.
const LISTED_RANGES: usize = 256;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStats {
    #[serde(alias = "msgInCount")]
    pub msg_in_counter: u64,
    #[serde(alias = "bytesInCount")]
    pub bytes_in_counter: u64,
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub storage_size: i64,
    pub last_publish_time_stamp: i64,
    pub ongoing_txn_count: i64,
    pub deduplication_status: Option<String>,
    pub publishers: Vec<ClientStats>,
    pub subscriptions: BTreeMap<String, SubscriptionStats>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStats {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub is_durable: Option<bool>,
    /// In entries.
    pub msg_backlog: i64,
    pub backlog_size: i64,
    pub msg_delayed: i64,
    pub msg_in_replay: i64,
    pub msg_out_counter: u64,
    pub msg_rate_out: f64,
    pub msg_rate_redeliver: f64,
    pub blocked_subscription_on_unacked_msgs: bool,
    pub active_consumer_name: Option<String>,
    pub earliest_msg_publish_time_in_backlog: i64,
    pub last_mark_delete_advanced_timestamp: i64,
    pub last_consumed_timestamp: i64,
    pub consumers: Vec<ClientStats>,
}

/// A publisher or a consumer.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientStats {
    #[serde(alias = "producerName", alias = "consumerName")]
    pub name: String,
    pub address: String,
    pub client_version: Option<String>,
    pub connected_since: Timestamp,
    pub metadata: BTreeMap<String, String>,
    pub producer_id: u64,
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub msg_out_counter: Option<u64>,
    pub msg_rate_out: f64,
    pub available_permits: i64,
    /// Counted on Shared and Key_Shared subscriptions only.
    pub unacked_messages: i64,
    pub blocked_consumer_on_unacked_msgs: bool,
    pub avg_messages_per_entry: i64,
    pub last_acked_timestamp: i64,
}

impl ClientStats {
    pub fn serves_function(&self, name: &str) -> bool {
        let says = |key, value| self.metadata.get(key).is_some_and(|it| it == value);
        says("application", "pulsar-function") && says("id", name)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InternalStats {
    last_confirmed_entry: MessageId,
    ledgers: Vec<Ledger>,
    /// By name, encoded as in a form.
    #[serde(default)]
    cursors: BTreeMap<String, Cursor>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ledger {
    ledger_id: i64,
    /// 0 while it is open.
    entries: i64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    pub mark_delete_position: MessageId,
    pub read_position: MessageId,
    /// Counts acked entries, from an arbitrary start.
    pub messages_consumed_counter: i64,
    /// Such as `[(9:3..9:8],(9:9..9:24]]`.
    individually_deleted_messages: String,
}

impl InternalStats {
    pub fn cursor(&self, subscription: &str) -> Option<&Cursor> {
        let encoded: String = url::form_urlencoded::byte_serialize(subscription.as_bytes()).collect();
        self.cursors.get(&encoded).or_else(|| self.cursors.get(subscription))
    }

    /// Each ledger with how many entries it holds, oldest first.
    pub fn ledgers(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> + '_ {
        let last = self.last_confirmed_entry;
        let entries = move |it: &Ledger| if it.ledger_id == last.ledger { last.entry + 1 } else { it.entries };
        self.ledgers.iter().map(move |it| (it.ledger_id, entries(it).max(0)))
    }

    pub fn newest_first(&self) -> impl Iterator<Item = MessageId> + '_ {
        let ids = |(ledger, entries)| (0..entries).rev().map(move |entry| MessageId::new(ledger, entry));
        self.ledgers().rev().flat_map(ids)
    }

    /// How many stored entries there are up to and including `id`.
    fn through(&self, id: MessageId) -> u64 {
        let counted = self.ledgers().take_while(|&(ledger, _)| ledger <= id.ledger);
        let entries = |(ledger, entries)| {
            if ledger == id.ledger { id.entry.saturating_add(1).clamp(0, entries) } else { entries }
        };
        counted.map(entries).sum::<i64>().unsigned_abs()
    }

    pub fn first_unacked(&self, cursor: &Cursor) -> Option<MessageId> {
        let done = cursor.mark_delete_position;
        self.ledgers().filter(|&(ledger, _)| ledger >= done.ledger).find_map(|(ledger, entries)| {
            let entry = if ledger == done.ledger { done.entry.saturating_add(1) } else { 0 };
            (entry < entries).then(|| MessageId::new(ledger, entry))
        })
    }

    pub fn ack_map(&self, cursor: &Cursor) -> AckMap {
        let first = self.through(cursor.mark_delete_position);
        let offset = |id| self.through(id).saturating_sub(first);
        let last_read = MessageId::new(cursor.read_position.ledger, cursor.read_position.entry - 1);
        let acked = cursor.acked().take(LISTED_RANGES).map(|(after, last)| (offset(after), offset(last)));
        AckMap {
            holes: cursor.acked().count() as u64,
            entries: offset(self.last_confirmed_entry),
            read: offset(last_read),
            acked: acked.collect(),
        }
    }
}

impl Cursor {
    /// For each acked range past the oldest unacked entry, the id before it and its last.
    fn acked(&self) -> impl Iterator<Item = (MessageId, MessageId)> + '_ {
        self.individually_deleted_messages.split(',').filter_map(|range| {
            let (after, last) = range.trim_matches(['[', '(', ']', ' ']).split_once("..")?;
            after.parse().ok().zip(last.parse().ok())
        })
    }

    pub fn has_acked(&self, id: MessageId) -> bool {
        id <= self.mark_delete_position || self.acked().any(|(after, last)| after < id && id <= last)
    }
}

/// Java prints a socket's address as `name/ip:port`.
pub fn plain_address(address: &str) -> String {
    address.rsplit('/').next().unwrap_or(address).to_owned()
}

/// Pulsar gives 0 or -1 for a time that it does not have.
pub fn time(millis: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis).ok().filter(|_| millis > 0)
}

/// The same goes for counts.
pub fn count(count: i64) -> u64 {
    count.max(0).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn acks_are_counted_across_ledgers() {
        let stats: InternalStats = serde_json::from_value(json!({
            "lastConfirmedEntry": "9:4",
            "ledgers": [{"ledgerId": 3, "entries": 10}, {"ledgerId": 7, "entries": 5}, {"ledgerId": 9, "entries": 0}],
            "cursors": {"a%2Fb+c": {
                "markDeletePosition": "3:9", "readPosition": "9:3", "messagesConsumedCounter": 0,
                "individuallyDeletedMessages": "[(7:0..7:2],(9:-1..9:1]]",
            }},
        }))
        .unwrap();
        let cursor = stats.cursor("a/b c").unwrap();
        assert_eq!(stats.first_unacked(cursor), Some(MessageId::new(7, 0)));
        assert_eq!(stats.ack_map(cursor), AckMap { holes: 2, entries: 10, read: 8, acked: vec![(1, 3), (5, 7)] });
        let acked = [(3, 9), (7, 0), (7, 2), (7, 3), (9, 0)].map(|(l, e)| cursor.has_acked(MessageId::new(l, e)));
        assert_eq!(acked, [true, false, true, false, true]);
        assert_eq!(stats.newest_first().nth(5), Some(MessageId::new(7, 4)));
    }
}
