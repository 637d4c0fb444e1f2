//! Ties one partition of a producer to its broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Shared;
use super::partition::{Now, Partition};
use crate::client::connection::{Connection, End, Endpoint, Registration, endpoint_id};
use crate::client::session::Session;
use crate::client::{Error, Result};
use crate::wire::per_message::Receipt;
use crate::wire::{Command, MessageId, ServerError, TopicName, proto};

pub struct Link {
    shared: Arc<Shared>,
    topic: TopicName,
    index: usize,
    id: u64,
    /// Counts attempts to attach, so that the broker lets a later one replace an earlier.
    epoch: AtomicU64,
}

impl Link {
    /// Adds a partition to the producer, not yet attached.
    pub fn add(shared: &Arc<Shared>, topic: TopicName) -> Arc<Self> {
        let id = endpoint_id();
        let mut state = shared.state.lock();
        let index = state.partitions.len();
        state.partitions.push(Partition::new(id, &shared.config));
        Arc::new(Self { shared: Arc::clone(shared), topic, index, id, epoch: AtomicU64::new(0) })
    }

    fn answer(&self, answers: impl Iterator<Item = (i64, Result<MessageId>)>) {
        let mut guard = self.shared.state.lock();
        let state = &mut *guard;
        // Answers that come before the broker has accepted the producer are for frames that will be sent again.
        if let Some(partition) = state.partitions.get_mut(self.index).filter(|partition| partition.connection.is_some())
        {
            answers.for_each(|(sequence_id, outcome)| partition.answer(sequence_id, outcome, &mut state.settled));
        }
        drop(guard);
        self.shared.progress.notify_waiters();
    }
}

impl Session for Link {
    fn topic(&self) -> &TopicName {
        &self.topic
    }

    async fn attach(self: &Arc<Self>, connection: Arc<Connection>) -> Result<Registration> {
        let config = &self.shared.config;
        let name = self.shared.state.lock().partitions[self.index].encoder.producer_name().to_owned();
        let registration = connection.register(self.id, Arc::clone(self) as Arc<dyn Endpoint>);
        let create = |request_id| {
            Command::Producer(proto::Producer {
                topic: self.topic.to_string(),
                producer_id: self.id,
                request_id,
                producer_name: Some(name).filter(|name| !name.is_empty()),
                user_provided_producer_name: Some(config.name.is_some()),
                metadata: proto::KeyValue::list(&config.properties),
                schema: config.schema.clone(),
                epoch: Some(self.epoch.fetch_add(1, Ordering::Relaxed)),
                initial_subscription_name: config.initial_subscription.clone(),
                ..Default::default()
            })
        };
        match connection.request(create).await? {
            Command::ProducerSuccess(reply) => {
                self.shared.state.lock().partitions[self.index].attach(connection, reply)
            }
            other => return Err(Error::unexpected(&other)),
        }
        Ok(registration)
    }

    fn detached(&self, _: End) {
        self.shared.state.lock().partitions[self.index].connection = None;
    }

    fn failed(&self, error: Error) {
        self.shared.state.lock().fail(error, Now::read());
        self.shared.progress.notify_waiters();
    }
}

impl Endpoint for Link {
    fn close_command(&self, request_id: u64) -> Command {
        Command::CloseProducer(proto::CloseProducer { producer_id: self.id, request_id })
    }

    fn on_receipts(&self, receipts: &[Receipt]) {
        self.answer(receipts.iter().map(|receipt| (receipt.sequence_id, Ok(receipt.id))));
    }

    fn on_send_error(&self, refusal: &proto::SendError) {
        let error = Error::refused(refusal.error(), &refusal.message);
        if refusal.error() == ServerError::NotAllowedError {
            return self.answer([(refusal.sequence_id, Err(error))].into_iter());
        }
        tracing::warn!(topic = %self.topic, %error, "sending again");
        if let Some(connection) = self.shared.state.lock().partitions[self.index].connection.take() {
            connection.end(self.id, End::Restart);
        }
    }
}
