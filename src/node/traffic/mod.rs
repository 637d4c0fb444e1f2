//! Serves [`Traffic`] from this node.

use std::sync::Arc;

use async_trait::async_trait;

use super::Node;
use crate::control::traffic::{Books, EntryDetail, MessageId, Observers, Page, Query, Source, Target, Trace};
use crate::control::{Result, Traffic};
use crate::events::{NoLog, Recorder};

impl Node {
    fn traffic(&self) -> Source {
        Source { recorder: Recorder::off(), store: Arc::new(NoLog) }
    }
}

#[async_trait]
impl Traffic for Node {
    async fn events(&self, query: Query) -> Result<Page> {
        self.traffic().events(query).await
    }

    async fn entry(&self, topic: String, id: MessageId) -> Result<EntryDetail> {
        self.traffic().entry(topic, id).await
    }

    async fn trace(&self, topic: String, target: Target) -> Result<Trace> {
        self.traffic().trace(topic, target).await
    }

    async fn books(&self, topic: Option<String>) -> Result<Vec<Books>> {
        self.traffic().books(topic).await
    }

    async fn observers(&self) -> Result<Observers> {
        self.traffic().observers().await
    }
}
