//! Serves [`Functions`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::Functions;

#[async_trait]
impl Functions for Node {}
