//! Requests about a subscription's cursor: seek, last ids, unsubscribe.

use std::sync::Arc;

use super::Consumer;
use super::intake::Start;
use super::link::last_ids;
use crate::client::connection::Connection;
use crate::client::session::{for_each_topic, until};
use crate::client::{Error, Result};
use crate::wire::{Command, MessageId, TopicName, proto};

impl Consumer {
    /// Makes the message with this id the next to be delivered, for every consumer of the subscription.
    /// Pending acks are sent first, and acks of messages received before the seek are then ignored.
    ///
    /// With several topics or partitions, `id` must be [`MessageId::EARLIEST`] or [`MessageId::LATEST`].
    pub async fn seek(&self, id: MessageId) -> Result<()> {
        self.check_names_one_place(id)?;
        let seek = proto::Seek { message_id: Some(id.whole_entry().into()), ..Default::default() };
        self.seek_all(seek, (id != MessageId::LATEST).then_some(Start { id, inclusive: true })).await
    }

    /// Seeks to the first message published at or after a time, in milliseconds since the Unix epoch.
    pub async fn seek_time(&self, publish_time: u64) -> Result<()> {
        self.seek_all(proto::Seek { message_publish_time: Some(publish_time), ..Default::default() }, None).await
    }

    /// The id of the last message of `topic`, which is one of [`Self::topics`]; `None` if it has none.
    pub async fn last_message_id(&self, topic: &str) -> Result<Option<MessageId>> {
        Ok(Some(self.last_ids(self.source_of(topic)?).await?.0).filter(|id| id.entry >= 0))
    }

    /// The entry just before the subscription's first unacknowledged one on `topic`, if the broker tells.
    pub async fn mark_delete_position(&self, topic: &str) -> Result<Option<MessageId>> {
        Ok(self.last_ids(self.source_of(topic)?).await?.1)
    }

    /// Deletes the subscription, of which this must be the only consumer, and closes the consumer.
    pub async fn unsubscribe(&self) -> Result<()> {
        self.flush_acks().await?;
        let unsubscribe = |consumer_id| async move {
            let command =
                |request_id| Command::Unsubscribe(proto::Unsubscribe { consumer_id, request_id, force: None });
            self.attached(consumer_id).await?.request(command).await
        };
        let all = for_each_topic(self.source_ids()?.into_iter().map(unsubscribe).collect());
        self.shared.tasks.cluster.in_time(all).await?;
        self.close().await
    }

    /// For a reader: whether any message is waiting, here or at the broker.
    pub(in crate::client) async fn has_message_available(&self) -> Result<bool> {
        let shared = &self.shared;
        if !shared.state.lock().inbox.messages.is_empty() {
            return Ok(true);
        }
        let ask = |id| async move { Ok((id, self.last_ids(id).await?)) };
        let mut ends = for_each_topic(self.source_ids()?.into_iter().map(ask).collect()).await?;
        ends.retain(|(_, (last, mark_delete))| last.entry >= 0 && *mark_delete < Some(last.whole_entry()));
        // What is left may all be skipped on arrival, so only its arrival gives the answer.
        let answer = until(&shared.arrived, || {
            let state = shared.state.lock();
            if let Some(error) = &state.ended {
                return Some(Err(error.clone()));
            }
            let has_read = |id, last: &MessageId| {
                state.sources.get(id).is_none_or(|source| source.start.is_some_and(|start| start.skips(*last)))
            };
            let is_waiting = !state.inbox.messages.is_empty();
            (is_waiting || ends.iter().all(|(id, (last, _))| has_read(id, last))).then_some(Ok(is_waiting))
        });
        shared.tasks.cluster.in_time(answer).await
    }

    pub(in crate::client) fn check_names_one_place(&self, id: MessageId) -> Result<()> {
        if id == MessageId::EARLIEST || id == MessageId::LATEST || self.source_ids()?.len() == 1 {
            return Ok(());
        }
        Err(Error::invalid("a message id names a place in one topic; use a time, or read a single partition"))
    }

    async fn seek_all(&self, seek: proto::Seek, start: Option<Start>) -> Result<()> {
        let (cluster, seek) = (&self.shared.tasks.cluster, &seek);
        let one = |id| cluster.persist(move || self.seek_one(id, seek, start));
        for_each_topic(self.source_ids()?.into_iter().map(one).collect()).await.map(drop)
    }

    async fn seek_one(&self, consumer_id: u64, seek: &proto::Seek, start: Option<Start>) -> Result<()> {
        let shared = &self.shared;
        self.attached(consumer_id).await?;
        let gate = shared.with_source(consumer_id, |source, _| Arc::clone(&source.gate)).ok_or(Error::Closed)?;
        let _no_attach = gate.lock().await;
        let connection = shared.with_source(consumer_id, |source, _| {
            source.flush();
            source.connection.clone()
        });
        let connection = connection.flatten().ok_or_else(|| Error::Disconnected("the topic's broker".into()))?;
        connection.request(|request_id| Command::Seek(proto::Seek { consumer_id, request_id, ..seek.clone() })).await?;
        shared.with_source(consumer_id, |source, inbox| source.sought(start, inbox));
        shared.changed.notify_waiters();
        Ok(())
    }

    async fn last_ids(&self, id: u64) -> Result<(MessageId, Option<MessageId>)> {
        self.shared.tasks.cluster.persist(|| async { last_ids(&*self.attached(id).await?, id).await }).await
    }

    async fn attached(&self, id: u64) -> Result<Arc<Connection>> {
        until(&self.shared.changed, || {
            let state = self.shared.state.lock();
            match (&state.ended, state.sources.get(&id)) {
                (None, Some(source)) => source.connection.clone().map(Ok),
                (ended, _) => Some(Err(ended.clone().unwrap_or(Error::Closed))),
            }
        })
        .await
    }

    fn source_ids(&self) -> Result<Vec<u64>> {
        let state = self.shared.state.lock();
        state.ended.clone().map_or_else(|| Ok(state.sources.keys().copied().collect()), Err)
    }

    fn source_of(&self, topic: &str) -> Result<u64> {
        let topic = TopicName::parse(topic)?;
        let found =
            self.shared.state.lock().sources.values().find(|source| source.topic == topic).map(|source| source.id);
        found.ok_or_else(|| Error::invalid(format!("{topic} is not one of the consumer's topics or partitions")))
    }
}
