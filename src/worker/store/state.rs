//! The table of state.

use std::collections::BTreeMap;

use redb::{ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use ring::hmac;

use super::{Store, StoredState};
use crate::worker::Result;

/// Starts the keys that remember values of the deduplication property. Functions cannot use such keys.
pub const SEEN_PREFIX: char = '\0';

/// The function's id, whether the key starts with [`SEEN_PREFIX`], and the key or its hash.
type Key<'a> = (u64, bool, &'a [u8]);
const STATE: TableDefinition<Key, &[u8]> = TableDefinition::new("state");
const REWRITTEN: TableDefinition<Key, &[u8]> = TableDefinition::new("state-rewritten");

impl Store {
    pub fn state(&self, id: u64, key: &str) -> Result<Option<StoredState>> {
        let table = self.database.begin_read()?.open_table(STATE)?;
        self.with_key(id, key, |key| table.get(key))?.map(|row| self.unpack(row.value())).transpose()
    }

    /// The first `limit` entries whose keys start with `prefix`.
    pub fn states(&self, id: u64, prefix: &str, limit: usize) -> Result<Vec<StoredState>> {
        let table = self.database.begin_read()?.open_table(STATE)?;
        let is_sorted = self.key_hasher.is_none();
        let start = if is_sorted { prefix.as_bytes() } else { &[] };
        let mut first = BTreeMap::new();
        for row in table.range((id, false, start)..(id, true, &[][..]))? {
            let state: StoredState = self.unpack(row?.1.value())?;
            if is_sorted && (first.len() == limit || !state.key.starts_with(prefix)) {
                break;
            }
            if state.key.starts_with(prefix) {
                first.insert(state.key.clone(), state);
            }
            if first.len() > limit {
                first.pop_last();
            }
        }
        Ok(first.into_values().collect())
    }

    /// Removes the remembered property values for which `is_old` holds.
    pub fn forget_seen(&self, id: u64, is_old: impl Fn(&[u8]) -> bool) -> Result<()> {
        let keep = |_: Key, row: &[u8]| !self.unpack(row).is_ok_and(|state: StoredState| is_old(&state.value));
        self.write(|transaction| {
            Ok(transaction.open_table(STATE)?.retain_in((id, true, &[][..])..(id + 1, false, &[][..]), keep)?)
        })
    }

    pub(super) fn write_state<'a>(
        &self,
        transaction: &WriteTransaction,
        id: u64,
        writes: impl IntoIterator<Item = (&'a str, Option<&'a StoredState>)>,
    ) -> Result<()> {
        let mut table = transaction.open_table(STATE)?;
        for (key, state) in writes {
            match state.map(|state| self.pack(state)).transpose()? {
                Some(row) => self.with_key(id, key, |key| table.insert(key, row.as_slice()).map(drop))?,
                None => self.with_key(id, key, |key| table.remove(key).map(drop))?,
            }
        }
        Ok(())
    }

    /// Stores everything again through today's processors, which also decide the form of the keys.
    pub(super) fn rewrite_state(&self, transaction: &WriteTransaction) -> Result<()> {
        let (old, mut new) = (transaction.open_table(STATE)?, transaction.open_table(REWRITTEN)?);
        for row in old.iter()? {
            let (key, row) = row?;
            let state: StoredState = self.unpack(row.value())?;
            let row = self.pack(&state)?;
            self.with_key(key.value().0, &state.key, |key| new.insert(key, row.as_slice()).map(drop))?;
        }
        transaction.delete_table(old)?;
        Ok(transaction.rename_table(new, STATE)?)
    }

    fn with_key<T>(&self, id: u64, key: &str, action: impl FnOnce(Key) -> T) -> T {
        let hash = self.key_hasher.as_ref().map(|hasher| hmac::sign(hasher, key.as_bytes()));
        action((id, key.starts_with(SEEN_PREFIX), hash.as_ref().map_or(key.as_bytes(), AsRef::as_ref)))
    }
}

pub(super) fn remove(transaction: &WriteTransaction, id: u64) -> Result<()> {
    Ok(transaction.open_table(STATE)?.retain_in((id, false, &[][..])..(id + 1, false, &[][..]), |_, _| false)?)
}
