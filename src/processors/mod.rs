//! Payload processors: transforms between the wire and the disk.
//!
//! What is stored carries the [label](Chain::label) of the processors that wrote it. Reads go by that label and never
//! by today's list, so changing the list cannot garble old data.

mod encryption;
mod keyring;
mod lz4;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::RwLock;

pub use encryption::Encryption;
pub use keyring::Keyring;
pub use lz4::Lz4;

/// A label must fit behind a one-byte length.
const MAX_LABEL_BYTES: usize = 255;

/// The most that one call may take in or give back.
pub const MAX_BYTES: usize = 1 << 30;

/// A reversible transform of stored bytes. An error is a sentence for the operator.
pub trait Processor: Send + Sync {
    fn encode(&self, plain: &[u8]) -> Result<Vec<u8>, String>;
    fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String>;
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` cannot name a payload processor: use lower-case letters, digits, `-` and `_`")]
    BadName(String),
    #[error("the names of the payload processors take more than {MAX_LABEL_BYTES} bytes: list fewer")]
    TooMany,
    #[error("payload processor `{name}` is not available: {reason}")]
    Missing { name: String, reason: String },
    #[error("payload processor `{name}` could not write: {reason}")]
    Encode { name: String, reason: String },
    #[error("payload processor `{name}` could not read stored data: {reason}")]
    Decode { name: String, reason: String },
}

type Finder = dyn Fn(&str) -> Result<Arc<dyn Processor>, String> + Send + Sync;

/// The processors that write now, in order, and the means to find any that wrote before.
#[derive(Clone)]
pub struct Chain(Arc<Inner>);

struct Inner {
    label: String,
    find: Box<Finder>,
    found: RwLock<HashMap<String, Arc<dyn Processor>>>,
}

impl Chain {
    /// `find` is asked once for each name: at once for `writers`, and for others when stored data names them.
    pub fn new(
        writers: &[impl AsRef<str>],
        find: impl Fn(&str) -> Result<Arc<dyn Processor>, String> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let names: Vec<&str> = writers.iter().map(AsRef::as_ref).collect();
        let chain = Self(Arc::new(Inner { label: names.join(","), find: Box::new(find), found: RwLock::default() }));
        if chain.label().len() > MAX_LABEL_BYTES {
            return Err(Error::TooMany);
        }
        for name in names {
            chain.processor(name)?;
        }
        Ok(chain)
    }

    /// Names the processors that write now: empty for none, and at most 255 bytes. Store it with what `encode` gives.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn encode(&self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        self.apply(
            names(self.label()),
            plain,
            |processor, bytes| processor.encode(bytes),
            |name, reason| Error::Encode { name, reason },
        )
    }

    /// Undoes the processors of `label`, last first.
    pub fn decode(&self, label: &str, stored: &[u8]) -> Result<Vec<u8>, Error> {
        self.apply(
            names(label).rev(),
            stored,
            |processor, bytes| processor.decode(bytes),
            |name, reason| Error::Decode { name, reason },
        )
    }

    fn apply<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        input: &[u8],
        step: impl Fn(&dyn Processor, &[u8]) -> Result<Vec<u8>, String>,
        failure: impl Fn(String, String) -> Error,
    ) -> Result<Vec<u8>, Error> {
        let mut bytes = Cow::Borrowed(input);
        for name in names {
            let processor = self.processor(name)?;
            let output = catch_unwind(AssertUnwindSafe(|| step(&*processor, &bytes)))
                .unwrap_or_else(|_| Err("it panicked".to_owned()));
            bytes = Cow::Owned(output.map_err(|reason| failure(name.to_owned(), reason))?);
        }
        Ok(bytes.into_owned())
    }

    fn processor(&self, name: &str) -> Result<Arc<dyn Processor>, Error> {
        if let Some(processor) = self.0.found.read().get(name) {
            return Ok(processor.clone());
        }
        // A name may come from the disk, and may become part of a library's path.
        if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')) {
            return Err(Error::BadName(name.escape_debug().to_string()));
        }
        let mut found = self.0.found.write();
        if !found.contains_key(name) {
            let processor = (self.0.find)(name).map_err(|reason| Error::Missing { name: name.to_owned(), reason })?;
            found.insert(name.to_owned(), processor);
        }
        Ok(found[name].clone())
    }
}

fn names(label: &str) -> impl DoubleEndedIterator<Item = &str> {
    label.split_terminator(',')
}

impl Default for Chain {
    fn default() -> Self {
        let find = Box::new(|_: &str| Err("no processors are configured".to_owned()));
        Self(Arc::new(Inner { label: String::new(), find, found: RwLock::default() }))
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Chain").field(&self.label()).finish()
    }
}

#[cfg(test)]
mod tests;
