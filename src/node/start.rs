//! Starts the parts of a node, in order.

use std::sync::Arc;

use tokio::net::TcpListener;

use super::conf::Conf;
use super::listeners::Listener;
use super::{Address, DataFolder, Node, Options, StartError, changes, cluster, functions, plugins};
use crate::broker::{self, Broker};
use crate::worker::Builtins;

impl Node {
    /// Starts a node on `folder`. The caller serves HTTP on the listener that comes with it.
    pub async fn start(folder: DataFolder, options: &Options) -> Result<(Arc<Self>, TcpListener), StartError> {
        Self::start_with(folder, options, Builtins::standard()).await
    }

    /// As [`Self::start`], for a program that has Rust functions of its own.
    pub async fn start_with(
        folder: DataFolder,
        options: &Options,
        builtins: Builtins,
    ) -> Result<(Arc<Self>, TcpListener), StartError> {
        let lock = folder.lock().await?;
        let conf = Conf::load(&folder, options)?;
        let service = Listener::bind(conf.service, "--port", options.any_port_if_busy).await?;
        let http = Listener::bind(conf.http, "--http-port", options.any_port_if_busy).await?;
        let address =
            Address { pid: std::process::id(), service_url: service.url("pulsar"), http_url: http.url("http") };
        let admin_token = folder.admin_token()?;

        let plugins = plugins::load(&conf.plugins, folder.path()).map_err(StartError::part("the plug-ins"))?;
        let broker = Broker::start(broker::Options {
            settings: conf.broker,
            folder: folder.broker_dir(),
            listener: service.socket.into_std().map_err(StartError::part("the broker"))?,
            service_url: address.service_url.clone(),
            interceptor: Arc::new(plugins.interceptors.clone()),
            chain: plugins.processors.clone(),
        })
        .map_err(StartError::part("the broker"))?;
        let worker = functions::start(&folder, &conf.worker, &broker, &plugins, builtins).await?;
        let fleet = changes::LocalFleet { broker: broker.clone(), worker: worker.clone() };
        let changes = changes::start(&folder, &conf.worker, fleet).await?;

        let node = Arc::new(Self {
            folder,
            address,
            bind: conf.http.ip(),
            read_only: options.read_only,
            admin_token,
            plugins,
            broker,
            worker,
            changes,
            monitor: cluster::Monitor::default(),
            stopping: Default::default(),
            tasks: Default::default(),
            lock,
        });
        cluster::start(&node);
        node.lock.announce(&node.address).map_err(StartError::file(node.folder.path()))?;
        Ok((node, http.socket))
    }
}
