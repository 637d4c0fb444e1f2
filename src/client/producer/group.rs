//! Tracks many sends with one allocation and one wake-up.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::client::session::until;
use crate::client::{Error, Result};
use crate::wire::MessageId;

/// Sends that are awaited together. They may go through several producers.
///
/// A group remembers each outcome, so start a new one every few thousand messages.
/// Dropping it cancels nothing.
#[derive(Default)]
pub struct SendGroup {
    tally: Arc<Tally>,
    len: usize,
}

#[derive(Default)]
struct Tally {
    outcomes: Mutex<Outcomes>,
    complete: Notify,
}

#[derive(Default)]
struct Outcomes {
    /// The first position and the length of each run of sends that one entry settled.
    runs: Vec<(usize, usize, Result<MessageId>)>,
    settled: usize,
    /// The count at which a waiter wants to be woken.
    awaited: usize,
    first_error: Option<Error>,
}

impl SendGroup {
    pub fn new() -> Self {
        Self::default()
    }

    /// How many messages were enqueued.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether each send has been confirmed or has failed.
    pub fn is_settled(&self) -> bool {
        self.tally.outcomes.lock().settled == self.len
    }

    /// Waits until the group is settled, and gives the first failure, if any. Cancel-safe.
    pub async fn confirmed(&self) -> Result<()> {
        until(&self.tally.complete, || {
            let mut outcomes = self.tally.outcomes.lock();
            outcomes.awaited = self.len;
            (outcomes.settled == self.len).then(|| outcomes.first_error.clone().map_or(Ok(()), Err))
        })
        .await
    }

    /// The outcome of each send, in the order they were enqueued. One that is still on its way is an error.
    ///
    /// A duplicate that the broker discarded has the id [`MessageId::EARLIEST`].
    pub fn results(&self) -> Vec<Result<MessageId>> {
        let mut results = vec![Err(Error::Unsettled); self.len];
        for (position, count, first) in &self.tally.outcomes.lock().runs {
            for (offset, result) in results[*position..][..*count].iter_mut().enumerate() {
                *result = first.clone().map(|id| later_in_batch(id, offset));
            }
        }
        results
    }

    /// The place of the next send, which [`Self::count_one`] takes once the producer has accepted it.
    pub(super) fn next_place(&self) -> Place<'_> {
        Place { tally: &self.tally, position: self.len }
    }

    pub(super) fn count_one(&mut self) {
        self.len += 1;
    }
}

fn later_in_batch(id: MessageId, offset: usize) -> MessageId {
    MessageId { batch_index: id.batch_index.map(|index| index + offset as u32), ..id }
}

/// A send's place in its group.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    tally: &'a Arc<Tally>,
    position: usize,
}

/// Neighbouring places that await their outcome. They fail if it is dropped.
struct Claim {
    tally: Arc<Tally>,
    position: usize,
    count: usize,
}

impl Claim {
    fn settle(&mut self, count: usize, first: Result<MessageId>) {
        let mut outcomes = self.tally.outcomes.lock();
        if let Err(error) = &first {
            outcomes.first_error.get_or_insert_with(|| error.clone());
        }
        outcomes.runs.push((self.position, count, first));
        outcomes.settled += count;
        let complete = outcomes.settled == outcomes.awaited;
        drop(outcomes);
        if complete {
            self.tally.complete.notify_waiters();
        }
        self.position += count;
        self.count -= count;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.count > 0 {
            self.settle(self.count, Err(Error::Closed));
        }
    }
}

/// The places of a sequence of messages.
#[derive(Default)]
pub struct Places(VecDeque<Claim>);

impl Places {
    pub fn push(&mut self, Place { tally, position }: Place<'_>) {
        match self.0.back_mut() {
            Some(last) if Arc::ptr_eq(&last.tally, tally) && last.position + last.count == position => last.count += 1,
            _ => self.0.push_back(Claim { tally: Arc::clone(tally), position, count: 1 }),
        }
    }

    pub fn append(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    /// Settles the first `count` messages, which make up one entry whose first message has the id `first`.
    pub fn settle(&mut self, count: usize, first: &Result<MessageId>) {
        let mut done = 0;
        while done < count
            && let Some(claim) = self.0.front_mut()
        {
            let part = claim.count.min(count - done);
            claim.settle(part, first.clone().map(|id| later_in_batch(id, done)));
            done += part;
            self.0.pop_front_if(|claim| claim.count == 0);
        }
    }

    /// Offers the first place to `take`, and fails its send if that does.
    pub fn hand_over_first(&mut self, take: impl FnOnce(Place<'_>) -> Result<()>) {
        let Some(claim) = self.0.front_mut() else { return };
        match take(Place { tally: &claim.tally, position: claim.position }) {
            Ok(()) => (claim.position, claim.count) = (claim.position + 1, claim.count - 1),
            Err(error) => claim.settle(1, Err(error)),
        }
        self.0.pop_front_if(|claim| claim.count == 0);
    }
}
