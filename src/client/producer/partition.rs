//! A producer's state for one partition: sequence ids, open batches and unconfirmed sends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::batcher::Batcher;
use super::encoder::Encoder;
use super::group::Place;
use super::pending::{Answers, Pending, Sent, Settled};
use super::{Outgoing, ProducerConfig};
use crate::client::connection::Connection;
use crate::client::session::earliest;
use crate::client::{Error, Result};
use crate::wire::proto::ProducerSuccess;
use crate::wire::{self, MessageId};

/// Both clocks, read once for a whole run of messages.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: u64,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), unix_ms: wire::now_ms() }
    }
}

pub struct Partition {
    pub connection: Option<Arc<Connection>>,
    pub encoder: Encoder,
    batcher: Option<Batcher>,
    pub pending: Pending,
    send_timeout: Option<Duration>,
    /// The highest sequence id so far, and the highest that the broker has stored; -1 for none.
    pushed: i64,
    pub stored: i64,
    /// How many messages were accepted.
    pub accepted: u64,
    /// Whether the producer has yet to call [`Self::commit`].
    pub touched: bool,
}

impl Partition {
    pub fn new(producer_id: u64, config: &ProducerConfig) -> Self {
        Self {
            connection: None,
            encoder: Encoder::new(producer_id, config),
            batcher: config.batching.map(Batcher::new),
            pending: Pending::default(),
            send_timeout: config.send_timeout,
            pushed: -1,
            stored: -1,
            accepted: 0,
            touched: false,
        }
    }

    /// Starts on a new connection, by sending again all that has no answer.
    pub fn attach(&mut self, connection: Arc<Connection>, reply: ProducerSuccess) {
        self.stored = self.stored.max(reply.last_sequence_id());
        self.pushed = self.pushed.max(self.stored);
        self.encoder.accepted(reply, connection.max_message_size);
        if let Some(batcher) = &mut self.batcher {
            batcher.fit_within(connection.max_message_size);
        }
        self.pending.unanswered().for_each(|frames| connection.send_frames(&frames));
        self.connection = Some(connection);
    }

    pub fn push(&mut self, message: &Outgoing<'_>, place: Place<'_>, now: Now) -> Result<()> {
        let sequence_id = message.sequence_id.map_or(self.pushed.checked_add(1), |id| id.try_into().ok());
        let sequence_id = sequence_id.ok_or_else(|| Error::invalid("a sequence id must be below 2^63"))?;
        let size = message.size_in_batch();
        let batcher = self.batcher.as_ref().filter(|batcher| message.deliver_at.is_none() && batcher.takes(size));
        let batched = batcher.is_some();
        if !batcher.is_some_and(|batcher| batcher.has_room(size, sequence_id, self.stored)) {
            self.seal(now);
        }
        match &mut self.batcher {
            Some(batcher) if batched => {
                batcher.add(message, sequence_id, place, now.instant);
                if batcher.is_full() {
                    self.seal(now);
                }
            }
            _ => self.push_alone(message, sequence_id, place, now)?,
        }
        self.pushed = self.pushed.max(sequence_id);
        self.accepted += 1;
        Ok(())
    }

    fn push_alone(&mut self, message: &Outgoing<'_>, sequence_id: i64, place: Place<'_>, now: Now) -> Result<()> {
        let out = self.pending.staging();
        let before = out.len();
        let frames = self.encoder.single(out, message, sequence_id, now.unix_ms)?;
        let size = out.len() - before;
        self.pending.places.push(place);
        self.pending.push(Sent {
            sequence_id,
            highest_sequence_id: sequence_id,
            messages: 1,
            payload_bytes: message.payload.len(),
            batched: false,
            frames,
            size,
            since: now.instant,
            answers: Answers::default(),
        });
        Ok(())
    }

    /// Ends the open batches.
    pub fn seal(&mut self, now: Now) {
        let Some(batcher) = self.batcher.as_mut().filter(|batcher| batcher.deadline().is_some()) else { return };
        let key_based = batcher.is_key_based();
        batcher.drain(|batch| {
            // The ids of batches by key interleave. Their last ids rise, so deduplication passes them all.
            let sequence_id = if key_based { batch.last_sequence_id } else { batch.first_sequence_id };
            let out = self.pending.staging();
            let before = out.len();
            self.encoder.batch(out, batch, sequence_id, now.unix_ms);
            let size = out.len() - before;
            self.pending.places.append(&mut batch.places);
            self.pending.push(Sent {
                sequence_id,
                highest_sequence_id: batch.last_sequence_id,
                messages: batch.messages,
                payload_bytes: batch.payload_bytes,
                batched: true,
                frames: 1,
                size,
                since: now.instant,
                answers: Answers::default(),
            });
        });
    }

    /// Sends the frames made since the last call, in one piece.
    pub fn commit(&mut self) {
        self.touched = false;
        if let (Some(frames), Some(connection)) = (self.pending.commit(), &self.connection) {
            connection.send_frames(frames);
        }
    }

    pub fn answer(&mut self, sequence_id: i64, outcome: Result<MessageId>, total: &mut Settled) {
        if let Some(confirmed) = self.pending.answer(sequence_id, outcome, total) {
            self.stored = self.stored.max(confirmed);
        }
    }

    fn batch_deadline(&self) -> Option<Instant> {
        self.batcher.as_ref().and_then(Batcher::deadline)
    }

    fn timeout_deadline(&self) -> Option<Instant> {
        Some(self.pending.oldest()? + self.send_timeout?)
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.batch_deadline(), self.timeout_deadline())
    }

    pub fn tick(&mut self, now: Now, total: &mut Settled) {
        let due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now.instant);
        if due(self.timeout_deadline()) {
            // Later sends fail too, or a caller who retries would put its messages out of order.
            self.fail_all(&Error::Timeout(self.send_timeout.unwrap_or_default()), now, total);
        } else if due(self.batch_deadline()) {
            self.seal(now);
            self.commit();
        }
    }

    pub fn fail_all(&mut self, error: &Error, now: Now, total: &mut Settled) {
        self.seal(now);
        self.pending.fail_all(error, total);
    }
}
