//! The worker's database: functions, their state, and how far effectively-once functions have come.

mod progress;
mod state;

use std::path::Path;

use prost::Message;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::{Error, Result};
use crate::processors::Chain;
use crate::storage::open_database;
pub use progress::{Commit, Position, Progress};
pub use proto::{PendingOutputs, StoredDestination, StoredFunction, StoredPackage, StoredState};
pub use state::SEEN_PREFIX;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/parkes.function.rs"));
}

const VERSION: u8 = 1;
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const FUNCTIONS: TableDefinition<u64, &[u8]> = TableDefinition::new("functions");

pub struct Store {
    database: Database,
    chain: Chain,
    /// Present while payload processors are, so that state keys are no more readable than their values.
    key_hasher: Option<hmac::Key>,
}

impl Store {
    pub fn open(path: &Path, chain: Chain) -> Result<Self> {
        Self::new(open_database(path)?, chain)
    }

    #[cfg(test)]
    pub fn on_disk(disk: &dyn crate::storage::Disk, chain: Chain) -> Result<Self> {
        Self::new(crate::storage::open_database_on(disk, "functions")?, chain)
    }

    fn new(database: Database, chain: Chain) -> Result<Self> {
        let mut store = Self { database, chain, key_hasher: None };
        let transaction = store.database.begin_write()?;
        let mut meta = transaction.open_table(META)?;
        let get = |key| Ok::<_, Error>(meta.get(key)?.map(|value| value.value().to_vec()));
        let (version, label, salt) = (get("version")?, get("processors")?, get("salt")?);
        if let Some(&[found]) = version.as_deref()
            && found != VERSION
        {
            return Err(Error::failed(format!(
                "the functions are stored in format {found}, and this Parkes reads format {VERSION}; upgrade Parkes"
            )));
        }
        let is_rewritten = label.as_deref() != Some(store.chain.label().as_bytes());
        let salt = match salt.filter(|_| !is_rewritten) {
            Some(sealed) => store.unseal(&sealed)?,
            None => new_salt()?,
        };
        store.key_hasher = (!store.chain.label().is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &salt));
        meta.insert("version", [VERSION].as_slice())?;
        meta.insert("processors", store.chain.label().as_bytes())?;
        meta.insert("salt", store.seal(&salt)?.as_slice())?;
        drop(meta);
        progress::create_tables(&transaction)?;
        if is_rewritten {
            store.rewrite_state(&transaction)?;
            let functions = store.read_functions(&transaction.open_table(FUNCTIONS)?)?;
            for function in functions {
                store.write_function(&transaction, &function)?;
            }
        }
        transaction.commit()?;
        Ok(store)
    }

    pub fn functions(&self) -> Result<Vec<StoredFunction>> {
        self.read_functions(&self.database.begin_read()?.open_table(FUNCTIONS)?)
    }

    pub fn put_function(&self, function: &StoredFunction) -> Result<()> {
        self.write(|transaction| self.write_function(transaction, function))
    }

    /// Erases a function with everything that it has stored.
    pub fn remove_function(&self, id: u64) -> Result<()> {
        self.write(|transaction| {
            transaction.open_table(FUNCTIONS)?.remove(id)?;
            state::remove(transaction, id)?;
            progress::remove(transaction, id)
        })
    }

    fn read_functions(&self, table: &impl ReadableTable<u64, &'static [u8]>) -> Result<Vec<StoredFunction>> {
        table.iter()?.map(|row| self.unpack(row?.1.value())).collect()
    }

    fn write_function(&self, transaction: &WriteTransaction, function: &StoredFunction) -> Result<()> {
        transaction.open_table(FUNCTIONS)?.insert(function.id, self.pack(function)?.as_slice())?;
        Ok(())
    }

    fn write(&self, change: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        let transaction = self.database.begin_write()?;
        change(&transaction)?;
        Ok(transaction.commit()?)
    }

    fn pack(&self, message: &impl Message) -> Result<Vec<u8>> {
        self.seal(&message.encode_to_vec())
    }

    fn unpack<T: Message + Default>(&self, sealed: &[u8]) -> Result<T> {
        Ok(T::decode(self.unseal(sealed)?.as_slice())?)
    }

    /// What the processors make of `plain`, then their label and its length.
    fn seal(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let label = self.chain.label();
        let mut sealed = self.chain.encode(plain)?;
        sealed.extend(label.bytes().chain([label.len() as u8]));
        Ok(sealed)
    }

    fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let parts =
            sealed.split_last().and_then(|(&size, rest)| rest.split_at_checked(rest.len().checked_sub(size.into())?));
        let (stored, label) = parts.ok_or(super::fields::Malformed)?;
        Ok(self.chain.decode(&String::from_utf8_lossy(label), stored)?)
    }
}

fn new_salt() -> Result<Vec<u8>> {
    let mut salt = vec![0; 32];
    SystemRandom::new().fill(&mut salt).map_err(|_| Error::failed("the system has no source of random numbers"))?;
    Ok(salt)
}
