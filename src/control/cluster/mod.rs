//! Topics, subscriptions, clients, and what is wrong with them.

mod diagnosis;
pub mod figures;
mod tracker;
mod views;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use diagnosis::{Code, Finding, Severity, diagnose, gist};
pub use tracker::Tracker;
pub use views::*;

use crate::wire::{MessageId, TopicName};

area! {
    /// Topics, subscriptions, clients, and what is wrong with them.
    pub trait Cluster at "cluster" {
        read fn summary() -> Summary;
        read fn overview() -> Overview;
        /// What is wrong right now, worst first.
        read fn findings() -> Vec<Finding>;
        /// Empty tenants and namespaces too.
        read fn tenants() -> Tenants;
        read fn topics() -> Vec<Topic>;
        /// With their consumers. Without `topic`, those of every topic.
        read fn subscriptions(topic: Option<TopicName>) -> Vec<Subscription>;
        read fn producers() -> Vec<Producer>;
        read fn connections() -> Vec<Connection>;
        write fn publish(topic: TopicName, key: Option<String>, payload: String) -> MessageId;
        write fn move_cursor(topic: TopicName, subscription: String, to: CursorMove) -> ();
        /// Makes a broker load a topic, so that its figures are known.
        write fn load_topic(topic: TopicName) -> ();
        write fn unload_topic(topic: TopicName) -> ();
        /// Disconnects the topic's clients if it has any.
        write fn delete_topic(topic: TopicName) -> ();
        /// Disconnects the subscription's consumers if it has any.
        write fn delete_subscription(topic: TopicName, subscription: String) -> ();
    }
}

/// The few figures that every screen shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub messages_in: f64,
    pub messages_out: f64,
    /// Connections from outside Parkes.
    pub clients: u64,
    pub findings: u64,
    pub worst: Option<Severity>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub service_url: String,
    pub topics: u64,
    pub subscriptions: u64,
    pub producers: u64,
    pub consumers: u64,
    pub disk: Option<Disk>,
    /// Oldest first.
    pub samples: Vec<Sample>,
    pub findings: Vec<Finding>,
    /// What this back end cannot know.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CursorMove {
    /// Acks this many of the oldest unacked entries.
    Skip(u64),
    /// Acks the whole backlog, and leaves the consumers connected.
    Clear,
    /// Makes this the next message to be delivered.
    ToMessage(MessageId),
    ToTime(Timestamp),
}
