//! What a producer's partitions share: routing and the limits on the queue.

use tokio::sync::Notify;
use tokio::time::Instant;

use super::group::Place;
use super::partition::{Now, Partition};
use super::pending::Settled;
use super::{Outgoing, ProducerConfig, Routing};
use crate::client::session::Alarm;
use crate::client::{Error, Result};

#[derive(Default)]
pub struct State {
    pub partitions: Vec<Partition>,
    /// How many of `partitions` take messages. One more may be connecting.
    pub ready: u32,
    /// Where keyless messages go next.
    pub turn: u32,
    accepted_messages: u64,
    accepted_bytes: u64,
    pub settled: Settled,
    /// The partitions that await [`Self::commit`].
    touched: Vec<usize>,
    alarm: Alarm,
    /// Why no more messages are taken.
    pub ended: Option<Error>,
}

impl State {
    pub fn route(&mut self, config: &ProducerConfig, message: &Outgoing<'_>, now: Now) -> u32 {
        match (message.partition, &config.routing, message.key) {
            (Some(partition), ..) => partition,
            _ if self.ready == 1 => 0,
            (_, Routing::Custom(router), _) => router(message, self.ready),
            (_, _, Some(key)) => config.hashing.partition(key, self.ready),
            (_, Routing::SinglePartition, None) => self.turn % self.ready,
            (_, Routing::RoundRobin, None) => match config.batching {
                Some(batching) => {
                    let stay_ms = (10 * batching.max_delay.as_millis() as u64).max(1);
                    ((now.unix_ms / stay_ms + u64::from(self.turn)) % u64::from(self.ready)) as u32
                }
                None => {
                    self.turn = (self.turn + 1) % self.ready;
                    self.turn
                }
            },
        }
    }

    pub fn has_room(&self, config: &ProducerConfig, message: &Outgoing<'_>) -> bool {
        let messages = (self.accepted_messages - self.settled.messages) as usize;
        let bytes = (self.accepted_bytes - self.settled.payload_bytes) as usize;
        messages == 0
            || messages < config.max_pending_messages && bytes + message.payload.len() <= config.max_pending_bytes
    }

    /// Accepts a message whether or not there is room. Call [`Self::commit`] before letting go of the state.
    pub fn push(&mut self, config: &ProducerConfig, message: &Outgoing<'_>, place: Place<'_>, now: Now) -> Result<()> {
        if let Some(error) = &self.ended {
            return Err(error.clone());
        }
        let index = self.route(config, message, now);
        if index >= self.ready {
            return Err(Error::invalid(format!("there is no partition {index}: the topic has {}", self.ready)));
        }
        self.touch(index as usize).push(message, place, now)?;
        self.accepted_messages += 1;
        self.accepted_bytes += message.payload.len() as u64;
        Ok(())
    }

    fn touch(&mut self, index: usize) -> &mut Partition {
        let partition = &mut self.partitions[index];
        if !partition.touched {
            partition.touched = true;
            self.touched.push(index);
        }
        partition
    }

    /// Ends the open batches of the partitions that `pick` accepts.
    pub fn seal(&mut self, now: Now, pick: impl Fn(&Partition) -> bool) {
        for index in 0..self.partitions.len() {
            if pick(&self.partitions[index]) {
                self.touch(index).seal(now);
            }
        }
    }

    /// Sends what was pushed or sealed, and has the timer wake for what must wait.
    pub fn commit(&mut self, rearm: &Notify) {
        for index in self.touched.drain(..) {
            self.partitions[index].commit();
            self.alarm.ring_by(self.partitions[index].deadline(), rearm);
        }
    }

    /// Sends the batches that are due, fails the sends that are overdue, and returns when to do so again.
    pub fn tick(&mut self, now: Now) -> Option<Instant> {
        if self.ended.is_some() {
            return None;
        }
        self.partitions.iter_mut().for_each(|partition| partition.tick(now, &mut self.settled));
        self.alarm = Alarm(self.partitions.iter().filter_map(Partition::deadline).min());
        self.alarm.0
    }

    /// Takes no more messages, and fails those that are pending.
    pub fn fail(&mut self, error: Error, now: Now) {
        self.partitions.iter_mut().for_each(|partition| partition.fail_all(&error, now, &mut self.settled));
        self.ended.get_or_insert(error);
    }
}
