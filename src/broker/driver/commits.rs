//! The loop that writes commits, and the thread that saves checkpoints behind it.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::Broker;
use crate::broker::error::{ErrorKind, Result};
use crate::broker::journal::Commit;
use crate::storage::{Checkpoint, Checkpointer, Writer};

/// A commit is written on the broker's own thread while it is this small and the disk this quick:
/// handing it to another would take longer than waiting.
const INLINE_BYTES: usize = 512 * 1024;
const INLINE_WAIT: Duration = Duration::from_millis(1);
const DISK_USAGE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) enum Chore {
    Save(Checkpoint),
    PrepareSpare,
}

impl Broker {
    pub(super) async fn commit_until_stopped(&self, mut writer: Writer, chores: Sender<Chore>) -> Result<()> {
        let mut last_wait = Duration::ZERO;
        let (mut timer, mut timer_ms) = (pin!(tokio::time::sleep(Duration::ZERO)), 0);
        let mut stopping = pin!(self.0.stopping.cancelled());
        let (mut is_stopping, mut is_last) = (false, false);
        while !is_last {
            let (commit, due_ms, now_ms) = {
                let mut state = self.lock();
                if self.0.failure.get().is_some() {
                    return Ok(());
                }
                state.tick();
                is_last = is_stopping && !state.context.journal.is_checkpointing();
                if is_last {
                    state.context.journal.request_checkpoint();
                }
                let commit = state.take_commit();
                let due_ms = if commit.is_some() { 0 } else { state.due_ms() };
                self.0.asleep_until_ms.store(due_ms, Ordering::Relaxed);
                (commit, due_ms, state.context.now_ms())
            };
            if let Some(commit) = commit {
                (writer, last_wait) = self.commit(commit, writer, last_wait, &chores).await?;
                // Receipts go out, and more sends come in, before the next commit is taken.
                tokio::task::yield_now().await;
            } else if due_ms <= now_ms {
                tokio::task::yield_now().await;
            } else {
                if std::mem::replace(&mut timer_ms, due_ms) != due_ms || timer.is_elapsed() {
                    timer.as_mut().reset(tokio::time::Instant::now() + Duration::from_millis(due_ms - now_ms));
                }
                tokio::select! {
                    biased;
                    () = self.0.work.notified() => {}
                    () = &mut timer => {}
                    () = &mut stopping, if !is_stopping => {}
                }
            }
            is_stopping = self.0.stopping.is_cancelled();
        }
        Ok(())
    }

    /// Gives the writer back, with how long the disk took.
    async fn commit(
        &self,
        commit: Commit,
        mut writer: Writer,
        last_wait: Duration,
        chores: &Sender<Chore>,
    ) -> Result<(Writer, Duration)> {
        let inline = commit.records.is_none() || (commit.bytes <= INLINE_BYTES && last_wait <= INLINE_WAIT);
        let write = move || {
            let started = Instant::now();
            let written = commit.records.as_deref().map(|records| writer.write(records, commit.sync)).transpose();
            let wait = if commit.sync && commit.records.is_some() { started.elapsed() } else { last_wait };
            (commit, writer, written, wait)
        };
        let (commit, writer, written, wait) = match inline {
            true => write(),
            false => tokio::task::spawn_blocking(write).await.map_err(|_| super::bug())?,
        };
        let written = written.map_err(|error| ErrorKind::Storage.because(format!("cannot write the log: {error}")))?;
        let spare = written.as_ref().is_some_and(|written| written.wants_spare).then_some(Chore::PrepareSpare);
        let checkpoint = self.lock().committed(commit, written).map(Chore::Save);
        // If the other thread is gone, it has said why.
        checkpoint.into_iter().chain(spare).for_each(|chore| _ = chores.send(chore));
        Ok((writer, wait))
    }

    pub(super) fn do_chores(&self, mut checkpointer: Checkpointer, chores: &Receiver<Chore>) -> Result<()> {
        loop {
            match chores.recv_timeout(DISK_USAGE_INTERVAL) {
                Ok(Chore::Save(checkpoint)) => {
                    let checkpointed = checkpointer.save(checkpoint)?;
                    self.lock().checkpointed(&checkpointed);
                    self.0.work.notify_one();
                    checkpointer.reclaim(checkpointed)?;
                }
                Ok(Chore::PrepareSpare) => checkpointer.prepare_spare()?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let usage = checkpointer.disk_usage()?;
            self.lock().set_disk_usage(usage);
        }
    }
}
