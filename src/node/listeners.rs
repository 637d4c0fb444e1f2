//! The two ports of a node.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpListener;

use super::StartError;

pub(super) struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `flag` is the option that chooses this port.
    pub async fn bind(address: SocketAddr, flag: &'static str, any_port_if_busy: bool) -> Result<Self, StartError> {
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
