//! The keys of `broker.conf` for TLS, under Pulsar's names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::client::tls::certificates::{self, PROVIDER, Version1};

const DEFAULT_PORTS: [Option<u16>; 2] = [Some(6651), Some(8443)];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    tls_enabled: bool,
    broker_service_port_tls: Option<u16>,
    web_service_port_tls: Option<u16>,
    tls_certificate_file_path: Option<PathBuf>,
    tls_key_file_path: Option<PathBuf>,
    tls_trust_certs_file_path: Option<PathBuf>,
    tls_require_trusted_client_cert_on_connect: bool,
    tls_allow_insecure_connection: bool,
    tls_protocols: Vec<String>,
    tls_ciphers: Vec<String>,
    web_service_tls_protocols: Vec<String>,
    web_service_tls_ciphers: Vec<String>,
}

impl Settings {
    /// The TLS port for Pulsar clients and the one for HTTP. Relative paths start at `folder`.
    pub fn ports(&self, folder: &Path) -> Result<[Option<(u16, TlsAcceptor)>; 2], String> {
        let [service, http] = match [self.broker_service_port_tls, self.web_service_port_tls] {
            [None, None] if self.tls_enabled => DEFAULT_PORTS,
            [None, None] if self.tls_require_trusted_client_cert_on_connect => {
                return Err(
                    "tlsRequireTrustedClientCertOnConnect needs brokerServicePortTls or webServicePortTls".into()
                );
            }
            ports => ports,
        };
        let open = |port: Option<u16>, protocols: &[String], ciphers: &[String]| {
            port.map(|port| self.acceptor(folder, protocols, ciphers).map(|acceptor| (port, acceptor))).transpose()
        };
        Ok([
            open(service, &self.tls_protocols, &self.tls_ciphers)?,
            open(http, &self.web_service_tls_protocols, &self.web_service_tls_ciphers)?,
        ])
    }

    fn acceptor(&self, folder: &Path, protocols: &[String], ciphers: &[String]) -> Result<TlsAcceptor, String> {
        let (Some(certificate), Some(key)) = (&self.tls_certificate_file_path, &self.tls_key_file_path) else {
            return Err("a TLS port needs tlsCertificateFilePath and tlsKeyFilePath".into());
        };
        let identity = certificates::read_identity(&folder.join(certificate), &folder.join(key))?;

        let allows =
            |list: &[String], name: &str| list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name));
        let versions = [(&TLS13, "TLSv1.3"), (&TLS12, "TLSv1.2")].into_iter();
        let versions: Vec<_> =
            versions.filter_map(|(version, name)| allows(protocols, name).then_some(version)).collect();
        let mut provider = CryptoProvider::clone(&PROVIDER);
        provider.cipher_suites.retain(|it| allows(ciphers, &format!("{:?}", it.suite()).replace("TLS13_", "TLS_")));
        let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(&versions).map_err(|_| {
            "the protocols and ciphers listed leave none of Parkes's: TLSv1.2 and TLSv1.3, with AES-GCM or ChaCha20"
        })?;
        Ok(Arc::new(builder.with_client_cert_verifier(self.verifier(folder)?).with_cert_resolver(identity)).into())
    }

    fn verifier(&self, folder: &Path) -> Result<Arc<dyn ClientCertVerifier>, String> {
        if self.tls_allow_insecure_connection {
            return Err(
                "tlsAllowInsecureConnection: Parkes takes no untrusted client certificate; set it to false".into()
            );
        }
        let is_required = self.tls_require_trusted_client_cert_on_connect;
        let Some(path) = &self.tls_trust_certs_file_path else {
            return match is_required {
                true => Err("tlsRequireTrustedClientCertOnConnect needs tlsTrustCertsFilePath".into()),
                false => Ok(WebPkiClientVerifier::no_client_auth()),
            };
        };
        let roots = Arc::new(certificates::read_roots(&folder.join(path))?);
        let usual = WebPkiClientVerifier::builder_with_provider(roots.clone(), PROVIDER.clone()).build();
        Ok(Arc::new(Verifier { usual: usual.map_err(|cause| cause.to_string())?, roots, is_required }))
    }
}

/// rustls's own, and version 1 certificates too.
#[derive(Debug)]
struct Verifier {
    usual: Arc<dyn ClientCertVerifier>,
    roots: Arc<RootCertStore>,
    is_required: bool,
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match Version1::parse(certificate) {
            Some(certificate) => certificate.verify(&self.roots, now).map(|()| ClientCertVerified::assertion()),
            None => self.usual.verify_client_cert(certificate, intermediates, now),
        }
    }

    certificates::verify_signatures!();
}
