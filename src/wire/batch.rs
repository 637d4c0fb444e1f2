//! The uncompressed payload of a batch: `u32 size | SingleMessageMetadata | payload`, once per message.

use prost::Message;

use super::proto::{MessageMetadata, SingleMessageMetadata};
use super::{Error, frame};

/// Appends a message. `metadata.payload_size` must be the payload's length.
#[inline]
pub fn append(batch: &mut Vec<u8>, metadata: &SingleMessageMetadata, payload: &[u8]) {
    debug_assert_eq!(metadata.payload_size as usize, payload.len());
    frame::write_sized(batch, metadata);
    batch.extend_from_slice(payload);
}

/// Each of a batch's `count` messages. Stop at the first error.
#[inline]
pub fn messages(mut batch: &[u8], count: u32) -> impl Iterator<Item = Result<(SingleMessageMetadata, &[u8]), Error>> {
    const MALFORMED: Error = Error::Malformed("batch");
    (0..count).map(move |_| {
        let (metadata, rest) = frame::split_sized(batch).ok_or(MALFORMED)?;
        let metadata = SingleMessageMetadata::decode(metadata)?;
        let payload;
        (payload, batch) = rest.split_at_checked(metadata.payload_size as usize).ok_or(MALFORMED)?;
        Ok((metadata, payload))
    })
}

/// What an unbatched entry's metadata says of its one message.
pub fn as_single(metadata: &MessageMetadata, payload_size: usize) -> SingleMessageMetadata {
    SingleMessageMetadata {
        properties: metadata.properties.clone(),
        partition_key: metadata.partition_key.clone(),
        payload_size: payload_size as i32,
        compacted_out: None,
        event_time: metadata.event_time,
        partition_key_b64_encoded: metadata.partition_key_b64_encoded,
        ordering_key: metadata.ordering_key.clone(),
        sequence_id: Some(metadata.sequence_id),
        null_value: metadata.null_value,
        null_partition_key: metadata.null_partition_key,
    }
}
