//! When to ask for entries again: after a nack, or when their ack is overdue.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::acks::Position;

#[derive(Default)]
pub struct Redeliveries {
    due: BTreeMap<Position, Instant>,
    by_time: BTreeSet<(Instant, Position)>,
}

impl Redeliveries {
    /// Schedules an entry, unless it is due sooner already.
    pub fn schedule(&mut self, position: Position, at: Instant) {
        if self.due.get(&position).is_none_or(|sooner| at < *sooner) {
            self.cancel(position);
            self.due.insert(position, at);
            self.by_time.insert((at, position));
        }
    }

    pub fn cancel(&mut self, position: Position) {
        if !self.due.is_empty()
            && let Some(at) = self.due.remove(&position)
        {
            self.by_time.remove(&(at, position));
        }
    }

    pub fn cancel_before(&mut self, end: Position) {
        while let Some((&position, _)) = self.due.range(..end).next() {
            self.cancel(position);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Position> {
        let due: Vec<_> = self.by_time.range(..=(now, Position::MAX)).map(|(_, position)| *position).collect();
        due.iter().for_each(|position| self.cancel(*position));
        due
    }
}
