//! One instance: keeps a runtime alive, feeds it batches, and decides what becomes of a message that fails.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::parcel::{Consumers, Input, Parcel, Sender};
use super::subscription::subscribe;
use super::{Restarts, Shared, back_off};
use crate::client;
use crate::function::{Counters, Guarantee};
use crate::worker::outputs::Destination;
use crate::worker::runtime::{Launch, Runtime, Schemas};
use crate::worker::{Error, Result};

const MAX_BATCH_MESSAGES: usize = 4096;
const MAX_BATCH_BYTES: usize = 2 << 20;
/// How long a stop waits for the call in progress.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Sooner where the message holds up all the others, and no limit on retries can be used up by haste.
const FIRST_RETRY_IN_PLACE: Duration = Duration::from_millis(10);
/// So many failures in a row make the function's health `Failing`.
const FAILING_STREAK: u32 = 3;
const MAX_REASON_BYTES: usize = 1000;

/// Why a runtime's service ends.
pub enum Interruption {
    /// It died or was killed. Another takes over its inputs.
    Crash(Error),
    /// The whole run must start again.
    Fatal(Error),
}

impl<E: Into<Error>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

pub struct Instance {
    pub(super) shared: Arc<Shared>,
    pub(super) launch: Launch,
    pub(super) inbox: Inbox,
    pub(super) parcels: mpsc::Sender<Parcel>,
    pub(super) sender: Arc<Sender>,
    pub(super) output: Option<Destination>,
    returned: mpsc::UnboundedReceiver<(Input, String)>,
    /// The size of the next batch, which follows what the function gets through in its time.
    limit: usize,
    /// After a crash, this many messages are called one by one, to find the one that causes it.
    suspects: usize,
    /// Until when a failed message holds up the others.
    paused_until: Option<Instant>,
    pub(super) streak: u32,
    pub(super) next_ticket: u64,
    /// The generation of the state that the runtime's own cache is right for.
    pub(super) cached_generation: Option<u64>,
    pub(super) reads_state: bool,
}

impl Instance {
    /// Hands its consumers to `opened`, because they must outlive it until the outbox has acked.
    pub(super) async fn run(
        shared: Arc<Shared>,
        launch: Launch,
        parcels: mpsc::Sender<Parcel>,
        opened: mpsc::UnboundedSender<Consumers>,
        stop: CancellationToken,
    ) -> Result<()> {
        let (mut instance, mut restarts) = (None, Restarts::default());
        while !stop.is_cancelled() {
            let start = async {
                let (runtime, schemas) = Runtime::start(&launch, false).await?;
                if instance.is_none() {
                    let consumers =
                        subscribe(&shared.environment, &shared.definition, launch.instance, &schemas).await?;
                    let _ = opened.send(consumers.clone());
                    instance = Some(Self::new(&shared, &launch, &parcels, consumers, schemas));
                }
                Ok::<_, Error>(runtime)
            };
            let error = match (stop.run_until_cancelled(start).await, &mut instance) {
                (Some(Ok(runtime)), Some(instance)) => match instance.serve_until(runtime, &stop).await {
                    Ok(()) => break,
                    Err(Interruption::Fatal(error)) => return Err(error),
                    Err(Interruption::Crash(error)) => error,
                },
                (Some(Err(error)), _) => error,
                _ => break,
            };
            let error = error.to_string();
            launch.report(&error);
            launch.meter.set_down(Some(&error));
            stop.run_until_cancelled(sleep(restarts.next_wait())).await;
        }
        Ok(())
    }

    fn new(
        shared: &Arc<Shared>,
        launch: &Launch,
        parcels: &mpsc::Sender<Parcel>,
        consumers: Consumers,
        schemas: Schemas,
    ) -> Self {
        let (returns, returned) = mpsc::unbounded_channel();
        Self {
            shared: shared.clone(),
            launch: launch.clone(),
            inbox: Inbox::new(consumers.clone()),
            parcels: parcels.clone(),
            sender: Arc::new(Sender { launch: launch.clone(), consumers, returns }),
            output: launch.config().output_topic().map(|topic| Destination { topic, schema: schemas.output }),
            returned,
            limit: 16,
            suspects: 0,
            paused_until: None,
            streak: 0,
            next_ticket: 0,
            cached_generation: None,
            reads_state: false,
        }
    }

    async fn serve_until(&mut self, mut runtime: Runtime, stop: &CancellationToken) -> Result<(), Interruption> {
        tokio::select! {
            outcome = self.serve(&mut runtime, stop) => outcome?,
            () = async { stop.cancelled().await; sleep(CALL_PATIENCE).await } => return Ok(()),
        }
        runtime.stop().await;
        Ok(())
    }

    async fn serve(&mut self, runtime: &mut Runtime, stop: &CancellationToken) -> Result<(), Interruption> {
        self.cached_generation = None;
        self.inbox.requeue_unacked();
        // An empty batch lets the user's code initialise itself, and opens the output's producer.
        self.process(runtime, Vec::new()).await?;
        self.launch.meter.set_up();
        self.launch.meter.set_error(None);
        loop {
            let paused_until = self.paused_until;
            let fill = async {
                if let Some(end) = paused_until {
                    sleep_until(end).await;
                }
                self.inbox.fill(self.limit).await
            };
            let inputs = tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                Some((input, reason)) = self.returned.recv() => {
                    self.fail(input, &reason, false);
                    continue;
                }
                filled = fill => self.take_batch(filled)?,
                () = runtime.woken() => Vec::new(),
            };
            self.process(runtime, inputs).await?;
        }
    }

    fn take_batch(&mut self, filled: client::Result<()>) -> Result<Vec<Input>> {
        match filled {
            // The entry stays unacked. A cumulative ack would pass over it, so effectively-once cannot go on.
            Err(error @ client::Error::Unreadable(_))
                if self.launch.config().guarantee() != Guarantee::EffectivelyOnce =>
            {
                self.launch.report(&error.to_string());
            }
            filled => filled?,
        }
        self.paused_until = None;
        let queue = &mut self.inbox.queue;
        let (limit, consumer) =
            (if self.suspects > 0 { 1 } else { self.limit }, queue.front().map(|input| input.consumer));
        let mut bytes = 0;
        let fits = |input: &&Input| {
            let has_room = bytes < MAX_BATCH_BYTES;
            bytes += input.message.payload().len();
            has_room && Some(input.consumer) == consumer
        };
        let count = queue.iter().take(limit).take_while(fits).count();
        Ok(queue.drain(..count).collect())
    }

    /// Puts back what a batch did not get to, and sizes the next one.
    pub(super) fn put_back(&mut self, done: usize, rest: Vec<Input>) {
        self.limit = (2 * if rest.is_empty() { self.limit.min(2 * done).max(self.limit / 2) } else { done })
            .clamp(2, MAX_BATCH_MESSAGES);
        self.suspects = self.suspects.saturating_sub(done);
        rest.into_iter().rev().for_each(|input| self.inbox.queue.push_front(input));
    }

    /// The runtime has died or timed out with `inputs`. Only a message that does this again, alone, is blamed.
    pub(super) fn survive_crash(&mut self, mut inputs: Vec<Input>, error: &Error) {
        if self.launch.config().guarantee() == Guarantee::AtMostOnce {
            return;
        }
        match inputs.pop() {
            Some(culprit) if self.suspects > 0 => self.fail(culprit, &error.to_string(), true),
            Some(last) => {
                inputs.push(last);
                let count = inputs.len();
                self.put_back(0, inputs);
                self.suspects = count;
            }
            None => {}
        }
    }

    /// Schedules a retry, or makes the input a dead letter. `is_next` says that no later input has been called.
    pub(super) fn fail(&mut self, mut input: Input, reason: &str, is_next: bool) {
        let config = self.launch.config();
        self.streak += 1;
        if self.streak >= FAILING_STREAK {
            self.launch.meter.set_error(Some(reason));
        }
        if config.guarantee() == Guarantee::AtMostOnce {
            return;
        }
        input.failures += 1;
        if input.dead.is_none() && config.max_retries().is_some_and(|most| input.failures > most) {
            input.dead = Some(reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into());
            self.launch.meter.count(Counters { dead_lettered: 1, ..Counters::default() });
            return self.inbox.queue.push_front(input);
        }
        let in_place = is_next && config.keeps_key_order();
        let first = if in_place && config.max_retries().is_none() { FIRST_RETRY_IN_PLACE } else { FIRST_RETRY };
        let wait = config
            .timeout()
            .map_or_else(|| back_off(first, input.failures), |wait| wait.min(Duration::from_secs(86_400)));
        if in_place {
            self.paused_until = Some(Instant::now() + wait);
            self.inbox.queue.push_front(input);
        } else {
            self.inbox.retry_after(input, wait);
        }
    }
}
