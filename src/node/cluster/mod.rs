//! Serves [`Cluster`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::cluster::{Connection, CursorMove, Finding, Overview, Producer, Subscription, Summary, Topic};
use crate::control::{Cluster, Error, Result};
use crate::wire::{MessageId, TopicName};

fn no_broker<T>() -> Result<T> {
    Err(Error::unsupported("this node has no broker"))
}

#[async_trait]
impl Cluster for Node {
    async fn summary(&self) -> Result<Summary> {
        no_broker()
    }
    async fn overview(&self) -> Result<Overview> {
        no_broker()
    }
    async fn findings(&self) -> Result<Vec<Finding>> {
        no_broker()
    }
    async fn topics(&self) -> Result<Vec<Topic>> {
        no_broker()
    }
    async fn subscriptions(&self, _: Option<TopicName>) -> Result<Vec<Subscription>> {
        no_broker()
    }
    async fn producers(&self) -> Result<Vec<Producer>> {
        no_broker()
    }
    async fn connections(&self) -> Result<Vec<Connection>> {
        no_broker()
    }
    async fn publish(&self, _: TopicName, _: Option<String>, _: String) -> Result<MessageId> {
        no_broker()
    }
    async fn move_cursor(&self, _: TopicName, _: String, _: CursorMove) -> Result<()> {
        no_broker()
    }
    async fn unload_topic(&self, _: TopicName) -> Result<()> {
        no_broker()
    }
    async fn delete_topic(&self, _: TopicName) -> Result<()> {
        no_broker()
    }
    async fn delete_subscription(&self, _: TopicName, _: String) -> Result<()> {
        no_broker()
    }
}

#[derive(Default)]
pub struct Monitor {}

/// Called once, when the node has started.
pub(super) fn start(_node: &std::sync::Arc<Node>) {}
