//! The ports of a node.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::StartError;
use crate::broker::Security;
use crate::broker::access::{Access, Door, Link};

/// Where one protocol is to be served.
pub(super) struct Places {
    pub plain: (SocketAddr, Link),
    pub tls: Option<(SocketAddr, TlsAcceptor)>,
}

pub(super) struct Ports {
    pub plain: Listener,
    link: Link,
    pub tls: Option<(Listener, TlsAcceptor)>,
}

/// What HTTP is served on.
pub struct HttpPorts {
    pub listeners: Vec<(TcpListener, Door)>,
    pub max_connections: usize,
}

impl Ports {
    /// `options` are those that choose the plain port and the TLS port.
    pub async fn bind(places: Places, options: [&'static str; 2], any_if_busy: bool) -> Result<Self, StartError> {
        let plain = Listener::bind(places.plain.0, options[0], any_if_busy).await?;
        let tls = match places.tls {
            Some((address, acceptor)) => Some((Listener::bind(address, options[1], any_if_busy).await?, acceptor)),
            None => None,
        };
        Ok(Self { plain, link: places.plain.1, tls })
    }

    pub fn for_broker(self, access: Arc<Access>) -> io::Result<(std::net::TcpListener, Security)> {
        let tls = self.tls.map(|(listener, acceptor)| {
            let url = listener.url("pulsar+ssl");
            listener.socket.into_std().map(|socket| (socket, acceptor, url))
        });
        Ok((self.plain.socket.into_std()?, Security { access, link: self.link, tls: tls.transpose()? }))
    }

    pub fn for_http(self, max_connections: usize) -> HttpPorts {
        let mut listeners = vec![(self.plain.socket, Door::Plain(self.link))];
        listeners.extend(self.tls.map(|(listener, acceptor)| (listener.socket, Door::Tls(acceptor))));
        HttpPorts { listeners, max_connections }
    }
}

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// `flag` is the option that chooses this port.
    async fn bind(address: SocketAddr, flag: &'static str, any_port_if_busy: bool) -> Result<Self, StartError> {
        let failed = |cause| StartError::Listen { address, cause };
        let socket = match TcpListener::bind(address).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(failed(error)),
            Err(_) if any_port_if_busy => TcpListener::bind((address.ip(), 0)).await.map_err(failed)?,
            Err(_) => return Err(StartError::PortInUse { address, flag }),
            Ok(socket) => socket,
        };
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket })
    }

    /// A URL by which this host reaches the listener.
    pub fn url(&self, scheme: &str) -> String {
        let host = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("{scheme}://{}", SocketAddr::new(host, self.address.port()))
    }
}
