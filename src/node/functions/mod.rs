//! Serves [`Functions`] from this node.

use async_trait::async_trait;

use super::Node;
use crate::control::functions::*;
use crate::control::{Error, Result};
use crate::defaults::Precedence;

fn no_worker<T>() -> Result<T> {
    Err(Error::unsupported("this Parkes has no function worker"))
}

#[async_trait]
impl Functions for Node {
    async fn functions(&self) -> Result<Vec<FunctionView>> {
        no_worker()
    }

    async fn function(&self, _: FunctionName) -> Result<FunctionView> {
        no_worker()
    }

    async fn function_graph(&self) -> Result<Graph> {
        no_worker()
    }

    async fn function_state(&self, _: FunctionName, _: String) -> Result<StateEntry> {
        no_worker()
    }

    async fn function_states(&self, _: FunctionName, _: String, _: usize) -> Result<Vec<StateEntry>> {
        no_worker()
    }

    async fn function_log(&self, _: FunctionName) -> Result<Vec<String>> {
        no_worker()
    }

    async fn function_package(&self, _: FunctionName) -> Result<Package> {
        no_worker()
    }

    async fn create_function(&self, _: FunctionConfig, _: Option<Package>) -> Result<Registered> {
        no_worker()
    }

    async fn update_function(&self, _: FunctionConfig, _: Option<Package>, _: Precedence) -> Result<Registered> {
        no_worker()
    }

    async fn delete_function(&self, _: FunctionName) -> Result<()> {
        no_worker()
    }

    async fn operate_function(&self, _: FunctionName, _: Operation, _: Option<u32>) -> Result<()> {
        no_worker()
    }

    async fn trigger_function(&self, _: FunctionName, _: Trigger) -> Result<Option<Blob>> {
        no_worker()
    }

    async fn put_function_state(&self, _: FunctionName, _: StateEntry) -> Result<()> {
        no_worker()
    }
}
