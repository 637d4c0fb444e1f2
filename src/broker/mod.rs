//! The broker: connections, topics, subscriptions and dispatch.
//!
//! [`State`] is the whole broker as a state machine. It is given bytes, the time and finished commits, and
//! gives back bytes and commits to write. [`Broker`] drives it with sockets and threads.

pub mod access;
mod acks;
mod admission;
mod backlog;
mod cache;
mod commands;
mod compaction;
mod connection;
mod consuming;
mod context;
mod cursor;
mod deduplication;
mod delivery;
mod discovery;
mod dispatch;
mod driver;
mod entries;
mod error;
mod housekeeping;
mod inspect;
mod journal;
mod keys;
mod log;
mod meter;
mod namespaces;
mod overrides;
mod policies;
mod producing;
mod publishing;
mod rates;
pub mod repair;
mod retention;
mod saved;
mod schemas;
mod settings;
#[cfg(test)]
mod simulation;
mod state;
mod stats;
mod subscribing;
mod subscription;
mod subscription_admin;
mod topic;
mod topic_admin;

pub use compaction::CompactionStatus;
pub use cursor::Books;
pub use deduplication::ALWAYS_DEDUPLICATE;
pub use driver::{Broker, Locked, Options, Security};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{Standing, StoredEntry};
pub use meter::{Traffic, Waits};
pub use namespaces::Tenant;
pub use policies::{
    AutoTopicCreation, BacklogQuota, DelayedDelivery, Policies, PublishRate, QuotaAction, Retention, TopicType,
};
pub use rates::{DispatchRate, SubscribeRate};
pub use schemas::SchemaVersion;
pub use settings::Settings;
pub use state::State;
pub use stats::{BrokerStats, ConnectionStats, ConsumerStats, ProducerStats, SubscriptionStats, TopicStats};
pub use subscription_admin::Target;

/// What clients are told that they have reached.
pub const SERVER_VERSION: &str = concat!("Parkes ", env!("CARGO_PKG_VERSION"));
