//! Moves unconfirmed sends from one producer to another.

use super::group::Places;
use super::partition::{Now, Partition};
use super::state::State;
use super::{Outgoing, ProducerConfig};
use crate::wire::compression::decompress;
use crate::wire::entry::Unpacked;
use crate::wire::{self, Entry, Frame};

/// The sends that [`super::Producer::abandon`] left without an answer, for [`super::Producer::adopt`].
/// Dropping it fails them.
#[must_use]
#[derive(Default)]
pub struct Unconfirmed {
    /// Each with its partition and its delivery time.
    messages: Vec<(u32, Option<u64>, Unpacked)>,
    places: Places,
}

impl Unconfirmed {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(super) fn take(partitions: &mut [Partition], now: Now) -> Self {
        let mut taken = Self::default();
        for (index, partition) in (0..).zip(partitions) {
            partition.seal(now);
            partition.pending.commit();
            for (_, frames) in partition.pending.sends() {
                let (deliver_at, messages) = unpack(&frames).expect("a producer can read its own frames");
                taken.messages.extend(messages.into_iter().map(|message| (index, deliver_at, message)));
            }
            taken.places.append(&mut partition.pending.places);
        }
        taken
    }

    pub(super) fn push_into(mut self, state: &mut State, config: &ProducerConfig, now: Now) {
        for (partition, deliver_at, Unpacked { metadata, payload }) in &self.messages {
            let properties: Vec<_> = metadata.properties.iter().map(|pair| (&*pair.key, &*pair.value)).collect();
            let message = Outgoing {
                payload,
                null_value: metadata.null_value(),
                key: metadata.partition_key.as_deref(),
                key_is_base64: metadata.partition_key_b64_encoded(),
                ordering_key: metadata.ordering_key.as_deref(),
                properties: &properties,
                event_time: metadata.event_time,
                deliver_at: *deliver_at,
                sequence_id: metadata.sequence_id.map(i64::cast_unsigned),
                partition: Some(*partition),
            };
            self.places.hand_over_first(|place| state.push(config, &message, place, now));
        }
    }
}

/// The delivery time and the messages of one send: a single frame, or the chunks of one message.
fn unpack(mut frames: &[u8]) -> Result<(Option<u64>, Vec<Unpacked>), wire::Error> {
    let first = Frame::take(&mut frames, usize::MAX)?.ok_or(wire::Error::Malformed("frame"))?;
    let (metadata, mut messages) = Entry::parse(first.entry)?.messages()?;
    if metadata.num_chunks_from_msg() > 1 {
        let payload = &mut messages[0].payload;
        while let Some(frame) = Frame::take(&mut frames, usize::MAX)? {
            payload.extend_from_slice(Entry::parse(frame.entry)?.payload);
        }
        *payload = decompress(metadata.compression(), payload, metadata.uncompressed_size() as usize)?.into_owned();
    }
    Ok((metadata.deliver_at_time.map(i64::cast_unsigned), messages))
}
