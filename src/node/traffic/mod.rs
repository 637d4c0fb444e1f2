//! Serves [`Traffic`] from this node.

mod store;

use std::sync::Arc;

use async_trait::async_trait;

use super::Node;
use super::plugins::Plugins;
use crate::control::traffic::{Books, EntryDetail, MessageId, Observers, Page, Query, Source, Target, Trace};
use crate::control::{Result, Traffic};

impl Node {
    fn traffic(&self) -> Source {
        Source { recorder: self.plugins.recorder.clone(), store: Arc::new(self.broker.clone()) }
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
        let Plugins { recorder, interceptors, processors, .. } = &self.plugins;
        let processors = processors.label().split_terminator(',').map(String::from).collect();
        Ok(Observers { recorder: recorder.status(), interceptors: interceptors.statuses(), processors })
    }
}
