//! Fills a recorder: from the brokers' interceptors if there are any, and otherwise by tailing topics.
//!
//! Each broker keeps its own recent events, so nothing is fetched until someone looks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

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

pub struct Feed {
    pub recorder: Recorder,
    /// The function outputs that the recorder has links to.
    pub linked: Mutex<HashSet<MessageId>>,
    monitor: Arc<Monitor>,
    urls: Vec<String>,
    token: Option<String>,
    tails: Tails,
    places: tokio::sync::Mutex<BTreeMap<String, Place>>,
    statuses: Mutex<BTreeMap<String, (InterceptorStatus, Option<Error>)>>,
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
            places: Default::default(),
            statuses: Mutex::default(),
        }
    }

    pub fn statuses(&self) -> Vec<InterceptorStatus> {
        self.statuses.lock().values().map(|(status, _)| status.clone()).collect()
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

    /// Fails only if no broker answers.
    pub async fn catch_up(&self) -> Result<()> {
        let Some(token) = &self.token else { return Ok(()) };
        let urls = self.urls().await?;
        let mut places = self.places.lock().await;
        let http = &self.monitor.admin.http;
        let read = |url: &String| {
            let (url, place) = (url.clone(), places.get(url).cloned().unwrap_or_default());
            async move { stream::read(http, &url, token, &place).await }
        };
        let pages = join_all(urls.iter().map(read).collect_vec()).await;

        let (mut statuses, mut rows) = (self.statuses.lock(), Vec::new());
        statuses.retain(|url, _| urls.contains(url));
        for (url, page) in urls.into_iter().zip(pages) {
            let new = || (InterceptorStatus { name: url.clone(), failures: 0, last_failure: None }, None);
            let (status, outage) = statuses.entry(url.clone()).or_insert_with(new);
            match page {
                Ok(page) => {
                    (status.failures, status.last_failure, *outage) = (page.failures, page.last_failure.clone(), None);
                    let (gap, own) = page.open(&url, places.entry(url.clone()).or_default());
                    gap.into_iter().for_each(|gap| self.recorder.record(gap));
                    rows.push(own);
                }
                Err(error) => {
                    let detail = Some(error.to_string());
                    (status.failures, status.last_failure) = (status.failures + 1, detail.clone());
                    if outage.replace(error).is_none() {
                        self.recorder.record(Event { detail, ..Event::new(Kind::InterceptorFailed, now_us()) });
                    }
                }
            }
        }
        if let Some((_, Some(outage))) = statuses.values().next().filter(|_| rows.is_empty()) {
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
