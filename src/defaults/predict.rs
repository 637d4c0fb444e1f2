//! Predicts the effect of new settings by writing a function's recent output again with them.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, mem};

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::sample::{self, Opened};
use super::{
    BatchBuilder, CompressionType, Evidence, Footprint, FunctionProducer, RoutingMode, Sample, Settings, Tuning,
};
use crate::wire::entry::{self, Unpacked};
use crate::wire::proto::{MessageIdData, MessageMetadata};
use crate::wire::{MessageId, batch, compression};

/// The producer's limits on a batch, where the function sets none.
const BATCH_MESSAGES: u32 = 1000;
const BATCH_BYTES: u32 = 128 * 1024;
/// Round robin stays on a partition for this many batching delays.
const DELAYS_PER_PARTITION: f64 = 10.0;
const INPUT_ID_PROPERTY: &str = "__pfn_input_msg_id__";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    pub sampled_messages: u64,
    pub messages_per_second: f64,
    pub now: Footprint,
    pub then: Footprint,
    /// How much longer a message waits for its batch, on average. Negative if it waits less.
    pub added_delay_ms: f64,
    /// The share, from 0 to 1, of the sampled keys that go to another partition. Absent without keys.
    pub moved_keys: Option<f64>,
    /// Whether the sample has messages without a key, and ones that were split into chunks.
    pub has_keyless: bool,
    pub has_chunks: bool,
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (now, then) = (self.now, self.then);
        // As whole numbers, which have no "-0".
        let percent = (100.0 * (then.bytes_per_message / now.bytes_per_message - 1.0)).round() as i64;
        write!(f, "{:.0} -> {:.0} bytes a message ({percent:+}%)", now.bytes_per_message, then.bytes_per_message)?;
        write!(f, ", {:.0} -> {:.0} entries/s", now.entries_per_second, then.entries_per_second)?;
        write!(f, ", {:+} ms delay", self.added_delay_ms.round() as i64)?;
        match self.moved_keys {
            Some(share) if share > 0.0 => write!(f, ", {:.0}% of keys move", 100.0 * share),
            _ => Ok(()),
        }
    }
}

/// The most that a change can add to a message's wait for its batch.
pub fn added_delay_bound_ms(before: &Settings, after: &Settings) -> f64 {
    (delay_ms(after) - delay_ms(before)).max(0.0)
}

fn delay_ms(settings: &Settings) -> f64 {
    if settings.batching_disabled { 0.0 } else { settings.batching_max_publish_delay.into() }
}

/// One message of the sample.
struct Sent<'a> {
    entry: &'a Opened,
    message: &'a Unpacked,
    time_ms: f64,
}

/// The messages of one entry, and how long they waited for it in all.
struct Group<'a> {
    messages: Vec<&'a Sent<'a>>,
    waited_ms: f64,
}

/// What a producer holds for one partition.
#[derive(Default)]
struct Held<'a> {
    messages: Vec<&'a Sent<'a>>,
    bytes: usize,
}

impl Sent<'_> {
    fn key(&self) -> Option<&str> {
        self.message.metadata.partition_key.as_deref()
    }

    fn size_in_batch(&self) -> usize {
        size_of::<u32>() + self.message.metadata.encoded_len() + self.message.payload.len()
    }

    fn partition(&self, settings: &Settings, partitions: u32) -> u32 {
        let turn_ms = match (self.key(), settings.message_routing_mode) {
            (Some(key), _) => return settings.key_hash().partition(key, partitions),
            (None, RoutingMode::SinglePartition) => return 0,
            (None, RoutingMode::RoundRobinPartition) => (DELAYS_PER_PARTITION * delay_ms(settings)).max(1.0),
            (None, RoutingMode::CustomPartition) => 1.0,
        };
        ((self.time_ms / turn_ms) as u64 % u64::from(partitions)) as u32
    }
}

/// `None` if the sample has nothing that can be read.
pub fn predict(sample: &Sample, before: &FunctionProducer, after: &Settings) -> Option<Prediction> {
    let entries = sample.open();
    let (old, partitions) = (&before.settings.values, sample.partitions.len() as u32);
    let sent = timeline(&entries, old);
    if sent.is_empty() {
        return None;
    }
    let routing = |settings: &Settings| (partitions > 1).then(|| (settings.key_hash(), settings.message_routing_mode));
    let regrouped = |settings| regroup(&sent, settings, &before.tuning, partitions);
    // A function that has been idle since its last change has only output of its earlier settings.
    let is_outdated = matches!(sample.evidence(&entries, old), Evidence::Contradicts(_));
    let keeps_entries = !is_outdated && (delay_ms(old), routing(old)) == (delay_ms(after), routing(after));
    let (groups, added_delay_ms) = if keeps_entries {
        let same_entry = sent.chunk_by(|a, b| std::ptr::eq(a.entry, b.entry));
        (same_entry.map(|messages| Group { messages: messages.iter().collect(), waited_ms: 0.0 }).collect(), 0.0)
    } else {
        let groups = regrouped(after);
        let added_delay_ms = mean_wait_ms(&groups) - mean_wait_ms(&regrouped(old));
        (groups, added_delay_ms)
    };

    let messages_per_second = sample::messages_per_second(&entries);
    let footprint = |groups: &[Group<'_>], settings| {
        let bytes = groups.iter().map(|group| entry_size(&group.messages, settings, sample.uncompressed_up_to)).sum();
        let messages = groups.iter().map(|group| group.messages.len()).sum();
        Footprint::new(bytes, groups.len(), messages, messages_per_second)
    };
    let keys: BTreeSet<&str> = sent.iter().filter_map(Sent::key).collect();
    let moves = |key: &&&str| old.key_hash().partition(key, partitions) != after.key_hash().partition(key, partitions);
    Some(Prediction {
        sampled_messages: sent.len() as u64,
        messages_per_second,
        now: if is_outdated { footprint(&regrouped(old), old) } else { sample::footprint(&entries) },
        then: footprint(&groups, after),
        added_delay_ms,
        moved_keys: (!keys.is_empty()).then(|| keys.iter().filter(moves).count() as f64 / keys.len() as f64),
        has_keyless: sent.iter().any(|sent| sent.key().is_none()),
        has_chunks: entries.iter().any(Opened::is_chunk),
    })
}

/// A batch has one publish time, so its messages are spread over the time that it could have been open. Those
/// that came from one input entry arrived together, and no shorter delay would part them.
fn timeline<'a>(entries: &'a [Opened], settings: &Settings) -> Vec<Sent<'a>> {
    let mut previous = BTreeMap::new();
    let mut sent = Vec::new();
    for entry in entries {
        let published = entry.metadata.publish_time as f64;
        let since_previous = previous.insert(entry.partition, published).map_or(0.0, |earlier| published - earlier);
        let arrivals: Vec<_> =
            entry.messages.chunk_by(|a, b| input_entry(a).is_some_and(|id| Some(id) == input_entry(b))).collect();
        let step = since_previous.min(delay_ms(settings)) / arrivals.len() as f64;
        for (later, messages) in (0..arrivals.len()).rev().zip(arrivals) {
            sent.extend(messages.iter().map(|message| Sent {
                entry,
                message,
                time_ms: published - step * later as f64,
            }));
        }
    }
    sent
}

/// The ledger and entry of the input that a result names.
fn input_entry(message: &Unpacked) -> Option<(i64, i64)> {
    let property = message.metadata.properties.iter().find(|property| property.key == INPUT_ID_PROPERTY)?;
    let id = MessageId::from(&MessageIdData::decode(&*BASE64_STANDARD.decode(&property.value).ok()?).ok()?);
    Some((id.ledger, id.entry))
}

/// The entries that a producer with `settings` would make of the messages.
fn regroup<'a>(sent: &'a [Sent<'a>], settings: &Settings, tuning: &Tuning, partitions: u32) -> Vec<Group<'a>> {
    let delay = delay_ms(settings);
    let limit =
        tuning.batching_max_messages.unwrap_or(BATCH_MESSAGES).min(tuning.max_pending_messages.unwrap_or(u32::MAX));
    let max_messages = if settings.batching_disabled { 1 } else { limit as usize };
    let max_bytes = tuning.batching_max_bytes.unwrap_or(BATCH_BYTES) as usize;
    let due = |held: &Held<'_>| held.messages.first().map(|first| first.time_ms + delay);
    let send = |held: Held<'a>, time_ms: f64| {
        let by_key = tuning.batch_builder == Some(BatchBuilder::KeyBased);
        let entries = held.messages.into_iter().into_group_map_by(|sent| sent.key().filter(|_| by_key)).into_values();
        entries.map(move |messages| Group {
            waited_ms: messages.iter().map(|sent| time_ms - sent.time_ms).sum(),
            messages,
        })
    };

    let mut open: BTreeMap<u32, Held<'a>> = BTreeMap::new();
    let mut groups = Vec::new();
    for sent in sent.iter().sorted_by(|a, b| a.time_ms.total_cmp(&b.time_ms)) {
        let held = open.entry(sent.partition(settings, partitions)).or_default();
        if let Some(due) = due(held).filter(|&due| sent.time_ms > due || held.bytes + sent.size_in_batch() > max_bytes)
        {
            groups.extend(send(mem::take(held), due.min(sent.time_ms)));
        }
        held.messages.push(sent);
        held.bytes += sent.size_in_batch();
        if held.messages.len() >= max_messages {
            groups.extend(send(mem::take(held), sent.time_ms));
        }
    }
    // The end of the sample cuts the last batches short, so they count only when there is little else.
    if groups.len() < open.len() {
        groups.extend(open.into_values().filter_map(|held| due(&held).map(|due| send(held, due))).flatten());
    }
    groups
}

fn mean_wait_ms(groups: &[Group<'_>]) -> f64 {
    let messages: usize = groups.iter().map(|group| group.messages.len()).sum();
    groups.iter().map(|group| group.waited_ms).sum::<f64>() / messages.max(1) as f64
}

/// The size of the entry that holds `messages`.
fn entry_size(messages: &[&Sent<'_>], settings: &Settings, uncompressed_up_to: usize) -> usize {
    let Sent { entry: source, message: first, .. } = messages[0];
    if source.is_chunk() {
        // A chunk is a piece of compressed bytes, which cannot be compressed again by itself.
        return source.size;
    }
    let mut metadata = MessageMetadata {
        producer_name: source.metadata.producer_name.clone(),
        sequence_id: source.metadata.sequence_id,
        publish_time: source.metadata.publish_time,
        schema_version: source.metadata.schema_version.clone(),
        partition_key: first.metadata.partition_key.clone(),
        ordering_key: first.metadata.ordering_key.clone(),
        ..MessageMetadata::default()
    };
    let mut payload = Vec::new();
    if settings.batching_disabled {
        metadata.properties = first.metadata.properties.clone();
        metadata.event_time = first.metadata.event_time;
        payload.extend_from_slice(&first.payload);
    } else {
        metadata.num_messages_in_batch = Some(messages.len() as i32);
        metadata.highest_sequence_id = Some(metadata.sequence_id);
        messages.iter().for_each(|sent| batch::append(&mut payload, &sent.message.metadata, &sent.message.payload));
    }
    metadata.uncompressed_size = Some(payload.len() as u32);
    let codec = if payload.len() > uncompressed_up_to { settings.compression_type } else { CompressionType::None };
    metadata.compression = (codec != CompressionType::None).then_some(codec.into());
    entry::size(&metadata, compression::compress(codec, &payload).len())
}
