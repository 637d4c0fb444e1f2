//! Compaction: a second stream with the latest message of each key, under its original id.
//!
//! Each entry there starts with that id, and each run is stamped with the last id in it.

mod keyed;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::context::{Alarm, Context};
use super::entries::{Entries, Staged};
use super::error::{ErrorKind, Result};
use super::log::Log;
use super::state::State;
use super::topic::Topic;
use crate::storage::{Record, Run};
use crate::wire::{Entry, TopicName};
use keyed::{Keyed, Message, Sealed};

/// How much one step reads or decompresses before the broker gets on with other work.
const STEP_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Compacted {
    pub stream: u64,
    /// It covers the entries before this one.
    pub horizon: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum CompactionStatus {
    /// Since the broker started.
    #[default]
    NotRun,
    Running,
    Success,
    Error(String),
}

#[derive(Default)]
pub(super) struct Compaction {
    status: CompactionStatus,
    job: Option<Box<Job>>,
    /// See [`Self::last_index`].
    last_index: OnceCell<Option<u32>>,
}

/// Two passes: one finds each key's latest message, and one copies those.
struct Job {
    result: Compacted,
    next: u64,
    copying: bool,
    latest: HashMap<String, (u64, usize)>,
    /// What the entries so far that are kept unopened may hold. A deletion of such a key has to be kept too,
    /// or a reader would end with the deleted value.
    sealed_keys: HashSet<String>,
    has_unknown_keys: bool,
    staged: Staged,
}

impl Compaction {
    pub fn stream(&self) -> Option<u64> {
        self.job.as_ref().map(|job| job.result.stream)
    }

    /// Of the last message that is left in `entry`, the view's last. Readers ask often, so it is opened once.
    pub fn last_index(&self, entry: &[u8]) -> Option<u32> {
        *self.last_index.get_or_init(|| {
            let messages = Keyed::open(entry, &mut 0).ok()?.messages;
            messages.iter().rposition(|message| !message.is_blank).map(|index| index as u32)
        })
    }
}

impl Log {
    /// The first run of a compacted view with an id at or after `entry`.
    fn compacted_run(&mut self, stream: u64, entry: u64) -> Result<Option<Arc<Entries>>> {
        // Readers go through a view entry by entry, so the last run found is usually the one.
        let holds = |run: &Entries| (run.bytes(run.ids().start).get_u64_le()..=run.run.stamp).contains(&entry);
        if let Some((_, run)) = self.last_compacted.as_ref().filter(|(last, run)| *last == stream && holds(run)) {
            return Ok(Some(run.clone()));
        }
        let Some(found) = self.store.search(stream, |run| run.stamp >= entry)? else { return Ok(None) };
        let run = self.entries_from(stream, found.run.extent.start.entries)?;
        self.last_compacted = run.clone().map(|run| (stream, run));
        Ok(run)
    }

    /// The run with the first entry at or after `entry` that is left, in the compacted view if one is given.
    pub fn view(&mut self, ledger: u64, compacted: Option<Compacted>, mut entry: u64) -> Result<Option<Arc<Entries>>> {
        if let Some(view) = compacted.filter(|view| entry < view.horizon) {
            if let Some(run) = self.compacted_run(view.stream, entry)? {
                let index = run.partition_point(|mut bytes| bytes.get_u64_le() < entry);
                let mut bytes = run.bytes(index);
                let id = bytes.get_u64_le();
                let published_ms = Entry::parse(bytes)?.summary()?.publish_time;
                return Ok(Some(Arc::new(Entries::single(id, run.messages(index), bytes, published_ms))));
            }
            entry = view.horizon;
        }
        self.entries_from(ledger, entry)
    }
}

impl State {
    pub fn compact(&mut self, name: &TopicName) -> Result<()> {
        if !name.is_persistent() {
            return Err(ErrorKind::NotAllowed.because("A non-persistent topic stores nothing to compact"));
        }
        self.for_each_part(name, Topic::start_compaction)
    }

    /// Takes no partitioned topic.
    pub fn compaction_status(&mut self, name: &TopicName) -> Result<CompactionStatus> {
        Ok(self.stored_topic(name)?.0.compaction.status.clone())
    }
}

impl Topic {
    /// Where entries must be kept from for the next compaction, once the topic is or will be compacted.
    pub fn uncompacted_from(&self) -> Option<u64> {
        let expected = self.compaction.job.is_some() || self.policies.compaction_threshold > Some(0);
        self.facts.compacted.map(|view| view.horizon).or(expected.then_some(0))
    }

    pub fn compact_if_due(&mut self, retry: bool, context: &mut Context) -> Result<()> {
        let Some(threshold @ 1..) = self.policies.compaction_threshold else { return Ok(()) };
        let before = context.log.before(self.facts.ledger, self.uncompacted_from().unwrap_or(0));
        let has_failed = matches!(self.compaction.status, CompactionStatus::Error(_));
        let is_idle = self.compaction.job.is_none() && (retry || !has_failed);
        if is_idle && context.log.store.extent(self.facts.ledger).end.bytes - before.bytes > threshold {
            self.start_compaction(context)?;
        }
        Ok(())
    }

    fn start_compaction(&mut self, context: &mut Context) -> Result<()> {
        if self.compaction.job.is_some() {
            return Err(ErrorKind::Conflict.because("Compaction already in progress"));
        }
        let result = Compacted {
            stream: context.new_ledger(),
            horizon: context.log.store.extent(self.facts.ledger).end.entries,
        };
        let (next, copying, latest, sealed_keys, has_unknown_keys, staged) = Default::default();
        let job = Job { result, next, copying, latest, sealed_keys, has_unknown_keys, staged };
        (self.compaction.status, self.compaction.job) = (CompactionStatus::Running, Some(Box::new(job)));
        context.alarms.insert((0, Alarm::Compact { ledger: self.facts.ledger }));
        context.admin_changed("compact topic", self.facts.name.as_str(), "");
        Ok(())
    }

    pub fn compact_further(&mut self, context: &mut Context) {
        let Some(mut job) = self.compaction.job.take() else { return };
        // A step of its own, so that the commit of the last copies lies between them and their first reader.
        if job.copying && job.next >= job.result.horizon {
            self.facts
                .compacted
                .replace(job.result)
                .into_iter()
                .for_each(|old| context.journal.remove_stream(old.stream));
            self.compaction = Compaction { status: CompactionStatus::Success, ..Compaction::default() };
            return self.save(context);
        }
        match job.step(self, context) {
            Ok(()) => {
                self.compaction.job = Some(job);
                context.alarms.insert((0, Alarm::Compact { ledger: self.facts.ledger }));
            }
            Err(error) => {
                tracing::error!("cannot compact {}: {error}", self.facts.name);
                context.journal.remove_stream(job.result.stream);
                self.compaction.status = CompactionStatus::Error(error.message);
            }
        }
    }
}

impl Job {
    fn step(&mut self, topic: &Topic, context: &mut Context) -> Result<()> {
        let mut read = 0;
        while read < STEP_BYTES && self.next < self.result.horizon {
            let Some(run) = context.log.view(topic.facts.ledger, topic.facts.compacted, self.next)? else {
                self.next = self.result.horizon;
                break;
            };
            self.next = self.next.max(run.ids().start);
            while read < STEP_BYTES && self.next < run.ids().end.min(self.result.horizon) {
                let (id, bytes) = (self.next, run.bytes(self.next));
                let entry = Keyed::open(bytes, &mut read);
                match self.copying {
                    true => self.copy(id, entry.ok(), &run, &context.log)?,
                    false => self.note_keys(id, entry),
                }
                (self.next, read) = (id + 1, read + bytes.len());
            }
        }
        if !self.copying && self.next >= self.result.horizon {
            (self.copying, self.next) = (true, 0);
        }
        for run in self.staged.take() {
            let (entries, body) = run.finish(0);
            let last_id = entries.bytes(entries.ids().end - 1).get_u64_le();
            let run = Run { stamp: last_id, ..entries.run };
            context.journal.append(Record::Run { stream: self.result.stream, run, body });
        }
        Ok(())
    }

    fn note_keys(&mut self, id: u64, entry: std::result::Result<Keyed<'_>, Sealed>) {
        let messages = match entry {
            Ok(entry) => entry.messages,
            Err(Sealed::Single(key)) => return self.sealed_keys.extend(key),
            Err(Sealed::Unknown) => return self.has_unknown_keys = true,
        };
        for (index, Message { key, is_empty, .. }) in messages.into_iter().enumerate() {
            match key {
                Some(key) if is_empty && !self.has_unknown_keys && !self.sealed_keys.contains(&key) => {
                    self.latest.remove(&key)
                }
                Some(key) => self.latest.insert(key, (id, index)),
                None => None,
            };
        }
    }

    fn copy(&mut self, id: u64, opened: Option<Keyed<'_>>, run: &Entries, log: &Log) -> Result<()> {
        let mut bytes = Cow::Borrowed(run.bytes(id));
        if let Some(entry) = opened {
            let is_latest = |(index, message): (usize, &Message)| {
                message.key.as_ref().and_then(|key| self.latest.get(key)) == Some(&(id, index))
            };
            let kept: Vec<_> = entry.messages.iter().enumerate().map(is_latest).collect();
            if !kept.contains(&true) {
                return Ok(());
            }
            if kept.contains(&false) {
                bytes = entry.thinned(&kept).into();
            }
        }
        self.staged.push((bytes.len() + 8, run.messages(id), false), &log.chain, |body| {
            body.extend_from_slice(&id.to_le_bytes());
            body.extend_from_slice(&bytes);
        })
    }
}
