//! Waits for each parcel's receipts, in order, and then acks its inputs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use super::outbox::refusal;
use super::parcel::{Acks, Parcel, Sender, runs};
use super::selection::is_expired;
use crate::client::{self, Consumer, Message, SendGroup};
use crate::function::Counters;
use crate::wire::{MessageId, TopicName};
use crate::worker::Result;
use crate::worker::store::Commit;

type LinkKey<'a> = (&'a str, u32, Option<u32>);

/// A send that has had no answer for this long, beyond its batching delay, shows in the function's status.
const SLOW_SEND: Duration = Duration::from_secs(5);
const ACK_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Once a function has been idle for this long, its confirmed outputs are removed from the database.
const IDLE: Duration = Duration::from_millis(500);
const SHORTEST_SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// A parcel whose outputs are with the producers.
pub struct Posted {
    pub parcel: Parcel,
    pub group: SendGroup,
    /// The outputs that are not in the group, by index.
    pub refused: Vec<(usize, client::Error)>,
    /// For each output: its input, its destination, and its partition if the topic has several.
    pub addresses: Vec<(u32, u32, Option<u32>)>,
    pub _room: OwnedSemaphorePermit,
}

pub struct Receipts {
    shared: Arc<Shared>,
    confirmed_below: AtomicU64,
    /// The last whole entry of each topic that was acked cumulatively, until the broker is known to have stored that.
    unchecked: Mutex<HashMap<TopicName, (Consumer, MessageId)>>,
    acked: Notify,
}

impl Receipts {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, confirmed_below: AtomicU64::new(0), unchecked: Mutex::default(), acked: Notify::new() }
    }

    /// The broker has every output whose sequence id is lower.
    pub fn confirmed_below(&self) -> u64 {
        self.confirmed_below.load(Ordering::Relaxed)
    }

    pub async fn run(&self, posted: mpsc::UnboundedReceiver<Posted>) -> Result<()> {
        let mut touched = BTreeSet::new();
        tokio::select! {
            outcome = self.settle_all(posted) => outcome?,
            outcome = self.keep_checking_acks(&mut touched) => outcome?,
        }
        self.check_acks(&mut touched).await;
        self.tidy(&mut touched).await
    }

    async fn settle_all(&self, mut posted: mpsc::UnboundedReceiver<Posted>) -> Result<()> {
        let (config, deployment) = (&self.shared.definition.config, &self.shared.deployment);
        let mut swept = Instant::now();
        while let Some(posted) = posted.recv().await {
            let delay =
                Duration::from_millis(deployment.settings.borrow().settings.values.batching_max_publish_delay.into());
            if timeout(SLOW_SEND + delay, posted.group.confirmed()).await.is_err() {
                deployment.monitor.outbox.lock().error = Some("its outputs wait for the broker's receipts".into());
                let _ = posted.group.confirmed().await;
            }
            self.settle(&posted, posted.group.confirmed().await.is_ok())?;
            let window = config.deduplication_window();
            if let Some(input) = posted.parcel.inputs.first().filter(|_| config.deduplication_property.is_some())
                && swept.elapsed() > SHORTEST_SWEEP_INTERVAL.max(window / 4)
            {
                let time = input.message.publish_time().min(crate::wire::now_ms());
                deployment.state.forget_seen(move |mark| is_expired(mark, window, time)).await?;
                swept = Instant::now();
            }
        }
        Ok(())
    }

    fn settle(&self, posted: &Posted, is_confirmed: bool) -> Result<()> {
        let Posted { parcel, addresses, .. } = posted;
        let recorder = &self.shared.environment.recorder;
        let is_whole = is_confirmed && posted.refused.is_empty();
        let outcomes = if is_whole && !recorder.is_on() { Vec::new() } else { outcomes(posted) };
        let failures = outcomes.iter().zip(addresses).filter_map(|(outcome, &(input, destination, _))| {
            Some((input, refusal(&parcel.outputs.destinations[destination as usize], outcome.as_ref().err()?)))
        });
        let failures: Vec<_> = failures.collect();
        {
            let mut notes = self.shared.deployment.monitor.outbox.lock();
            notes.pending -= addresses.len() as u64;
            if !addresses.is_empty() {
                notes.error =
                    failures.first().filter(|_| failures.len() == addresses.len()).map(|(_, error)| error.to_string());
            }
        }
        if let Some(first) = parcel.first_sequence {
            failures.first().map_or(Ok(()), |(_, error)| Err(error.clone()))?;
            self.confirmed_below.store(first + addresses.len() as u64, Ordering::Relaxed);
            self.acked.notify_one();
        }
        let Some(sender) = &parcel.sender else { return Ok(()) };
        if let Some((_, error)) = failures.first() {
            sender.launch.report(&error.to_string());
        }
        let failed: BTreeMap<_, _> = failures.iter().map(|(input, error)| (*input as usize, error)).collect();
        let failed_inputs =
            failed.iter().filter_map(|(&index, error)| Some((parcel.inputs.get(index)?.clone(), error.to_string())));
        let returned = failed_inputs.map(|input| drop(sender.returns.send(input))).count();
        self.ack(parcel, sender, |index| !failed.contains_key(&index))?;
        let (completed, latency) = ((parcel.inputs.len() - returned) as u64, parcel.started.elapsed());
        sender.launch.meter.count(Counters {
            sent: (addresses.len() - failures.len()) as u64,
            send_errors: failures.len() as u64,
            completed,
            latency_micros: completed * latency.as_micros() as u64,
            ..Counters::default()
        });
        self.record_journeys(posted, &outcomes, latency);
        Ok(())
    }

    fn ack(&self, parcel: &Parcel, sender: &Sender, is_sent: impl Fn(usize) -> bool) -> Result<()> {
        let consumer = &sender.consumers[parcel.inputs.first().map_or(0, |input| input.consumer as usize)];
        match &parcel.acks {
            Acks::Each => {
                let inputs = parcel.inputs.iter().enumerate();
                consumer.ack_all(inputs.filter(|(index, _)| is_sent(*index)).map(|(_, input)| &input.message));
            }
            Acks::Listed(acks) => {
                let unsent: HashSet<_> = (0..parcel.inputs.len())
                    .filter(|&it| !is_sent(it))
                    .map(|it| parcel.inputs[it].message.ack_id())
                    .collect();
                acks.iter()
                    .filter(|(_, id)| !unsent.contains(id))
                    .for_each(|&(consumer, id)| sender.consumers[consumer as usize].ack(id));
            }
            Acks::Cumulative => {
                for (_, run) in runs(&parcel.inputs) {
                    let last = &run[run.len() - 1].message;
                    consumer.ack_cumulative(last)?;
                    self.unchecked.lock().insert(last.topic_name().clone(), (consumer.clone(), last_whole_entry(last)));
                }
                self.acked.notify_one();
            }
        }
        Ok(())
    }

    /// Tells the recorder which output came from which input.
    fn record_journeys(
        &self,
        Posted { parcel, addresses, .. }: &Posted,
        outcomes: &[client::Result<MessageId>],
        latency: Duration,
    ) {
        let mut links: Vec<(LinkKey<'_>, Vec<_>)> = Vec::new();
        for (&(input, destination, partition), outcome) in addresses.iter().zip(outcomes) {
            let (Some(input), Ok(output)) = (parcel.inputs.get(input as usize), outcome) else { continue };
            let route = (input.message.topic(), destination, partition);
            let at = links.iter().rposition(|(known, _)| known.2 == route.2 && *known == route).unwrap_or_else(|| {
                links.push((route, Vec::new()));
                links.len() - 1
            });
            links[at].1.push((input.message.id(), *output));
        }
        let function = self.shared.definition.function.name.to_string();
        for ((input, destination, partition), pairs) in links {
            let topic = &parcel.outputs.destinations[destination as usize].topic;
            let topic = partition.map_or_else(|| topic.clone(), |partition| topic.partition(partition));
            self.shared.environment.recorder.function_processed(&function, input, topic.as_str(), latency, pairs);
        }
    }

    async fn keep_checking_acks(&self, touched: &mut BTreeSet<Arc<str>>) -> Result<()> {
        loop {
            self.acked.notified().await;
            loop {
                self.check_acks(touched).await;
                sleep(ACK_CHECK_INTERVAL).await;
                if timeout(IDLE, self.acked.notified()).await.is_err() {
                    break;
                }
            }
            self.tidy(touched).await?;
        }
    }

    /// Notes how far each cursor has durably come, which is what tells a later seek from a redelivery.
    async fn check_acks(&self, touched: &mut BTreeSet<Arc<str>>) {
        let unchecked = self.unchecked.lock().clone();
        for (topic, (consumer, entry)) in unchecked {
            if consumer.flush_acks().await.is_ok()
                && let Ok(Some(mark)) = consumer.mark_delete_position(topic.as_str()).await
            {
                self.shared.deployment.state.note_acked(topic.as_str(), entry.min(mark));
                touched.insert(topic.shared().clone());
            }
            let mut unchecked = self.unchecked.lock();
            if unchecked.get(&topic).is_some_and(|(_, newest)| *newest == entry) {
                unchecked.remove(&topic);
            }
        }
    }

    /// Stores those notes, and drops the outputs that are confirmed.
    async fn tidy(&self, touched: &mut BTreeSet<Arc<str>>) -> Result<()> {
        let state = &self.shared.deployment.state;
        let acked: Vec<_> =
            std::mem::take(touched).into_iter().map(|topic| (state.position(&topic).acked, topic)).collect();
        if acked.is_empty() && self.confirmed_below() == 0 {
            return Ok(());
        }
        state.save(Commit { acked, confirmed_below: self.confirmed_below(), ..Commit::default() }, 0).await.map(drop)
    }
}

/// The outcome of each output, in order.
fn outcomes(Posted { group, refused, .. }: &Posted) -> Vec<client::Result<MessageId>> {
    let results = group.results();
    if refused.is_empty() {
        return results;
    }
    let (count, mut results, mut refused) =
        (results.len() + refused.len(), results.into_iter(), refused.iter().peekable());
    let outcome =
        |index| refused.next_if(|(at, _)| *at == index).map(|(_, error)| Err(error.clone())).or_else(|| results.next());
    (0..count).filter_map(outcome).collect()
}

/// The last entry that a cumulative ack of `message` completes.
fn last_whole_entry(message: &Message) -> MessageId {
    let id = message.ack_id().message_id();
    let ends_entry = id.batch_index.map(|index| index + 1) == message.batch_size();
    MessageId::new(id.ledger, id.entry - i64::from(!ends_entry))
}
