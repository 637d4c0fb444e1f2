//! An answer from the cluster that is kept, and renewed only while someone asks for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::control::Result;

/// An answer serves for this many times as long as it took, so that a large cluster is not asked for more.
const REST: u32 = 10;
/// One answer that was slow, as from a broker that hung, does not stop the polling for longer than this.
const LONGEST_REST: Duration = Duration::from_secs(60);
/// An answer that is overdue by this much is not shown while the next is on its way.
const STALE: Duration = Duration::from_secs(5);

pub struct Polled<T> {
    least_rest: Duration,
    rests_longer: bool,
    turn: Arc<tokio::sync::Mutex<()>>,
    kept: Arc<Mutex<Option<Kept<T>>>>,
}

struct Kept<T> {
    answer: Result<Arc<T>>,
    due: Instant,
}

/// When to ask again for what was asked for at `started`, and has just come.
pub fn next_due(started: Instant, least_rest: Duration) -> Instant {
    started + least_rest.max((started.elapsed() * REST).min(started.elapsed() + LONGEST_REST))
}

impl<T: Send + Sync + 'static> Polled<T> {
    pub fn every(least_rest: Duration) -> Self {
        Self { least_rest, rests_longer: true, turn: Arc::default(), kept: Arc::default() }
    }

    /// For work that paces its costly parts itself, and is due again however long it took.
    pub fn steady(period: Duration) -> Self {
        Self { rests_longer: false, ..Self::every(period) }
    }

    /// The kept answer. `ask` runs if that is due: in the background, unless there is nothing fit to show.
    pub async fn get(&self, ask: impl Future<Output = Result<T>> + Send + 'static) -> Result<Arc<T>> {
        let kept = |grace| {
            let kept = self.kept.lock();
            kept.as_ref().filter(|kept| Instant::now() < kept.due + grace).map(|kept| kept.answer.clone())
        };
        if let Some(answer) = kept(Duration::ZERO) {
            return answer;
        }
        let (slot, least_rest, rests_longer) = (self.kept.clone(), self.least_rest, self.rests_longer);
        let renew = async move {
            let started = Instant::now();
            let answer = ask.await.map(Arc::new);
            let due = match answer {
                Ok(_) if rests_longer => next_due(started, least_rest),
                Ok(_) => (started + least_rest).max(Instant::now() + least_rest / 2),
                // A wait for a broker that is down says nothing about the cluster's size.
                Err(_) => Instant::now() + least_rest,
            };
            *slot.lock() = Some(Kept { answer: answer.clone(), due });
            answer
        };
        match (kept(STALE), self.turn.clone().try_lock_owned()) {
            (Some(answer), Ok(turn)) => {
                tokio::spawn(async move { drop((renew.await, turn)) });
                answer
            }
            (Some(answer), Err(_)) => answer,
            (None, turn) => {
                drop(turn);
                let _turn = self.turn.lock().await;
                match kept(Duration::ZERO) {
                    Some(answer) => answer,
                    None => renew.await,
                }
            }
        }
    }

    /// Makes the next [`Self::get`] wait for a new answer.
    pub async fn expire(&self) {
        self.paused(async {}).await;
    }

    /// Runs `work` while nothing is being asked, and then expires the answer.
    pub async fn paused<R>(&self, work: impl Future<Output = R>) -> R {
        let _turn = self.turn.lock().await;
        let outcome = work.await;
        *self.kept.lock() = None;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_is_kept_until_it_expires() {
        let polled = Polled::every(Duration::from_secs(3600));
        assert_eq!(*polled.get(async { Ok(1) }).await.unwrap(), 1);
        assert_eq!(*polled.get(async { Ok(2) }).await.unwrap(), 1);
        polled.expire().await;
        assert_eq!(*polled.get(async { Ok(3) }).await.unwrap(), 3);
    }
}
