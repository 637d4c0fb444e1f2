//! Turns a delivered entry into the messages that the application has yet to see.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::acks::{Target, has_bit};
use super::chunks::Progress;
use super::message::{Oddity, entry_at, position_of};
use super::metadata::{Value, take_field};
use super::source::Source;
use super::{AckId, Message};
use crate::client::Unreadable;
use crate::wire::compression::decompress;
use crate::wire::entry::Summary;
use crate::wire::per_message::DeliveryHeader;
use crate::wire::{CompressionType, Entry, Error, MessageId};

/// Where reading starts. The broker always begins with a whole entry, so the rest is up to the client.
#[derive(Debug, Clone, Copy)]
pub struct Start {
    pub id: MessageId,
    pub inclusive: bool,
}

impl Start {
    pub fn after(id: MessageId) -> Self {
        Self { id, inclusive: false }
    }

    /// Whether a message, or with no batch index a whole entry, lies before the start.
    pub fn skips(&self, id: MessageId) -> bool {
        match (self.id.batch_index, id.batch_index) {
            _ if id.whole_entry() != self.id.whole_entry() => id < self.id,
            (Some(start), Some(index)) => index < start || index == start && !self.inclusive,
            (Some(_), None) => false,
            (None, _) => !self.inclusive,
        }
    }
}

/// One entry on its way into a queue.
pub struct Intake<'a> {
    pub source: &'a mut Source,
    pub queue: &'a mut VecDeque<Message>,
    pub frames: &'a Bytes,
    pub header: &'a DeliveryHeader,
    pub now: Instant,
}

impl Intake<'_> {
    pub fn take(mut self, bytes: &[u8]) {
        let (header, queued) = (self.header, self.queue.len());
        let parsed = Entry::parse(bytes).and_then(|entry| Ok((entry, entry.summary()?)));
        let permits = match &parsed {
            Ok(_) if !header.ack_set.is_empty() => header.ack_set.iter().map(|word| word.count_ones()).sum(),
            Ok((_, summary)) => summary.messages(),
            Err(_) => 1,
        };
        if header.consumer_epoch.is_some_and(|epoch| epoch < self.source.epoch) {
            return self.source.free(permits);
        }
        if let Ok((_, summary)) = &parsed {
            self.source.permits.saw((bytes.len() as u64).max(summary.uncompressed_size.into()), summary.messages());
        }
        // A subscription's start holds only for the entry that a seek named.
        let start = self.source.start.filter(|start| self.source.is_reader || start.id.whole_entry() == header.id);
        if let Err(reason) = parsed.and_then(|(entry, summary)| self.unpack(&entry, &summary, start)) {
            self.queue.truncate(queued);
            self.refuse(reason);
        }
        let source = self.source;
        if !source.is_reader {
            source.start = None;
        } else if start.is_none_or(|start| start.id.whole_entry() <= header.id) {
            source.start = Some(Start::after(header.id));
        }
        let added = (self.queue.len() - queued) as u32;
        source.queued += added;
        source.free(permits.saturating_sub(added));
        source.flush_if_full();
    }

    fn unpack(&mut self, entry: &Entry<'_>, summary: &Summary<'_>, start: Option<Start>) -> Result<(), Error> {
        let whole = Target::entry(position_of(self.header.id));
        if self.source.acks.is_duplicate(whole) || start.is_some_and(|start| start.skips(self.header.id)) {
            return Ok(());
        }
        if !entry.is_intact() {
            return Err(Error::Malformed("entry: its checksum is wrong"));
        }
        if summary.encrypted {
            return Err(Error::Encrypted);
        }
        let (mut body, mut oddity) = (self.frames.slice_ref(entry.payload), None);
        if summary.chunks > 1 {
            match self.source.chunks.add(whole.position, summary, entry.payload) {
                Progress::Waiting => return Ok(()),
                Progress::Leftover => {
                    self.source.acks.ack(whole, self.now);
                    return Ok(());
                }
                Progress::TooLarge(error) => return Err(error),
                Progress::Complete { first, payload } => {
                    (body, oddity) = (payload.into(), Some(Arc::new(Oddity::FirstChunk(entry_at(first)))));
                }
            }
        }
        let codec = CompressionType::try_from(summary.compression).map_err(|_| Error::Malformed("compression type"))?;
        if codec != CompressionType::None {
            body = decompress(codec, &body, summary.uncompressed_size as usize).map(Cow::into_owned)?.into();
        }
        let metadata = self.frames.slice_ref(entry.encoded_metadata());
        match summary.batch_size {
            Some(size) => self.unbatch(&metadata, &body, size, start),
            None => {
                self.queue.push_back(Message { oddity, ..self.message(whole, metadata, body, 0) });
                Ok(())
            }
        }
    }

    fn unbatch(&mut self, metadata: &Bytes, body: &Bytes, batch_size: u32, start: Option<Start>) -> Result<(), Error> {
        const MALFORMED: Error = Error::Malformed("batch");
        if batch_size == 0 || batch_size as usize > body.len() / 4 {
            return Err(MALFORMED);
        }
        let (DeliveryHeader { id, ack_set, .. }, mut rest) = (self.header, &body[..]);
        let position = position_of(*id);
        self.source.acks.batch_arrived(position, batch_size, ack_set, self.now);
        for batch_index in 0..batch_size {
            let begin = body.len() - rest.len() + 4;
            let Some((metadata_size, compacted_out)) = take_message(&mut rest) else { return Err(MALFORMED) };
            let target = Target { position, batch_index, batch_size };
            if !ack_set.is_empty() && !has_bit(ack_set, batch_index) || self.source.acks.is_duplicate(target) {
                continue;
            }
            if compacted_out || start.is_some_and(|start| start.skips(id.in_batch(batch_index))) {
                // The application never sees it, and the batch could not be finished without it.
                self.source.acks.ack(target, self.now);
            } else {
                let own = body.slice(begin..body.len() - rest.len());
                self.queue.push_back(self.message(target, metadata.clone(), own, metadata_size));
            }
        }
        Ok(())
    }

    fn refuse(&mut self, reason: Error) {
        let mut message = self.message(Target::entry(position_of(self.header.id)), Bytes::new(), Bytes::new(), 0);
        let unreadable = Unreadable { topic: message.topic.clone(), ack_id: message.ack_id, reason };
        message.oddity = Some(Arc::new(Oddity::Unreadable(Arc::new(unreadable))));
        self.queue.push_back(message);
    }

    fn message(&self, target: Target, entry_metadata: Bytes, body: Bytes, payload_start: u32) -> Message {
        Message {
            topic: self.source.topic.clone(),
            ack_id: AckId { target, source: self.source.id, era: self.source.era },
            entry_metadata,
            body,
            payload_start,
            redelivery_count: self.header.redelivery_count,
            oddity: None,
        }
    }
}

/// Steps over one message of a batch, and returns the size of its metadata and whether compaction removed it.
fn take_message(batch: &mut &[u8]) -> Option<(u32, bool)> {
    const PAYLOAD_SIZE: u32 = 3;
    const COMPACTED_OUT: u32 = 4;
    let metadata_size = batch.try_get_u32().ok()?;
    let mut metadata = batch.split_off(..metadata_size as usize)?;
    let (mut payload_size, mut compacted_out) = (None, false);
    while !metadata.is_empty() {
        match take_field(&mut metadata)? {
            (PAYLOAD_SIZE, Value::Number(size)) => payload_size = Some(size as usize),
            (COMPACTED_OUT, Value::Number(flag)) => compacted_out = flag != 0,
            _ => {}
        }
    }
    batch.split_off(..payload_size?)?;
    Some((metadata_size, compacted_out))
}
