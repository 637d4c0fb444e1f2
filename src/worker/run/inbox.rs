//! An instance's inputs: those that its consumers have, those that wait for a retry, and those that user code must ack.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::{Instant, sleep_until};

use super::parcel::{Consumers, Input};
use crate::client::{self, Message};

/// No more is taken in while this much waits for a retry or for the function's own ack.
const MAX_HELD_MESSAGES: usize = 10_000;
const MAX_HELD_BYTES: usize = 64 << 20;

pub struct Inbox {
    pub consumers: Consumers,
    /// What comes next, in order.
    pub queue: VecDeque<Input>,
    buffers: Vec<Vec<Message>>,
    /// The consumer that is asked first, so that none starves the others.
    turn: usize,
    /// By when they are due. An input that waits for the function's ack has a ticket, and may never be due.
    held: BTreeMap<(Instant, u64), Input>,
    held_bytes: usize,
    tickets: BTreeMap<u64, Instant>,
    /// Tells apart retries that are due together. It counts down, and tickets count up.
    retry_number: u64,
}

impl Inbox {
    pub fn new(consumers: Consumers) -> Self {
        let (queue, turn, held, held_bytes, tickets) = Default::default();
        let buffers = vec![Vec::new(); consumers.len()];
        Self { consumers, queue, buffers, turn, held, held_bytes, tickets, retry_number: u64::MAX }
    }

    /// Waits until the queue has something, and takes in up to `limit` messages for it. Cancel-safe.
    pub async fn fill(&mut self, limit: usize) -> client::Result<()> {
        self.release_due(Instant::now());
        if !self.queue.is_empty() {
            return Ok(());
        }
        let has_room = self.held.len() < MAX_HELD_MESSAGES && self.held_bytes < MAX_HELD_BYTES;
        let due = self.held.first_key_value().map(|((due, _), _)| *due);
        self.turn = (self.turn + 1) % self.consumers.len();
        let receives = (0u32..).zip(self.consumers.iter().zip(&mut self.buffers));
        let mut receives: Vec<_> = receives
            .map(|(index, (consumer, buffer))| {
                Box::pin(async move { consumer.receive_many(buffer, limit).await.map(|_| index) })
            })
            .collect();
        receives.rotate_left(self.turn);
        let received = tokio::select! {
            (received, ..) = select_all(receives), if has_room => Some(received?),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => None,
        };
        match received {
            Some(consumer) => {
                let messages = self.buffers[consumer as usize].drain(..);
                self.queue.extend(messages.map(|message| Input { message, consumer, failures: 0, dead: None }));
            }
            None => self.release_due(Instant::now()),
        }
        Ok(())
    }

    pub fn retry_after(&mut self, input: Input, wait: Duration) {
        self.retry_number -= 1;
        self.hold(input, Instant::now() + wait, self.retry_number);
    }

    /// Keeps an input until [`Self::claim`]. If that takes longer than `patience`, it is called again.
    pub fn await_ack(&mut self, input: Input, ticket: u64, patience: Option<Duration>) {
        const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);
        let due = Instant::now() + patience.unwrap_or(FOR_EVER).min(FOR_EVER);
        self.tickets.insert(ticket, due);
        self.hold(input, due, ticket);
    }

    pub fn claim(&mut self, ticket: u64) -> Option<Input> {
        let key = (self.tickets.remove(&ticket)?, ticket);
        self.held.remove(&key).inspect(|input| self.held_bytes -= input.message.payload().len())
    }

    /// The code that owed these acks is gone.
    pub fn requeue_unacked(&mut self) {
        while let Some(&ticket) = self.tickets.keys().next_back() {
            self.claim(ticket).into_iter().for_each(|input| self.queue.push_front(input));
        }
    }

    fn hold(&mut self, input: Input, due: Instant, number: u64) {
        self.held_bytes += input.message.payload().len();
        self.held.insert((due, number), input);
    }

    fn release_due(&mut self, now: Instant) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, ticket), input) = first.remove_entry();
            self.tickets.remove(&ticket);
            self.held_bytes -= input.message.payload().len();
            self.queue.push_back(input);
        }
    }
}
