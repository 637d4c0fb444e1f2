//! Serves [`Cluster`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::Cluster;

#[async_trait]
impl Cluster for Node {}

#[derive(Default)]
pub struct Monitor {}

/// Called once, when the node has started.
pub(super) fn start(_node: &std::sync::Arc<Node>) {}
