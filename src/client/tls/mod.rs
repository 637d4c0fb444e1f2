//! TLS for `pulsar+ssl://` and `https://`.

pub(crate) mod certificates;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;

use super::connection::{Connector, Stream};
use super::{Error, Result};
use certificates::{PROVIDER, Version1};

/// Read at the first handshake that needs them, as that takes longer than most commands.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Whom a client trusts, and the certificate that it shows. All files are PEM.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub trust_file: Option<PathBuf>,
    /// The client's certificate, followed by any intermediate ones.
    pub cert_file: Option<PathBuf>,
    /// Its unencrypted key: PKCS#8, PKCS#1 or SEC1.
    pub key_file: Option<PathBuf>,
    /// Accepts a trusted certificate that does not name the host, as Pulsar's Java client does by default.
    pub skip_name_check: bool,
    /// Accepts any certificate, so anyone on the way can pose as the server.
    pub allow_untrusted: bool,
}

impl Tls {
    /// Reads the files.
    pub fn config(&self) -> Result<ClientConfig> {
        let roots = self.trust_file.as_deref().map(certificates::read_roots).transpose().map_err(Error::invalid)?;
        let verifier = Verifier { roots, check_name: !self.skip_name_check, check_trust: !self.allow_untrusted };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                Ok(builder.with_client_cert_resolver(certificates::read_identity(cert, key).map_err(Error::invalid)?))
            }
            (None, None) => Ok(builder.with_no_client_auth()),
            _ => Err(Error::invalid("a client certificate needs both its certificate file and its key file")),
        }
    }

    /// Shakes hands on each connection that `connect` opens.
    pub(super) fn secure(&self, connect: Connector) -> Result<Connector> {
        let tls = TlsConnector::from(Arc::new(self.config()?));
        Ok(Box::new(move |address| {
            let host = address.rsplit_once(':').map_or(&*address, |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other);
            let (tls, connecting) = (tls.clone(), connect(address));
            Box::pin(async move { Ok(Box::new(tls.connect(name?, connecting.await?).await?) as Box<dyn Stream>) })
        }))
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    check_trust: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.check_trust {
            return Ok(ServerCertVerified::assertion());
        }
        let roots = self.roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
        match Version1::parse(certificate) {
            // It has no room for host names.
            Some(_) if self.check_name => return Err(CertificateError::NotValidForName.into()),
            Some(certificate) => certificate.verify(roots, now)?,
            None => {
                let certificate = ParsedCertificate::try_from(certificate)?;
                let algorithms = PROVIDER.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, algorithms)?;
                if self.check_name {
                    verify_server_name(&certificate, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    certificates::verify_signatures!();
}
