//! A consumer's state for one topic or partition: permits, acks and redeliveries.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::acks::{AckSink, AckTracker, Position, Proof, Target};
use super::chunks::Chunks;
use super::intake::Start;
use super::message::entry_at;
use super::permits::{Permits, Share};
use super::redelivery::Redeliveries;
use super::{AckId, ConsumerConfig, Message};
use crate::client::connection::{Connection, End, request_id};
use crate::client::session::earliest;
use crate::wire::per_message::write_ack;
use crate::wire::proto::{self, MessageIdData, ack::AckType};
use crate::wire::{Command, TopicName};

/// The first protocol versions with several ids in an ACK, and with both ack receipts and `ack_set`.
const MULTI_ACK_VERSION: i32 = 12;
const ACK_RECEIPT_VERSION: i32 = 17;
const MAX_IDS_PER_REDELIVERY: usize = 1000;

/// The messages that wait to be taken, from all of a consumer's sources.
#[derive(Default)]
pub struct Inbox {
    pub messages: VecDeque<Message>,
    /// Those for the dead-letter topic.
    pub dead: VecDeque<Message>,
}

pub struct Source {
    pub id: u64,
    pub topic: TopicName,
    pub connection: Option<Arc<Connection>>,
    /// Held through a seek, so that no new subscription can start before the old state is gone.
    pub gate: Arc<tokio::sync::Mutex<()>>,
    pub acks: AckTracker,
    pub chunks: Chunks,
    redeliveries: Redeliveries,
    /// A reader's subscription dies with its connection, so the reader keeps its own place in `start`.
    pub is_reader: bool,
    pub start: Option<Start>,
    /// Rises whenever the cursor may have been moved. Acks from earlier eras could undo the move.
    pub era: u32,
    /// The era that began with this consumer's own last seek.
    seek_era: u32,
    /// Rises with each rewind. Messages that were on their way carry the old value.
    pub epoch: u64,
    pub permits: Permits,
    /// How many of its messages are in the inbox.
    pub queued: u32,
    pings: u64,
    is_shared: bool,
    ack_receipts: bool,
}

impl Source {
    pub fn new(id: u64, topic: TopicName, config: &ConsumerConfig, share: Share) -> Self {
        Self {
            id,
            connection: None,
            gate: Arc::default(),
            acks: AckTracker::new(config.grouping(&topic)),
            chunks: Chunks::default(),
            redeliveries: Redeliveries::default(),
            is_reader: false,
            start: None,
            era: 0,
            seek_era: 0,
            epoch: 0,
            permits: Permits::new(share),
            queued: 0,
            pings: 0,
            is_shared: config.is_shared(),
            ack_receipts: config.ack_receipts,
            topic,
        }
    }

    /// Starts on a new connection. The acks go first, so that the broker does not send those messages again.
    pub fn attach(&mut self, connection: Arc<Connection>) {
        self.connection = Some(connection);
        self.flush_and_prove();
        self.permits.restart(self.queued);
        self.free(0);
    }

    pub fn detach(&mut self, end: End, inbox: &mut Inbox) {
        self.connection = None;
        if end == End::Closed {
            self.era += 1;
            self.acks.cursor_may_have_moved();
        } else {
            self.acks.connection_lost();
        }
        if !self.is_reader && self.topic.is_persistent() {
            self.expect_all_again(inbox);
        }
    }

    /// Forgets all from before a seek that has just succeeded.
    pub fn sought(&mut self, start: Option<Start>, inbox: &mut Inbox) {
        if let Some(connection) = self.connection.take() {
            connection.end(self.id, End::Restart);
        }
        self.era += 1;
        (self.seek_era, self.start, self.chunks) = (self.era, start, Chunks::default());
        self.acks.clean();
        self.expect_all_again(inbox);
    }

    /// Drops what the broker is about to deliver again, and returns how many messages that was.
    pub fn expect_all_again(&mut self, inbox: &mut Inbox) -> u32 {
        self.redeliveries = Redeliveries::default();
        self.chunks.forget_unfinished();
        if self.queued > 0 {
            for queue in [&mut inbox.messages, &mut inbox.dead] {
                queue.retain(|message| message.ack_id.source != self.id);
            }
        }
        std::mem::take(&mut self.queued)
    }

    /// Gives permits back to the broker.
    pub fn free(&mut self, messages: u32) {
        if let (Some(message_permits), Some(connection)) = (self.permits.free(messages), &self.connection) {
            connection.send(&Command::Flow(proto::Flow { consumer_id: self.id, message_permits }));
        }
    }

    /// Notes that a message has left the inbox.
    pub fn taken(&mut self) {
        self.queued -= 1;
        self.free(1);
    }

    pub fn redeliver_after(&mut self, id: AckId, delay: Duration, now: Instant) {
        if id.era >= self.seek_era && self.topic.is_persistent() {
            self.redeliveries.schedule(id.target.position, now + delay);
        }
    }

    pub fn ack(&mut self, id: AckId, now: Instant) {
        if id.era < self.seek_era {
            return;
        }
        for position in self.chunks.take_others(id.target.position).into_iter().flatten() {
            self.acks.ack(Target::entry(position), now);
        }
        if self.acks.ack(id.target, now) {
            self.redeliveries.cancel(id.target.position);
        }
        self.flush_if_full();
    }

    pub fn ack_cumulative(&mut self, id: AckId, now: Instant) {
        if id.era != self.era {
            return;
        }
        self.redeliveries.cancel_before(id.target.first_unfinished());
        match self.chunks.settle_through(id.target.position) {
            None => self.acks.ack_cumulative(id.target, now),
            Some(first_chunk) if entry_at(first_chunk).entry > 0 => {
                self.acks.ack_cumulative(Target::entry(first_chunk - 1), now);
            }
            Some(_) => {}
        }
        self.flush_if_full();
    }

    pub fn flush_if_full(&mut self) {
        if self.acks.is_full() {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if let Some(connection) = &self.connection {
            let receipts = self.ack_receipts && connection.protocol_version >= ACK_RECEIPT_VERSION;
            let next_pong = (!receipts).then_some(self.pings + 1);
            self.acks.flush(&mut Wire { connection, consumer_id: self.id, next_pong });
        }
    }

    /// Flushes, and asks the broker for proof that it has all the acks.
    pub fn flush_and_prove(&mut self) {
        self.flush();
        if let Some(connection) = &self.connection
            && self.acks.awaits(Proof::Pong(self.pings + 1))
        {
            self.pings += 1;
            connection.ping(Some((self.id, self.pings)));
        }
    }

    /// Asks for all unacknowledged messages again.
    pub fn rewind(&mut self, inbox: &mut Inbox) {
        let Some(connection) = self.connection.clone().filter(|_| self.topic.is_persistent()) else { return };
        self.flush();
        let dropped = self.expect_all_again(inbox);
        self.epoch += u64::from(!self.is_shared);
        let consumer_epoch = (!self.is_shared).then_some(self.epoch);
        connection.send(&Command::Redeliver(proto::Redeliver {
            consumer_id: self.id,
            consumer_epoch,
            ..Default::default()
        }));
        self.free(dropped);
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.acks.deadline(), self.redeliveries.deadline())
    }

    pub fn tick(&mut self, now: Instant, acks_are_due: bool, inbox: &mut Inbox) {
        if acks_are_due && self.acks.take_deadline() {
            self.flush_and_prove();
        }
        let due = self.redeliveries.take_due(now);
        if due.is_empty() {
            return;
        }
        if !self.is_shared {
            return self.rewind(inbox);
        }
        // What was acknowledged of these batches must reach the broker first, or it comes back too.
        self.flush();
        let mut ids = Vec::new();
        for position in due {
            self.acks.release(position);
            ids.extend(self.chunks.others(position).iter().chain([&position]).map(|entry| entry_at(*entry).into()));
        }
        let Some(connection) = &self.connection else { return };
        for part in ids.chunks(MAX_IDS_PER_REDELIVERY) {
            let redeliver = proto::Redeliver { consumer_id: self.id, message_ids: part.into(), consumer_epoch: None };
            connection.send(&Command::Redeliver(redeliver));
        }
    }
}

struct Wire<'a> {
    connection: &'a Connection,
    consumer_id: u64,
    /// `None` asks for ack receipts instead.
    next_pong: Option<u64>,
}

impl AckSink for Wire<'_> {
    fn takes_many(&self) -> bool {
        self.connection.protocol_version >= MULTI_ACK_VERSION
    }

    fn takes_partial(&self) -> bool {
        self.connection.protocol_version >= ACK_RECEIPT_VERSION
    }

    fn send(&mut self, cumulative: bool, ids: &[(Position, &[i64])]) -> Proof {
        let proof = self.next_pong.map_or_else(|| Proof::Receipt(request_id()), Proof::Pong);
        let request_id = if let Proof::Receipt(id) = proof { Some(id) } else { None };
        let (consumer_id, ids) = (self.consumer_id, ids.iter().copied());
        if !cumulative && ids.clone().all(|(_, unacked)| unacked.is_empty()) {
            let ids = ids.map(|(position, _)| entry_at(position));
            self.connection.write(|out| write_ack(out, consumer_id, ids, request_id));
        } else {
            let id = |(position, unacked): (_, &[i64])| MessageIdData {
                ack_set: unacked.into(),
                ..entry_at(position).into()
            };
            let ack_type = if cumulative { AckType::Cumulative } else { AckType::Individual }.into();
            let ack = proto::Ack {
                consumer_id,
                ack_type,
                message_id: ids.map(id).collect(),
                request_id,
                ..Default::default()
            };
            self.connection.send(&Command::Ack(ack));
        }
        proof
    }
}
