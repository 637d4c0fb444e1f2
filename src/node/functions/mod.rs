//! Starts this node's worker, and serves [`Functions`] from it.

use async_trait::async_trait;

use super::plugins::Plugins;
use super::{DataFolder, Node, StartError};
use crate::broker::Broker;
use crate::client::Client;
use crate::config::WorkerConf;
use crate::control::functions::{
    Blob, FunctionConfig, FunctionName, FunctionView, Graph, Operation, Package, Registered, StateEntry, Trigger,
};
use crate::control::{Error, ErrorKind, Functions, Result};
use crate::defaults::Precedence;
use crate::worker::{self, Builtins, Worker, WorkerOptions};

pub(super) async fn start(
    folder: &DataFolder,
    conf: &WorkerConf,
    broker: &Broker,
    plugins: &Plugins,
    builtins: Builtins,
) -> Result<Worker, StartError> {
    const PART: &str = "the function worker";
    let local = broker.clone();
    // The connector ignores the address.
    let client =
        Client::builder("pulsar://in-memory").connector(move |_| std::future::ready(Ok(local.connect_in_memory())));
    let options = WorkerOptions {
        processors: plugins.processors.clone(),
        recorder: plugins.recorder.clone(),
        builtins,
        install_dependencies: conf.other("installUserCodeDependencies")?.unwrap_or(false),
        max_message_bytes: broker.settings().max_message_size as usize,
        ..WorkerOptions::new(folder.functions_dir(), client.build().map_err(StartError::part(PART))?)
    };
    Worker::open(options).await.map_err(StartError::part(PART))
}

impl From<worker::Error> for Error {
    fn from(error: worker::Error) -> Self {
        let kind = match error {
            worker::Error::Invalid(_) => ErrorKind::Invalid,
            worker::Error::NoFunction(_) | worker::Error::NotFound(_) => ErrorKind::NotFound,
            worker::Error::Timeout(_) => ErrorKind::Timeout,
            worker::Error::Failed(_) => ErrorKind::Failed,
        };
        Self::new(kind, error)
    }
}

#[async_trait]
impl Functions for Node {
    async fn functions(&self) -> Result<Vec<FunctionView>> {
        Ok(self.worker.views())
    }

    async fn function(&self, name: FunctionName) -> Result<FunctionView> {
        Ok(self.worker.view(&name)?)
    }

    async fn function_graph(&self) -> Result<Graph> {
        Ok(self.worker.graph())
    }

    async fn function_state(&self, name: FunctionName, key: String) -> Result<StateEntry> {
        Ok(self.worker.state(&name, &key).await?)
    }

    async fn function_states(&self, name: FunctionName, prefix: String, limit: usize) -> Result<Vec<StateEntry>> {
        Ok(self.worker.states(&name, &prefix, limit).await?)
    }

    async fn function_log(&self, name: FunctionName) -> Result<Vec<String>> {
        Ok(self.worker.log(&name)?)
    }

    async fn function_package(&self, name: FunctionName) -> Result<Package> {
        Ok(self.worker.package(&name).await?)
    }

    async fn create_function(&self, config: FunctionConfig, package: Option<Package>) -> Result<Registered> {
        let name = config.full_name()?;
        let namespace = format!("{}/{}", name.tenant, name.namespace);
        if self.broker.lock().namespace_policies(&namespace).is_err() {
            let advice = "create it first, or name the function in one that does, such as public/default";
            return Err(Error::invalid(format!("the namespace {namespace} does not exist; {advice}")));
        }
        // Before its turn among other changes, so that it cannot hold up a rollback.
        let creation = self.worker.prepare(config, package, &self.changes.settings()?).await?;
        self.change_function(&name, |cluster| async move { Ok(self.worker.create(creation, &cluster).await?) }).await
    }

    async fn update_function(
        &self,
        patch: FunctionConfig,
        package: Option<Package>,
        precedence: Precedence,
    ) -> Result<Registered> {
        let name = patch.full_name()?;
        let mut update = self.worker.prepare_update(patch, package, &self.changes.settings()?, precedence).await?;
        // It goes round again only if another change to the function has overtaken it.
        loop {
            self.worker.try_update(&mut update, &self.changes.settings()?).await?;
            let tried = update.clone();
            let apply = |cluster| async move { Ok(self.worker.update(tried, &cluster).await?) };
            if let Some(registered) = self.change_function(&name, apply).await? {
                return Ok(registered);
            }
        }
    }

    async fn delete_function(&self, name: FunctionName) -> Result<()> {
        self.change_function(&name, |_| async { Ok(self.worker.delete(&name).await?) }).await
    }

    async fn operate_function(&self, name: FunctionName, operation: Operation, instance: Option<u32>) -> Result<()> {
        Ok(self.worker.operate(&name, operation, instance).await?)
    }

    async fn trigger_function(&self, name: FunctionName, trigger: Trigger) -> Result<Option<Blob>> {
        Ok(self.worker.trigger(&name, trigger).await?)
    }

    async fn put_function_state(&self, name: FunctionName, entry: StateEntry) -> Result<()> {
        Ok(self.worker.put_state(&name, entry).await?)
    }
}
