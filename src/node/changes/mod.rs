//! Serves [`Changes`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::Changes;

#[async_trait]
impl Changes for Node {}
