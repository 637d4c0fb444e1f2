//! Polls the cluster's topics: all of them in bulk, and a few at a time in detail.
//!
//! Asking for a topic's own stats loads it, and Pulsar may then delete it. So that is done only for a topic that a
//! broker has just reported as loaded, or that has clients, which would load it anyway.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::glance::{Glance, Metrics, bulk_stats};
use super::snapshot::{self, Meters};
use super::stats::TopicStats;
use super::watched::{BULK_STATS, Detail, Watched};
use crate::control::cluster::Tracker;
use crate::control::cluster::figures::counted;
use crate::control::{Error, Result};
use crate::http::pulsar::admin::{Admin, IN_FLIGHT, optional};
use crate::http::pulsar::census::{About, Census};
use crate::http::pulsar::polled::{Polled, next_due};
use crate::wire::TopicName;

pub const ROUND: Duration = Duration::from_millis(950);
const CENSUS: Duration = Duration::from_secs(10);
/// How long a topic stays in focus after a screen has asked for it.
const FOCUS: Duration = Duration::from_secs(3);
/// How many topics one round details, and one that a diagnosis has asked for.
const DETAILS: usize = 32;
const THOROUGH_DETAILS: usize = 1000;

pub struct Monitor {
    pub admin: Admin,
    pub about: Arc<About>,
    census: Polled<Census>,
    rounds: Polled<()>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub loaded: BTreeMap<TopicName, Watched>,
    pub tracker: Tracker,
    pub receipt_seconds: Option<f64>,
    /// What cannot be seen, and why.
    pub notes: Vec<String>,
    meters: Meters,
    focus: Option<(TopicName, Instant)>,
    is_thorough: bool,
    glance_due: Option<Instant>,
    bulk_stats_due: Option<Instant>,
}

impl Monitor {
    pub fn new(admin: Admin, about: Arc<About>) -> Arc<Self> {
        let (census, rounds) = (Polled::every(CENSUS), Polled::steady(ROUND));
        Arc::new(Self { admin, about, census, rounds, state: Mutex::default() })
    }

    pub async fn census(&self) -> Result<Arc<Census>> {
        let (admin, about) = (self.admin.clone(), self.about.clone());
        self.census.get(async move { Census::take(&admin, &about).await }).await
    }

    pub async fn look<T>(self: &Arc<Self>, look: impl FnOnce(&State) -> T) -> Result<T> {
        self.rounds.get(self.clone().round()).await?;
        Ok(look(&self.state.lock()))
    }

    /// Favours a topic, or a partitioned topic's partitions, for the next few rounds.
    pub fn focus(&self, topic: &TopicName) {
        self.state.lock().focus = Some((topic.clone(), Instant::now()));
    }

    /// Makes the next look wait for new figures; if `is_thorough`, for those of every topic that may be stuck.
    pub async fn expire(&self, is_thorough: bool) {
        let reset = async {
            let mut state = self.state.lock();
            (state.glance_due, state.is_thorough) = (None, is_thorough);
        };
        self.rounds.paused(reset).await;
    }

    /// Makes a change to a topic, with no round under way that could load it again.
    pub async fn change<T>(&self, topic: &TopicName, change: impl Future<Output = Result<T>>) -> Result<T> {
        let change = async {
            let outcome = change.await;
            self.census.expire().await;
            self.focus(topic);
            self.state.lock().glance_due = None;
            outcome
        };
        self.rounds.paused(change).await
    }

    /// The loaded topic of this name, or its loaded partitions.
    pub async fn loaded_parts(self: &Arc<Self>, topic: &TopicName) -> Result<Vec<TopicName>> {
        let parts = |state: &State| -> Vec<_> {
            let later = state.loaded.range(topic.clone()..).map(|(name, _)| name);
            let alike = later.take_while(|name| name.as_str().starts_with(topic.as_str()));
            alike.filter(|name| *name == topic || name.base() == *topic).cloned().collect()
        };
        self.look(parts).await
    }

    /// How many partitions of this topic no broker has loaded.
    pub async fn unloaded_parts(self: &Arc<Self>, topic: &TopicName) -> Result<usize> {
        let (census, loaded) = (self.census().await?, self.loaded_parts(topic).await?);
        Ok(census.topics.iter().filter(|it| it.base() == *topic && loaded.binary_search(it).is_err()).count())
    }

    /// The present details of [`Self::loaded_parts`].
    pub async fn details(self: &Arc<Self>, topic: &TopicName) -> Result<Vec<(TopicName, Detail)>> {
        self.details_of(self.loaded_parts(topic).await?).await
    }

    /// Loads the topics. Those that have been deleted are left out.
    pub async fn details_of(&self, topics: Vec<TopicName>) -> Result<Vec<(TopicName, Detail)>> {
        let replies = self.read_details(topics).await;
        replies
            .into_iter()
            .filter_map(|(topic, reply)| Some(optional(reply).transpose()?.map(|it| (topic, it))))
            .collect()
    }

    async fn read_details(&self, topics: Vec<TopicName>) -> Vec<(TopicName, Result<Detail>)> {
        let read = |topic: TopicName| async move {
            let detail = Detail::read(&self.admin, &topic).await;
            (topic, detail)
        };
        stream::iter(topics).map(read).buffered(IN_FLIGHT).collect().await
    }

    async fn round(self: Arc<Self>) -> Result<()> {
        let census = self.census().await?;
        let is_due = self.state.lock().glance_due.is_none_or(|due| due <= Instant::now());
        let started = Instant::now();
        let is_whole = !is_due || self.glance(&census).await?;
        let wanted = self.state.lock().wanted_details(is_due);
        let details = self.read_details(wanted).await;

        let mut state = self.state.lock();
        if is_due {
            // A wait for a broker that is down says nothing about the cluster's size.
            state.glance_due = Some(if is_whole { next_due(started, ROUND) } else { Instant::now() + CENSUS });
        }
        for (topic, detail) in details {
            // One that cannot be read, as while it moves to another broker, keeps what it had.
            if let (Some(watched), Ok(detail)) = (state.loaded.get_mut(&topic), detail) {
                let earlier = watched.detail.take().and_then(|it| it.internal);
                (watched.glance, watched.read) = (Glance::from(&detail.stats), detail.read);
                watched.detail = Some(Detail { earlier, ..detail });
            }
        }
        let State { loaded, tracker, meters, receipt_seconds, .. } = &mut *state;
        let mut now = snapshot::take(&census.topics, loaded, meters);
        (now.time, now.receipt_seconds) = (Timestamp::now(), *receipt_seconds);
        let unproven: Vec<bool> = now.subscriptions.iter().map(|it| snapshot::is_stall_unknown(it, loaded)).collect();
        let followed = tracker.observe(now).subscriptions.iter_mut().zip(unproven);
        followed.filter(|(_, unproven)| *unproven).for_each(|(it, _)| it.stalled_since = None);
        Ok(())
    }

    /// Returns whether every broker answered.
    async fn glance(&self, census: &Census) -> Result<bool> {
        let started = Instant::now();
        let wants_clients = self.state.lock().bulk_stats_due.is_none_or(|due| due <= started);
        let read = |url| self.read_broker(self.admin.at(url), wants_clients);
        let replies: Vec<_> = stream::iter(census.brokers.clone()).map(read).buffered(IN_FLIGHT).collect().await;
        let (mut replies, failures): (Vec<_>, Vec<Error>) = replies.into_iter().partition_result();
        let mut notes = Vec::from_iter(failures.first().map(|error| {
            let brokers = counted(failures.len() as u64, "broker");
            format!("The topics of {brokers} show as not loaded: {error}")
        }));
        if replies.is_empty() {
            // Behind a proxy, this is one broker's answer.
            replies.push(self.read_broker(self.admin.clone(), true).await?);
        }
        if replies.iter().any(|(metrics, _)| metrics.is_none()) {
            notes.push("A broker serves no topic metrics, so its figures are up to a minute old.".into());
        }

        let mut state = self.state.lock();
        let mut before = std::mem::take(&mut state.loaded);
        let latencies = replies.iter().filter_map(|(metrics, _)| metrics.as_ref()?.receipt_seconds);
        (state.receipt_seconds, state.notes) = (latencies.reduce(f64::max), notes);
        if replies.iter().any(|(_, bulk)| !bulk.is_empty()) {
            state.bulk_stats_due = Some(started + BULK_STATS);
        }
        for (metrics, bulk) in replies {
            let is_live = metrics.is_some();
            let from_bulk = || bulk.iter().map(|(topic, stats)| (topic.clone(), stats.into())).collect();
            for (topic, glance) in metrics.map_or_else(from_bulk, |metrics| metrics.topics) {
                let watched = match before.remove(&topic) {
                    Some(old) if !is_live && old.detail.as_ref().is_some_and(|it| it.read.elapsed() < BULK_STATS) => {
                        old
                    }
                    old => Watched { glance, read: started, is_live, detail: old.and_then(|old| old.detail) },
                };
                state.loaded.insert(topic, watched);
            }
            for (topic, stats) in bulk {
                let is_outdated =
                    |it: &&mut Watched| it.detail.as_ref().is_none_or(|it| it.read.elapsed() >= BULK_STATS);
                if let Some(watched) =
                    state.loaded.get_mut(&topic).filter(is_outdated).filter(|it| it.glance.has_clients())
                {
                    let (internal, earlier) = (None, None);
                    watched.detail = Some(Detail { stats, internal, earlier, read: started, is_from_bulk: true });
                }
            }
        }
        Ok(failures.is_empty())
    }

    /// A broker's metrics, and its bulk stats if it has no metrics, or too many topics to detail them all.
    async fn read_broker(
        &self,
        broker: Admin,
        wants_clients: bool,
    ) -> Result<(Option<Metrics>, Vec<(TopicName, TopicStats)>)> {
        let metrics = match self.about.setting("exposeTopicLevelMetricsInPrometheus") {
            "false" => None,
            _ => Metrics::read(&broker).await.ok().filter(|metrics| metrics.is_from_broker),
        };
        let is_wanted = metrics.as_ref().is_none_or(|metrics| wants_clients && metrics.topics.len() > DETAILS);
        Ok((metrics, if is_wanted { bulk_stats(&broker).await? } else { Vec::new() }))
    }
}

impl State {
    fn wanted_details(&mut self, has_just_looked: bool) -> Vec<TopicName> {
        let focus = self.focus.as_ref().filter(|(_, asked)| asked.elapsed() < FOCUS).map(|(topic, _)| topic);
        let urgency = |(topic, watched): (&TopicName, &Watched)| {
            let is_in_focus = focus.is_some_and(|focus| focus == topic || *focus == topic.base());
            Some((Reverse(watched.urgency(is_in_focus, has_just_looked)?), topic.clone()))
        };
        let mut wanted: Vec<_> = self.loaded.iter().filter_map(urgency).collect();
        wanted.sort_unstable();
        let has_backlog = |topic| self.loaded[topic].glance.subscriptions.values().any(|it| it.backlog > 0);
        let is_thorough = std::mem::take(&mut self.is_thorough);
        let chosen = wanted
            .iter()
            .enumerate()
            .filter(|(rank, (_, topic))| *rank < DETAILS || (is_thorough && has_backlog(topic)));
        chosen.take(THOROUGH_DETAILS).map(|(_, (_, topic))| topic.clone()).collect()
    }
}
