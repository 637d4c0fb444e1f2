//! One client connection, and the bytes that wait to go out on it.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::admission::Pass;
use super::entries::Entries;
use super::subscription::ConsumerKey;
use crate::events::interceptor::ConnectionInfo;
use crate::wire::{Command, frame};

/// Dispatch to a connection pauses while this much is unsent.
const DISPATCH_LIMIT: usize = 1024 * 1024;
/// A client that leaves this much unread is not read from either. Large entries do not count, and dispatch stops
/// short of it with small ones, so a slow consumer's acks are still heard.
const READ_LIMIT: usize = 2 * DISPATCH_LIMIT;
/// From this size on, an entry is written from the cache rather than copied.
const SHARED_ENTRY_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Connection {
    pub address: String,
    /// Present once the client has sent CONNECT.
    pub info: Option<Arc<ConnectionInfo>>,
    pub pass: Pass,
    /// Both by the ids that the client chose.
    pub producers: FxHashMap<u64, ProducerRef>,
    pub consumers: FxHashMap<u64, ConsumerRef>,
    /// When each was closed. Sends that were already on their way are ignored.
    pub closed_producers: FxHashMap<u64, u64>,
    /// Consumers that were passed over because the outbox was full, longest waiting first.
    pub starved: VecDeque<u64>,
    pub outbox: Outbox,
    pub heard_ms: u64,
    pub pinged_ms: Option<u64>,
    /// Set by a publish rate limit.
    pub throttled_until_ms: u64,
    pub reader: Option<Waker>,
    /// Why the broker is hanging up, once the outbox is sent.
    pub hanging_up: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct ProducerRef {
    pub ledger: u64,
    pub id: u64,
}

#[derive(Clone)]
pub(super) struct ConsumerRef {
    pub ledger: u64,
    pub subscription: Arc<str>,
    pub key: ConsumerKey,
}

impl Connection {
    pub fn has_room(&self) -> bool {
        self.outbox.size() < DISPATCH_LIMIT
    }

    pub fn is_clogged(&self) -> bool {
        self.outbox.bytes.len() > READ_LIMIT
    }

    pub fn hang_up(&mut self, reason: impl ToString) {
        self.hanging_up.get_or_insert_with(|| reason.to_string());
        self.outbox.wake();
        self.wake_reader();
    }

    pub fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    /// Large entries, each with the place in `bytes` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_size: usize,
    pub writer: Option<Waker>,
}

impl Outbox {
    pub fn size(&self) -> usize {
        self.bytes.len() + self.shared_size
    }

    /// For appending frames.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.wake();
        &mut self.bytes
    }

    pub fn send(&mut self, command: &Command) {
        frame::write(self.buffer(), command);
    }

    /// Appends an entry, after the frame's beginning was put in [`Self::buffer`].
    #[inline]
    pub fn append_entry(&mut self, entries: &Entries, entry: u64) {
        let bytes = entries.bytes(entry);
        if bytes.len() < SHARED_ENTRY_BYTES {
            self.bytes.extend_from_slice(bytes);
        } else {
            self.shared.push((self.bytes.len(), entries.share(entry)));
            self.shared_size += bytes.len();
        }
    }

    #[inline]
    fn wake(&mut self) {
        if self.writer.is_some()
            && let Some(writer) = self.writer.take()
        {
            writer.wake();
        }
    }

    /// Everything in the outbox, in order.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let (mut slices, mut start) = (Vec::with_capacity(2 * self.shared.len() + 1), 0);
        for (place, entry) in &self.shared {
            slices.extend([IoSlice::new(&self.bytes[start..*place]), IoSlice::new(entry)]);
            start = *place;
        }
        slices.push(IoSlice::new(&self.bytes[start..]));
        slices
    }

    /// Empties the outbox, keeping its memory unless a burst made that large.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * DISPATCH_LIMIT);
        self.shared.clear();
        self.shared_size = 0;
    }
}
