//! Turns messages and batches into SEND frames.

use super::batcher::Batch;
use super::{Outgoing, ProducerConfig};
use crate::client::{Error, Result};
use crate::wire::compression::{MAX_UNCOMPRESSED_SIZE, compress};
use crate::wire::per_message::SendHeader;
use crate::wire::proto::{MessageMetadata, ProducerSuccess};
use crate::wire::{CompressionType, DEFAULT_MAX_MESSAGE_SIZE, entry};

/// More than the chunk count, chunk id and total size take in the metadata.
const CHUNK_FIELDS: usize = 32;

pub struct Encoder {
    producer_id: u64,
    /// Reused, so that the name and schema version are not copied for each entry.
    metadata: MessageMetadata,
    codec: CompressionType,
    chunking: bool,
    chunk_size: usize,
    max_entry_size: usize,
}

impl Encoder {
    pub fn new(producer_id: u64, config: &ProducerConfig) -> Self {
        let producer_name = config.name.clone().unwrap_or_default();
        Self {
            producer_id,
            metadata: MessageMetadata { producer_name, ..MessageMetadata::default() },
            codec: config.compression,
            chunking: config.chunking,
            chunk_size: config.chunk_size.unwrap_or(usize::MAX),
            max_entry_size: DEFAULT_MAX_MESSAGE_SIZE,
        }
    }

    /// Empty until the broker has given one.
    pub fn producer_name(&self) -> &str {
        &self.metadata.producer_name
    }

    pub fn accepted(&mut self, reply: ProducerSuccess, max_entry_size: usize) {
        self.metadata.producer_name = reply.producer_name;
        self.metadata.schema_version = reply.schema_version.filter(|version| !version.is_empty());
        self.max_entry_size = max_entry_size;
    }

    /// Appends a batch that the broker is to know by `sequence_id`.
    pub fn batch(&mut self, out: &mut Vec<u8>, batch: &Batch, sequence_id: i64, now_ms: u64) {
        self.begin(&batch.keys(), sequence_id, batch.body.len(), now_ms);
        self.metadata.num_messages_in_batch = Some(batch.messages as i32);
        self.metadata.highest_sequence_id = Some(batch.last_sequence_id);
        self.write(out, &compress(self.metadata.compression(), &batch.body));
    }

    /// Appends one message, and returns how many chunks it took.
    pub fn single(&mut self, out: &mut Vec<u8>, message: &Outgoing<'_>, sequence_id: i64, now_ms: u64) -> Result<u32> {
        if message.payload.len() > MAX_UNCOMPRESSED_SIZE {
            return Err(Error::invalid(format!("a message has at most {MAX_UNCOMPRESSED_SIZE} bytes, even in chunks")));
        }
        self.begin(message, sequence_id, message.payload.len(), now_ms);
        let payload = compress(self.metadata.compression(), message.payload);
        let size = entry::size(&self.metadata, payload.len());
        if size <= self.max_entry_size && payload.len() <= self.chunk_size {
            self.write_sized(out, &payload, size);
            return Ok(1);
        }
        if !self.chunking {
            return Err(Error::TooLarge { size, limit: self.max_entry_size });
        }

        self.metadata.uuid = Some(format!("{}-{sequence_id}", self.metadata.producer_name));
        let room = self.max_entry_size.saturating_sub(entry::size(&self.metadata, CHUNK_FIELDS));
        if room < self.max_entry_size / 2 {
            return Err(Error::invalid("the message's key and properties leave no room for its payload"));
        }
        let chunks = payload.chunks(room.min(self.chunk_size));
        let count = chunks.len() as u32;
        self.metadata.num_chunks_from_msg = Some(count as i32);
        self.metadata.total_chunk_msg_size = Some(payload.len() as i32);
        for (index, chunk) in chunks.enumerate() {
            self.metadata.chunk_id = Some(index as i32);
            self.write(out, chunk);
        }
        Ok(count)
    }

    fn begin(&mut self, message: &Outgoing<'_>, sequence_id: i64, uncompressed_size: usize, now_ms: u64) {
        let metadata = &mut self.metadata;
        message.describe(metadata);
        metadata.sequence_id = sequence_id;
        metadata.publish_time = now_ms;
        // The C++ and Python clients discard an empty payload that is compressed with zlib, as corrupt.
        metadata.compression =
            (self.codec != CompressionType::None && uncompressed_size > 0).then_some(self.codec.into());
        metadata.uncompressed_size = Some(uncompressed_size as u32);
        (metadata.num_messages_in_batch, metadata.highest_sequence_id) = (None, None);
        (metadata.uuid, metadata.chunk_id) = (None, None);
        (metadata.num_chunks_from_msg, metadata.total_chunk_msg_size) = (None, None);
    }

    fn write(&self, out: &mut Vec<u8>, payload: &[u8]) {
        self.write_sized(out, payload, entry::size(&self.metadata, payload.len()));
    }

    fn write_sized(&self, out: &mut Vec<u8>, payload: &[u8], entry_size: usize) {
        let metadata = &self.metadata;
        let header = SendHeader {
            producer_id: self.producer_id,
            sequence_id: metadata.sequence_id,
            highest_sequence_id: metadata.highest_sequence_id,
            messages: metadata.num_messages_in_batch() as u32,
            is_chunk: metadata.chunk_id.is_some(),
            in_transaction: false,
        };
        header.write_before_entry(out, entry_size);
        entry::write(out, metadata, payload);
    }
}
