//! What the command line and the two config files say about a node.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::{DataFolder, StartError, plugins};
use crate::broker;
use crate::config::broker_conf::{self, BrokerConf, Listen};
use crate::config::{self, WorkerConf};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const SERVICE_PORT: u16 = 6650;
const HTTP_PORT: u16 = 8080;

/// What the command line says. Where it is silent, `broker.conf` decides.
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

pub(super) struct Conf {
    pub service: SocketAddr,
    pub http: SocketAddr,
    pub broker: broker::Settings,
    pub plugins: plugins::Settings,
    pub worker: WorkerConf,
}

impl Conf {
    pub fn load(folder: &DataFolder, options: &Options) -> Result<Self, StartError> {
        let worker = WorkerConf::load(&locate(&options.worker_conf, folder.worker_conf(), WorkerConf::TEMPLATE)?)?;
        let mut file = BrokerConf::read(&locate(&options.broker_conf, folder.broker_conf(), broker_conf::TEMPLATE)?)?;
        let listen: Listen = file.take()?;
        let (broker, plugins) = (file.take()?, file.take()?);
        file.finish()?.iter().for_each(|note| tracing::warn!("{note}"));

        let bind = bind_address(options, listen.bind_address)?;
        let service = SocketAddr::new(bind, options.port.or(listen.broker_service_port).unwrap_or(SERVICE_PORT));
        let http = SocketAddr::new(bind, options.http_port.or(listen.web_service_port).unwrap_or(HTTP_PORT));
        Ok(Self { service, http, broker, plugins, worker })
    }
}

/// The file that was named, or else the one in the data folder, which is written from `template` if it is missing.
fn locate(named: &Option<PathBuf>, default: PathBuf, template: &str) -> Result<PathBuf, StartError> {
    match named {
        Some(path) => std::path::absolute(path).map_err(StartError::file(path)),
        None => Ok(config::write_if_missing(&default, template).map(|()| default)?),
    }
}

fn bind_address(options: &Options, in_file: Option<IpAddr>) -> Result<IpAddr, StartError> {
    match options.bind.or(in_file).unwrap_or(LOOPBACK) {
        address if address.is_loopback() || options.allow_anonymous => Ok(address),
        // Pulsar's stock file says this, so it is nobody's decision.
        address if address.is_unspecified() && options.bind.is_none() => {
            tracing::warn!("bindAddress={address} needs --allow-anonymous; listening on {LOOPBACK} instead");
            Ok(LOOPBACK)
        }
        address => Err(StartError::OpenToAnyone(address)),
    }
}
