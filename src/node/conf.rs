//! What the command line and the two config files say about a node.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;

use super::listeners::Places;
use super::{DataFolder, StartError, plugins, tls};
use crate::broker;
use crate::broker::access::{self, Link};
use crate::config::broker_conf::{self, BrokerConf, Listen};
use crate::config::{self, WorkerConf};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const SERVICE_PORT: u16 = 6650;
const HTTP_PORT: u16 = 8080;
const HTTP_CONNECTIONS: i64 = 2048;
const MOST_HANDLES: u64 = 1 << 16;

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

impl Options {
    /// The port that a node started with these options asks for.
    pub fn chosen_http_port(&self, folder: &DataFolder) -> Result<u16, StartError> {
        let listen: Listen = self.read_broker_conf(folder)?.take()?;
        Ok(self.http_port.or(listen.web_service_port).unwrap_or(HTTP_PORT))
    }

    fn read_broker_conf(&self, folder: &DataFolder) -> Result<BrokerConf, StartError> {
        Ok(BrokerConf::read(&locate(&self.broker_conf, "--broker-conf", folder.broker_conf(), broker_conf::TEMPLATE)?)?)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Http {
    max_http_server_connections: Option<i64>,
}

pub(super) struct Conf {
    pub bind: IpAddr,
    pub service: Places,
    pub http: Places,
    pub max_http_connections: usize,
    pub access: access::Settings,
    pub broker: broker::Settings,
    pub plugins: plugins::Settings,
    pub worker: WorkerConf,
}

impl Conf {
    pub fn load(folder: &DataFolder, options: &Options) -> Result<Self, StartError> {
        let worker = locate(&options.worker_conf, "--worker-conf", folder.worker_conf(), WorkerConf::TEMPLATE)?;
        let (worker, mut file) = (WorkerConf::load(&worker)?, options.read_broker_conf(folder)?);
        let blank = ["brokerServicePort", "webServicePort"].map(|key| file.is_blank(key));
        let listen: Listen = file.take()?;
        let (mut broker, plugins): (broker::Settings, _) = (file.take()?, file.take()?);
        let (access, tls, http): (access::Settings, tls::Settings, Http) = (file.take()?, file.take()?, file.take()?);
        file.finish()?.iter().for_each(|note| tracing::warn!("{note}"));

        let bind = bind_address(options, listen.bind_address, access.is_open())?;
        let [service_tls, http_tls] = tls.ports(folder.path()).map_err(StartError::part("TLS"))?;
        let places = |port: Option<u16>, default, is_blank, tls: Option<(u16, _)>| Places {
            plain: match port {
                // Pulsar reads an empty port as none. Parkes's own commands still need a way in.
                None if is_blank && tls.is_some() => (SocketAddr::new(LOOPBACK, 0), Link::Private),
                port => (SocketAddr::new(bind, port.unwrap_or(default)), Link::Plain),
            },
            tls: tls.map(|(port, acceptor)| (SocketAddr::new(bind, port), acceptor)),
        };
        let service = places(options.port.or(listen.broker_service_port), SERVICE_PORT, blank[0], service_tls);
        let wanted = http.max_http_server_connections.unwrap_or(HTTP_CONNECTIONS);
        let http = places(options.http_port.or(listen.web_service_port), HTTP_PORT, blank[1], http_tls);

        // Were connections to use up the file handles, the log could not be written.
        let handles = raise_handle_limit();
        let within = |wanted: i64, share: i64| if wanted > 0 { wanted.min(handles / share) } else { handles / share };
        broker.broker_max_connections = within(broker.broker_max_connections, 2);
        Ok(Self {
            bind,
            service,
            http,
            max_http_connections: within(wanted, 8) as usize,
            broker,
            access,
            plugins,
            worker,
        })
    }
}

/// The file that was named, or else the one in the data folder, which is written from `template` if it is missing.
fn locate(
    named: &Option<PathBuf>,
    flag: &'static str,
    default: PathBuf,
    template: &str,
) -> Result<PathBuf, StartError> {
    match named {
        Some(path) => (std::fs::metadata(path).and_then(|_| std::path::absolute(path)))
            .map_err(|cause| StartError::NamedConf { path: path.clone(), flag, cause }),
        None => Ok(config::write_if_missing(&default, template).map(|()| default)?),
    }
}

fn bind_address(options: &Options, in_file: Option<IpAddr>, is_open: bool) -> Result<IpAddr, StartError> {
    match options.bind.or(in_file).unwrap_or(LOOPBACK) {
        address if address.is_loopback() || options.allow_anonymous || !is_open => Ok(address),
        // Pulsar's stock file says this, so it is nobody's decision.
        address if address.is_unspecified() && options.bind.is_none() => {
            tracing::warn!(
                "bindAddress={address} needs authentication or --allow-anonymous; listening on {LOOPBACK} instead"
            );
            Ok(LOOPBACK)
        }
        address => Err(StartError::OpenToAnyone(address)),
    }
}

/// How many files the process may have open, once it has taken all that the system allows.
fn raise_handle_limit() -> i64 {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(MOST_HANDLES, |maximum| maximum.min(MOST_HANDLES));
    if limit.current.is_some_and(|current| current < wanted) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
    getrlimit(Resource::Nofile).current.and_then(|current| current.try_into().ok()).unwrap_or(i64::MAX)
}

/// The key that `tokenSecretKey` names in the folder's `broker.conf`, if it names one.
pub fn token_secret_key(folder: &DataFolder) -> Result<Option<Vec<u8>>, StartError> {
    if !folder.broker_conf().exists() {
        return Ok(None);
    }
    let settings: access::Settings = BrokerConf::read(&folder.broker_conf())?.take()?;
    let key = settings.token_secret_key.map(|place| access::read_key(&place, folder.path())).transpose();
    key.map_err(|cause| {
        StartError::file(&folder.broker_conf())(std::io::Error::other(format!("tokenSecretKey: {cause}")))
    })
}
