//! How a connection reaches Parkes, and what that proves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

/// What a port does with a new connection.
#[derive(Clone)]
pub enum Door {
    Plain(Link),
    Tls(TlsAcceptor),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Plain,
    /// With the common name of the client's certificate, which the handshake has verified.
    Tls(Option<Arc<str>>),
    /// A plain port that the settings turned off, kept on loopback for those who hold Parkes's own tokens.
    Private,
    InProcess,
}

pub async fn shake_hands(acceptor: &TlsAcceptor, socket: TcpStream) -> io::Result<(Link, TlsStream<TcpStream>)> {
    let address = socket.peer_addr()?;
    let stream = tokio::time::timeout(HANDSHAKE_PATIENCE, acceptor.accept(socket)).await?.inspect_err(|error| {
        // Health checks connect and leave.
        if error.kind() == io::ErrorKind::InvalidData {
            tracing::warn!("the TLS handshake with {address} failed: {error}");
        }
    })?;
    let name = || {
        let certificate = CertificateInner::<Raw>::from_der(stream.get_ref().1.peer_certificates()?.first()?).ok()?;
        Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into())
    };
    Ok((Link::Tls(name()), stream))
}
