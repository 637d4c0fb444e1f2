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
use crate::http::pulsar::topics::monitor::{Monitor, State};
use crate::http::pulsar::topics::watched::Detail;
use crate::schema::SchemaInfo;
use crate::wire::{Entry, MessageId, TopicName};

/// Each entry takes a request, so a search of one topic stops after this many, or this many bytes.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

/// A topic, or each of its partitions.
type Parts = Arc<Vec<(TopicName, Detail)>>;

pub struct ClusterStore {
    monitor: Arc<Monitor>,
    client: Client,
    runtime: Handle,
    details: Mutex<HashMap<TopicName, Result<Parts>>>,
    entries: Mutex<HashMap<TopicName, HashMap<MessageId, Option<Bytes>>>>,
}

impl ClusterStore {
    pub fn new(monitor: Arc<Monitor>, client: Client) -> Self {
        Self { monitor, client, runtime: Handle::current(), details: Mutex::default(), entries: Mutex::default() }
    }

    /// Why a topic that was asked for could not be read. To a search, it looked empty.
    pub fn failure(&self) -> Option<Error> {
        self.details.lock().values().find_map(|parts| parts.clone().err())
    }

    fn details(&self, topic: &TopicName) -> Result<Parts> {
        let read = || self.runtime.block_on(self.monitor.details(topic)).map(Arc::new);
        self.details.lock().entry(topic.clone()).or_insert_with(read).clone()
    }

    /// Reads those of `ids` that are not `known`, newest first. A partition gets only its share of the limits.
    async fn fetch(&self, topic: &TopicName, ids: Vec<MessageId>, known: &mut HashMap<MessageId, Option<Bytes>>) {
        let parts = self.monitor.loaded_parts(&topic.base()).await.unwrap_or_default();
        if !parts.contains(topic) {
            return;
        }
        let room = MAX_ENTRIES.div_ceil(parts.len()).saturating_sub(known.len());
        let wanted = ids.into_iter().rev().filter(|id| !known.contains_key(id)).take(room).collect();
        let mut bytes: usize = known.values().flatten().map(Bytes::len).sum();
        let mut replies = std::pin::pin!(entries::read_many(&self.monitor.admin, topic, wanted));
        while bytes < MAX_BYTES / parts.len()
            && let Some((id, entry)) = replies.next().await
        {
            bytes += entry.as_ref().map_or(0, Bytes::len);
            known.insert(id, entry.ok());
        }
    }

    /// Whether the polls have seen that this very topic has the ledger.
    async fn has_ledger(&self, topic: &TopicName, ledger: i64) -> bool {
        let look = |state: &State| {
            let internal = state.loaded.get(topic).and_then(|it| it.detail.as_ref()?.internal.as_ref());
            internal.is_some_and(|it| it.ledgers().any(|(own, _)| own == ledger))
        };
        self.monitor.look(look).await.unwrap_or(false)
    }
}

impl Log for ClusterStore {
    fn read(&self, topic: &TopicName, ledger: i64, ids: Range<i64>, visit: &mut dyn FnMut(i64, &[u8])) {
        let ids: Vec<_> = ids.map(|entry| MessageId::new(ledger, entry)).collect();
        let mut entries = self.entries.lock();
        let known = entries.entry(topic.clone()).or_default();
        if !ids.iter().all(|id| known.contains_key(id)) {
            self.runtime.block_on(self.fetch(topic, ids.clone(), known));
        }
        let found: Vec<_> = ids.iter().filter_map(|id| Some((id.entry, known.get(id)?.clone()?))).collect();
        drop(entries);
        found.iter().for_each(|(entry, bytes)| visit(*entry, bytes));
    }
}

impl Evidence for ClusterStore {
    fn extents(&self, topic: &TopicName) -> Vec<Extent> {
        let mut extents = Vec::new();
        for (topic, detail) in self.details(topic).unwrap_or_default().iter() {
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
        let (details, id) = (self.details(topic).unwrap_or_default(), id.whole_entry());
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
        // The traffic screen opens an entry every second, and the topic's stats would cost the broker more than that.
        if self.runtime.block_on(self.has_ledger(topic, id.ledger))
            && let Ok(bytes) = self.runtime.block_on(entries::read(&self.monitor.admin, topic, id))
        {
            return Ok((topic.clone(), bytes.into()));
        }
        self.details(topic)?;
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
