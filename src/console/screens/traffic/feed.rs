//! The stretch of the recorder that the traffic screen holds.

use std::collections::VecDeque;

use crate::control::traffic::{Cursor, Event, Page, Position};

/// While following, older events than these are let go; the recorder still has them.
const KEPT: usize = 1000;
/// Scrolling back stops at this many.
const MOST: usize = 100_000;

#[derive(Default)]
pub struct Feed {
    pub events: VecDeque<Event>,
    cursor: Option<Cursor>,
    /// The recorder may have events before this sequence number that are not held here.
    older: Option<u64>,
}

impl Feed {
    pub fn is_loaded(&self) -> bool {
        self.cursor.is_some()
    }

    pub fn newer(&self) -> Position {
        Position::Newest(self.cursor.clone())
    }

    pub fn older(&self) -> Option<Position> {
        self.older.filter(|_| self.events.len() < MOST).map(Position::Before)
    }

    /// Takes the page that answered [`Self::newer`].
    pub fn append(&mut self, page: Page) {
        if page.more {
            // It skipped some. Start again from it, so that what is held has no unmarked gap.
            self.events.clear();
            self.older = Some(page.older);
        }
        self.events.extend(page.events);
        self.cursor = Some(page.cursor);
        if let Some(first) = self.events.len().checked_sub(KEPT).filter(|first| *first > 0) {
            // The pieces of one run share a sequence number, and go together.
            let seq = self.events[first].seq;
            self.events.drain(..self.events.partition_point(|event| event.seq < seq));
            self.older = Some(seq);
        }
    }

    /// Takes the page that answered [`Self::older`], and returns how many events it had.
    pub fn prepend(&mut self, page: Page) -> usize {
        self.older = page.more.then_some(page.older);
        let count = page.events.len();
        page.events.into_iter().rev().for_each(|event| self.events.push_front(event));
        count
    }
}
