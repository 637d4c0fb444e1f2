//! One checksummed log for all streams, with checkpoints and recovery. It knows bytes, not Pulsar.
//!
//! A *stream* is a numbered series of entries, stored in *runs*. Beside the streams the log carries
//! keyed values and small amendments to them. Three parts share the work, so that each can have a thread:
//! [`Store`] gathers commits and reads, [`Writer`] puts commits on disk, and [`Checkpointer`] folds the
//! log into the catalogue and reclaims space. `docs/storage.md` has the format and the reasoning.

mod backup;
mod catalogue;
mod checkpoint;
mod database;
mod disk;
mod format;
mod recovery;
mod run;
mod segments;
#[cfg(test)]
pub mod simulated;
mod store;
mod survey;
mod writer;

use std::io;

pub use backup::backup;
pub use checkpoint::{Checkpoint, Checkpointed, Checkpointer};
pub use database::{open_database, open_database_on};
pub use disk::{Access, Disk, File, Folder};
pub use format::Record;
pub use recovery::{Opened, Saved, open};
pub use run::{Extent, Run, RunRef, Tally};
pub use store::Store;
pub use survey::Survey;
pub use writer::{Writer, Written};

/// The version of the segment and catalogue formats.
pub const FORMAT_VERSION: u32 = 1;
/// The size at which the log moves on to another segment.
pub const SEGMENT_BYTES: u64 = 32 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("database: {0}")]
    Database(#[from] redb::Error),
    #[error("{file} is damaged: {what}. Nothing was deleted: stop Parkes and run `parkes storage verify`")]
    Damaged { file: String, what: String },
    #[error("{file} has format version {found}, and this Parkes reads up to {FORMAT_VERSION}: run a newer Parkes")]
    NewerFormat { file: String, found: u32 },
}

impl Error {
    fn damaged(file: impl ToString, what: impl ToString) -> Self {
        Self::Damaged { file: file.to_string(), what: what.to_string() }
    }
}

macro_rules! from_redb {
    ($($kind:ident),*) => {$(
        impl From<redb::$kind> for Error {
            fn from(error: redb::$kind) -> Self {
                Self::Database(error.into())
            }
        }
    )*};
}
from_redb!(CommitError, DatabaseError, StorageError, TableError, TransactionError);
