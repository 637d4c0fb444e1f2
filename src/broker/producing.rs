//! Producers coming and going: names, and the four access modes.

use std::sync::Arc;

use super::commands::{NO_REQUEST, refusal, success};
use super::connection::ProducerRef;
use super::context::Context;
use super::deduplication::ALWAYS_DEDUPLICATE;
use super::error::{Error, ErrorKind, Result};
use super::housekeeping::DISK_FULL;
use super::meter::Meter;
use super::policies::at_limit;
use super::state::State;
use super::topic::Topic;
use crate::events::interceptor::{ConnectionInfo, ProducerInfo};
use crate::wire::{AccessMode, Command, ServerError, TopicName, proto};

pub(super) struct Producer {
    pub info: Arc<ProducerInfo>,
    pub client_id: u64,
    pub always_deduplicated: bool,
    pub published: Meter,
    /// These three are for the answer, which a waiting producer gets again when its turn comes.
    request_id: u64,
    schema_version: Vec<u8>,
    topic_epoch: Option<u64>,
}

impl State {
    pub(super) fn create_producer(
        &mut self,
        connection: &Arc<ConnectionInfo>,
        request: proto::Producer,
    ) -> Result<Command> {
        let name = TopicName::parse(&request.topic)?;
        let ledger = self.open_topic(&name, true)?;
        // A client that repeats a request has given up on the first, and resends what it has pending.
        self.release_producer(connection.id, request.producer_id, "the client created it again");
        self.topics.get(ledger).ok_or_else(|| Error::no_topic(&name))?.check_open_for_sends(&mut self.context)?;
        let schema_version = self.producer_schema(&name, request.schema.as_ref())?;

        let context = &mut self.context;
        let topic = self.topics.get(ledger).ok_or_else(|| Error::no_topic(&name))?;
        if let Some(subscription) = request.initial_subscription_name.as_deref().filter(|name| !name.is_empty()) {
            topic.check_may_subscribe(subscription)?;
            let earliest = topic.readable(0, false, context);
            topic.ensure_subscription(&subscription.into(), true, earliest, &Default::default(), context)?;
        }
        let id = context.new_id();
        let producer_name = match request.producer_name() {
            // The start time keeps it unique across restarts.
            "" => format!("{}-{:x}-{id}", context.settings.cluster_name, context.totals.started_ms).into(),
            name => name.into(),
        };
        let (access_mode, connection, connected_ms) = (request.access_mode(), connection.clone(), context.now_ms());
        let metadata = proto::KeyValue::collect(request.metadata);
        let info =
            ProducerInfo { id, name: producer_name, topic: name, access_mode, metadata, connection, connected_ms };
        let producer = Producer {
            always_deduplicated: info
                .metadata
                .get(ALWAYS_DEDUPLICATE.0)
                .is_some_and(|value| value == ALWAYS_DEDUPLICATE.1),
            info: Arc::new(info),
            client_id: request.producer_id,
            published: Meter::default(),
            request_id: request.request_id,
            schema_version,
            topic_epoch: request.topic_epoch,
        };
        topic.admit(producer, context)
    }

    pub(super) fn close_producer(&mut self, connection: u64, request: proto::CloseProducer) -> Command {
        self.release_producer(connection, request.producer_id, "closed by the client");
        success(request.request_id)
    }

    fn release_producer(&mut self, connection: u64, client_id: u64, reason: &str) {
        let producer =
            self.context.connections.get(&connection).and_then(|connection| connection.producers.get(&client_id));
        if let Some(&producer) = producer {
            self.drop_producer(producer, reason);
        }
    }

    pub(super) fn drop_producer(&mut self, producer: ProducerRef, reason: &str) {
        if let Some(topic) = self.topics.get(producer.ledger) {
            topic.remove_producer(producer.id, reason, &mut self.context);
            topic.admit_next_waiting(&mut self.context);
        }
    }
}

impl Topic {
    pub fn deduplicates(&self, producer: &Producer) -> bool {
        producer.always_deduplicated || self.policies.deduplication == Some(true)
    }

    fn check_open_for_sends(&mut self, context: &mut Context) -> Result<()> {
        if self.facts.terminated {
            return Err(Error::wire(ServerError::TopicTerminatedError, "Topic was already terminated"));
        }
        if at_limit(self.producers.len(), self.policies.max_producers) {
            return Err(Error::wire(ServerError::ProducerBusy, "Topic reached max producers limit"));
        }
        if context.totals.disk_full && self.facts.name.is_persistent() {
            return Err(Error::wire(ServerError::ProducerBlockedQuotaExceededException, DISK_FULL));
        }
        self.check_backlog_quotas(context)
    }

    fn admit(&mut self, producer: Producer, context: &mut Context) -> Result<Command> {
        let name = &self.facts.name;
        let fenced = |reason: &str| Error::wire(ServerError::ProducerFenced, format!("{name} {reason}"));
        let mode = producer.info.access_mode;
        let held = self.producers.values().next().is_some_and(|other| other.info.access_mode != AccessMode::Shared);
        let occupied = !(self.producers.is_empty() && self.waiting_producers.is_empty());
        if mode != AccessMode::Shared && producer.topic_epoch.is_some() && producer.topic_epoch < self.facts.epoch {
            return Err(fenced("was taken over by another producer"));
        }
        match mode {
            AccessMode::Shared if held || !self.waiting_producers.is_empty() => {
                return Err(Error::wire(ServerError::ProducerBusy, format!("{name} has an exclusive producer")));
            }
            AccessMode::Shared => self.check_name_is_free(&producer.info.name, context)?,
            AccessMode::Exclusive if occupied => return Err(fenced("already has a producer")),
            AccessMode::WaitForExclusive if occupied => {
                let answer = self.register(&producer, false, context);
                self.waiting_producers.push_back(producer);
                return Ok(answer);
            }
            AccessMode::Exclusive | AccessMode::WaitForExclusive => {}
            AccessMode::ExclusiveWithFencing => {
                let error = fenced("was taken over by a fencing producer");
                for waiting in std::mem::take(&mut self.waiting_producers) {
                    waiting.unregister(context);
                    context.journal.reply(waiting.info.connection.id, refusal(waiting.request_id, error.clone()));
                }
                self.close_producers(&error.message, context);
            }
        }
        Ok(self.start(producer, context))
    }

    fn check_name_is_free(&self, name: &str, context: &mut Context) -> Result<()> {
        let Some(other) = self.producers.values().find(|other| *other.info.name == *name) else { return Ok(()) };
        // If that connection is dead, writing to it finds out before the client tries again.
        context.send(other.info.connection.id, &Command::Ping(proto::Ping {}));
        let message = format!("Producer with name '{name}' is already connected to topic {}", self.facts.name);
        Err(ErrorKind::Wire(ServerError::ProducerBusy).because(message))
    }

    fn start(&mut self, mut producer: Producer, context: &mut Context) -> Command {
        if producer.info.access_mode != AccessMode::Shared {
            producer.topic_epoch =
                producer.topic_epoch.or(Some(self.facts.epoch.map_or(0, |epoch| epoch.saturating_add(1))));
            self.facts.epoch = producer.topic_epoch;
            self.save(context);
        }
        let answer = self.register(&producer, true, context);
        context.interceptor.producer_created(context.now_us, &producer.info);
        self.producers.insert(producer.info.id, producer);
        answer
    }

    fn register(&self, producer: &Producer, ready: bool, context: &mut Context) -> Command {
        if let Some(connection) = context.connections.get_mut(&producer.info.connection.id) {
            connection.closed_producers.remove(&producer.client_id);
            connection
                .producers
                .insert(producer.client_id, ProducerRef { ledger: self.facts.ledger, id: producer.info.id });
        }
        Command::ProducerSuccess(proto::ProducerSuccess {
            request_id: producer.request_id,
            producer_name: producer.info.name.to_string(),
            last_sequence_id: Some(if self.deduplicates(producer) { self.marks.last(&producer.info.name) } else { -1 }),
            schema_version: Some(producer.schema_version.clone()),
            topic_epoch: producer.topic_epoch.filter(|_| ready),
            producer_ready: Some(ready),
        })
    }

    fn admit_next_waiting(&mut self, context: &mut Context) {
        while self.producers.is_empty()
            && let Some(next) = self.waiting_producers.pop_front()
        {
            let connection = next.info.connection.id;
            let answer = if next.topic_epoch.is_some() && next.topic_epoch < self.facts.epoch {
                next.unregister(context);
                refusal(
                    next.request_id,
                    Error::wire(ServerError::ProducerFenced, "Another producer took the topic over"),
                )
            } else {
                self.start(next, context)
            };
            context.journal.reply(connection, answer);
        }
    }

    fn remove_producer(&mut self, id: u64, reason: &str, context: &mut Context) -> Option<Producer> {
        let producer = match self.producers.remove(&id) {
            Some(producer) => {
                context.interceptor.producer_closed(context.now_us, &producer.info, reason);
                producer
            }
            None => self
                .waiting_producers
                .remove(self.waiting_producers.iter().position(|waiting| waiting.info.id == id)?)?,
        };
        producer.unregister(context);
        Some(producer)
    }

    /// Tells the producer's client to reconnect, after the receipts that it is owed.
    pub fn close_producer(&mut self, id: u64, reason: &str, context: &mut Context) {
        if let Some(producer) = self.remove_producer(id, reason, context) {
            let close = proto::CloseProducer { producer_id: producer.client_id, request_id: NO_REQUEST };
            context.journal.reply(producer.info.connection.id, Command::CloseProducer(close));
            self.admit_next_waiting(context);
        }
    }

    pub fn close_producers(&mut self, reason: &str, context: &mut Context) {
        for waiting in std::mem::take(&mut self.waiting_producers) {
            waiting.unregister(context);
            let try_again = refusal(waiting.request_id, Error::wire(ServerError::ServiceNotReady, reason));
            context.journal.reply(waiting.info.connection.id, try_again);
        }
        for id in self.producers.keys().copied().collect::<Vec<_>>() {
            self.close_producer(id, reason, context);
        }
    }
}

impl Producer {
    fn unregister(&self, context: &mut Context) {
        let now_ms = context.now_ms();
        if let Some(connection) = context.connections.get_mut(&self.info.connection.id) {
            connection.producers.remove(&self.client_id);
            connection.closed_producers.insert(self.client_id, now_ms);
        }
    }
}
