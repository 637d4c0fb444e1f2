//! The figures of all of a broker's loaded topics, in one request that loads no other.

use std::collections::{BTreeMap, HashMap};

use super::stats::{TopicStats, count};
use crate::control::Result;
use crate::http::client::unreachable;
use crate::http::pulsar::admin::Admin;
use crate::http::pulsar::census::is_shown;
use crate::wire::TopicName;

/// A counter, with Pulsar's own rate for it, which is up to a minute old.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counter {
    pub total: u64,
    pub rate: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Glance {
    pub messages_in: Counter,
    pub bytes_in: Counter,
    pub stored_bytes: u64,
    pub producers: u64,
    pub subscriptions: BTreeMap<String, SubscriptionGlance>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SubscriptionGlance {
    pub backlog: u64,
    pub delayed: u64,
    pub consumers: u64,
    pub dispatched: Counter,
    /// When its oldest unacked entry last changed, or 0.
    pub advanced_ms: i64,
}

/// A topic's compaction reads through a subscription that never has a lasting consumer.
const COMPACTION: &str = "__compaction";

impl Glance {
    pub fn has_clients(&self) -> bool {
        self.producers > 0 || self.subscriptions.values().any(|it| it.consumers > 0)
    }

    /// Whether anything has happened to the topic between the two.
    pub fn differs(&self, other: &Self) -> bool {
        let gist = |it: &SubscriptionGlance| (it.backlog, it.consumers, it.advanced_ms);
        (self.messages_in.total, self.producers) != (other.messages_in.total, other.producers)
            || !self.subscriptions.values().map(gist).eq(other.subscriptions.values().map(gist))
    }
}

impl From<&TopicStats> for Glance {
    fn from(stats: &TopicStats) -> Self {
        let subscriptions = stats.subscriptions.iter().filter(|(name, _)| *name != COMPACTION).map(|(name, it)| {
            let glance = SubscriptionGlance {
                backlog: count(it.msg_backlog),
                delayed: count(it.msg_delayed),
                consumers: it.consumers.len() as u64,
                dispatched: Counter { total: it.msg_out_counter, rate: it.msg_rate_out },
                advanced_ms: it.last_mark_delete_advanced_timestamp,
            };
            (name.clone(), glance)
        });
        Self {
            messages_in: Counter { total: stats.msg_in_counter, rate: stats.msg_rate_in },
            bytes_in: Counter { total: stats.bytes_in_counter, rate: stats.msg_throughput_in },
            stored_bytes: count(stats.storage_size),
            producers: stats.publishers.len() as u64,
            subscriptions: subscriptions.collect(),
        }
    }
}

/// What a broker's `/metrics/` say at this moment.
#[derive(Debug, Default)]
pub struct Metrics {
    pub topics: HashMap<TopicName, Glance>,
    pub receipt_seconds: Option<f64>,
    /// A proxy has metrics too, but not a broker's.
    pub is_from_broker: bool,
}

impl Metrics {
    /// They take 13 kB a topic, so they are read as they come.
    pub async fn read(broker: &Admin) -> Result<Self> {
        let mut response = broker.fetch("/metrics/").await?;
        let (mut metrics, mut text) = (Self::default(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(broker.place(), &error))? {
            text.extend_from_slice(&chunk);
            let whole = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
            for line in String::from_utf8_lossy(&text[..whole]).lines() {
                metrics.take(line);
            }
            text.drain(..whole);
        }
        metrics.topics.retain(|topic, _| is_shown(topic));
        Ok(metrics)
    }

    fn take(&mut self, line: &str) -> Option<()> {
        let (name, rest) = line.strip_prefix("pulsar_")?.split_once('{')?;
        let sample = || {
            let (labels, value) = rest.rsplit_once('}')?;
            Some((labels, value.split_whitespace().next()?.parse().ok().filter(|it: &f64| it.is_finite())?))
        };
        let of_topic: fn(&mut Glance, f64) = match name {
            "in_messages_total" => |it, value| it.messages_in.total = value as u64,
            "rate_in" => |it, value| it.messages_in.rate = value,
            "in_bytes_total" => |it, value| it.bytes_in.total = value as u64,
            "throughput_in" => |it, value| it.bytes_in.rate = value,
            "storage_size" => |it, value| it.stored_bytes = value as u64,
            "producers_count" => |it, value| it.producers = value as u64,
            "broker_publish_latency" => {
                self.is_from_broker = true;
                let (_, millis) = sample().filter(|(labels, _)| labels.contains(r#"quantile="0.99""#))?;
                self.receipt_seconds = Some(millis / 1000.0);
                return Some(());
            }
            _ => {
                let set = of_subscription(name)?;
                // With consumer-level metrics on, each consumer has an `out_messages_total` too.
                let (labels, value) = sample().filter(|(labels, _)| !labels.contains(",consumer_name=\""))?;
                let subscription = label(labels, ",subscription=\"").filter(|name| name != COMPACTION)?;
                set(self.glance(labels)?.subscriptions.entry(subscription).or_default(), value);
                return Some(());
            }
        };
        let (labels, value) = sample()?;
        of_topic(self.glance(labels)?, value);
        Some(())
    }

    fn glance(&mut self, labels: &str) -> Option<&mut Glance> {
        let topic = TopicName::parse(&label(labels, ",topic=\"")?).ok()?;
        let partition = label(labels, ",partition=\"").and_then(|index| index.parse().ok());
        Some(self.topics.entry(partition.map_or(topic.clone(), |index| topic.partition(index))).or_default())
    }
}

fn of_subscription(metric: &str) -> Option<fn(&mut SubscriptionGlance, f64)> {
    Some(match metric {
        "subscription_back_log" => |it, value| it.backlog = value as u64,
        "subscription_delayed" => |it, value| it.delayed = value as u64,
        "subscription_consumers_count" => |it, value| it.consumers = value as u64,
        "out_messages_total" => |it, value| it.dispatched.total = value as u64,
        "subscription_msg_rate_out" => |it, value| it.dispatched.rate = value,
        "subscription_last_mark_delete_advanced_timestamp" => |it, value| it.advanced_ms = value as i64,
        _ => return None,
    })
}

/// The value that follows `opening`, up to its closing quote.
fn label(labels: &str, opening: &str) -> Option<String> {
    let (mut rest, mut value) = (labels.split_once(opening)?.1.chars(), String::new());
    loop {
        match rest.next()? {
            '"' => return Some(value),
            '\\' => value.push(rest.next().map(|it| if it == 'n' { '\n' } else { it })?),
            other => value.push(other),
        }
    }
}

/// A broker's loaded topics with their clients, as they were up to a minute ago.
pub async fn bulk_stats(broker: &Admin) -> Result<Vec<(TopicName, TopicStats)>> {
    type Named<T> = HashMap<String, T>;
    let namespaces: Option<Named<Named<Named<Named<TopicStats>>>>> =
        broker.get("/admin/v2/broker-stats/topics").await?;
    let domains = namespaces.into_iter().flat_map(Named::into_values).flat_map(Named::into_values);
    let topics = domains.flat_map(Named::into_values).flatten();
    Ok(topics.filter_map(|(name, stats)| Some((name.parse().ok().filter(is_shown)?, stats))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_reach_their_topic_and_subscription() {
        let mut metrics = Metrics::default();
        let of = r#"cluster="c",namespace="t/n",topic="persistent://t/n/a",partition="2""#;
        for line in [
            format!("pulsar_in_messages_total{{{of}}} 1.2E1 1700000000000"),
            format!(r#"pulsar_out_messages_total{{{of},subscription="x\"}}y"}} 5"#),
            format!(r#"pulsar_out_messages_total{{{of},subscription="x\"}}y",consumer_name="c"}} 2"#),
            format!(r#"pulsar_subscription_back_log{{{of},subscription="__compaction"}} 9"#),
            r#"pulsar_storage_size{cluster="c"} 7"#.into(),
        ] {
            metrics.take(&line);
        }
        let glance = &metrics.topics[&TopicName::parse("t/n/a-partition-2").unwrap()];
        let subscriptions: Vec<_> =
            glance.subscriptions.iter().map(|(name, it)| (&**name, it.dispatched.total)).collect();
        assert_eq!((metrics.topics.len(), glance.messages_in.total, subscriptions), (1, 12, vec![("x\"}y", 5)]));
    }
}
