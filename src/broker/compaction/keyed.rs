//! An entry as compaction sees it: the keys of its messages. This runs on the broker's thread, so it opens little.

use std::borrow::Cow;

use crate::wire::proto::{MessageMetadata, SingleMessageMetadata};
use crate::wire::{CompressionType, Entry, batch, compression, entry};

/// A compressed batch that declares more than this is not opened.
const MAX_OPENED_BYTES: u32 = 8 << 20;

pub(super) struct Keyed<'a> {
    metadata: MessageMetadata,
    /// A batch's is decompressed.
    payload: Cow<'a, [u8]>,
    pub messages: Vec<Message>,
}

pub(super) struct Message {
    pub key: Option<String>,
    /// An empty payload deletes its key.
    pub is_empty: bool,
    pub is_blank: bool,
}

/// Why an entry is kept as it is.
pub(super) enum Sealed {
    /// A chunk, or one encrypted message, with this key.
    Single(Option<String>),
    /// A batch that is encrypted, too large or damaged. It may hold any key.
    Unknown,
}

impl<'a> Keyed<'a> {
    /// Adds to `work` the bytes that it decompresses.
    pub fn open(bytes: &'a [u8], work: &mut usize) -> Result<Self, Sealed> {
        let entry = Entry::parse(bytes).map_err(|_| Sealed::Unknown)?;
        let metadata = entry.metadata().map_err(|_| Sealed::Unknown)?;
        let (codec, size) = (metadata.compression(), metadata.uncompressed_size());
        let is_compressed = codec != CompressionType::None;
        let is_opaque = !metadata.encryption_keys.is_empty() || metadata.num_chunks_from_msg() > 1;
        match metadata.num_messages_in_batch {
            None if is_opaque => Err(Sealed::Single(metadata.partition_key)),
            None => {
                let is_empty = if is_compressed { size == 0 } else { entry.payload.is_empty() };
                let messages = vec![Message { key: metadata.partition_key.clone(), is_empty, is_blank: false }];
                Ok(Self { metadata, payload: entry.payload.into(), messages })
            }
            Some(_) if is_opaque || is_compressed && size > MAX_OPENED_BYTES => Err(Sealed::Unknown),
            Some(count) => {
                *work += if is_compressed { size as usize } else { 0 };
                let payload =
                    compression::decompress(codec, entry.payload, size as usize).map_err(|_| Sealed::Unknown)?;
                let message = |(own, payload): (SingleMessageMetadata, &[u8])| Message {
                    is_blank: own.compacted_out(),
                    is_empty: payload.is_empty(),
                    key: own.partition_key,
                };
                let messages = batch::messages(&payload, count as u32).map(|read| read.map(message));
                let messages = messages.collect::<Result<_, _>>().map_err(|_| Sealed::Unknown)?;
                Ok(Self { metadata, payload, messages })
            }
        }
    }

    /// The batch with blanks for the messages that are not kept, so that the rest keep their indexes.
    pub fn thinned(mut self, kept: &[bool]) -> Vec<u8> {
        let blank = SingleMessageMetadata { compacted_out: Some(true), ..Default::default() };
        let (mut payload, mut thinned) = (Vec::new(), Vec::new());
        for ((metadata, own), kept) in batch::messages(&self.payload, kept.len() as u32).flatten().zip(kept) {
            match kept {
                true => batch::append(&mut payload, &metadata, own),
                false => batch::append(&mut payload, &blank, &[]),
            }
        }
        self.metadata.uncompressed_size = Some(payload.len() as u32);
        entry::write(&mut thinned, &self.metadata, &compression::compress(self.metadata.compression(), &payload));
        thinned
    }
}
