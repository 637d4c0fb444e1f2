//! Tokens: Pulsar's, for clients, and Parkes's own for operators, which the admin token signs.

use std::path::Path;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, EncodingKey, Header, Validation};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use serde_json::{Value, json};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912::{ID_EC_PUBLIC_KEY, RSA_ENCRYPTION};
use x509_cert::spki::SubjectPublicKeyInfoRef;

use super::{Principal, Rank, Settings, read_key, signatures};

/// The key ids of operator tokens. The signature covers them.
const OPERATORS: [(&str, Rank); 2] = [("parkes-read-only", Rank::Observer), ("parkes-admin", Rank::Admin)];
const MIN_SECRET_BYTES: usize = 32;

pub(super) struct Verifier {
    key: DecodingKey,
    validation: Validation,
    role_claim: String,
    /// A claim, and the value that it must have or list.
    audience: Option<(String, String)>,
}

impl Verifier {
    pub fn new(settings: &Settings, folder: &Path) -> Result<Self, String> {
        let key = match (&settings.token_secret_key, &settings.token_public_key) {
            (Some(place), _) => read_key(place, folder)
                .and_then(|secret| DecodingKey::from_secret(strong(&secret)?).map_err(|cause| cause.to_string()))
                .map_err(|cause| format!("tokenSecretKey: {cause}"))?,
            (None, Some(place)) => {
                let key = read_key(place, folder).and_then(|key| public_key(&key));
                let key = key.map_err(|cause| format!("tokenPublicKey: {cause}"))?;
                let fits =
                    |name: &str| name.to_uppercase().parse().is_ok_and(|it| key.family().algorithms().contains(&it));
                if let Some(name) = settings.token_public_alg.as_deref().filter(|name| !fits(name)) {
                    return Err(format!(
                        "tokenPublicAlg is {name:?}, but the key takes {:?}",
                        key.family().algorithms()
                    ));
                }
                key
            }
            (None, None) => return Err("token authentication needs tokenSecretKey or tokenPublicKey".into()),
        };
        let mut verifier = Self::with_key(key);
        verifier.validation.leeway = settings.token_allowed_clock_skew_seconds.min(365 * 24 * 3600).into();
        verifier.role_claim = settings.token_auth_claim.clone().unwrap_or(verifier.role_claim);
        verifier.audience = match (settings.token_audience_claim.clone(), settings.token_audience.clone()) {
            (Some(_), None) => return Err("tokenAudienceClaim needs tokenAudience".into()),
            (claim, audience) => audience.map(|audience| (claim.unwrap_or("aud".into()), audience)),
        };
        Ok(verifier)
    }

    fn with_key(key: DecodingKey) -> Self {
        signatures::install();
        let mut validation = Validation::new_for_family(key.family());
        // Pulsar's tokens need not expire.
        validation.required_spec_claims.clear();
        (validation.leeway, validation.validate_nbf, validation.validate_aud) = (0, true, false);
        Self { key, validation, role_claim: "sub".into(), audience: None }
    }

    pub fn verify(&self, token: &[u8]) -> Result<Principal, String> {
        let decoded = jsonwebtoken::decode::<Value>(token, &self.key, &self.validation);
        let decoded = decoded.map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => "the token has expired",
            ErrorKind::ImmatureSignature => "the token is not valid yet",
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
                "the token was not signed with this Parkes's key"
            }
            _ => "the token is neither this Parkes's admin token nor a well-formed JWT",
        });
        let claims = decoded?.claims;
        let values = |claim: &str| match &claims[claim] {
            Value::Array(values) => values.as_slice(),
            value => std::slice::from_ref(value),
        };
        if let Some((claim, audience)) = &self.audience
            && !values(claim).iter().any(|value| value == audience)
        {
            return Err(format!("the token's {claim:?} claim does not name this Parkes"));
        }
        let role = values(&self.role_claim).first().and_then(Value::as_str).filter(|role| !role.is_empty());
        let role = role.ok_or_else(|| format!("the token has no {:?} claim", self.role_claim))?;
        // It is good until the end of that second.
        let expires_ms = claims["exp"].as_f64().map(|at| ((at + self.validation.leeway as f64 + 1.0) * 1000.0) as u64);
        Ok(Principal { role: role.into(), rank: Rank::Client, expires_ms })
    }
}

/// `None` if `token` does not claim to be an operator token.
pub(super) fn operator(token: &[u8], admin_token: &str) -> Option<Result<Principal, String>> {
    let key_id = jsonwebtoken::decode_header(token).ok()?.kid?;
    let (_, rank) = OPERATORS.into_iter().find(|(id, _)| *id == key_id)?;
    let verifier = Verifier::with_key(DecodingKey::from_secret(admin_token.as_bytes()).ok()?);
    Some(verifier.verify(token).map(|principal| Principal { rank, ..principal }))
}

fn strong(secret: &[u8]) -> Result<&[u8], String> {
    match secret.len() {
        MIN_SECRET_BYTES.. => Ok(secret),
        _ => Err(format!("a key needs {MIN_SECRET_BYTES} bytes; make one with `parkes tokens create-secret-key`")),
    }
}

/// DER, as Pulsar writes it, or PEM.
fn public_key(bytes: &[u8]) -> Result<DecodingKey, String> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(bytes).unwrap_or(bytes.into());
    match SubjectPublicKeyInfoRef::from_der(&der).map(|key| (key.algorithm.oid, key.subject_public_key.raw_bytes())) {
        Ok((oid, key)) if oid == RSA_ENCRYPTION => Ok(DecodingKey::from_rsa_der(key)),
        // The sizes of a point on the two curves.
        Ok((oid, key)) if oid == ID_EC_PUBLIC_KEY && matches!(key.len(), 65 | 97) => Ok(DecodingKey::from_ec_der(key)),
        _ => Err("it is not an RSA, P-256 or P-384 public key in DER or PEM".into()),
    }
}

/// What signs a new token.
pub enum Issuer {
    Secret(Vec<u8>),
    /// DER or PEM.
    PrivateKey(Vec<u8>),
    Operator {
        admin_token: String,
        read_only: bool,
    },
}

impl Issuer {
    pub fn issue(&self, subject: &str, lifetime: Option<Duration>) -> Result<String, String> {
        signatures::install();
        let mut claims = json!({ "sub": subject });
        if let Some(lifetime) = lifetime {
            claims["exp"] = jsonwebtoken::get_current_timestamp().saturating_add(lifetime.as_secs()).into();
        }
        let sign = |algorithm, key: &[u8], key_id: Option<&str>| {
            let key = match algorithm {
                Algorithm::HS256 => EncodingKey::from_secret(key).ok()?,
                _ if AlgorithmFamily::Rsa.algorithms().contains(&algorithm) => EncodingKey::from_rsa_der(key),
                _ => EncodingKey::from_ec_der(key),
            };
            jsonwebtoken::encode(&Header { kid: key_id.map(Into::into), ..Header::new(algorithm) }, &claims, &key).ok()
        };
        let token = match self {
            Self::Secret(secret) => sign(Algorithm::HS256, strong(secret)?, None),
            Self::Operator { admin_token, read_only } => {
                let rank = if *read_only { Rank::Observer } else { Rank::Admin };
                let key_id = OPERATORS.into_iter().find_map(|(id, of)| (of == rank).then_some(id));
                sign(Algorithm::HS256, admin_token.as_bytes(), key_id)
            }
            Self::PrivateKey(bytes) => {
                let pem = PrivateKeyDer::from_pem_slice(bytes);
                let der = pem.as_ref().map_or(&bytes[..], PrivateKeyDer::secret_der);
                [Algorithm::RS256, Algorithm::ES256, Algorithm::ES384].into_iter().find_map(|it| sign(it, der, None))
            }
        };
        token.ok_or_else(|| "cannot sign with that key: a private key is RSA, or P-256 or P-384 in PKCS#8".into())
    }
}
