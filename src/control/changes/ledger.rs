//! The durable record: the defaults, every revision, and the work that a crash would interrupt.
//!
//! The database commits first and the YAML file follows. The ledger remembers what the file last held, which tells a
//! file that is merely behind from one that was edited.

use jiff::Timestamp;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{DefaultsFile, Diff, Revision, RevisionKind};
use crate::control::{Error, Result};
use crate::defaults::Settings;

const FORMAT: u32 = 1;
/// Values are JSON.
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const REVISIONS: TableDefinition<u64, &[u8]> = TableDefinition::new("revisions");
const FORMAT_KEY: &str = "format";
const STATE_KEY: &str = "state";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    revision: u64,
    defaults: Settings,
    in_file: Settings,
}

/// Work in progress, of which there is at most one of each kind.
pub(super) trait Pending: Serialize + DeserializeOwned {
    const KEY: &str;
}

/// A change to one pending record.
pub(super) struct Note(&'static str, Option<Vec<u8>>);

impl Note {
    pub fn set<P: Pending>(pending: &P) -> Result<Self> {
        Ok(Self(P::KEY, Some(serde_json::to_vec(pending).map_err(failed)?)))
    }

    pub fn clear<P: Pending>() -> Self {
        Self(P::KEY, None)
    }
}

pub(super) struct Ledger {
    database: Database,
    file: Box<dyn DefaultsFile>,
    state: State,
    file_problem: Option<String>,
    /// A write that failed may yet be on the disk, so nothing is decided until a restart has read what is there.
    failure: Option<Error>,
}

impl Ledger {
    pub fn open(database: Database, file: Box<dyn DefaultsFile>) -> Result<Self> {
        let format: Option<u32> = read(&database, FORMAT_KEY)?;
        if let Some(format) = format.filter(|&format| format > FORMAT) {
            return Err(Error::failed(format!(
                "it has format {format}, and this Parkes reads {FORMAT}; use a newer Parkes"
            )));
        }
        let state = match read(&database, STATE_KEY)? {
            Some(state) => state,
            None => {
                file.read().map(|defaults| State { revision: 0, defaults, in_file: defaults }).map_err(Error::failed)?
            }
        };
        let mut ledger = Self { database, file, state, file_problem: None, failure: None };
        if format.is_none() {
            ledger.write(state, None, Some(Note(FORMAT_KEY, Some(FORMAT.to_string().into()))))?;
        }
        Ok(ledger)
    }

    pub fn defaults(&self) -> Settings {
        self.state.defaults
    }

    /// The newest revision, or 0.
    pub fn revision(&self) -> u64 {
        self.state.revision
    }

    /// Fails once a write has.
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn file(&self) -> (String, Option<String>) {
        (self.file.name(), self.file_problem.clone())
    }

    /// Records an edit of the file as a revision, and brings the file up to date if it is behind.
    pub fn sync_file(&mut self) -> Result<()> {
        let problem = match self.file.read() {
            Ok(found) => self.reconcile(found)?,
            Err(problem) => Some(problem),
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.file_problem) {
            tracing::warn!("the defaults in force are not those in their file: {problem}");
        }
        self.file_problem = problem;
        Ok(())
    }

    fn reconcile(&mut self, found: Settings) -> Result<Option<String>> {
        let State { defaults, in_file, .. } = self.state;
        if found != in_file {
            let merged = defaults.with(&found.changed_from(&in_file));
            let edited = if merged.validate().is_ok() { merged } else { found };
            let mut revision = Diff::between(defaults, edited).map(|diff| Revision {
                defaults: Some(diff),
                ..Revision::draft(RevisionKind::FileEdit, "file".into(), format!("edited {}", self.file.name()))
            });
            self.write(State { in_file: found, ..self.state }, revision.as_mut(), None)?;
        }
        let defaults = self.state.defaults;
        if found != defaults {
            if let Err(problem) = self.file.write(&found, &defaults) {
                return Ok(Some(problem));
            }
            self.write(State { in_file: defaults, ..self.state }, None, None)?;
        }
        Ok(None)
    }

    /// Appends `revision` and applies its change of defaults, in one transaction with `note`.
    pub fn commit(&mut self, mut revision: Revision, note: Option<Note>) -> Result<Revision> {
        self.write(self.state, Some(&mut revision), note)?;
        if let Err(error) = self.sync_file() {
            tracing::warn!("{error}");
        }
        Ok(revision)
    }

    pub fn note(&mut self, note: Note) -> Result<()> {
        self.write(self.state, None, Some(note))
    }

    pub fn pending<P: Pending>(&self) -> Result<Option<P>> {
        self.check()?;
        read(&self.database, P::KEY)
    }

    pub fn newest_first(&self) -> Result<impl Iterator<Item = Result<Revision>> + use<>> {
        let table = self.database.begin_read().map_err(failed)?.open_table(REVISIONS).map_err(failed)?;
        Ok((1..=self.state.revision).rev().map(move |number| {
            let stored = table.get(number).map_err(failed)?;
            serde_json::from_slice(stored.ok_or_else(|| failed(format!("revision {number} is missing")))?.value())
                .map_err(failed)
        }))
    }

    fn write(&mut self, mut state: State, revision: Option<&mut Revision>, note: Option<Note>) -> Result<()> {
        self.check()?;
        let write = || -> Result<(), Box<dyn std::error::Error>> {
            let transaction = self.database.begin_write()?;
            let (mut records, mut revisions) = (transaction.open_table(RECORDS)?, transaction.open_table(REVISIONS)?);
            if let Some(revision) = revision {
                state.revision += 1;
                (revision.revision, revision.time) = (state.revision, Timestamp::now());
                if let Some(diff) = revision.defaults.filter(|_| revision.kind != RevisionKind::FailedRollout) {
                    state.defaults = diff.after;
                }
                revisions.insert(state.revision, &*serde_json::to_vec(revision)?)?;
            }
            records.insert(STATE_KEY, &*serde_json::to_vec(&state)?)?;
            match note {
                Some(Note(key, Some(value))) => drop(records.insert(key, &*value)?),
                Some(Note(key, None)) => drop(records.remove(key)?),
                None => {}
            }
            drop((records, revisions));
            Ok(transaction.commit()?)
        };
        self.failure = write().err().map(|cause| failed(format!("{cause}; fix the disk, and restart Parkes")));
        self.check()?;
        self.state = state;
        Ok(())
    }
}

fn read<T: DeserializeOwned>(database: &Database, key: &str) -> Result<Option<T>> {
    let table = match database.begin_read().map_err(failed)?.open_table(RECORDS) {
        Err(redb::TableError::TableDoesNotExist(_)) => return Ok(None),
        table => table.map_err(failed)?,
    };
    table.get(key).map_err(failed)?.map(|stored| serde_json::from_slice(stored.value()).map_err(failed)).transpose()
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot use the change history: {cause}"))
}
