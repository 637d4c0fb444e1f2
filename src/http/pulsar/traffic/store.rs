//! What the admin API knows of messages, for one request. It reads only topics that are loaded.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::client::Client;
use crate::control::traffic::{Books, Store};
use crate::control::{Error, Result};
use crate::events::Log;
use crate::events::journey::{Evidence, Extent, Standing};
use crate::http::pulsar::entries;
use crate::http::pulsar::topics::monitor::{Detail, Monitor};
use crate::schema::SchemaInfo;
use crate::wire::{Entry, MessageId, TopicName};

/// Each entry takes a request, so a search stops after this many, or this many bytes.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

/// A topic, or each of its partitions.
type Parts = Arc<Vec<(TopicName, Detail)>>;

pub struct ClusterStore {
    monitor: Arc<Monitor>,
    client: Client,
    runtime: Handle,
    details: Mutex<HashMap<TopicName, Parts>>,
    /// Ledger ids are unique in a cluster.
    entries: Mutex<HashMap<MessageId, Option<Bytes>>>,
}

impl ClusterStore {
    pub fn new(monitor: Arc<Monitor>, client: Client) -> Self {
        Self { monitor, client, runtime: Handle::current(), details: Mutex::default(), entries: Mutex::default() }
    }

    fn details(&self, topic: &TopicName) -> Parts {
        let read = || Arc::new(self.runtime.block_on(self.monitor.details(topic)).unwrap_or_default());
        self.details.lock().entry(topic.clone()).or_insert_with(read).clone()
    }
}

impl Log for ClusterStore {
    fn read(&self, topic: &TopicName, ledger: i64, ids: Range<i64>, visit: &mut dyn FnMut(i64, &[u8])) {
        let ids = ids.map(|entry| MessageId::new(ledger, entry));
        let mut read = self.entries.lock();
        let wanted: Vec<_> = ids.clone().filter(|id| !read.contains_key(id)).take(MAX_ENTRIES - read.len()).collect();
        let mut bytes: usize = read.values().flatten().map(Bytes::len).sum();
        self.runtime.block_on(async {
            if wanted.is_empty() || !self.monitor.loaded_parts(topic).await.is_ok_and(|parts| parts.contains(topic)) {
                return;
            }
            let mut replies = std::pin::pin!(entries::read_many(&self.monitor.admin, topic, wanted));
            while let Some((id, entry)) = replies.next().await.filter(|_| bytes < MAX_BYTES) {
                bytes += entry.as_ref().map_or(0, Bytes::len);
                read.insert(id, entry.ok());
            }
        });
        let found: Vec<_> = ids.filter_map(|id| Some((id.entry, read.get(&id)?.clone()?))).collect();
        drop(read);
        found.iter().for_each(|(entry, bytes)| visit(*entry, bytes));
    }
}

impl Evidence for ClusterStore {
    fn extents(&self, topic: &TopicName) -> Vec<Extent> {
        let mut extents = Vec::new();
        for (topic, detail) in self.details(topic).iter() {
            let ledgers = detail.internal.iter().flat_map(|internal| internal.ledgers());
            extents.extend(ledgers.map(|(ledger, entries)| Extent {
                topic: topic.clone(),
                ledger,
                entries: 0..entries,
            }));
        }
        // A search has a limit, and the newest messages are the likeliest to be meant.
        extents.sort_by_key(|extent| std::cmp::Reverse(extent.ledger));
        extents
    }

    /// By the producer's clock: Pulsar keeps no time of its own unless it is configured to.
    fn stored_us(&self, topic: &TopicName, id: MessageId) -> Option<u64> {
        let mut time = None;
        self.read(topic, id.ledger, id.entry..id.entry.saturating_add(1), &mut |_, bytes| {
            time = Entry::parse(bytes)
                .and_then(|entry| entry.summary())
                .ok()
                .map(|it| it.publish_time.saturating_mul(1000));
        });
        time
    }

    fn standings(&self, topic: &TopicName, id: MessageId) -> Vec<(String, Standing)> {
        let (details, id) = (self.details(topic), id.whole_entry());
        let Some((_, Detail { stats, internal: Some(internal), .. })) = details.first() else { return Vec::new() };
        let durable = stats.subscriptions.iter().filter(|(_, it)| it.is_durable != Some(false));
        let standings = durable.filter_map(|(name, subscription)| {
            let cursor = internal.cursor(name)?;
            let standing = match &subscription.consumers[..] {
                _ if cursor.has_acked(id) => Standing::Done,
                consumers if consumers.is_empty() || id >= cursor.read_position => Standing::Waiting,
                [only] => Standing::Delivered { consumer: only.name.clone() },
                _ => Standing::Delivered {
                    consumer: subscription.active_consumer_name.clone().unwrap_or("one of its consumers".into()),
                },
            };
            Some((name.clone(), standing))
        });
        standings.collect()
    }
}

impl Store for ClusterStore {
    fn entry(&self, topic: &TopicName, id: MessageId) -> Result<(TopicName, Vec<u8>)> {
        let extent =
            self.extents(topic).into_iter().find(|it| it.ledger == id.ledger && it.entries.contains(&id.entry));
        let Extent { topic, .. } =
            extent.ok_or_else(|| Error::not_found(format!("{topic} does not store message {id}")))?;
        let bytes = self.runtime.block_on(entries::read(&self.monitor.admin, &topic, id))?;
        Ok((topic, bytes.into()))
    }

    fn schema(&self, topic: &TopicName, version: u64) -> Option<SchemaInfo> {
        let schema = self.runtime.block_on(self.client.schema(topic.as_str(), Some(&version.to_be_bytes())));
        SchemaInfo::try_from(&schema.ok()??).ok()
    }

    fn books(&self, _: Option<&TopicName>) -> Result<Vec<Books>> {
        Err(Error::unsupported("Pulsar does not count a subscription's acked and skipped messages, so it has no books"))
    }
}
