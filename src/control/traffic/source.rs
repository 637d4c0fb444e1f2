//! [`Traffic`] over any recorder and any store of messages.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Books, EntryDetail, Observers, Query, Traffic};
use crate::control::{Error, Result};
use crate::events::journey::{self, Evidence, Target, Trace};
use crate::events::{Filter, Page, Recorder};
use crate::schema::SchemaInfo;
use crate::wire::{MessageId, TopicName};

/// What a back end knows besides its events. Calls may block.
pub trait Store: Evidence + Send + Sync + 'static {
    /// The entry's bytes, with the partition that holds it, or why there are none.
    fn entry(&self, topic: &TopicName, id: MessageId) -> Result<(TopicName, Vec<u8>)>;

    fn schema(&self, topic: &TopicName, version: u64) -> Option<SchemaInfo>;

    fn books(&self, topic: Option<&TopicName>) -> Result<Vec<Books>>;
}

#[derive(Clone)]
pub struct Source {
    pub recorder: Recorder,
    pub store: Arc<dyn Store>,
}

impl Source {
    /// Scans and disk reads stay off the threads that carry the traffic.
    async fn aside<T: Send + 'static>(&self, work: impl FnOnce(Self) -> Result<T> + Send + 'static) -> Result<T> {
        let source = self.clone();
        tokio::task::spawn_blocking(move || work(source)).await.map_err(Error::failed)?
    }
}

fn topic_name(text: &str) -> Result<TopicName> {
    TopicName::parse(text).map_err(Error::invalid)
}

#[async_trait]
impl Traffic for Source {
    async fn events(&self, query: Query) -> Result<Page> {
        if !self.recorder.is_on() {
            return Err(Error::conflict("the recorder is off; raise eventRecorderCapacity in broker.conf and restart"));
        }
        self.aside(move |Self { recorder, store }| {
            let filter = Filter::parse(&query.filter).map_err(Error::invalid)?;
            let mut page = recorder.read(&filter, &query.position, query.limit, &*store);
            if !query.links {
                page.events.iter_mut().for_each(|event| event.links = None);
            }
            Ok(page)
        })
        .await
    }

    async fn entry(&self, topic: String, id: MessageId) -> Result<EntryDetail> {
        self.aside(move |Self { store, .. }| {
            let (topic, bytes) = store.entry(&topic_name(&topic)?, id.whole_entry())?;
            let detail = EntryDetail::open(topic.clone(), id, &bytes, |version| store.schema(&topic, version));
            match detail.map_err(|error| Error::failed(format!("cannot open entry {id}: {error}")))? {
                detail if detail.messages.is_empty() => Err(Error::not_found(format!("{topic} has no message {id}"))),
                detail => Ok(detail),
            }
        })
        .await
    }

    async fn trace(&self, topic: String, target: Target) -> Result<Trace> {
        self.aside(move |Self { recorder, store }| {
            journey::trace(&recorder, &*store, &topic_name(&topic)?, &target).map_err(Error::not_found)
        })
        .await
    }

    async fn books(&self, topic: Option<String>) -> Result<Vec<Books>> {
        self.aside(move |Self { store, .. }| store.books(topic.as_deref().map(topic_name).transpose()?.as_ref())).await
    }

    async fn observers(&self) -> Result<Observers> {
        Ok(Observers { recorder: self.recorder.status(), ..Observers::default() })
    }
}
