//! Starts the parts of a node, in order.

use std::sync::Arc;

use super::conf::Conf;
use super::listeners::{HttpPorts, Ports};
use super::{Address, DataFolder, Node, Options, StartError, changes, cluster, functions, plugins};
use crate::broker::access::Access;
use crate::broker::{self, Broker};
use crate::worker::Builtins;

impl Node {
    /// Starts a node on `folder`. The caller serves HTTP on the ports that come with it.
    pub async fn start(folder: DataFolder, options: &Options) -> Result<(Arc<Self>, HttpPorts), StartError> {
        Self::start_with(folder, options, Builtins::standard()).await
    }

    /// As [`Self::start`], for a program that has Rust functions of its own.
    pub async fn start_with(
        folder: DataFolder,
        options: &Options,
        builtins: Builtins,
    ) -> Result<(Arc<Self>, HttpPorts), StartError> {
        let lock = folder.lock().await?;
        let conf = Conf::load(&folder, options)?;
        let access = Access::new(conf.access, folder.admin_token()?, folder.path());
        let access = Arc::new(access.map_err(StartError::part("authentication"))?);
        let service = Ports::bind(conf.service, ["--port", "brokerServicePortTls"], options.any_port_if_busy).await?;
        let http = Ports::bind(conf.http, ["--http-port", "webServicePortTls"], options.any_port_if_busy).await?;
        let address = Address {
            pid: std::process::id(),
            service_url: service.plain.url("pulsar"),
            http_url: http.plain.url("http"),
            service_url_tls: service.tls.as_ref().map(|(listener, _)| listener.url("pulsar+ssl")),
            http_url_tls: http.tls.as_ref().map(|(listener, _)| listener.url("https")),
        };
        let (listener, security) = service.for_broker(access.clone()).map_err(StartError::part("the broker"))?;

        let plugins = plugins::load(&conf.plugins, folder.path()).map_err(StartError::part("the plug-ins"))?;
        let broker = Broker::start(broker::Options {
            settings: conf.broker,
            folder: folder.broker_dir(),
            listener,
            service_url: address.service_url.clone(),
            interceptor: Arc::new(plugins.interceptors.clone()),
            chain: plugins.processors.clone(),
            security,
        })
        .map_err(StartError::part("the broker"))?;
        let worker = functions::start(&folder, &conf.worker, &broker, &plugins, builtins).await?;
        let fleet = changes::LocalFleet { broker: broker.clone(), worker: worker.clone() };
        let changes = changes::start(&folder, &conf.worker, fleet).await?;

        let node = Arc::new(Self {
            folder,
            address,
            bind: conf.bind,
            read_only: options.read_only,
            access,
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
        Ok((node, http.for_http(conf.max_http_connections)))
    }
}
