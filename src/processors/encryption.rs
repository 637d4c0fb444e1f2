//! AES-256-GCM at rest.
//!
//! Stored form: `format (1) | key id (8) | salt (16) | counter (4) | ciphertext | tag (16)`; the header is authenticated.
//!
//! Random 96-bit nonces are good for 2^32 writes under one key, which is about an hour at full speed, and a counter
//! would have to survive crashes and copied folders. So the file's key encrypts nothing itself. It derives a short-lived
//! key from a random 128-bit salt, and nonces count up under that key, in memory only.

use std::sync::Arc;

use parking_lot::Mutex;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::Processor;
use super::keyring::{ID_BYTES, Keyring, MasterKey};

const FORMAT: u8 = 1;
const SALT_BYTES: usize = 16;
const PREFIX_BYTES: usize = 1 + ID_BYTES + SALT_BYTES;
const HEADER_BYTES: usize = PREFIX_BYTES + size_of::<u32>();

/// A derived key retires after this many bytes, headers included, which also keeps its counter from wrapping.
const BYTES_PER_KEY: u64 = 1 << 32;

pub struct Encryption {
    keyring: Keyring,
    bytes_per_key: u64,
    writer: Mutex<Option<Writer>>,
    /// Neighbours in the log nearly always share a derived key.
    last_read: Mutex<Option<Arc<DerivedKey>>>,
}

struct Writer {
    key: Arc<DerivedKey>,
    counter: u32,
    bytes: u64,
}

struct DerivedKey {
    prefix: [u8; PREFIX_BYTES],
    cipher: LessSafeKey,
}

impl DerivedKey {
    fn new(master: &MasterKey, prefix: [u8; PREFIX_BYTES]) -> Arc<Self> {
        let secret = hmac::sign(&master.secret, &prefix);
        let key = UnboundKey::new(&AES_256_GCM, secret.as_ref()).expect("SHA-256 is as long as an AES-256 key");
        Arc::new(Self { prefix, cipher: LessSafeKey::new(key) })
    }
}

impl Encryption {
    pub const NAME: &str = "aes-256-gcm";

    pub fn new(keyring: Keyring) -> Self {
        Self { keyring, bytes_per_key: BYTES_PER_KEY, writer: Mutex::default(), last_read: Mutex::default() }
    }

    /// A key and a counter that have never been used together.
    fn reserve(&self, bytes: usize) -> Result<(Arc<DerivedKey>, u32), String> {
        let mut slot = self.writer.lock();
        let writer = match slot.take().filter(|writer| writer.bytes < self.bytes_per_key) {
            Some(writer) => slot.insert(writer),
            None => slot.insert(Writer { key: self.fresh_key()?, counter: 0, bytes: 0 }),
        };
        writer.counter += 1;
        writer.bytes += (HEADER_BYTES + bytes) as u64;
        Ok((writer.key.clone(), writer.counter))
    }

    fn fresh_key(&self) -> Result<Arc<DerivedKey>, String> {
        let master = self.keyring.newest();
        let mut prefix = [FORMAT; PREFIX_BYTES];
        let (id, salt) = prefix[1..].split_at_mut(ID_BYTES);
        id.copy_from_slice(&master.id);
        SystemRandom::new().fill(salt).map_err(|_| "the system gave no random bytes")?;
        Ok(DerivedKey::new(master, prefix))
    }

    fn key_that_wrote(&self, prefix: &[u8; PREFIX_BYTES]) -> Result<Arc<DerivedKey>, String> {
        let mut last = self.last_read.lock();
        if let Some(key) = last.as_ref().filter(|key| key.prefix == *prefix) {
            return Ok(key.clone());
        }
        let id = &prefix[1..=ID_BYTES];
        let master = self.keyring.get(id).ok_or_else(|| {
            format!("its key (id {}) is not in the key file: put that key back, above the newest", hex::encode(id))
        })?;
        Ok(last.insert(DerivedKey::new(master, *prefix)).clone())
    }
}

fn nonce(counter: [u8; 4]) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..counter.len()].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(bytes)
}

impl Processor for Encryption {
    fn encode(&self, plain: &[u8]) -> Result<Vec<u8>, String> {
        let (key, counter) = self.reserve(plain.len())?;
        let counter = counter.to_be_bytes();
        let mut stored = Vec::with_capacity(HEADER_BYTES + plain.len() + AES_256_GCM.tag_len());
        for part in [&key.prefix[..], &counter, plain] {
            stored.extend_from_slice(part);
        }
        let (header, body) = stored.split_at_mut(HEADER_BYTES);
        let tag = key.cipher.seal_in_place_separate_tag(nonce(counter), Aad::from(header), body);
        stored.extend_from_slice(tag.map_err(|_| "the data is too long to encrypt")?.as_ref());
        Ok(stored)
    }

    fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String> {
        const DAMAGED: &str = "it fails authentication, so it is damaged or was altered";
        if let Some(format) = stored.first().filter(|&&format| format != FORMAT) {
            return Err(format!("it has format {format}, which needs a newer Parkes"));
        }
        let (prefix, rest) = stored.split_first_chunk().ok_or(DAMAGED)?;
        let (counter, body) = rest.split_first_chunk().ok_or(DAMAGED)?;
        let key = self.key_that_wrote(prefix)?;
        let mut plain = body.to_vec();
        let opened = key.cipher.open_in_place(nonce(*counter), Aad::from(&stored[..HEADER_BYTES]), &mut plain);
        let length = opened.map_err(|_| DAMAGED)?.len();
        plain.truncate(length);
        Ok(plain)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_key_and_nonce_repeat_across_threads_retirement_and_restarts() {
        let start = || Encryption { bytes_per_key: 1000, ..Encryption::new(Keyring::parse(&"ab".repeat(32)).unwrap()) };
        let (first, restarted) = (start(), start());
        let stored: Vec<Vec<u8>> = std::thread::scope(|scope| {
            let writers = [&first, &first, &restarted].map(|writer| {
                scope.spawn(move || (0..500).map(|_| writer.encode(b"same").unwrap()).collect::<Vec<_>>())
            });
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        let distinct = |length| stored.iter().map(|bytes| &bytes[..length]).collect::<HashSet<_>>().len();
        assert_eq!(distinct(HEADER_BYTES), 1500);
        assert!(distinct(PREFIX_BYTES) > 40, "keys retire");
        assert!(stored.iter().all(|bytes| restarted.decode(bytes).unwrap() == b"same"));
    }
}
