//! Serves [`Cluster`] from this node.

mod monitor;
mod snapshot;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::monitor::Monitor;
use super::Node;
use crate::broker::{self, State, Target};
use crate::client::{Client, Outgoing};
use crate::control::cluster::{
    Code, Connection, CursorMove, Finding, Overview, Producer, Snapshot, Subscription, Summary, Tenants, Topic,
    Tracker, diagnose,
};
use crate::control::{Changes, Cluster, Error, Functions, Result, Traffic};
use crate::events::interceptor::Removal;
use crate::wire::{MessageId, TopicName};

/// Called once, when the node has started.
pub(super) fn start(node: &Arc<Node>) {
    let watched = node.clone();
    node.spawn(async move {
        loop {
            if let Err(error) = watched.look(|_| ()).await {
                tracing::error!("cannot take the broker's stats: {error}");
            }
            tokio::time::sleep(monitor::INTERVAL).await;
        }
    });
}

impl Node {
    async fn look<T: Send + 'static>(&self, look: impl FnOnce(&Snapshot) -> T + Send + 'static) -> Result<T> {
        self.monitor.look(&self.broker, |snapshot, _| look(snapshot)).await
    }

    /// Reads the broker as it is now, off the threads that serve requests.
    async fn read<T: Send + 'static>(&self, read: impl FnOnce(&State) -> T + Send + 'static) -> Result<T> {
        let broker = self.broker.clone();
        tokio::task::spawn_blocking(move || read(&broker.lock())).await.map_err(Error::failed)
    }

    async fn diagnosed<T: Send + 'static>(
        &self,
        report: impl FnOnce(&Tracker, Vec<Finding>) -> T + Send + 'static,
    ) -> Result<T> {
        let (functions, defaults, observers) = tokio::try_join!(self.functions(), self.defaults(), self.observers())?;
        // A rollout saves the defaults when it ends, so until then its functions differ from them by design.
        let is_rolling_out = self.rollout(None).await?.is_some_and(|rollout| !rollout.state.has_ended());
        let look = move |_: &Snapshot, tracker: &Tracker| {
            let mut findings = diagnose(tracker, &functions, &defaults.settings, &observers.interceptors);
            findings.retain(|finding| !(is_rolling_out && finding.code == Code::FunctionBehind));
            report(tracker, findings)
        };
        self.monitor.look(&self.broker, look).await
    }

    async fn administer<T>(&self, change: impl FnOnce(&mut State) -> broker::Result<T>) -> Result<()> {
        self.broker.change(change).await.map_err(|error| match error.kind {
            broker::ErrorKind::NotFound => Error::not_found(error),
            broker::ErrorKind::Storage => Error::failed(error),
            _ => Error::conflict(error),
        })?;
        self.monitor.expire().await;
        Ok(())
    }
}

#[async_trait]
impl Cluster for Node {
    async fn summary(&self) -> Result<Summary> {
        self.diagnosed(|tracker, findings| tracker.summary(&findings)).await
    }

    async fn overview(&self) -> Result<Overview> {
        let service_url = self.address.service_url.clone();
        self.diagnosed(|tracker, findings| tracker.overview(service_url, findings)).await
    }

    async fn findings(&self) -> Result<Vec<Finding>> {
        self.monitor.expire().await;
        self.diagnosed(|_, findings| findings).await
    }

    async fn tenants(&self) -> Result<Tenants> {
        self.read(|state| {
            let with_namespaces = |tenant: String| (tenant.clone(), state.namespaces_of(&tenant).unwrap_or_default());
            state.tenants().into_iter().map(with_namespaces).collect()
        })
        .await
    }

    async fn topics(&self) -> Result<Vec<Topic>> {
        self.look(|snapshot| snapshot.topics.clone()).await
    }

    async fn subscriptions(&self, topic: Option<TopicName>) -> Result<Vec<Subscription>> {
        self.look(move |snapshot| snapshot.subscriptions_of(topic.as_ref())).await
    }

    async fn producers(&self) -> Result<Vec<Producer>> {
        self.look(|snapshot| snapshot.producers.clone()).await
    }

    /// Never from a snapshot, because quitting an embedded console goes by this.
    async fn connections(&self) -> Result<Vec<Connection>> {
        Ok(self.read(State::connection_stats).await?.iter().map(snapshot::connection).collect())
    }

    async fn publish(&self, topic: TopicName, key: Option<String>, payload: String) -> Result<MessageId> {
        let broker = self.broker.clone();
        let connect = move |_| std::future::ready(Ok(broker.connect_in_memory()));
        let sending = async {
            let client = Client::builder(&self.address.service_url).connector(connect).build()?;
            let producer = client.producer(topic.as_str()).batching(None).create().await?;
            let sent = producer.send(Outgoing { key: key.as_deref(), ..Outgoing::new(payload.as_bytes()) }).await;
            producer.close().await?;
            sent
        };
        let id = sending.await.map_err(Error::failed)?;
        self.monitor.expire().await;
        Ok(id)
    }

    async fn move_cursor(&self, topic: TopicName, name: String, to: CursorMove) -> Result<()> {
        self.administer(|state| match to {
            CursorMove::Skip(entries) => state.skip(&topic, &name, entries).map(drop),
            CursorMove::Clear => {
                state.remove_before(&topic, &name, Target::At(MessageId::LATEST), Removal::Skipped).map(drop)
            }
            CursorMove::ToMessage(id) => state.reset_cursor(&topic, &name, Target::At(id)),
            CursorMove::ToTime(time) => {
                state.reset_cursor(&topic, &name, Target::Time(time.as_millisecond().max(0) as u64))
            }
        })
        .await
    }

    /// Here every topic is always loaded.
    async fn load_topic(&self, _topic: TopicName) -> Result<()> {
        Ok(())
    }

    async fn unload_topic(&self, topic: TopicName) -> Result<()> {
        self.administer(|state| state.unload(&topic)).await
    }

    async fn delete_topic(&self, topic: TopicName) -> Result<()> {
        self.administer(|state| state.delete_topic(&topic, true)).await
    }

    async fn delete_subscription(&self, topic: TopicName, subscription: String) -> Result<()> {
        self.administer(|state| state.delete_subscription(&topic, &subscription, true)).await
    }
}
