//! The cluster's functions, as plans and rollouts see them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::registry::{Live, Registry};
use super::status::is_down;
use crate::control::changes::{Fleet, Member, Reading, Swap};
use crate::control::functions::Input;
use crate::control::{Error, Result};
use crate::defaults::{Output, Resolved, Review, Sample, Setting, Settings};
use crate::http::pulsar::admin::{optional, topic_path};
use crate::http::pulsar::entries;
use crate::http::pulsar::topics::stats::{ClientStats, count};
use crate::http::pulsar::topics::watched::Detail;
use crate::node::changes::{describe, member};
use crate::wire::{Entry, TopicName};

/// Each entry of a sample takes a request.
const SAMPLED_ENTRIES: usize = 96;
/// Pulsar gives a hung instance 10 s, and Kubernetes may have to start a pod.
const RESTART_PATIENCE: Duration = Duration::from_secs(120);
const RESTART_POLL: Duration = Duration::from_millis(100);

pub struct ClusterFleet(pub Arc<Registry>);

impl ClusterFleet {
    /// As it was lately, which is enough for a plan.
    async fn recent(&self, name: &str) -> Result<Live> {
        let (name, all) = (name.parse()?, self.0.all().await?);
        match all.binary_search_by_key(&&name, Live::name) {
            Ok(index) => Ok(all[index].clone()),
            Err(_) => self.0.get(&name).await,
        }
    }

    async fn partitions(&self, topic: &TopicName) -> Result<u32> {
        #[derive(Deserialize)]
        struct Metadata {
            partitions: u32,
        }
        let metadata = self.0.monitor.admin.get(&format!("{}/partitions", topic_path(topic))).await;
        Ok(optional(metadata)?.map_or(0, |it: Metadata| it.partitions))
    }

    /// A stopped function's topics may be idle, and are left alone.
    async fn output_details(&self, live: &Live) -> Result<Vec<(TopicName, Detail)>> {
        match live.view.function.config.output_topic().filter(|_| !live.view.function.stopped) {
            Some(topic) => self.0.monitor.details(&topic).await,
            None => Ok(Vec::new()),
        }
    }

    async fn input_details(&self, live: &Live) -> Result<Vec<(TopicName, Detail)>> {
        let (config, subscription) = (&live.view.function.config, live.view.function.config.subscription());
        let inputs = config.parsed_inputs().unwrap_or_default();
        let is_read = |topic: &TopicName| inputs.iter().any(|input: &Input| input.covers(topic));
        let topics = self.0.monitor.look(|state| {
            let subscribed = state.loaded.iter().filter(|(_, it)| it.glance.subscriptions.contains_key(&subscription));
            subscribed.map(|(topic, _)| topic).filter(|topic| is_read(topic)).cloned().collect_vec()
        });
        self.0.monitor.details_of(topics.await?).await
    }

    /// Its consumers and producers, which an update replaces.
    async fn clients(&self, live: &Live) -> Result<Vec<ClientStats>> {
        let (inputs, outputs) = tokio::try_join!(self.input_details(live), self.output_details(live))?;
        let consumers =
            inputs.into_iter().flat_map(|(_, it)| it.stats.subscriptions.into_values()).flat_map(|it| it.consumers);
        let producers = outputs.into_iter().flat_map(|(_, it)| it.stats.publishers);
        let name = live.name().to_string();
        Ok(consumers.chain(producers).filter(|it| it.serves_function(&name)).collect())
    }

    /// Reads, modifies, writes and reads back, then waits for the instances to be replaced.
    async fn update(&self, live: &Live, settings: &Resolved) -> Result<Swap> {
        let name = live.name();
        // What has drifted goes on showing as drift.
        let mut known = settings.clone();
        live.drifted.iter().for_each(|&setting| known.take_from(&live.known, setting));
        if settings.values == live.producer().settings.values {
            self.0.take_over(name, &known).await?;
            return Ok(Swap { opened: true, drained: true, pause_micros: 0 });
        }
        let old = if live.view.function.stopped { Vec::new() } else { self.clients(live).await? };
        let producer = live.stock.write(&live.stored_producer(), &settings.values, live.producer().tuning);
        let started = Instant::now();
        let patch = Map::from_iter([("producerConfig".to_owned(), producer.into())]);
        self.0.store(Method::PUT, name, patch, None, settings).await?;
        self.0.take_over(name, &known).await?;

        let is_old = |new: &ClientStats| {
            old.iter().any(|it| (&it.address, it.connected_since) == (&new.address, new.connected_since))
        };
        while !old.is_empty() {
            let (clients, now) = (self.clients(live).await?, self.0.get(name).await?);
            let is_up = !clients.is_empty() || now.view.status.instances.iter().any(is_down);
            if is_up && !clients.iter().any(is_old) {
                break;
            } else if started.elapsed() > RESTART_PATIENCE {
                let waited = RESTART_PATIENCE.as_secs();
                return Err(Error::failed(format!(
                    "Pulsar stored the settings, but has not restarted it in {waited} s"
                )));
            }
            tokio::time::sleep(RESTART_POLL + started.elapsed() / 10).await;
        }
        self.0.odometers.lock().entry(name.clone()).or_default().restarted();
        Ok(Swap { pause_micros: started.elapsed().as_micros() as u64, drained: true, opened: true })
    }
}

/// `settings`, but with what someone else has changed left as it is.
fn around_drift(live: &Live, settings: &Resolved) -> Resolved {
    let mut kept = settings.clone();
    live.drifted.iter().for_each(|&setting| kept.take_from(&live.producer().settings, setting));
    kept
}

#[async_trait]
impl Fleet for ClusterFleet {
    async fn members(&self) -> Result<Vec<Member>> {
        // Pulsar does not count a function's outputs, so its calls stand for them.
        let counted = |live: &Live| Member { sent: live.view.status.counters.processed, ..member(live.view.clone()) };
        Ok(self.0.all().await?.iter().map(counted).collect())
    }

    async fn describe(&self, name: &str) -> Result<Option<(Member, Map<String, Value>)>> {
        Ok(self.0.find(&name.parse()?).await?.map(|live| describe(live.view)))
    }

    async fn outputs(&self, name: &str) -> Result<Vec<Output>> {
        let Some(topic) = self.recent(name).await?.view.function.config.output_topic() else { return Ok(Vec::new()) };
        let parts = self.0.monitor.loaded_parts(&topic).await?;
        let key_shared = self.0.monitor.look(|state| {
            let detail = parts.first().and_then(|part| state.loaded.get(part)?.detail.as_ref());
            let subscriptions = detail.into_iter().flat_map(|detail| &detail.stats.subscriptions);
            subscriptions
                .filter(|(_, it)| it.kind.as_deref() == Some("Key_Shared"))
                .map(|(name, _)| name.clone())
                .collect()
        });
        let partitions = match parts.first() {
            Some(part) if *part == topic => 0,
            _ => self.partitions(&topic).await?,
        };
        let (persistent, key_shared_subscriptions) = (topic.is_persistent(), key_shared.await?);
        Ok(vec![Output { topic: topic.short().to_owned(), partitions, persistent, key_shared_subscriptions }])
    }

    /// An update replaces the producers, so what the connected ones wrote has the present settings. That needs no clock.
    async fn sample(&self, name: &str, _since_ms: Option<u64>, max_bytes: usize) -> Result<Sample> {
        let live = self.recent(name).await?;
        let mut sample = Sample { partitions: Vec::new(), uncompressed_up_to: live.stock.uncompressed_up_to() };
        let (Some(output), details) = (live.view.function.config.output_topic(), self.output_details(&live).await?)
        else {
            return Ok(sample);
        };
        sample.partitions.resize(self.partitions(&output).await?.max(1) as usize, Vec::new());
        for (part, Detail { stats, internal, .. }) in &details {
            let index = part.partition_index().filter(|_| *part != output).unwrap_or(0);
            let (Some(internal), Some(kept)) = (internal, sample.partitions.get_mut(index as usize)) else { continue };
            let producers = stats.publishers.iter().filter(|it| it.serves_function(name)).collect_vec();
            let Some(since) = producers.iter().map(|it| it.connected_since.as_millisecond()).min() else { continue };
            let ids = internal.newest_first().take(SAMPLED_ENTRIES.div_ceil(details.len())).collect();
            let (mut newest, mut room) =
                (entries::read_many(&self.0.monitor.admin, part, ids).boxed(), max_bytes / details.len());
            // Retention may take entries meanwhile.
            while let Some((_, Ok(bytes))) = newest.next().await {
                let Ok(summary) = Entry::parse(&bytes).and_then(|entry| entry.summary()) else { continue };
                if summary.publish_time < count(since) || room == 0 {
                    break;
                } else if producers.iter().any(|it| it.name.as_bytes() == summary.producer_name) {
                    room = room.saturating_sub(bytes.len());
                    kept.insert(0, bytes.clone());
                }
            }
        }
        Ok(sample)
    }

    /// Pulsar counts a failed send as processed, so an input is complete only when its subscription has the ack.
    async fn reading(&self, name: &str) -> Result<Reading> {
        let live = self.0.get(&name.parse()?).await?;
        let (status, subscription) = (&live.view.status, live.view.function.config.subscription());
        let inputs = if live.view.function.stopped { Vec::new() } else { self.input_details(&live).await? };
        let backlog = inputs
            .iter()
            .filter_map(|(_, it)| it.stats.subscriptions.get(&subscription))
            .map(|it| count(it.msg_backlog));
        let cursors = inputs.iter().filter_map(|(_, it)| it.internal.as_ref()?.cursor(&subscription));
        let restarts: u64 = status.instances.iter().map(|it| it.restarts).sum();
        let counters = status.counters;
        let errors = counters.user_errors + counters.system_errors + restarts;
        let counted = (counters.received, errors, cursors.map(|it| it.messages_consumed_counter).sum());
        let mut odometers = self.0.odometers.lock();
        let total = odometers
            .entry(live.name().clone())
            .or_default()
            .advance(counted, counters.mean_process_ms().unwrap_or(0.0));
        Ok(Reading { backlog: backlog.sum(), failing: status.instances.iter().any(is_down), ..total })
    }

    async fn apply(&self, name: &str, settings: &Resolved) -> Result<Swap> {
        let live = self.0.get(&name.parse()?).await?;
        let is_overwritten = |&&setting: &&Setting| {
            let wanted = settings.values.get(setting);
            wanted != live.producer().settings.values.get(setting) && wanted != live.known.values.get(setting)
        };
        match live.drifted.iter().find(is_overwritten) {
            Some(&setting) => Err(Error::conflict(live.drift(setting))),
            None => self.update(&live, &around_drift(&live, settings)).await,
        }
    }

    async fn put_back(&self, name: &str, settings: &Resolved) -> Result<Swap> {
        let live = self.0.get(&name.parse()?).await?;
        self.update(&live, &around_drift(&live, settings)).await
    }

    async fn limits(&self, member: &Member, after: &Settings, accept_forwarding: bool) -> Result<Review> {
        Ok(super::limits::review(&self.recent(&member.name).await?, after, accept_forwarding))
    }

    fn outlives_parkes(&self) -> bool {
        true
    }
}
