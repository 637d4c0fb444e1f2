//! Entries: what one SEND carries, the broker stores and one MESSAGE delivers.
//!
//! The layout is `u16 0x0e01 | u32 CRC32C of the rest | u32 metadata size | metadata | payload`.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message as _;

use super::fields::Value::{Bytes, Number};
use super::proto::{MessageMetadata, SingleMessageMetadata};
use super::{Error, batch, compression, fields, frame};

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
const BROKER_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];

/// CRC32C, as the protocol and the log use it.
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// An entry, borrowed from a frame or from the log.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// Absent when a sender left it out.
    pub checksum: Option<u32>,
    covered: &'a [u8],
    metadata: &'a [u8],
    /// As sent: perhaps batched, compressed, chunked or encrypted.
    pub payload: &'a [u8],
}

/// The metadata that routing needs, read without allocating.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary<'a> {
    pub producer_name: &'a [u8],
    pub sequence_id: i64,
    pub publish_time: u64,
    /// Present exactly when the payload is a batch.
    pub batch_size: Option<u32>,
    /// A `CompressionType`, as its number.
    pub compression: i32,
    pub uncompressed_size: u32,
    pub partition_key: Option<&'a [u8]>,
    pub partition_key_is_base64: bool,
    pub ordering_key: Option<&'a [u8]>,
    pub deliver_at: Option<u64>,
    pub has_properties: bool,
    pub encrypted: bool,
    /// Shared by the chunks of one message.
    pub uuid: &'a [u8],
    pub chunk_index: u32,
    /// Above 1 only for a chunk.
    pub chunks: u32,
}

/// One message of an entry, with its payload decompressed.
#[derive(Debug, Clone, PartialEq)]
pub struct Unpacked {
    pub metadata: SingleMessageMetadata,
    pub payload: Vec<u8>,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Error> {
        const MALFORMED: Error = Error::Malformed("entry");
        if let Some(rest) = bytes.strip_prefix(&BROKER_METADATA_MAGIC) {
            bytes = frame::split_sized(rest).ok_or(MALFORMED)?.1;
        }
        let (checksum, covered) = match bytes.strip_prefix(&CHECKSUM_MAGIC).and_then(<[u8]>::split_first_chunk) {
            Some((checksum, covered)) => (Some(u32::from_be_bytes(*checksum)), covered),
            None => (None, bytes),
        };
        let Some((metadata, payload)) = frame::split_sized(covered) else { return Err(MALFORMED) };
        Ok(Self { checksum, covered, metadata, payload })
    }

    /// False when the entry has a checksum and it is wrong.
    #[inline]
    pub fn is_intact(&self) -> bool {
        self.checksum.is_none_or(|expected| expected == checksum(self.covered))
    }

    /// Appends the entry with a checksum, which some clients require, and without broker metadata.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&CHECKSUM_MAGIC);
        out.extend_from_slice(&self.checksum.unwrap_or_else(|| checksum(self.covered)).to_be_bytes());
        out.extend_from_slice(self.covered);
    }

    pub fn metadata(&self) -> Result<MessageMetadata, Error> {
        Ok(MessageMetadata::decode(self.metadata)?)
    }

    /// The metadata as it was sent, for a caller that decodes into a struct it reuses.
    pub fn encoded_metadata(&self) -> &'a [u8] {
        self.metadata
    }

    #[inline]
    pub fn summary(&self) -> Result<Summary<'a>, Error> {
        let mut summary = Summary::default();
        fields::for_each(self.metadata, |field, value| {
            match (field, value) {
                (1, Bytes(name)) => summary.producer_name = name,
                (2, Number(id)) => summary.sequence_id = id as i64,
                (3, Number(time)) => summary.publish_time = time,
                (4, _) => summary.has_properties = true,
                (6, Bytes(key)) => summary.partition_key = Some(key),
                (8, Number(codec)) => summary.compression = codec as i32,
                (9, Number(size)) => summary.uncompressed_size = size as u32,
                (11, Number(size)) => summary.batch_size = Some(size as u32),
                (13, _) => summary.encrypted = true,
                (17, Number(flag)) => summary.partition_key_is_base64 = flag != 0,
                (18, Bytes(key)) => summary.ordering_key = Some(key),
                (19, Number(time)) => summary.deliver_at = u64::try_from(time as i64).ok(),
                (26, Bytes(uuid)) => summary.uuid = uuid,
                (27, Number(chunks)) => summary.chunks = chunks as u32,
                (29, Number(index)) => summary.chunk_index = index as u32,
                _ => {}
            }
            Ok(())
        })?;
        Ok(summary)
    }

    /// The entry's metadata and its messages, copied out. A chunk is one message that holds its bytes as they are.
    pub fn messages(&self) -> Result<(MessageMetadata, Vec<Unpacked>), Error> {
        let metadata = self.metadata()?;
        if !metadata.encryption_keys.is_empty() {
            return Err(Error::Encrypted);
        }
        let payload = match metadata.num_chunks_from_msg() {
            2.. => Cow::Borrowed(self.payload),
            _ => compression::decompress(metadata.compression(), self.payload, metadata.uncompressed_size() as usize)?,
        };
        let messages = match metadata.num_messages_in_batch {
            Some(size) => batch::messages(&payload, size as u32)
                .map(|message| message.map(|(metadata, payload)| Unpacked { metadata, payload: payload.to_vec() }))
                .collect::<Result<_, _>>()?,
            None => {
                vec![Unpacked { metadata: batch::as_single(&metadata, payload.len()), payload: payload.into_owned() }]
            }
        };
        Ok((metadata, messages))
    }
}

impl<'a> Summary<'a> {
    #[inline]
    pub fn messages(&self) -> u32 {
        self.batch_size.unwrap_or(1).max(1)
    }

    /// The bytes that Key_Shared hashes. Keyless entries get one of their own, so that they spread.
    pub fn sticky_key(&self) -> Cow<'a, [u8]> {
        match (self.ordering_key, self.partition_key) {
            (Some(key), _) => key.into(),
            (_, Some(key)) if self.partition_key_is_base64 => {
                BASE64_STANDARD.decode(key).map_or(key.into(), Cow::Owned)
            }
            (_, Some(key)) => key.into(),
            _ => [self.producer_name, format!("-{}", self.sequence_id).as_bytes()].concat().into(),
        }
    }
}

/// How many bytes [`write`] appends.
pub fn size(metadata: &MessageMetadata, payload_size: usize) -> usize {
    CHECKSUM_MAGIC.len() + 4 + 4 + metadata.encoded_len() + payload_size
}

/// Appends a new entry.
pub fn write(out: &mut Vec<u8>, metadata: &MessageMetadata, payload: &[u8]) {
    out.extend_from_slice(&CHECKSUM_MAGIC);
    out.extend_from_slice(&[0; 4]);
    let covered = out.len();
    frame::write_sized(out, metadata);
    out.extend_from_slice(payload);
    let checksum = checksum(&out[covered..]);
    out[covered - 4..covered].copy_from_slice(&checksum.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed() -> (MessageMetadata, Vec<u8>) {
        let metadata = MessageMetadata { partition_key: Some("k".into()), sequence_id: 7, ..Default::default() };
        let mut bytes = Vec::new();
        write(&mut bytes, &metadata, b"hello");
        (metadata, bytes)
    }

    #[test]
    fn the_checksum_is_castagnoli() {
        assert_eq!(checksum(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn an_entry_reads_back_and_shows_damage() {
        let (metadata, mut bytes) = keyed();
        assert_eq!(bytes.len(), size(&metadata, 5));
        let entry = Entry::parse(&bytes).unwrap();
        assert!(entry.is_intact());
        assert_eq!(&*entry.summary().unwrap().sticky_key(), b"k");
        assert_eq!(entry.messages().unwrap().1[0].payload, b"hello");
        *bytes.last_mut().unwrap() ^= 1;
        assert!(!Entry::parse(&bytes).unwrap().is_intact());
    }

    #[test]
    fn an_entry_sent_without_a_checksum_gains_one() {
        let (_, bytes) = keyed();
        let mut rewritten = Vec::new();
        Entry::parse(&bytes[6..]).unwrap().write(&mut rewritten);
        assert_eq!(rewritten, bytes);
    }
}
