//! Gives jsonwebtoken its cryptography from ring, which TLS uses too.

use jsonwebtoken::crypto::{CryptoProvider, JwtSigner, JwtVerifier, KeyUtils};
use jsonwebtoken::signature::{Error, Signer, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{self as with, EcdsaKeyPair, RsaKeyPair, UnparsedPublicKey, VerificationAlgorithm};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |algorithm, key: &EncodingKey| Ok(Box::new(Key(*algorithm, key.as_bytes().into()))),
    verifier_factory: |algorithm, key: &DecodingKey| Ok(Box::new(Key(*algorithm, key.try_get_as_bytes()?.into()))),
    key_utils: KeyUtils::new_unimplemented(),
};

pub(super) fn install() {
    _ = PROVIDER.install_default();
}

/// The caller's `Validation` keeps a key to the algorithms of its own family.
struct Key(Algorithm, Vec<u8>);

impl Key {
    fn secret(&self) -> Option<hmac::Key> {
        let algorithm = match self.0 {
            Algorithm::HS256 => hmac::HMAC_SHA256,
            Algorithm::HS384 => hmac::HMAC_SHA384,
            Algorithm::HS512 => hmac::HMAC_SHA512,
            _ => return None,
        };
        Some(hmac::Key::new(algorithm, &self.1))
    }

    fn signature(&self, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        let curve = match self.0 {
            Algorithm::ES256 => &with::ECDSA_P256_SHA256_FIXED_SIGNING,
            Algorithm::ES384 => &with::ECDSA_P384_SHA384_FIXED_SIGNING,
            Algorithm::RS256 => {
                let pair = RsaKeyPair::from_pkcs8(&self.1).or_else(|_| RsaKeyPair::from_der(&self.1)).ok()?;
                let mut signature = vec![0; pair.public().modulus_len()];
                return pair.sign(&with::RSA_PKCS1_SHA256, &random, message, &mut signature).ok().map(|()| signature);
            }
            _ => return Some(hmac::sign(&self.secret()?, message).as_ref().into()),
        };
        Some(EcdsaKeyPair::from_pkcs8(curve, &self.1, &random).ok()?.sign(&random, message).ok()?.as_ref().into())
    }
}

impl Signer<Vec<u8>> for Key {
    fn try_sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.signature(message).ok_or_else(Error::new)
    }
}

impl Verifier<Vec<u8>> for Key {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let algorithm: &dyn VerificationAlgorithm = match self.0 {
            Algorithm::RS256 => &with::RSA_PKCS1_2048_8192_SHA256,
            Algorithm::RS384 => &with::RSA_PKCS1_2048_8192_SHA384,
            Algorithm::RS512 => &with::RSA_PKCS1_2048_8192_SHA512,
            Algorithm::PS256 => &with::RSA_PSS_2048_8192_SHA256,
            Algorithm::PS384 => &with::RSA_PSS_2048_8192_SHA384,
            Algorithm::PS512 => &with::RSA_PSS_2048_8192_SHA512,
            Algorithm::ES256 => &with::ECDSA_P256_SHA256_FIXED,
            Algorithm::ES384 => &with::ECDSA_P384_SHA384_FIXED,
            _ => {
                return hmac::verify(&self.secret().ok_or_else(Error::new)?, message, signature)
                    .map_err(|_| Error::new());
            }
        };
        UnparsedPublicKey::new(algorithm, &self.1).verify(message, signature).map_err(|_| Error::new())
    }
}

impl JwtSigner for Key {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl JwtVerifier for Key {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}
