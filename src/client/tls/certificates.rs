//! PEM files and certificate checks, for both ends of a connection.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore};
use x509_cert::certificate::{CertificateInner, Raw, Version};
use x509_cert::der::{AnyRef, Decode, Encode, Tag};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but AWS-LC is a far larger build")]
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(crypto::ring::default_provider()));

pub type Certificate = CertificateInner<Raw>;

/// The methods that rustls's verifiers of clients and of servers have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            certificates::verify_tls12_signature(message, certificate, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            certificates::verify_tls13_signature(message, certificate, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}
pub(crate) use verify_signatures;

fn unusable(path: &Path, cause: impl Display) -> String {
    format!("cannot use {}: {cause}", path.display())
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = fs::read(path).map_err(|cause| unusable(path, cause))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(path, "it holds no PEM certificate")),
        read => read.map_err(|cause| unusable(path, cause)),
    }
}

/// The key of a PEM file.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    const FIX: &str = "if it is encrypted or DER, convert it with `openssl pkey`";
    PrivateKeyDer::from_pem_slice(&read_pem(path)?).map_err(|cause| match cause {
        pem::Error::NoItemsFound => unusable(path, format!("it holds no PEM private key; {FIX}")),
        cause => unusable(path, format!("{cause}; {FIX}")),
    })
}

pub fn read_roots(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        roots.add(certificate).map_err(|cause| unusable(path, cause))?;
    }
    Ok(roots)
}

/// A chain of certificates with the key of the first.
pub fn read_identity(cert_file: &Path, key_file: &Path) -> Result<Arc<SingleCertAndKey>, String> {
    let chain = read_certificates(cert_file)?;
    let key = PROVIDER.key_provider.load_private_key(read_key(key_file)?);
    let key =
        key.map_err(|_| unusable(key_file, "the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"))?;
    let certified = Certificate::from_der(&chain[0])
        .and_then(|certificate| certificate.tbs_certificate().subject_public_key_info().to_der())
        .map_err(|cause| unusable(cert_file, cause))?;
    if key.public_key().is_some_and(|public| *public != certified) {
        return Err(unusable(key_file, format!("it is not the key of {}", cert_file.display())));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

/// An X.509 version 1 certificate. rustls refuses these, but `openssl x509 -req` long made them by default.
pub struct Version1(Certificate);

impl Version1 {
    pub fn parse(certificate: &[u8]) -> Option<Self> {
        Certificate::from_der(certificate).ok().filter(|it| it.tbs_certificate().version() == Version::V1).map(Self)
    }

    /// It must be in date, and signed by one of `roots` directly.
    pub fn verify(&self, roots: &RootCertStore, now: UnixTime) -> Result<(), Error> {
        let validity = self.0.tbs_certificate().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired.into())
        } else if roots.roots.iter().any(|root| self.is_issued_by(root) == Some(true)) {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn is_issued_by(&self, root: &TrustAnchor) -> Option<bool> {
        let body = self.0.tbs_certificate();
        if root.name_constraints.is_some() || contents(body.issuer())? != *root.subject {
            return Some(false);
        }
        let key = AnyRef::new(Tag::Sequence, &root.subject_public_key_info).ok()?.decode_as().ok()?;
        let used = contents(self.0.signature_algorithm())?;
        let algorithms = PROVIDER.signature_verification_algorithms.all.iter();
        let algorithms = algorithms.filter(|algorithm| *algorithm.signature_alg_id() == used);
        Some(is_signed(&key, algorithms, &body.to_der().ok()?, self.0.signature().as_bytes()?))
    }

    fn key(&self) -> &SubjectPublicKeyInfoOwned {
        self.0.tbs_certificate().subject_public_key_info()
    }
}

/// DER without the outermost tag and length, which is how rustls holds names and algorithms.
fn contents(value: &impl Encode) -> Option<Vec<u8>> {
    Some(AnyRef::from_der(&value.to_der().ok()?).ok()?.value().into())
}

fn is_signed<'a>(
    key: &SubjectPublicKeyInfoOwned,
    algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let kind = contents(&key.algorithm).unwrap_or_default();
    algorithms
        .filter(|algorithm| *algorithm.public_key_alg_id() == kind)
        .any(|algorithm| algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok())
}

pub fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let supported = &PROVIDER.signature_verification_algorithms;
    let Some(old) = Version1::parse(certificate) else {
        return crypto::verify_tls12_signature(message, certificate, signed, supported);
    };
    let algorithms = supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
    match is_signed(old.key(), algorithms, message, signed.signature()) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

pub fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let supported = &PROVIDER.signature_verification_algorithms;
    let Some(old) = Version1::parse(certificate) else {
        return crypto::verify_tls13_signature(message, certificate, signed, supported);
    };
    let key = old.key().to_der().map_err(|_| CertificateError::BadEncoding)?;
    crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, supported)
}
