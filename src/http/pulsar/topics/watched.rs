//! What is known of one loaded topic, and when it is safe and worthwhile to ask for more.

use std::time::{Duration, Instant};

use super::glance::Glance;
use super::stats::{InternalStats, TopicStats};
use crate::control::Result;
use crate::http::pulsar::admin::{Admin, topic_path};
use crate::wire::TopicName;

/// How often Pulsar renews `broker-stats/topics`.
pub const BULK_STATS: Duration = Duration::from_secs(60);
/// A topic that is not in focus is detailed at most this often.
const DETAIL: Duration = Duration::from_millis(1800);
/// A topic that may be stuck comes up this many times as often as another.
const URGENCY: u32 = 10;

pub struct Watched {
    pub glance: Glance,
    pub read: Instant,
    /// False if the glance is from `broker-stats/topics`, so that the topic may have been unloaded since.
    pub is_live: bool,
    pub detail: Option<Detail>,
}

#[derive(Clone)]
pub struct Detail {
    pub stats: TopicStats,
    /// Absent for a non-persistent topic, and in stats that came in bulk.
    pub internal: Option<InternalStats>,
    /// As they were at the detail before.
    pub earlier: Option<InternalStats>,
    pub read: Instant,
    pub is_from_bulk: bool,
}

impl Detail {
    /// Loads the topic.
    pub async fn read(admin: &Admin, topic: &TopicName) -> Result<Self> {
        let path = topic_path(topic);
        let query =
            if topic.is_persistent() { "?getEarliestTimeInBacklog=true&subscriptionBacklogSize=true" } else { "" };
        let stats = admin.get(&format!("{path}/stats{query}")).await?;
        let read = Instant::now();
        let internal =
            if topic.is_persistent() { Some(admin.get(&format!("{path}/internalStats")).await?) } else { None };
        Ok(Self { stats, internal, earlier: None, read, is_from_bulk: false })
    }
}

impl Watched {
    /// How overdue its detail is, if it may be asked for now.
    pub fn urgency(&self, is_in_focus: bool, has_just_been_seen: bool) -> Option<Duration> {
        let detail = self.detail.as_ref().filter(|detail| !detail.is_from_bulk);
        let before = detail.map(|detail| Glance::from(&detail.stats));
        let has_changed = before.as_ref().is_none_or(|before| before.differs(&self.glance));
        let is_safe = self.glance.has_clients() || (has_changed && has_just_been_seen && self.is_live);
        if !is_safe {
            return None;
        }
        let age = detail.map_or(BULK_STATS, |detail| detail.read.elapsed());
        let may_be_stuck = self.glance.subscriptions.iter().any(|(name, now)| {
            let then = before.as_ref().and_then(|before| before.subscriptions.get(name));
            now.backlog > now.delayed && then.is_none_or(|then| then.advanced_ms == now.advanced_ms)
        });
        match is_in_focus {
            true => Some(Duration::MAX),
            false if may_be_stuck && has_just_been_seen => Some(age * URGENCY),
            false => Some(age).filter(|age| has_just_been_seen && (*age >= DETAIL || !self.glance.has_clients())),
        }
    }
}
