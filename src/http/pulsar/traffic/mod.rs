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
use crate::control::traffic::{Books, EntryDetail, MessageId, Observers, Page, Query, Source, Target, Trace};
use crate::control::{Error, ErrorKind, Result, Traffic};
use crate::events::Filter;

/// A trace is followed through this many functions.
const MAX_HOPS: usize = 8;

impl Pulsar {
    fn source(&self) -> Source {
        let store = Arc::new(ClusterStore::new(self.monitor.clone(), self.client.clone()));
        Source { recorder: self.feed.recorder.clone(), store }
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
        let source = self.source();
        let mut trace = source.trace(topic.clone(), target.clone()).await?;
        for _ in 0..MAX_HOPS {
            if !self.link_outputs(&trace).await {
                break;
            }
            trace = source.trace(topic.clone(), target.clone()).await?;
        }
        if !self.feed.is_on() {
            trace.notes.push("Without the interceptor, only the stored entry and the cursors are known.".into());
        }
        Ok(trace)
    }

    async fn books(&self, topic: Option<String>) -> Result<Vec<Books>> {
        self.source().books(topic).await
    }

    async fn observers(&self) -> Result<Observers> {
        // Each broker's status says why it does not answer.
        let _ = self.feed.catch_up().await;
        Ok(Observers { interceptors: self.feed.statuses(), ..self.source().observers().await? })
    }
}
