//! Keeps a producer or consumer of one topic attached to whichever broker serves it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Notify;
use tokio::task::coop;
use tokio::time::{self, Instant};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cluster::Cluster;
use super::connection::{Connection, End, Registration};
use super::{Error, Result};
use crate::wire::TopicName;

/// How many topics are looked up or attached at a time.
const CONCURRENCY: usize = 64;
/// Longer waits are cut to this, which no deadline overflows with.
pub const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub trait Session: Send + Sync + 'static {
    fn topic(&self) -> &TopicName;
    /// Creates the producer or consumer on `connection`, and starts to use it.
    fn attach(self: &Arc<Self>, connection: Arc<Connection>) -> impl Future<Output = Result<Registration>> + Send;
    fn detached(&self, end: End);
    /// The broker will not have it back.
    fn failed(&self, error: Error);
}

/// The background work of one producer or consumer.
pub struct Tasks {
    pub cluster: Arc<Cluster>,
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let tracker = TaskTracker::new();
        tracker.close();
        Self { cluster, tracker, stop: CancellationToken::new() }
    }

    /// Runs `work` until [`Self::stop`].
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Attaches `session`, and attaches it again whenever it comes loose.
    pub async fn open(&self, session: Arc<impl Session>) -> Result<()> {
        let mut registration = self.cluster.persist(|| attach(&self.cluster, &session)).await?;
        let (cluster, stop) = (Arc::clone(&self.cluster), self.stop.clone());
        self.tracker.spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                let attached = Instant::now();
                let Some(end) = stop.run_until_cancelled(registration.ended()).await else {
                    let closed = cluster.in_time(registration.close()).await;
                    return closed.unwrap_or_else(|error| tracing::debug!(topic = %session.topic(), %error, "closing"));
                };
                drop(registration);
                session.detached(end);
                // One that fails as soon as it is attached must not spin.
                if end == End::Closed || attached.elapsed() > Backoff::LONGEST {
                    backoff = Backoff::default();
                }
                match stop.run_until_cancelled(reattach(&cluster, &session, &mut backoff)).await {
                    Some(Ok(next)) => registration = next,
                    Some(Err(error)) => return session.failed(error),
                    None => return,
                }
            }
        });
        Ok(())
    }

    /// Ends the work, and waits until the broker has closed every session.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.wait().await;
    }
}

async fn attach(cluster: &Cluster, session: &Arc<impl Session>) -> Result<Registration> {
    session.attach(cluster.broker_of(session.topic()).await?).await
}

async fn reattach(cluster: &Cluster, session: &Arc<impl Session>, backoff: &mut Backoff) -> Result<Registration> {
    let mut reported = String::new();
    loop {
        backoff.wait().await;
        match cluster.in_time(attach(cluster, session)).await {
            Err(error) if error.is_final() => return Err(error),
            Err(error) if error.to_string() == reported => {}
            Err(error) => {
                reported = error.to_string();
                tracing::warn!(topic = %session.topic(), %error, "reconnecting");
            }
            Ok(registration) => return Ok(registration),
        }
    }
}

/// Runs one operation per topic, several at a time, and stops at the first failure.
pub async fn for_each_topic<T>(operations: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(operations).buffered(CONCURRENCY).try_collect().await
}

/// Waits until `check` gives a value, trying again each time `changed` wakes its waiters.
pub async fn until<T>(changed: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    // A caller that never has to wait must still let the connection's task run.
    coop::consume_budget().await;
    loop {
        let woken = pin!(changed.notified());
        if let Some(value) = check() {
            return value;
        }
        woken.await;
    }
}

/// Calls `tick` whenever the deadline that it last returned comes, or `rearm` says that there is an earlier one.
pub async fn run_timer(rearm: &Notify, mut tick: impl FnMut(Instant) -> Option<Instant>) {
    loop {
        match tick(Instant::now()) {
            Some(deadline) => _ = time::timeout_at(deadline, rearm.notified()).await,
            None => rearm.notified().await,
        }
    }
}

/// When a [`run_timer`] will next wake.
#[derive(Default)]
pub struct Alarm(pub Option<Instant>);

impl Alarm {
    /// Makes sure that the timer wakes by `deadline`.
    pub fn ring_by(&mut self, deadline: Option<Instant>, rearm: &Notify) {
        if deadline.is_some_and(|deadline| self.0.is_none_or(|set| deadline < set)) {
            self.0 = deadline;
            rearm.notify_one();
        }
    }
}

pub fn earliest(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

/// Waits that double, with jitter so that the clients of a restarted broker do not all return at once.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(10))
    }
}

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(2);

    pub async fn wait(&mut self) {
        time::sleep(self.0.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        self.0 = Self::LONGEST.min(self.0 * 2);
    }
}
