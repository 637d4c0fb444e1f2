//! Starts the parts of a node, in order.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;

use super::listeners::Listener;
use super::{Address, DataFolder, Node, StartError, cluster};

/// What the command line says about a node. Where it is silent, `broker.conf` decides.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub bind: Option<IpAddr>,
    pub port: Option<u16>,
    pub http_port: Option<u16>,
    pub any_port_if_busy: bool,
    pub broker_conf: Option<PathBuf>,
    pub worker_conf: Option<PathBuf>,
    pub allow_anonymous: bool,
    pub read_only: bool,
}

impl Node {
    /// Starts a node on `folder`. The caller serves HTTP on the listener that comes with it.
    pub async fn start(folder: DataFolder, options: &Options) -> Result<(Arc<Self>, TcpListener), StartError> {
        let lock = folder.lock().await?;
        let bind = options.bind.unwrap_or(Ipv4Addr::LOCALHOST.into());
        if !bind.is_loopback() && !options.allow_anonymous {
            return Err(StartError::OpenToAnyone(bind));
        }
        let listen = |port, flag| Listener::bind(SocketAddr::new(bind, port), flag, options.any_port_if_busy);
        let service = listen(options.port.unwrap_or(6650), "--port").await?;
        let http = listen(options.http_port.unwrap_or(8080), "--http-port").await?;
        let address =
            Address { pid: std::process::id(), service_url: service.url("pulsar"), http_url: http.url("http") };
        let admin_token = folder.admin_token()?;

        let node = Arc::new(Self {
            folder,
            address,
            bind,
            read_only: options.read_only,
            admin_token,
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
