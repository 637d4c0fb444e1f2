//! Serves [`Cluster`] from the admin API.

mod findings;
mod glance;
pub mod monitor;
mod snapshot;
pub mod stats;
pub mod watched;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use self::monitor::{ROUND, State};
use self::watched::Detail;
use super::Pulsar;
use super::admin::{topic_path, twice};
use crate::client::Outgoing;
use crate::control::cluster::figures::counted;
use crate::control::cluster::{
    Connection, CursorMove, Finding, Overview, Producer, Snapshot, Subscription, Summary, Tenants, Topic, diagnose,
};
use crate::control::{Cluster, Error, Result};
use crate::wire::{MessageId, TopicName};

impl Pulsar {
    async fn snapshot<T: Default>(&self, look: impl FnOnce(&Snapshot) -> T) -> Result<T> {
        self.monitor.look(|state| state.tracker.latest().map(look).unwrap_or_default()).await
    }

    /// `report` gets the findings, and why functions are left out of them if they are.
    async fn diagnosed<T>(&self, report: impl FnOnce(&State, Vec<Finding>, Option<Error>) -> T) -> Result<T> {
        let (functions, _) = tokio::join!(self.registry.all(), self.monitor.look(|_| ()));
        let (defaults, interceptors) = (self.desk.defaults(), self.feed.statuses());
        let diagnose = |state: &State| {
            let all = functions.as_deref().map_or(&[][..], Vec::as_slice);
            let views: Vec<_> = all.iter().map(|it| it.view.clone()).collect();
            let mut findings = diagnose(&state.tracker, &views, &defaults, &interceptors);
            findings::add(&mut findings, state, &views);
            findings.extend(all.iter().filter_map(|function| function.drift_finding()));
            Finding::sort(&mut findings);
            report(state, findings, functions.as_ref().err().cloned())
        };
        self.monitor.look(diagnose).await
    }

    /// Fails unless a broker has the topic, or a partition of it, loaded.
    pub(super) async fn require_loaded(&self, topic: &TopicName) -> Result<Vec<TopicName>> {
        let mut parts = self.monitor.loaded_parts(topic).await?;
        if parts.is_empty() {
            self.monitor.expire(false).await;
            parts = self.monitor.loaded_parts(topic).await?;
        }
        if !parts.is_empty() {
            return Ok(parts);
        }
        let is_listed = self.monitor.census().await?.topics.iter().any(|it| it == topic || it.base() == *topic);
        Err(match is_listed {
            true => Error::conflict(format!(
                "no broker has {topic} loaded, and Pulsar may delete an idle topic once it is; to load it, open it on \
                 the console's topics screen"
            )),
            false => {
                Error::not_found(format!("there is no topic {topic}, and Parkes creates none on a Pulsar cluster"))
            }
        })
    }

    async fn order(&self, topic: &TopicName, method: Method, suffix: &str) -> Result<()> {
        self.monitor.change(topic, self.monitor.admin.order(method, &format!("{}{suffix}", topic_path(topic)))).await
    }
}

#[async_trait]
impl Cluster for Pulsar {
    async fn summary(&self) -> Result<Summary> {
        self.diagnosed(|state, findings, _| state.tracker.summary(&findings)).await
    }

    async fn overview(&self) -> Result<Overview> {
        self.diagnosed(|state, findings, no_functions| {
            let mut overview = state.tracker.overview(self.service_url.clone(), findings);
            let unloaded = overview.topics.saturating_sub(state.loaded.len() as u64);
            overview.notes.clone_from(&state.notes);
            overview.notes.extend(no_functions.map(|error| format!("Functions are not known: {error}")));
            overview
                .notes
                .extend((unloaded > 0).then(|| format!("Not loaded, so not counted: {}.", counted(unloaded, "topic"))));
            overview.notes.push("Pulsar counts backlogs in entries, and does not tell its disk use here.".into());
            overview
        })
        .await
    }

    async fn findings(&self) -> Result<Vec<Finding>> {
        // Whether anything moves shows only in a second look.
        self.monitor.expire(true).await;
        self.monitor.look(|_| ()).await?;
        tokio::time::sleep(ROUND).await;
        tokio::join!(self.monitor.expire(true), self.registry.expire(), self.feed.check());
        self.diagnosed(|_, findings, _| findings).await
    }

    async fn tenants(&self) -> Result<Tenants> {
        let census = self.monitor.census().await?;
        let mut tenants: Tenants = census.tenants.iter().map(|tenant| (tenant.clone(), Vec::new())).collect();
        for namespace in &census.namespaces {
            let (tenant, _) = namespace.split_once('/').unwrap_or_default();
            tenants.entry(tenant.to_owned()).or_default().push(namespace.clone());
        }
        Ok(tenants)
    }

    async fn topics(&self) -> Result<Vec<Topic>> {
        self.snapshot(|snapshot| snapshot.topics.clone()).await
    }

    async fn subscriptions(&self, topic: Option<TopicName>) -> Result<Vec<Subscription>> {
        topic.iter().for_each(|topic| self.monitor.focus(topic));
        self.snapshot(|snapshot| snapshot.subscriptions_of(topic.as_ref())).await
    }

    async fn producers(&self) -> Result<Vec<Producer>> {
        self.snapshot(|snapshot| snapshot.producers.clone()).await
    }

    async fn connections(&self) -> Result<Vec<Connection>> {
        self.snapshot(|snapshot| snapshot.connections.clone()).await
    }

    async fn publish(&self, topic: TopicName, key: Option<String>, payload: String) -> Result<MessageId> {
        self.require_loaded(&topic).await?;
        let sending = async {
            let producer = self.client.producer(topic.as_str()).batching(None).create().await?;
            let sent = producer.send(Outgoing { key: key.as_deref(), ..Outgoing::new(payload.as_bytes()) }).await;
            producer.close().await?;
            sent
        };
        let id = sending.await.map_err(Error::failed)?;
        self.monitor.change(&topic, async { Ok(id) }).await
    }

    async fn move_cursor(&self, topic: TopicName, subscription: String, to: CursorMove) -> Result<()> {
        let path = format!("/subscription/{}", twice(&subscription));
        let suffix = match to {
            CursorMove::Skip(entries) => format!("skip/{}", entries.min(i32::MAX as u64)),
            CursorMove::Clear => "skip_all".into(),
            CursorMove::ToTime(time) => format!("resetcursor/{}", time.as_millisecond().max(0)),
            CursorMove::ToMessage(MessageId { ledger, entry, batch_index }) => {
                let path = format!("{}{path}/resetcursor", topic_path(&topic));
                let id = json!({"ledgerId": ledger, "entryId": entry, "batchIndex": batch_index.map_or(-1, i64::from)});
                let reset = self.monitor.admin.send(Method::POST, &path, |request| request.json(&id));
                return self.monitor.change(&topic, reset).await.map(drop);
            }
        };
        self.order(&topic, Method::POST, &format!("{path}/{suffix}")).await
    }

    async fn load_topic(&self, topic: TopicName) -> Result<()> {
        self.monitor.change(&topic, Detail::read(&self.monitor.admin, &topic)).await.map(drop)
    }

    async fn unload_topic(&self, topic: TopicName) -> Result<()> {
        // Pulsar would first give its bundle an owner, which loads the bundle's other topics.
        if self.monitor.loaded_parts(&topic).await?.is_empty() {
            return Err(Error::conflict(format!("{topic} is not loaded")));
        }
        self.order(&topic, Method::PUT, "/unload").await
    }

    async fn delete_topic(&self, topic: TopicName) -> Result<()> {
        self.order(&topic, Method::DELETE, "?force=true").await
    }

    async fn delete_subscription(&self, topic: TopicName, subscription: String) -> Result<()> {
        self.order(&topic, Method::DELETE, &format!("/subscription/{}?force=true", twice(&subscription))).await
    }
}
