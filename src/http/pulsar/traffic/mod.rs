//! Serves [`Traffic`] from the brokers' interceptors and the admin API.

mod feed;
mod links;
mod store;
mod stream;
mod tail;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::feed::Feed;
use self::store::ClusterStore;
use super::Pulsar;
use crate::control::cluster::figures::counted;
use crate::control::traffic::{Books, EntryDetail, MessageId, Observers, Page, Query, Source, Target, Trace};
use crate::control::{Error, ErrorKind, Result, Traffic};
use crate::events::Filter;

/// A trace is followed through this many functions.
const MAX_HOPS: usize = 8;

impl Pulsar {
    fn store(&self) -> Arc<ClusterStore> {
        Arc::new(ClusterStore::new(self.monitor.clone(), self.client.clone()))
    }

    fn source(&self) -> Source {
        Source { recorder: self.feed.recorder.clone(), store: self.store() }
    }

    /// Fails if the topic is there but not loaded. Events outlive their topic, so one that is gone passes.
    async fn check_readable(&self, topic: &str) -> Result<()> {
        match self.require_loaded(&topic.parse().map_err(Error::invalid)?).await {
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Traffic for Pulsar {
    async fn events(&self, query: Query) -> Result<Page> {
        self.feed.follow(&Filter::parse(&query.filter).map_err(Error::invalid)?).await?;
        self.source().events(query).await
    }

    async fn entry(&self, topic: String, id: MessageId) -> Result<EntryDetail> {
        self.check_readable(&topic).await?;
        self.source().entry(topic, id).await
    }

    async fn trace(&self, topic: String, target: Target) -> Result<Trace> {
        self.check_readable(&topic).await?;
        self.feed.catch_up().await?;
        let unloaded = self.monitor.unloaded_parts(&topic.parse().map_err(Error::invalid)?).await? as u64;
        let left_out = (unloaded > 0).then(|| format!("Not loaded, so left out: {}.", counted(unloaded, "partition")));
        let store = self.store();
        let source = Source { store: store.clone(), ..self.source() };
        let first = source.trace(topic.clone(), target.clone()).await;
        let mut trace = first.map_err(|error| match (store.failure(), &left_out) {
            (Some(failure), _) => failure,
            (None, Some(left_out)) => Error::new(error.kind, format!("{error} {left_out}")),
            (None, None) => error,
        })?;
        for _ in 0..MAX_HOPS {
            if !self.link_outputs(&trace).await {
                break;
            }
            trace = source.trace(topic.clone(), target.clone()).await?;
        }
        trace.notes.extend(left_out);
        trace.notes.extend(store.failure().map(|error| format!("A topic could not be read: {error}")));
        if !self.feed.is_on() {
            trace.notes.push("Without the interceptor, only the stored entry and the cursors are known.".into());
        }
        Ok(trace)
    }

    async fn books(&self, topic: Option<String>) -> Result<Vec<Books>> {
        self.source().books(topic).await
    }

    async fn observers(&self) -> Result<Observers> {
        self.feed.check().await;
        Ok(Observers { interceptors: self.feed.statuses(), ..self.source().observers().await? })
    }
}
