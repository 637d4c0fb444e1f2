//! Runs the load: producers, consumers and the progress line, all on one thread.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use color_eyre::eyre::eyre;
use futures_util::future::try_join_all;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::{task, time};

use super::Arguments;
use super::check::{Check, Stamp};
use super::report::{Meter, Report, cpu_time};
use crate::cli::{Result, stop_signal};
use crate::client::{Consumer, Message, Outgoing, Producer, SendGroup};
use crate::wire::now_ms;

/// What is in flight goes out in this many writes, so that the broker works on one while the next is made.
const WRITES_IN_FLIGHT: u32 = 10;
const MESSAGES_AT_A_TIME: usize = 1000;
/// At a fixed rate, messages that are due this close together are sent together.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// A consumer, a topic or partition (by the address of its name), and a key.
type Lane = (usize, *const u8, u64);

struct Load<'a> {
    arguments: &'a Arguments,
    run: u32,
    start: Instant,
    sent: Cell<u64>,
    interrupted: Cell<bool>,
    /// The messages that may still be put in flight.
    room: Semaphore,
    produced: RefCell<Meter>,
    consumed: RefCell<Meter>,
    /// One for each subscription.
    checks: RefCell<Vec<Check<Lane>>>,
    foreign: Cell<u64>,
    arrived: Notify,
}

/// Messages that were sent together.
struct Flight {
    group: SendGroup,
    numbers: Range<u64>,
    sent_at: u64,
}

pub async fn measure(
    arguments: &Arguments,
    producers: &[Producer],
    subscriptions: &[Vec<Consumer>],
    show_progress: bool,
) -> Result<Report> {
    let (stop, cpu_before) = (stop_signal()?, cpu_time());
    let load = Load {
        arguments,
        run: fastrand::u32(..),
        start: Instant::now(),
        sent: Cell::new(0),
        interrupted: Cell::new(false),
        room: Semaphore::new(arguments.in_flight() as usize),
        produced: RefCell::new(Meter::new(arguments.warm_up())),
        consumed: RefCell::new(Meter::new(arguments.warm_up())),
        checks: RefCell::new(subscriptions.iter().map(|_| Check::new()).collect()),
        foreign: Cell::new(0),
        arrived: Notify::new(),
    };
    let interrupt = async {
        stop.await;
        load.interrupted.set(true);
        stop_signal()?.await;
        Err(eyre!("interrupted again, before all messages were accounted for"))
    };
    tokio::select! {
        biased;
        outcome = load.produce_and_consume(producers, subscriptions) => outcome?,
        outcome = interrupt => return outcome,
        () = load.show_progress(), if show_progress => {}
    }
    let cpu_cores = (cpu_time() - cpu_before).div_duration_f64(load.start.elapsed());
    let checks = load.checks.borrow();
    Ok(Report {
        produced: load.produced.borrow().side(arguments.size),
        consumed: (!subscriptions.is_empty()).then(|| load.consumed.borrow().side(arguments.size)),
        lost: load.missing(),
        duplicates: checks.iter().map(|check| check.duplicates).sum(),
        out_of_order: checks.iter().map(|check| check.out_of_order).sum(),
        foreign: load.foreign.get(),
        cpu_cores,
    })
}

impl Load<'_> {
    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn delay(&self) -> Duration {
        self.arguments.deliver_after.unwrap_or_default()
    }

    /// How many deliveries are still to come.
    fn missing(&self) -> u64 {
        self.checks.borrow().iter().map(|check| self.sent.get() - check.distinct).sum()
    }

    /// When a message should be sent, if the rate is fixed.
    fn due(&self, number: u64) -> Option<u64> {
        self.arguments.rate.map(|rate| (u128::from(number) * 1_000_000_000 / u128::from(rate.get())) as u64)
    }

    async fn produce_and_consume(&self, producers: &[Producer], subscriptions: &[Vec<Consumer>]) -> Result<()> {
        let (flights, landings) = mpsc::unbounded_channel();
        let produce = async { tokio::try_join!(biased; self.await_receipts(landings), self.send(producers, flights)) };
        let consume = try_join_all(subscriptions.iter().enumerate().flat_map(|(subscription, consumers)| {
            consumers.iter().enumerate().map(move |(index, consumer)| self.consume(subscription, index, consumer))
        }));
        if subscriptions.is_empty() {
            return produce.await.map(drop);
        }
        let (first, meanwhile) =
            if self.arguments.consume_later { (Some(produce), None) } else { (None, Some(produce)) };
        if let Some(produce) = first {
            produce.await?;
            self.consumed.borrow_mut().from = self.now();
        }
        let finish = async {
            if let Some(produce) = meanwhile {
                produce.await?;
            }
            // What has not come after this long a silence is lost.
            let silence = self.arguments.broker.timeout + self.delay();
            while self.missing() > 0 && time::timeout(silence, self.arrived.notified()).await.is_ok() {}
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = finish => outcome,
            outcome = consume => outcome.map(drop),
        }
    }

    async fn send(&self, producers: &[Producer], flights: mpsc::UnboundedSender<Flight>) -> Result<()> {
        let Arguments { size, batch, keys, .. } = *self.arguments;
        let batch = u64::from(batch.get());
        let most = (u64::from(self.arguments.in_flight() / WRITES_IN_FLIGHT) / batch).max(1) * batch;
        let mut payloads = vec![0; most as usize * size];
        fastrand::fill(&mut payloads);
        let keys: Vec<_> = (0..keys).map(|key| format!("key-{key}")).collect();
        let time_limit = self.arguments.time_limit().map_or(u64::MAX, |limit| limit.as_nanos() as u64);
        let total = self.arguments.messages.map_or(u64::MAX, u64::from);

        while self.sent.get() < total && !self.interrupted.get() {
            let first = self.sent.get();
            if self.due(first).unwrap_or(0).max(self.now()) >= time_limit {
                break;
            }
            let count = self.wait_until_due(first, most.min(total - first)).await?;
            self.room.acquire_many(count as u32).await?.forget();
            let mut flight = Flight { group: SendGroup::new(), numbers: first..first + count, sent_at: self.now() };
            for (number, payload) in flight.numbers.clone().zip(payloads.chunks_mut(size)) {
                Stamp { run: self.run, number, due: self.due(number).unwrap_or(flight.sent_at) }.write(payload);
            }
            self.sent.set(first + count);

            let deliver_at = self.arguments.deliver_after.map(|delay| now_ms() + delay.as_millis() as u64);
            let mut messages = flight.numbers.clone().zip(payloads.chunks(size)).map(|(number, payload)| {
                let key = number.checked_rem(keys.len() as u64).map(|index| keys[index as usize].as_str());
                Outgoing { key, deliver_at, ..Outgoing::new(payload) }
            });
            while flight.group.len() < count as usize {
                let number = first + flight.group.len() as u64;
                let turn = if producers.len() == 1 { count } else { batch - number % batch };
                let producer = &producers[(number / batch) as usize % producers.len()];
                producer.enqueue_all(&mut flight.group, messages.by_ref().take(turn as usize)).await?;
            }
            _ = flights.send(flight);
            if self.room.available_permits() > 0 {
                task::yield_now().await;
            }
        }
        producers.iter().for_each(Producer::send_batches);
        Ok(())
    }

    /// Returns how many messages, from `first` and up to `most`, are to be sent now.
    async fn wait_until_due(&self, first: u64, most: u64) -> Result<u64> {
        let Some(due) = self.due(first) else { return Ok(most) };
        if let Some(early) = due.checked_sub(self.now()).map(Duration::from_nanos) {
            // Tokio's timers would add a millisecond to every latency.
            task::spawn_blocking(move || std::thread::sleep(early.max(SHORTEST_SLEEP))).await?;
        }
        let now = Some(self.now());
        Ok(1 + (first + 1..first + most).take_while(|number| self.due(*number) <= now).count() as u64)
    }

    async fn await_receipts(&self, mut flights: mpsc::UnboundedReceiver<Flight>) -> Result<()> {
        while let Some(Flight { group, numbers, sent_at }) = flights.recv().await {
            group.confirmed().await?;
            let (now, mut meter) = (self.now(), self.produced.borrow_mut());
            match self.arguments.rate {
                Some(_) => numbers.filter_map(|number| self.due(number)).for_each(|due| meter.record(due, now, 1)),
                None => meter.record(sent_at, now, group.len() as u64),
            }
            self.room.add_permits(group.len());
        }
        Ok(())
    }

    async fn consume(&self, subscription: usize, index: usize, consumer: &Consumer) -> Result<()> {
        let (keys, delay, mut messages) = (u64::from(self.arguments.keys), self.delay().as_nanos() as u64, Vec::new());
        let is_hole = |message: &Message| {
            self.arguments.ack_holes && Stamp::read(message.payload()).is_some_and(|stamp| stamp.number % 2 == 0)
        };
        loop {
            consumer.receive_many(&mut messages, MESSAGES_AT_A_TIME).await?;
            let (now, mut meter, mut checks) = (self.now(), self.consumed.borrow_mut(), self.checks.borrow_mut());
            for message in &messages {
                let is_ours = |stamp: &Stamp| stamp.run == self.run && stamp.number < self.sent.get();
                let Some(Stamp { number, due, .. }) = Stamp::read(message.payload()).filter(is_ours) else {
                    self.foreign.update(|count| count + 1);
                    continue;
                };
                let topic = Arc::as_ptr(message.topic_name().shared()).cast();
                checks[subscription].arrived((index, topic, number.checked_rem(keys).unwrap_or(0)), number);
                meter.record(due + delay, now, 1);
            }
            consumer.ack_all(messages.iter().filter(|message| !is_hole(message)));
            messages.clear();
            self.arrived.notify_waiters();
        }
    }

    async fn show_progress(&self) {
        let mut before = (0, 0, 0);
        loop {
            time::sleep(PROGRESS_INTERVAL).await;
            let (now, produced, consumed) = (self.now(), self.produced.borrow().total, self.consumed.borrow().total);
            let rate = |count: u64| count as f64 * 1e9 / (now - before.0) as f64;
            _ = writeln!(
                io::stderr(),
                "{:4.0} s  produced {:9.0}/s  consumed {:9.0}/s  backlog {:9}{}",
                now as f64 / 1e9,
                rate(produced - before.1),
                rate(consumed - before.2),
                (produced * u64::from(self.arguments.subscriptions.get())).saturating_sub(consumed),
                if before.0 < self.produced.borrow().from { "  warming up" } else { "" },
            );
            before = (now, produced, consumed);
        }
    }
}
