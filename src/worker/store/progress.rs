//! Commits: state, input positions and outputs, stored together or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use redb::{ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::{PendingOutputs, Store, StoredState};
use crate::wire::MessageId;
use crate::worker::Result;

type StoredId = (i64, i64, Option<u32>);
const POSITIONS: TableDefinition<(u64, &str), (StoredId, StoredId)> = TableDefinition::new("positions");
const SEQUENCES: TableDefinition<u64, u64> = TableDefinition::new("sequences");
const PENDING: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("pending");

/// How far a function has come in one input partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    /// The last message whose effects are committed.
    pub done: MessageId,
    /// The last entry whose ack the broker has stored. A cursor behind it has been moved by an operator.
    pub acked: MessageId,
}

impl Position {
    pub const START: Self = Self { done: MessageId::EARLIEST, acked: MessageId::EARLIEST };
}

#[derive(Default)]
pub struct Commit {
    /// `None` deletes the key.
    pub writes: BTreeMap<Arc<str>, Option<Arc<StoredState>>>,
    pub positions: BTreeMap<Arc<str>, Position>,
    /// Newer values of [`Position::acked`], for topics whose positions are otherwise left as they are stored.
    pub acked: Vec<(MessageId, Arc<str>)>,
    /// Each with its first sequence id.
    pub pending: Vec<(u64, PendingOutputs)>,
    /// The outputs below this sequence id are confirmed, and can go.
    pub confirmed_below: u64,
}

/// What a function's last run left.
#[derive(Default)]
pub struct Progress {
    pub positions: BTreeMap<Arc<str>, Position>,
    pub next_sequence: u64,
    pub pending: Vec<(u64, PendingOutputs)>,
}

impl Store {
    pub fn commit(&self, id: u64, commit: &Commit) -> Result<()> {
        self.write(|transaction| {
            self.write_state(transaction, id, commit.writes.iter().map(|(key, state)| (&**key, state.as_deref())))?;
            let mut positions = transaction.open_table(POSITIONS)?;
            let stored = |id: MessageId| (id.ledger, id.entry, id.batch_index);
            for (topic, position) in &commit.positions {
                positions.insert((id, &**topic), (stored(position.done), stored(position.acked)))?;
            }
            for (acked, topic) in &commit.acked {
                let done = positions.get((id, &**topic))?.map(|ids| ids.value().0);
                if let Some(done) = done {
                    positions.insert((id, &**topic), (done, stored(*acked)))?;
                }
            }
            let mut pending = transaction.open_table(PENDING)?;
            pending.retain_in((id, 0)..(id, commit.confirmed_below), |_, _| false)?;
            for (first, outputs) in &commit.pending {
                pending.insert((id, *first), self.pack(outputs)?.as_slice())?;
            }
            if let Some((first, outputs)) = commit.pending.last() {
                transaction.open_table(SEQUENCES)?.insert(id, first + outputs.partitions.len() as u64)?;
            }
            Ok(())
        })
    }

    pub fn progress(&self, id: u64) -> Result<Progress> {
        let transaction = self.database.begin_read()?;
        let mut progress = Progress::default();
        let message_id = |(ledger, entry, batch_index)| MessageId { ledger, entry, batch_index };
        for row in transaction.open_table(POSITIONS)?.range((id, "")..(id + 1, ""))? {
            let (key, ids) = row?;
            let (done, acked) = ids.value();
            progress
                .positions
                .insert(key.value().1.into(), Position { done: message_id(done), acked: message_id(acked) });
        }
        for row in transaction.open_table(PENDING)?.range((id, 0)..(id + 1, 0))? {
            let (key, outputs) = row?;
            progress.pending.push((key.value().1, self.unpack(outputs.value())?));
        }
        progress.next_sequence = transaction.open_table(SEQUENCES)?.get(id)?.map_or(0, |next| next.value());
        Ok(progress)
    }
}

pub(super) fn create_tables(transaction: &WriteTransaction) -> Result<()> {
    transaction.open_table(POSITIONS)?;
    transaction.open_table(SEQUENCES)?;
    transaction.open_table(PENDING)?;
    Ok(())
}

pub(super) fn remove(transaction: &WriteTransaction, id: u64) -> Result<()> {
    transaction.open_table(POSITIONS)?.retain_in((id, "")..(id + 1, ""), |_, _| false)?;
    transaction.open_table(SEQUENCES)?.remove(id)?;
    Ok(transaction.open_table(PENDING)?.retain_in((id, 0)..(id + 1, 0), |_, _| false)?)
}
