//! Puts chunked messages together again.

use std::collections::{BTreeMap, VecDeque};

use super::acks::Position;
use crate::wire::Error;
use crate::wire::compression::MAX_UNCOMPRESSED_SIZE;
use crate::wire::entry::Summary;

/// Past this many messages in the making, or 1 GiB of them, the oldest is dropped and stays unacknowledged.
const MAX_UNFINISHED: usize = 1000;
/// One message that is larger by itself is unreadable.
const MAX_UNFINISHED_BYTES: usize = 2 * MAX_UNCOMPRESSED_SIZE;
const REMEMBERED: usize = 64;

struct Unfinished {
    uuid: Vec<u8>,
    first: Position,
    next_index: u32,
    /// Empty once it is too large.
    payload: Vec<u8>,
    size: usize,
    /// Every entry that is acknowledged with the message, repeats too.
    entries: Vec<Position>,
}

pub enum Progress {
    /// Nothing to deliver yet.
    Waiting,
    /// A chunk that its producer sent again after the message was complete. Nothing else will acknowledge it.
    Leftover,
    /// The last chunk of a message that was too large to keep.
    TooLarge(Error),
    Complete {
        first: Position,
        payload: Vec<u8>,
    },
}

#[derive(Default)]
pub struct Chunks {
    unfinished: VecDeque<Unfinished>,
    /// The uuid and the last entry of the latest complete messages.
    finished: VecDeque<(Vec<u8>, Position)>,
    /// For each delivered message, by its last entry, its other entries.
    delivered: BTreeMap<Position, Vec<Position>>,
}

impl Chunks {
    pub fn add(&mut self, position: Position, chunk: &Summary<'_>, payload: &[u8]) -> Progress {
        let known = self.unfinished.iter().position(|message| message.uuid == chunk.uuid);
        let mut message = match known.and_then(|index| self.unfinished.remove(index)) {
            Some(message) if chunk.chunk_index > 0 => message,
            None if chunk.chunk_index > 0 => {
                let is_late = self.finished.iter().any(|(uuid, last)| uuid == chunk.uuid && position > *last);
                return if is_late { Progress::Leftover } else { Progress::Waiting };
            }
            // A first chunk starts afresh, as a restarted producer may use a uuid again.
            earlier => Unfinished {
                uuid: chunk.uuid.into(),
                first: position,
                next_index: 0,
                payload: Vec::new(),
                size: 0,
                entries: earlier.map(|message| message.entries).unwrap_or_default(),
            },
        };
        if chunk.chunk_index == message.next_index {
            message.size += payload.len();
            match message.size {
                ..=MAX_UNFINISHED_BYTES => message.payload.extend_from_slice(payload),
                _ => message.payload = Vec::new(),
            }
            message.next_index += 1;
        }
        if message.next_index < chunk.chunks {
            if chunk.chunk_index < message.next_index {
                message.entries.push(position);
            }
            self.keep(message);
            return Progress::Waiting;
        }
        self.finished.push_front((message.uuid, position));
        self.finished.truncate(REMEMBERED);
        self.delivered.insert(position, message.entries);
        match message.size {
            ..=MAX_UNFINISHED_BYTES => Progress::Complete { first: message.first, payload: message.payload },
            size => Progress::TooLarge(Error::MessageTooLarge { size, limit: MAX_UNFINISHED_BYTES }),
        }
    }

    fn keep(&mut self, message: Unfinished) {
        self.unfinished.push_back(message);
        let bytes =
            |unfinished: &VecDeque<Unfinished>| unfinished.iter().map(|message| message.payload.len()).sum::<usize>();
        while self.unfinished.len() > MAX_UNFINISHED || bytes(&self.unfinished) > MAX_UNFINISHED_BYTES {
            self.unfinished.pop_front();
        }
    }

    /// The other entries of the message that ends at `last`, if it was chunked.
    pub fn others(&self, last: Position) -> &[Position] {
        self.delivered.get(&last).map_or(&[], Vec::as_slice)
    }

    pub fn take_others(&mut self, last: Position) -> Option<Vec<Position>> {
        if self.delivered.is_empty() { None } else { self.delivered.remove(&last) }
    }

    /// Forgets the delivered messages up to `last`, and returns where the earliest message that is not among them
    /// starts, if that is before `last`: a cumulative ack must stop short of it.
    pub fn settle_through(&mut self, last: Position) -> Option<Position> {
        while self.delivered.first_entry().filter(|entry| *entry.key() <= last).map(|entry| entry.remove()).is_some() {}
        let unfinished = self.unfinished.iter().map(|message| &message.first);
        unfinished.chain(self.delivered.values().flatten()).copied().min().filter(|first| *first < last)
    }

    /// For when the broker is about to deliver everything again.
    pub fn forget_unfinished(&mut self) {
        self.unfinished.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::consumer::message::position_of;
    use crate::wire::MessageId;

    #[test]
    fn a_message_that_is_too_large_is_reported_and_can_be_acknowledged() {
        // Never written, so it takes no memory.
        let (mut chunks, huge) = (Chunks::default(), vec![0; MAX_UNFINISHED_BYTES]);
        let at = |index: u32| position_of(MessageId::new(1, index.into()));
        let mut add = |chunk_index, payload: &[u8]| {
            chunks.add(at(chunk_index), &Summary { uuid: b"u", chunk_index, chunks: 3, ..Summary::default() }, payload)
        };
        assert!(matches!([add(0, b"a"), add(1, &huge)], [Progress::Waiting, Progress::Waiting]));
        assert!(matches!(add(2, b"c"), Progress::TooLarge(_)));
        assert_eq!(chunks.others(at(2)), [at(0), at(1)]);
    }
}
