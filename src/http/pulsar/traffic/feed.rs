//! Fills a recorder: from the brokers' interceptors if there are any, and otherwise by tailing topics.
//!
//! Each broker keeps its own recent events, so nothing is fetched until someone looks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;

use super::stream::{self, Place};
use super::tail::Tails;
use crate::client::Client;
use crate::control::{Error, ErrorKind, Result};
use crate::events::{Event, Filter, InterceptorStatus, Kind, Observer, Recorder};
use crate::http::pulsar::Target;
use crate::http::pulsar::topics::monitor::Monitor;
use crate::wire::{MessageId, now_us};

const USUAL_PORT: u16 = 6680;
/// A broker that did not answer is left alone for this long, because each wait for it holds up the others' events.
const RETRY: Duration = Duration::from_secs(10);

pub struct Feed {
    pub recorder: Recorder,
    /// The function outputs that the recorder has links to.
    pub linked: Mutex<HashSet<MessageId>>,
    monitor: Arc<Monitor>,
    urls: Vec<String>,
    token: Option<String>,
    tails: Tails,
    turn: tokio::sync::Mutex<()>,
    /// By their interceptors' URLs.
    brokers: Mutex<BTreeMap<String, Broker>>,
}

#[derive(Default)]
struct Broker {
    place: Place,
    failures: u64,
    last_failure: Option<String>,
    /// Why it did not answer the last time, and when that was.
    outage: Option<(Error, Instant)>,
}

impl Feed {
    pub fn new(target: &Target, monitor: Arc<Monitor>, client: Client) -> Self {
        let recorder = Recorder::new(Recorder::DEFAULT_CAPACITY);
        Self {
            tails: Tails::new(client, recorder.clone()),
            recorder,
            linked: Mutex::default(),
            monitor,
            urls: target.events_urls.clone(),
            token: target.events_token.clone(),
            turn: Default::default(),
            brokers: Mutex::default(),
        }
    }

    pub fn statuses(&self) -> Vec<InterceptorStatus> {
        let status = |(url, it): (&String, &Broker)| InterceptorStatus {
            name: url.clone(),
            failures: it.failures,
            last_failure: it.last_failure.clone(),
        };
        self.brokers.lock().iter().map(status).collect()
    }

    pub fn is_on(&self) -> bool {
        self.token.is_some()
    }

    /// Takes in what has happened. Without interceptors, that is only what `filter` asks for.
    pub async fn follow(&self, filter: &Filter) -> Result<()> {
        if self.is_on() {
            return self.catch_up().await;
        }
        let topics = self.monitor.look(|state| state.loaded.keys().cloned().collect_vec()).await?;
        self.tails.follow(filter, topics).await.map_err(|error| match error.kind {
            ErrorKind::Unsupported => {
                let is_installed =
                    !self.urls.is_empty() || self.monitor.about.setting("brokerInterceptors").contains("parkes");
                let all = if is_installed { "give --events-token-file" } else { "install the Parkes interceptor" };
                Error::unsupported(format!("{error}; for all events, {all}"))
            }
            _ => error,
        })
    }

    /// Renews [`Self::statuses`], which say why a broker does not answer.
    pub async fn check(&self) {
        let _ = self.catch_up().await;
    }

    /// Fails only if no broker answers.
    pub async fn catch_up(&self) -> Result<()> {
        let Some(token) = &self.token else { return Ok(()) };
        let urls = self.urls().await?;
        let _turn = self.turn.lock().await;
        let due = {
            let mut brokers = self.brokers.lock();
            brokers.retain(|url, _| urls.contains(url));
            let due = urls.into_iter().filter_map(|url| {
                let Broker { place, outage, .. } = brokers.entry(url.clone()).or_default();
                outage.as_ref().is_none_or(|(_, asked)| asked.elapsed() >= RETRY).then(|| (url, place.clone()))
            });
            due.collect_vec()
        };
        let read = |(url, place): (String, Place)| async move {
            let page = stream::read(&self.monitor.admin.http, &url, token, &place).await;
            (url, page)
        };
        let pages = join_all(due.into_iter().map(read).collect_vec()).await;

        let (mut brokers, mut rows) = (self.brokers.lock(), Vec::new());
        for (url, page) in pages {
            let broker = brokers.entry(url.clone()).or_default();
            match page {
                Ok(page) => {
                    (broker.failures, broker.last_failure) = (page.failures, page.last_failure.clone());
                    broker.outage = None;
                    let (gap, own) = page.open(&url, &mut broker.place);
                    gap.into_iter().for_each(|gap| self.recorder.record(gap));
                    rows.push(own);
                }
                Err(error) => {
                    let detail = Some(error.to_string());
                    (broker.failures, broker.last_failure) = (broker.failures + 1, detail.clone());
                    if broker.outage.replace((error, Instant::now())).is_none() {
                        self.recorder.record(Event { detail, ..Event::new(Kind::InterceptorFailed, now_us()) });
                    }
                }
            }
        }
        if let Some((outage, _)) = brokers.values().find_map(|it| it.outage.as_ref()).filter(|_| rows.is_empty()) {
            return Err(outage.clone());
        }
        let merged = rows.into_iter().kmerge_by(|(a, _), (b, _)| a.time_us < b.time_us);
        merged.for_each(|(row, actor)| row.record(&actor, &self.recorder));
        Ok(())
    }

    async fn urls(&self) -> Result<Vec<String>> {
        if !self.urls.is_empty() {
            return Ok(self.urls.iter().unique().cloned().collect());
        }
        let brokers = &self.monitor.census().await?.brokers;
        Ok(brokers.iter().filter_map(|url| Some(format!("http://{}:{USUAL_PORT}", url.host_str()?))).unique().collect())
    }
}
