//! A message to send.

use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use crate::wire::proto::{KeyValue, MessageMetadata};

/// A message to send. It borrows its parts, which are copied straight into the batch or frame.
///
/// ```
/// use parkes::client::Outgoing;
///
/// let message = Outgoing::new(b"17").key("ada").properties(&[("game", "chess")]);
/// let same = Outgoing { key: Some("ada"), properties: &[("game", "chess")], ..Outgoing::new(b"17") };
/// assert_eq!(message, same);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outgoing<'a> {
    pub payload: &'a [u8],
    /// Marks the value as null, which differs from empty. Leave `payload` empty.
    pub null_value: bool,
    /// Picks the partition, and the consumer on a Key_Shared subscription.
    pub key: Option<&'a str>,
    /// Marks `key` as the Base64 of a binary key.
    pub key_is_base64: bool,
    /// Takes the key's place for Key_Shared, but not for partitions.
    pub ordering_key: Option<&'a [u8]>,
    pub properties: &'a [(&'a str, &'a str)],
    /// Milliseconds since the Unix epoch.
    pub event_time: Option<u64>,
    /// Holds the message back from Shared subscriptions until then, in milliseconds since the Unix epoch.
    /// Such a message is never batched.
    pub deliver_at: Option<u64>,
    /// By default, one more than the highest on its partition so far.
    pub sequence_id: Option<u64>,
    /// Overrides the producer's routing.
    pub partition: Option<u32>,
}

impl<'a> Outgoing<'a> {
    pub fn new(payload: &'a [u8]) -> Self {
        Self { payload, ..Self::default() }
    }

    #[must_use]
    pub fn key(self, key: &'a str) -> Self {
        Self { key: Some(key), ..self }
    }

    #[must_use]
    pub fn properties(self, properties: &'a [(&'a str, &'a str)]) -> Self {
        Self { properties, ..self }
    }

    #[must_use]
    pub fn sequence_id(self, sequence_id: u64) -> Self {
        Self { sequence_id: Some(sequence_id), ..self }
    }

    /// No less than what [`Self::append_to_batch`] appends.
    pub(super) fn size_in_batch(&self) -> usize {
        let properties: usize = self.properties.iter().map(|(key, value)| key.len() + value.len() + 18).sum();
        self.payload.len() + self.key.map_or(0, str::len) + self.ordering_key.map_or(0, <[u8]>::len) + properties + 48
    }

    /// Does what [`crate::wire::batch::append`] does, without an owned copy of each key and property.
    pub(super) fn append_to_batch(&self, batch: &mut Vec<u8>, sequence_id: i64) {
        let start = batch.len() + 4;
        batch.extend_from_slice(&[0; 4]);
        for (key, value) in self.properties {
            let size = |text: &str| 1 + encoded_len_varint(text.len() as u64) + text.len();
            length(batch, 1, size(key) + size(value));
            bytes(batch, 1, key.as_bytes());
            bytes(batch, 2, value.as_bytes());
        }
        if let Some(key) = self.key {
            bytes(batch, 2, key.as_bytes());
        }
        number(batch, 3, self.payload.len() as u64);
        if let Some(time) = self.event_time {
            number(batch, 5, time);
        }
        if self.key_is_base64 {
            number(batch, 6, 1);
        }
        if let Some(key) = self.ordering_key {
            bytes(batch, 7, key);
        }
        number(batch, 8, sequence_id as u64);
        if self.null_value {
            number(batch, 9, 1);
        }
        let size = (batch.len() - start) as u32;
        batch[start - 4..start].copy_from_slice(&size.to_be_bytes());
        batch.extend_from_slice(self.payload);
    }

    /// Sets every field of an entry's metadata that belongs to one message.
    pub(super) fn describe(&self, metadata: &mut MessageMetadata) {
        metadata.properties = KeyValue::list(self.properties.iter().copied());
        metadata.partition_key = self.key.map(String::from);
        metadata.partition_key_b64_encoded = self.key_is_base64.then_some(true);
        metadata.ordering_key = self.ordering_key.map(Vec::from);
        metadata.event_time = self.event_time;
        metadata.deliver_at_time = self.deliver_at.map(|time| time.try_into().unwrap_or(i64::MAX));
        metadata.null_value = self.null_value.then_some(true);
    }
}

#[inline]
fn number(out: &mut Vec<u8>, field: u32, value: u64) {
    encode_key(field, WireType::Varint, out);
    encode_varint(value, out);
}

#[inline]
fn length(out: &mut Vec<u8>, field: u32, length: usize) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

#[inline]
fn bytes(out: &mut Vec<u8>, field: u32, value: &[u8]) {
    length(out, field, value.len());
    out.extend_from_slice(value);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::batch;

    proptest! {
        #[test]
        fn a_batched_message_is_the_bytes_that_prost_writes(
            payload: Vec<u8>, key: Option<String>, ordering_key: Option<Vec<u8>>, event_time: Option<u64>,
            properties in prop::collection::vec(any::<(String, String)>(), 0..3), flags: (bool, bool), sequence_id: i64,
        ) {
            let properties: Vec<_> = properties.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
            let message = Outgoing {
                key: key.as_deref(), ordering_key: ordering_key.as_deref(), event_time, properties: &properties,
                null_value: flags.0, key_is_base64: flags.1, ..Outgoing::new(&payload)
            };
            let mut metadata = MessageMetadata { sequence_id, ..Default::default() };
            message.describe(&mut metadata);
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            message.append_to_batch(&mut ours, sequence_id);
            batch::append(&mut theirs, &batch::as_single(&metadata, payload.len()), &payload);
            prop_assert!(ours.len() <= message.size_in_batch());
            prop_assert_eq!(ours, theirs);
        }
    }
}
