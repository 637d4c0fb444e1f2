//! Saves each batch's changes, and only then sends its outputs. One outbox serves all of a function's instances.

use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use super::parcel::{Acks, Parcel};
use super::producers::Producers;
use super::receipts::{Posted, Receipts};
use super::{QUEUED_PARCELS, Shared};
use crate::client::Error::{Invalid, QueueFull, TooLarge};
use crate::client::{self, Outgoing, SendGroup};
use crate::function::Guarantee;
use crate::worker::outputs::{Destination, Outputs, Parsed};
use crate::worker::store::{Commit, Progress};
use crate::worker::{Error, Result};

/// The most memory in parcels that wait for receipts. It also keeps their inputs under the broker's unacked limit.
const WINDOW_BYTES: u32 = 20 << 20;

/// How far the outputs of a parcel have come. Each is in the group or refused.
#[derive(Default)]
struct Sends {
    group: SendGroup,
    refused: Vec<(usize, client::Error)>,
    /// `None` where the topic has no partitions to choose from.
    partitions: Vec<Option<u32>>,
}

impl Sends {
    fn next(&self) -> usize {
        self.group.len() + self.refused.len()
    }
}

pub struct Outbox {
    shared: Arc<Shared>,
    producers: Producers,
    effectively_once: bool,
    next_sequence: u64,
    window: Arc<Semaphore>,
}

impl Outbox {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            producers: Producers::new(shared.clone()),
            effectively_once: shared.definition.config.guarantee() == Guarantee::EffectivelyOnce,
            next_sequence: 0,
            window: Arc::new(Semaphore::new(WINDOW_BYTES as usize)),
            shared,
        }
    }

    /// Ends once the instances have, and all that they handed in is acked.
    pub async fn run(&mut self, progress: Progress, queue: mpsc::Receiver<Parcel>) -> Result<()> {
        let receipts = Receipts::new(self.shared.clone());
        // The window bounds it.
        let (posted, awaited) = mpsc::unbounded_channel();
        tokio::try_join!(self.post_all(progress, queue, posted, &receipts), receipts.run(awaited)).map(drop)
    }

    pub async fn abandon(&mut self) {
        self.producers.abandon().await;
    }

    async fn post_all(
        &mut self,
        progress: Progress,
        mut queue: mpsc::Receiver<Parcel>,
        posted: mpsc::UnboundedSender<Posted>,
        receipts: &Receipts,
    ) -> Result<()> {
        self.next_sequence = progress.next_sequence;
        let mut parcels = Vec::new();
        // The broker discards those of them that it already has.
        for (first, stored) in progress.pending {
            let (outputs, partitions) = Outputs::recover(stored)?;
            let parcel = Parcel::new(None, Vec::new(), Acks::Listed(Vec::new()), outputs, Instant::now());
            parcels.push(Parcel { partitions, first_sequence: Some(first), ..parcel });
        }
        loop {
            for parcel in parcels.drain(..) {
                let _ = posted.send(self.post(parcel).await?);
            }
            self.producers.trim().await;
            if self.producers.unless_swapped(queue.recv_many(&mut parcels, QUEUED_PARCELS)).await == Some(0) {
                self.producers.send_batches();
                return Ok(());
            }
            self.save(&mut parcels, receipts.confirmed_below()).await?;
        }
    }

    /// One transaction for all of `parcels`. A function without state or positions never writes.
    async fn save(&mut self, parcels: &mut [Parcel], confirmed_below: u64) -> Result<()> {
        let (mut commit, mut generation) = (Commit { confirmed_below, ..Commit::default() }, 0);
        for parcel in parcels.iter_mut() {
            let changes = std::mem::take(&mut parcel.changes);
            commit.writes.extend(changes.writes);
            commit.positions.extend(changes.positions);
            generation = changes.generation;
            if self.effectively_once && parcel.outputs.len() > 0 {
                let first = *parcel.first_sequence.insert(self.next_sequence);
                self.next_sequence += parcel.outputs.len() as u64;
                let partitions = self.route(&parcel.outputs, first).await?;
                commit.pending.push((first, parcel.outputs.lend(partitions)));
            }
        }
        if commit.writes.is_empty() && commit.positions.is_empty() && commit.pending.is_empty() {
            return Ok(());
        }
        let commit = self.shared.deployment.state.save(commit, generation).await?;
        for (parcel, (_, stored)) in parcels.iter_mut().filter(|it| it.first_sequence.is_some()).zip(commit.pending) {
            parcel.partitions = parcel.outputs.take_back(stored);
        }
        Ok(())
    }

    /// Deduplication is by partition, so each output must go to the same one however often it is sent.
    async fn route(&mut self, outputs: &Outputs, first_sequence: u64) -> Result<Vec<u32>> {
        let mut partitioned = Vec::new();
        for destination in &outputs.destinations {
            let producer = self.producers.get(destination).await.map_err(|error| refusal(destination, &error))?;
            partitioned.push(Some(producer).filter(|producer| producer.partition_count() > 1));
        }
        if partitioned.iter().all(Option::is_none) {
            return Ok(vec![0; outputs.len()]);
        }
        let parsed = outputs.parse()?;
        let route = |(index, sequence): (usize, u64)| {
            let producer = partitioned[parsed.outputs[index].destination].as_ref();
            producer.map_or(0, |producer| producer.route(&parsed.message(index).sequence_id(sequence)))
        };
        Ok((0..outputs.len()).zip(first_sequence..).map(route).collect())
    }

    async fn post(&mut self, mut parcel: Parcel) -> Result<Posted> {
        let weight = parcel.weight().min(WINDOW_BYTES as usize) as u32;
        if self.window.available_permits() < weight as usize {
            // Batches that are only waiting to fill would hold the window for their whole delay.
            self.producers.send_batches();
        }
        let room = loop {
            if let Some(room) = self.producers.unless_swapped(self.window.clone().acquire_many_owned(weight)).await {
                break room.map_err(Error::failed)?;
            }
        };
        self.open_output(&parcel).await;
        let chosen = std::mem::take(&mut parcel.partitions);
        let mut sends = Sends::default();
        let parsed = parcel.outputs.parse()?;
        self.shared.deployment.monitor.outbox.lock().pending += parsed.outputs.len() as u64;
        for run in parsed.outputs.chunk_by(|a, b| a.destination == b.destination) {
            let (destination, end) = (&parcel.outputs.destinations[run[0].destination], sends.next() + run.len());
            while sends.next() < end {
                let committed = parcel.first_sequence.map(|first| (first, chosen.as_slice()));
                let Some((error, count)) = self.enqueue(destination, &parsed, end, committed, &mut sends).await? else {
                    continue;
                };
                if self.effectively_once {
                    return Err(refusal(destination, &error));
                }
                sends.refused.extend((sends.next()..).take(count).map(|at| (at, error.clone())));
            }
        }
        let Sends { group, refused, mut partitions } = sends;
        partitions.resize(parsed.outputs.len(), None);
        let addresses = parsed.outputs.iter().zip(partitions);
        let addresses =
            addresses.map(|(output, partition)| (output.input, output.destination as u32, partition)).collect();
        drop(parsed);
        Ok(Posted { parcel, group, refused, addresses, _room: room })
    }

    /// Queues the outputs up to `end`, until a swap comes between or one is refused: then returns why, and how many are.
    /// Outputs that are `committed` have a first sequence id and their partitions.
    async fn enqueue(
        &mut self,
        destination: &Destination,
        parsed: &Parsed<'_>,
        end: usize,
        committed: Option<(u64, &[u32])>,
        sends: &mut Sends,
    ) -> Result<Option<(client::Error, usize)>> {
        let next = sends.next();
        let producer = match self.producers.get(destination).await {
            Ok(producer) => producer,
            Err(error) => return Ok(Some((error, end - next))),
        };
        let count = producer.partition_count();
        // The topic may have been made again with fewer partitions since a commit chose them.
        let route =
            |at: usize| committed.map_or_else(|| producer.route(&parsed.message(at)), |(_, chosen)| chosen[at] % count);
        sends.partitions.resize(next, None);
        sends.partitions.extend((next..end).map(|at| (count > 1).then(|| route(at))));
        let messages = (next..end).map(|at| Outgoing {
            partition: sends.partitions[at].or(Some(0)),
            sequence_id: committed.map(|(first, _)| first + at as u64),
            ..parsed.message(at)
        });
        match self.producers.unless_swapped(producer.enqueue_all(&mut sends.group, messages)).await {
            None | Some(Ok(())) => Ok(None),
            Some(Err(QueueFull)) => Ok(Some((QueueFull, end - sends.next()))),
            Some(Err(error @ (TooLarge { .. } | Invalid(_)))) => Ok(Some((error, 1))),
            // The producer has ended for good.
            Some(Err(error)) => Err(refusal(destination, &error)),
        }
    }

    /// So that a producer which cannot be opened shows in the status before the first message, and notes other topics.
    async fn open_output(&mut self, parcel: &Parcel) {
        let shared = self.shared.clone();
        let (config, notes) = (&shared.definition.config, &shared.deployment.monitor.outbox);
        let [first, others @ ..] = &parcel.outputs.destinations[..] else { return };
        if config.output.is_some() && parcel.inputs.is_empty() && parcel.sender.is_some() {
            let error = self.producers.get(first).await.err();
            notes.lock().error = error.map(|error| refusal(first, &error).to_string());
        }
        let published = if config.output.is_some() { others } else { &parcel.outputs.destinations };
        for Destination { topic, .. } in published {
            let dead_letters = parcel.inputs.iter().filter(|input| input.dead.is_some());
            let mut own = dead_letters.map(|input| config.dead_letter_topic(Some(input.message.topic_name())));
            if ![config.output_topic(), config.log_topic()]
                .into_iter()
                .chain(&mut own)
                .any(|own| own.as_ref() == Some(topic))
            {
                notes.lock().note_published(topic);
            }
        }
    }
}

pub fn refusal(destination: &Destination, error: &client::Error) -> Error {
    let cause: &dyn Display = match error {
        // The client's advice names its own option.
        QueueFull => &"the producer's queue is full, and blockIfQueueFullDisabled is true",
        other => other,
    };
    Error::failed(format!("cannot send to {}: {cause}", destination.topic))
}
