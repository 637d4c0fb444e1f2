//! Watches the broker, so that rates and stalls are known before anyone asks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::snapshot::{add_topic, connection, p99};
use crate::broker::{Broker, BrokerStats};
use crate::control::cluster::{Disk, Producer, Snapshot, Subscription, SubscriptionType, Tracker};
use crate::control::{Error, Result};
use crate::wire::proto::MessageMetadata;
use crate::wire::{Entry, TopicName};

pub const INTERVAL: Duration = Duration::from_secs(1);
/// A snapshot serves for this many times as long as it took, so that thousands of topics cost a fixed share of a core.
const REST: u32 = 300;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// The most entries that are read for one snapshot, to explain findings.
const LOOKUPS: usize = 8;
/// A producer's entry is looked for among this many of its topic's newest.
const RECENT_ENTRIES: u64 = 64;

#[derive(Default)]
pub struct Monitor(Arc<Mutex<Watch>>);

#[derive(Default)]
struct Watch {
    tracker: Tracker,
    /// The broker's figures at the last sample.
    sampled: BrokerStats,
    fresh_until: Option<Instant>,
}

impl Monitor {
    /// Looks at a recent snapshot, off the threads that serve requests.
    pub async fn look<T: Send + 'static>(
        &self,
        broker: &Broker,
        look: impl FnOnce(&Snapshot, &Tracker) -> T + Send + 'static,
    ) -> Result<T> {
        let (watch, broker) = (self.0.clone(), broker.clone());
        let looking = tokio::task::spawn_blocking(move || {
            let mut watch = watch.lock();
            if watch.fresh_until.is_none_or(|until| until <= Instant::now()) {
                watch.take_snapshot(&broker);
            }
            look(watch.tracker.latest().expect("a snapshot has been taken"), &watch.tracker)
        });
        looking.await.map_err(Error::failed)
    }

    /// Makes the next look take a new snapshot.
    pub async fn expire(&self) {
        let watch = self.0.clone();
        let _ = tokio::task::spawn_blocking(move || watch.lock().fresh_until = None).await;
    }
}

impl Watch {
    fn take_snapshot(&mut self, broker: &Broker) {
        let started = thread_time();
        let (stats, connections) = {
            let state = broker.lock();
            (state.broker_stats(), state.connection_stats())
        };
        let mut snapshot = Snapshot {
            time: Timestamp::now(),
            connections: connections.iter().map(connection).collect(),
            disk: Some(Disk {
                used: stats.disk_used_bytes,
                free: stats.disk_free_bytes,
                full: stats.disk_full,
                seconds_to_full: None,
            }),
            sync_seconds: p99(&stats.syncs, &self.sampled.syncs),
            receipt_seconds: p99(&stats.receipts, &self.sampled.receipts),
            ..Snapshot::default()
        };
        broker.all_topic_stats().iter().for_each(|topic| add_topic(&mut snapshot, topic));
        if self.tracker.is_due(snapshot.time) {
            self.sampled = stats;
        }
        let Snapshot { time, subscriptions, producers, .. } = self.tracker.observe(snapshot);
        let is_held = |it: &&mut Subscription| {
            let unknown = it.oldest.as_ref().is_some_and(|oldest| oldest.key.is_none());
            unknown
                && it.kind == Some(SubscriptionType::KeyShared)
                && it.stalled_since.is_some_and(|since| since < *time)
        };
        subscriptions.iter_mut().filter(is_held).take(LOOKUPS).for_each(|it| find_held_key(broker, it));
        let suspects = producers.iter_mut().filter(|it| it.batching.is_none() && it.sends_singly());
        suspects.take(LOOKUPS).for_each(|producer| producer.batching = is_batching(broker, producer));
        self.fresh_until = Some(Instant::now() + ((thread_time() - started) * REST).min(LONGEST_REST));
    }
}

/// Unlike the clock on the wall, this does not run while a busy machine keeps the thread waiting.
fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn find_held_key(broker: &Broker, Subscription { topic, oldest, .. }: &mut Subscription) {
    let Some(oldest) = oldest else { return };
    let stored = broker.lock().read_entry(topic, oldest.id).ok();
    let summary = stored.as_ref().and_then(|it| Entry::parse(&it.bytes).and_then(|entry| entry.summary()).ok());
    oldest.key = summary.map(|summary| String::from_utf8_lossy(&summary.sticky_key()).into());
}

fn is_batching(broker: &Broker, producer: &Producer) -> Option<bool> {
    let own = recent_metadata(broker, &producer.topic)?.find(|metadata| metadata.producer_name == producer.name)?;
    Some(own.num_messages_in_batch.is_some())
}

fn recent_metadata(broker: &Broker, topic: &TopicName) -> Option<impl Iterator<Item = MessageMetadata> + use<>> {
    let mut state = broker.lock();
    let (_, stored) = state.stored_range(topic).ok()?;
    let entries = state.read_entries(topic, stored.end.saturating_sub(RECENT_ENTRIES)..stored.end).ok()?;
    Some(entries.into_iter().filter_map(|stored| Entry::parse(&stored.bytes).and_then(|entry| entry.metadata()).ok()))
}
