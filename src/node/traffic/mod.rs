//! Serves [`Traffic`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::Traffic;

#[async_trait]
impl Traffic for Node {}
