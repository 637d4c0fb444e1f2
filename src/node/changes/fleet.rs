//! The functions of this node, as plans and rollouts see them.

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::control::changes::{Fleet, Member, Reading, Swap};
use crate::control::{Error, Result};
use crate::defaults::{Output, Resolved, Sample};

pub struct LocalFleet {}

#[async_trait]
impl Fleet for LocalFleet {
    async fn members(&self) -> Result<Vec<Member>> {
        Ok(Vec::new())
    }

    async fn describe(&self, _name: &str) -> Result<Option<(Member, Map<String, Value>)>> {
        Ok(None)
    }

    async fn outputs(&self, name: &str) -> Result<Vec<Output>> {
        Err(Error::not_found(name))
    }

    async fn sample(&self, name: &str, _since_ms: u64, _max_bytes: usize) -> Result<Sample> {
        Err(Error::not_found(name))
    }

    async fn reading(&self, name: &str) -> Result<Reading> {
        Err(Error::not_found(name))
    }

    async fn apply(&self, name: &str, _settings: &Resolved) -> Result<Swap> {
        Err(Error::not_found(name))
    }
}
