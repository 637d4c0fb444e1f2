//! The key file: one 256-bit key a line, in base64 or hex. The last one writes, and all of them read.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

pub(super) const ID_BYTES: usize = 8;
const KEY_BYTES: usize = 32;

pub(super) struct MasterKey {
    /// Stored with the data. It is derived one way, so it gives nothing of the key away.
    pub id: [u8; ID_BYTES],
    pub secret: hmac::Key,
}

pub struct Keyring {
    older: Vec<MasterKey>,
    newest: MasterKey,
}

impl Keyring {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut keys = Vec::new();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let written = line.split_once('#').map_or(line, |(key, _comment)| key).trim();
            if !written.is_empty() {
                // The line itself stays out of the message: it may be most of a key.
                let key = MasterKey::parse(written);
                keys.push(key.ok_or_else(|| format!("line {} is not {KEY_BYTES} bytes in base64 or hex", index + 1))?);
            }
        }
        let newest = keys.pop().ok_or("it holds no key")?;
        Ok(Self { older: keys, newest })
    }

    pub(super) fn newest(&self) -> &MasterKey {
        &self.newest
    }

    pub(super) fn get(&self, id: &[u8]) -> Option<&MasterKey> {
        self.older.iter().chain([&self.newest]).find(|key| key.id == id)
    }
}

impl MasterKey {
    fn parse(written: &str) -> Option<Self> {
        let bytes = hex::decode(written).ok().or_else(|| BASE64_STANDARD.decode(written).ok())?;
        let secret = hmac::Key::new(hmac::HMAC_SHA256, (bytes.len() == KEY_BYTES).then_some(&bytes)?);
        let id = *hmac::sign(&secret, b"parkes key id").as_ref().first_chunk()?;
        Some(Self { id, secret })
    }
}
