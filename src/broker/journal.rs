//! Group commit: gathers what has changed into one write, and releases what waited for it.

use std::collections::BTreeSet;
use std::mem::take;

use bytes::Bytes;

use super::publishing::Publication;
use super::saved::Key;
use super::state::State;
use crate::storage::{Checkpoint, Record, Written};
use crate::wire::Command;

/// How long an ack waits for another write to ride on before it is written by itself, unsynced.
const ACK_DELAY_MS: u64 = 10;
const CHECKPOINT_INTERVAL_MS: u64 = 5000;
/// Producers are not read from while this much waits for the disk.
const STAGED_LIMIT: usize = 8 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Journal {
    /// Topics with sends to answer.
    pub publishing: Vec<u64>,
    pub staged_bytes: usize,
    /// Connections whose reader waits for room.
    pub paused: Vec<u64>,
    records: Vec<Record>,
    touched: BTreeSet<Key>,
    amended: BTreeSet<Key>,
    amended_due_ms: Option<u64>,
    waiting: Waiting,
    /// Keys that the next checkpoint has to include.
    dirty: BTreeSet<Key>,
    tail: Tail,
    settling: bool,
    checkpoint: Checkpointing,
    checkpointed_ms: u64,
}

/// What follows once a commit is durable.
#[derive(Default)]
struct Waiting {
    replies: Vec<(u64, Command)>,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
    removed_streams: Vec<u64>,
}

/// How safe the end of the log is.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Tail {
    Unsynced,
    /// Durable, but nothing after it says so: damage there would pass for a torn write.
    Synced,
    #[default]
    Sealed,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Checkpointing {
    #[default]
    Idle,
    Requested,
    Running,
}

/// Write `records` if there are any, then hand this to [`State::committed`]. Only one may be out at a time.
pub(super) struct Commit {
    pub records: Option<Vec<Record>>,
    pub sync: bool,
    /// Of entries.
    pub bytes: usize,
    publications: Vec<Publication>,
    waiting: Waiting,
    checkpoint: Option<Vec<(Bytes, Option<Bytes>)>>,
    started_us: u64,
}

impl Journal {
    /// The key's value changed or is gone. It is written whole, and synced.
    pub fn touch(&mut self, key: Key) {
        self.touched.insert(key);
    }

    /// The key has a small change to append. That never forces a sync.
    pub fn amend(&mut self, key: Key, now_ms: u64) {
        self.amended.insert(key);
        self.amended_due_ms.get_or_insert(now_ms + ACK_DELAY_MS);
    }

    pub fn replayed(&mut self, key: Key) {
        self.dirty.insert(key);
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(record);
    }

    /// Sends `command` once all that has happened so far is durable, and after the receipts that are due.
    pub fn reply(&mut self, connection: u64, command: Command) {
        self.waiting.replies.push((connection, command));
    }

    pub fn when_durable(&mut self, callback: impl FnOnce() + Send + 'static) {
        self.waiting.callbacks.push(Box::new(callback));
    }

    pub fn remove_stream(&mut self, stream: u64) {
        self.waiting.removed_streams.push(stream);
    }

    /// Syncs an unsynced end of the log, or seals a synced one.
    pub fn settle(&mut self) {
        self.settling = self.tail != Tail::Sealed;
    }

    pub fn request_checkpoint(&mut self) {
        if self.checkpoint == Checkpointing::Idle {
            self.checkpoint = Checkpointing::Requested;
        }
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint != Checkpointing::Idle
    }

    pub fn checkpoint_finished(&mut self, now_ms: u64) {
        (self.checkpoint, self.checkpointed_ms) = (Checkpointing::Idle, now_ms);
    }

    pub fn is_full(&self) -> bool {
        self.staged_bytes >= STAGED_LIMIT
    }

    fn needs_sync(&self) -> bool {
        let Waiting { replies, callbacks, removed_streams } = &self.waiting;
        let has_changes = !(self.publishing.is_empty() && self.touched.is_empty() && self.records.is_empty());
        let is_awaited = !(replies.is_empty() && callbacks.is_empty() && removed_streams.is_empty());
        has_changes || is_awaited || self.checkpoint == Checkpointing::Requested || self.settling
    }

    /// When the next commit is due.
    pub fn due_ms(&self) -> Option<u64> {
        if self.needs_sync() { Some(0) } else { self.amended_due_ms }
    }
}

impl State {
    pub(super) fn checkpoint_if_stale(&mut self) {
        let (now_ms, has_work) = (self.context.now_ms(), self.context.log.store.checkpoint_has_work());
        let journal = &mut self.context.journal;
        if (has_work || !journal.dirty.is_empty()) && now_ms.abs_diff(journal.checkpointed_ms) >= CHECKPOINT_INTERVAL_MS
        {
            journal.request_checkpoint();
        }
    }

    pub(super) fn take_commit(&mut self) -> Option<Commit> {
        self.context.journal.due_ms().filter(|due| *due <= self.context.now_ms())?;
        let sync = self.context.journal.needs_sync();
        let mut records = take(&mut self.context.journal.records);
        let publishing = take(&mut self.context.journal.publishing);
        let publications = publishing
            .into_iter()
            .filter_map(|ledger| Some(self.topics.get(ledger)?.take_publication(&mut records, &mut self.context)))
            .collect();

        let journal = &mut self.context.journal;
        let (amended, touched) = (take(&mut journal.amended), take(&mut journal.touched));
        for key in &amended {
            if let Some(change) = self.take_amendment(key).filter(|_| !touched.contains(key)) {
                records.push(Record::Amend { key: key.encode(), change });
            }
        }
        records.extend(touched.iter().map(|key| match self.saved_value(key) {
            Some(value) => Record::Put { key: key.encode(), value },
            None => Record::Delete { key: key.encode() },
        }));

        let journal = &mut self.context.journal;
        journal.dirty.extend(amended.into_iter().chain(touched));
        let dirty = (journal.checkpoint == Checkpointing::Requested).then(|| take(&mut journal.dirty));
        let settles = take(&mut journal.settling) || (sync && journal.tail == Tail::Unsynced);
        let writes = !records.is_empty() || settles || dirty.is_some();
        journal.tail = match (writes, sync) {
            (false, _) => journal.tail,
            (true, false) => Tail::Unsynced,
            (true, true) if records.is_empty() && journal.tail != Tail::Unsynced => Tail::Sealed,
            (true, true) => Tail::Synced,
        };
        journal.amended_due_ms = None;
        if dirty.is_some() {
            journal.checkpoint = Checkpointing::Running;
        }
        let (bytes, waiting) = (take(&mut journal.staged_bytes), take(&mut journal.waiting));
        for connection in take(&mut journal.paused) {
            self.context.connections.entry(connection).and_modify(|connection| connection.wake_reader());
        }
        let checkpoint = dirty.map(|keys| keys.iter().map(|key| (key.encode(), self.saved_value(key))).collect());
        let started_us = self.context.now_us;
        Some(Commit { records: writes.then_some(records), sync, bytes, publications, waiting, checkpoint, started_us })
    }

    /// Sends receipts, dispatches and replies. Returns a checkpoint to save, when one is due.
    pub(super) fn committed(&mut self, commit: Commit, written: Option<Written>) -> Option<Checkpoint> {
        let context = &mut self.context;
        if let Some(written) = written {
            let free_bytes = if written.used_reserve { 0 } else { context.totals.disk_free_bytes };
            context.totals.set_free_bytes(free_bytes.saturating_sub(commit.bytes as u64));
            context.log.store.committed(written);
            if commit.sync {
                context.totals.syncs.add(context.now_us.saturating_sub(commit.started_us), 1);
            }
        }
        for publication in commit.publications {
            if let Some(topic) = self.topics.get(publication.ledger) {
                topic.published(publication, context);
            }
        }
        for (connection, reply) in commit.waiting.replies {
            context.send(connection, &reply);
        }
        commit.waiting.callbacks.into_iter().for_each(|callback| callback());
        commit.waiting.removed_streams.into_iter().for_each(|stream| context.log.store.remove(stream));
        commit.checkpoint.map(|values| context.log.store.checkpoint(values))
    }
}
