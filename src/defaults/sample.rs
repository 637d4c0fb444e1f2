//! A function's stored output, and whether it shows the settings that the function should have.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{CompressionType, Settings};
use crate::wire::Entry;
use crate::wire::entry::Unpacked;
use crate::wire::proto::MessageMetadata;

/// Entries that a function wrote to its output topic over one stretch of time.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    /// One list for each partition, oldest first. A topic without partitions has one list.
    pub partitions: Vec<Vec<Bytes>>,
    /// The producer leaves a payload of at most this many bytes uncompressed, as Pulsar's Java client does.
    pub uncompressed_up_to: usize,
}

/// What some output costs the broker.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// As stored: compressed, and with its metadata.
    pub bytes_per_message: f64,
    pub messages_per_entry: f64,
    pub bytes_per_second: f64,
    pub entries_per_second: f64,
}

impl Footprint {
    pub(super) fn new(bytes: usize, entries: usize, messages: usize, messages_per_second: f64) -> Self {
        let bytes_per_message = bytes as f64 / messages.max(1) as f64;
        let messages_per_entry = messages.max(1) as f64 / entries.max(1) as f64;
        Self {
            bytes_per_message,
            messages_per_entry,
            bytes_per_second: bytes_per_message * messages_per_second,
            entries_per_second: messages_per_second / messages_per_entry,
        }
    }
}

/// What entries say about the settings that they were written with.
#[derive(Debug, Clone, PartialEq)]
pub enum Evidence {
    Nothing,
    Agrees(Footprint),
    Contradicts(String),
}

pub(super) struct Opened {
    pub partition: u32,
    pub size: usize,
    pub metadata: MessageMetadata,
    pub messages: Vec<Unpacked>,
}

impl Opened {
    pub fn is_chunk(&self) -> bool {
        self.metadata.num_chunks_from_msg() > 1
    }
}

impl Sample {
    /// The entries that can be read, in the order in which they were published.
    pub(super) fn open(&self) -> Vec<Opened> {
        let open = |partition, bytes: &Bytes| {
            let (metadata, messages) = Entry::parse(bytes).and_then(|entry| entry.messages()).ok()?;
            Some(Opened { partition, size: bytes.len(), metadata, messages })
        };
        let mut entries: Vec<_> = (0..)
            .zip(&self.partitions)
            .flat_map(|(partition, entries)| entries.iter().filter_map(move |bytes| open(partition, bytes)))
            .collect();
        entries.sort_by_key(|entry| entry.metadata.publish_time);
        entries
    }

    /// Checks entries that were written after a swap against the settings that it gave.
    pub fn check(&self, settings: &Settings) -> Evidence {
        self.evidence(&self.open(), settings)
    }

    pub(super) fn evidence(&self, entries: &[Opened], settings: &Settings) -> Evidence {
        let partitions = self.partitions.len() as u32;
        let is_too_small = |entry: &Opened| {
            let size = entry.metadata.uncompressed_size() as usize;
            self.uncompressed_up_to > 0
                && size <= self.uncompressed_up_to
                && entry.metadata.compression() == CompressionType::None
        };
        let contradicts = |entry| {
            let compression_type = if is_too_small(entry) { CompressionType::None } else { settings.compression_type };
            contradiction(entry, &Settings { compression_type, ..*settings }, partitions)
        };
        match entries.iter().find_map(contradicts) {
            Some(how) => Evidence::Contradicts(how),
            None if entries.iter().all(is_too_small) => Evidence::Nothing,
            None => Evidence::Agrees(footprint(entries)),
        }
    }
}

fn contradiction(entry: &Opened, settings: &Settings, partitions: u32) -> Option<String> {
    let (codec, expected) = (entry.metadata.compression(), settings.compression_type);
    if codec != expected {
        return Some(format!("an entry has compression {}, not {}", codec.as_str_name(), expected.as_str_name()));
    }
    if settings.batching_disabled && entry.metadata.num_messages_in_batch.is_some() {
        return Some("an entry is a batch, though batching is disabled".into());
    }
    if entry.is_chunk() && !settings.chunking_enabled {
        return Some("an entry is a chunk, though chunking is not enabled".into());
    }
    let mut keys = entry.messages.iter().filter_map(|message| message.metadata.partition_key.as_deref());
    let scheme = settings.key_hash();
    let stray = keys.find(|key| scheme.partition(key, partitions) != entry.partition)?;
    Some(format!(
        "a key went to partition {}, where {scheme} gives {}",
        entry.partition,
        scheme.partition(stray, partitions)
    ))
}

pub(super) fn messages_per_second(entries: &[Opened]) -> f64 {
    let [first, .., last] = entries else { return 0.0 };
    let (from, to) = (first.metadata.publish_time, last.metadata.publish_time);
    // What was published at the first instant gathered before the stretch began.
    let later = entries.iter().filter(|entry| entry.metadata.publish_time > from);
    later.map(|entry| entry.messages.len()).sum::<usize>() as f64 * 1000.0 / (to - from).max(1) as f64
}

pub(super) fn footprint(entries: &[Opened]) -> Footprint {
    let bytes = entries.iter().map(|entry| entry.size).sum();
    let messages = entries.iter().map(|entry| entry.messages.len()).sum();
    Footprint::new(bytes, entries.len(), messages, messages_per_second(entries))
}
