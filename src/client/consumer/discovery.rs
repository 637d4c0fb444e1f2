//! Subscribes to a consumer's topics, and later to new partitions and new matches of its pattern.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio::time;

use super::intake::Start;
use super::link::Link;
use super::permits::Share;
use super::source::Source;
use super::topics::TopicsPattern;
use super::{InitialPosition, Shared, dead_letter};
use crate::client::connection::endpoint_id;
use crate::client::session::for_each_topic;
use crate::client::{Error, Result};
use crate::wire::{MessageId, ServerError, TopicName};

pub struct Discovery {
    shared: Arc<Shared>,
    /// The named topics that may have partitions.
    topics: Vec<TopicName>,
    pattern: Option<TopicsPattern>,
}

impl Discovery {
    /// Subscribes to all there is now, and goes on looking if there can be more.
    pub async fn start(shared: &Arc<Shared>) -> Result<()> {
        let config = &shared.config;
        let mut discovery = Self {
            shared: Arc::clone(shared),
            topics: config.topics.iter().map(|topic| TopicName::parse(topic)).collect::<Result<_, _>>()?,
            pattern: config.topics_pattern.as_deref().map(TopicsPattern::parse).transpose()?,
        };
        let found = discovery.find().await?;
        discovery.topics.retain(|topic| !found.contains_key(topic));
        discovery.subscribe(found, config.initial_position).await?;
        if discovery.pattern.is_some() || !discovery.topics.is_empty() {
            shared.tasks.spawn(discovery.keep_looking());
        }
        Ok(())
    }

    async fn keep_looking(self) {
        loop {
            time::sleep(self.shared.config.discovery_interval).await;
            // All in a new topic was published after the consumer began, so none of it may be skipped.
            let round = async { self.subscribe(self.find().await?, InitialPosition::Earliest).await };
            if let Err(error) = round.await {
                tracing::warn!(subscription = self.shared.config.subscription, %error, "looking for new topics");
            }
        }
    }

    /// Every topic and partition to read, and whether only the pattern asks for it.
    async fn find(&self) -> Result<BTreeMap<TopicName, bool>> {
        let cluster = &self.shared.tasks.cluster;
        let mut found = BTreeMap::new();
        if let Some(pattern) = &self.pattern {
            let wanted = |topic: &TopicName| pattern.matches(topic) && !dead_letter::is_own(&self.shared.config, topic);
            let listed = cluster.topics(&pattern.namespace, pattern.persistent).await?;
            found.extend(listed.into_iter().filter(wanted).map(|topic| (topic, true)));
        }
        let named = for_each_topic(self.topics.iter().map(|topic| self.expand(topic)).collect()).await?;
        found.extend(named.into_iter().flatten().map(|topic| (topic, false)));
        Ok(found)
    }

    async fn expand(&self, topic: &TopicName) -> Result<Vec<TopicName>> {
        let cluster = &self.shared.tasks.cluster;
        if !self.shared.config.existing_only {
            return cluster.expand(topic).await;
        }
        // Asking for the number of partitions can create the topic. Listing its namespace cannot.
        let mut parts = cluster.topics(topic.namespace(), topic.is_persistent()).await?;
        parts.retain(|part| part == topic || part.base() == *topic);
        if parts.is_empty() {
            return Err(Error::refused(ServerError::TopicNotFound, &format!("{topic} does not exist")));
        }
        Ok(parts)
    }

    /// Tries each topic that is new, whatever becomes of the others.
    async fn subscribe(&self, found: BTreeMap<TopicName, bool>, position: InitialPosition) -> Result<()> {
        let config = &self.shared.config;
        let known: HashSet<_> = self.shared.state.lock().sources.values().map(|source| source.topic.clone()).collect();
        let new: Vec<_> = found.into_iter().filter(|(topic, _)| !known.contains(topic)).collect();
        let share = config.share_among(known.len() + new.len());
        let add = |(topic, by_pattern)| async move { Ok(self.add(topic, by_pattern, position, share).await) };
        for_each_topic(new.into_iter().map(add).collect()).await?.into_iter().collect()
    }

    async fn add(
        &self,
        topic: TopicName,
        by_pattern: bool,
        initial_position: InitialPosition,
        share: Share,
    ) -> Result<()> {
        let (shared, id) = (&self.shared, endpoint_id());
        let mut source = Source::new(id, topic.clone(), &shared.config, share);
        // A non-persistent topic's messages all have one id, and so no place to start from.
        if let Some(start) = shared.reader_start.filter(|_| topic.is_persistent()) {
            let start =
                if initial_position == InitialPosition::Earliest { Start::after(MessageId::EARLIEST) } else { start };
            (source.is_reader, source.start) = (true, Some(start).filter(|start| start.id != MessageId::LATEST));
        }
        shared.state.lock().sources.insert(id, source);
        let link = Link { shared: Arc::clone(shared), id, topic, initial_position, by_pattern };
        shared.tasks.open(Arc::new(link)).await.or_else(|error| {
            shared.remove_source(id);
            if by_pattern && error.code() == Some(ServerError::TopicNotFound) { Ok(()) } else { Err(error) }
        })
    }
}
