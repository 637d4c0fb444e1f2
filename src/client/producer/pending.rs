//! The frames that a partition has made and the broker has not confirmed.

use std::collections::VecDeque;
use std::mem;

use bytes::{Buf, Bytes, BytesMut};
use tokio::time::Instant;

use super::group::Places;
use crate::client::{Error, Result};
use crate::wire::{Frame, MessageId};

/// The most that is set aside for a run of frames on the strength of the last run's size.
const MAX_GUESS: usize = 1024 * 1024;
/// Runs up to this size share a page, as allocating for each would cost more than copying it.
const SMALL_RUN: usize = 1024;
const PAGE: usize = 4096;

/// One batch or one message, perhaps in chunks.
pub struct Sent {
    pub sequence_id: i64,
    pub highest_sequence_id: i64,
    pub messages: usize,
    pub payload_bytes: usize,
    pub batched: bool,
    pub frames: u32,
    /// Of all its frames.
    pub size: usize,
    pub since: Instant,
    pub answers: Answers,
}

#[derive(Default)]
pub struct Answers {
    count: u32,
    /// The first frame's id, or why any frame failed.
    outcome: Option<Result<MessageId>>,
}

/// What has left the queue, since the producer began.
#[derive(Default)]
pub struct Settled {
    pub messages: u64,
    pub payload_bytes: u64,
    pub failures: u64,
    pub last_error: Option<Error>,
}

#[derive(Default)]
pub struct Pending {
    /// Frames that follow `runs`, and have not been offered to the connection yet.
    staged: Vec<u8>,
    /// The frames of `sends`, in the pieces that went to the connection.
    runs: VecDeque<Bytes>,
    last_run_size: usize,
    page: BytesMut,
    sends: VecDeque<Sent>,
    pub places: Places,
    /// How many messages have left this queue.
    pub settled: u64,
}

impl Pending {
    /// Where to append the frames of the next [`Self::push`].
    pub fn staging(&mut self) -> &mut Vec<u8> {
        if self.staged.is_empty() {
            self.staged.reserve((self.last_run_size + 64).min(MAX_GUESS));
        }
        &mut self.staged
    }

    pub fn push(&mut self, sent: Sent) {
        self.sends.push_back(sent);
    }

    /// Takes the staged frames, if any, to be sent.
    pub fn commit(&mut self) -> Option<&Bytes> {
        if self.staged.is_empty() {
            return None;
        }
        self.last_run_size = self.staged.len();
        if self.staged.len() <= SMALL_RUN {
            if self.page.capacity() < self.staged.len() {
                self.page.reserve(PAGE);
            }
            self.page.extend_from_slice(&self.staged);
            self.runs.push_back(self.page.split().freeze());
            self.staged.clear();
            self.staged.shrink_to(2 * SMALL_RUN);
        } else {
            self.staged.shrink_to(2 * self.staged.len());
            self.runs.push_back(mem::take(&mut self.staged).into());
        }
        self.runs.back()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.sends.front().map(|sent| sent.since)
    }

    /// Takes the broker's answer to a frame, and returns the highest sequence id that is now confirmed, if any.
    ///
    /// Pulsar answers a duplicate at once, ahead of earlier sends. Outcomes still come out in order.
    pub fn answer(&mut self, sequence_id: i64, outcome: Result<MessageId>, total: &mut Settled) -> Option<i64> {
        let awaits = |sent: &&mut Sent| sent.sequence_id == sequence_id && sent.answers.count < sent.frames;
        let answers = &mut self.sends.iter_mut().find(awaits)?.answers;
        answers.count += 1;
        if answers.outcome.is_none() || outcome.is_err() {
            answers.outcome = Some(outcome);
        }
        let mut confirmed = None;
        while let Some(mut sent) = self.sends.pop_front_if(|sent| sent.answers.count == sent.frames) {
            let outcome = sent.answers.outcome.take().unwrap_or(Err(Error::Closed));
            confirmed = confirmed.max(outcome.is_ok().then_some(sent.highest_sequence_id));
            self.settle(&sent, outcome, total);
        }
        confirmed
    }

    pub fn fail_all(&mut self, error: &Error, total: &mut Settled) {
        self.commit();
        while let Some(sent) = self.sends.pop_front() {
            self.settle(&sent, Err(error.clone()), total);
        }
    }

    fn settle(&mut self, sent: &Sent, outcome: Result<MessageId>, total: &mut Settled) {
        if let Some(run) = self.runs.front_mut() {
            run.advance(sent.size);
            self.runs.pop_front_if(|run| run.is_empty());
        }
        if let Err(error) = &outcome {
            total.failures += 1;
            total.last_error = Some(error.clone());
        }
        let outcome = outcome.map(|id| if sent.batched && id != MessageId::EARLIEST { id.in_batch(0) } else { id });
        self.places.settle(sent.messages, &outcome);
        self.settled += sent.messages as u64;
        total.messages += sent.messages as u64;
        total.payload_bytes += sent.payload_bytes as u64;
    }

    /// Each send, with its frames.
    pub fn sends(&self) -> impl Iterator<Item = (&Sent, Bytes)> {
        let mut runs = self.runs.iter().cloned();
        let mut run = Bytes::new();
        self.sends.iter().map(move |sent| {
            if run.is_empty() {
                run = runs.next().unwrap_or_default();
            }
            (sent, run.split_to(sent.size))
        })
    }

    /// The frames that have no answer yet, to send again on a new connection.
    pub fn unanswered(&self) -> impl Iterator<Item = Bytes> {
        self.sends().map(|(sent, mut frames)| {
            for _ in 0..sent.answers.count {
                frames.advance(Frame::announced_size(&frames).unwrap_or_default());
            }
            frames
        })
    }
}
