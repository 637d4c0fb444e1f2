//! Ties one source of a consumer to its broker.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::acks::Proof;
use super::intake::{Intake, Start};
use super::{InitialPosition, Shared};
use crate::client::connection::{Connection, End, Endpoint, Registration};
use crate::client::session::Session;
use crate::client::{Error, Result};
use crate::wire::per_message::DeliveryHeader;
use crate::wire::proto::{self, key_shared_meta, subscribe};
use crate::wire::{Command, MessageId, ServerError, SubType, TopicName};

pub struct Link {
    pub shared: Arc<Shared>,
    pub id: u64,
    pub topic: TopicName,
    pub initial_position: InitialPosition,
    /// A topic that a pattern found is let go when it is deleted, and never created again.
    pub by_pattern: bool,
}

impl Link {
    fn subscribe(&self, request_id: u64, start: Option<Start>, consumer_epoch: u64) -> Command {
        let config = &self.shared.config;
        let own = self.shared.overrides.first_for(&self.topic);
        let initial_position = match self.initial_position {
            InitialPosition::Latest => subscribe::InitialPosition::Latest,
            InitialPosition::Earliest => subscribe::InitialPosition::Earliest,
        };
        let auto_split =
            || proto::KeySharedMeta { mode: key_shared_meta::Mode::AutoSplit.into(), ..Default::default() };
        Command::Subscribe(proto::Subscribe {
            topic: self.topic.to_string(),
            subscription: config.subscription.clone(),
            sub_type: config.subscription_type.into(),
            consumer_id: self.id,
            request_id,
            consumer_name: config.name.clone(),
            priority_level: Some(own.and_then(|own| own.priority_level).unwrap_or(config.priority_level) as i32),
            durable: Some(self.shared.reader_start.is_none()),
            start_message_id: start.map(|start| start.id.whole_entry().into()),
            metadata: proto::KeyValue::list(&config.properties),
            read_compacted: Some(config.read_compacted),
            schema: self.shared.schema_of(&self.topic),
            initial_position: Some(initial_position.into()),
            force_topic_creation: Some(!self.by_pattern && !config.existing_only),
            key_shared_meta: (config.subscription_type == SubType::KeyShared).then(auto_split),
            consumer_epoch: Some(consumer_epoch),
            ..Default::default()
        })
    }

    fn settle_acks(&self, proof: Proof, accepted: bool) {
        self.shared.with_source(self.id, |source, _| match accepted {
            true => source.acks.proved(proof),
            false => source.acks.refused(proof, Instant::now()),
        });
        self.shared.changed.notify_waiters();
    }
}

/// The topic's last entry, and the entry just before the subscription's first unacknowledged one.
pub async fn last_ids(connection: &Connection, consumer_id: u64) -> Result<(MessageId, Option<MessageId>)> {
    let ask = |request_id| Command::GetLastMessageId(proto::GetLastMessageId { consumer_id, request_id });
    match connection.request(ask).await? {
        Command::GetLastMessageIdResponse(reply) => {
            Ok(((&reply.last_message_id).into(), reply.consumer_mark_delete_position.as_ref().map(MessageId::from)))
        }
        other => Err(Error::unexpected(&other)),
    }
}

impl Session for Link {
    fn topic(&self) -> &TopicName {
        &self.topic
    }

    async fn attach(self: &Arc<Self>, connection: Arc<Connection>) -> Result<Registration> {
        let (shared, id) = (&self.shared, self.id);
        let gate = shared.with_source(id, |source, _| Arc::clone(&source.gate)).ok_or(Error::Closed)?;
        let _no_seek = gate.lock().await;
        let is_reader = shared.reader_start.is_some();
        let (mut start, epoch) =
            shared.with_source(id, |source, _| (source.start, source.epoch)).ok_or(Error::Closed)?;
        let registration = connection.register(id, Arc::clone(self) as Arc<dyn Endpoint>);
        connection.request(|request_id| self.subscribe(request_id, start.filter(|_| is_reader), epoch)).await?;
        if is_reader && start.is_none() && self.topic.is_persistent() {
            // "Latest" must become a fixed place now, or a reconnect would skip what came in between.
            start = last_ids(&connection, id).await?.1.map(|before| Start::after(before.whole_entry()));
        }
        shared.with_source(id, |source, _| {
            source.start = start;
            source.attach(connection);
        });
        shared.changed.notify_waiters();
        Ok(registration)
    }

    fn detached(&self, end: End) {
        self.shared.with_source(self.id, |source, inbox| source.detach(end, inbox));
        self.shared.changed.notify_waiters();
    }

    fn failed(&self, error: Error) {
        if self.by_pattern && error.code() == Some(ServerError::TopicNotFound) {
            self.shared.remove_source(self.id);
        } else {
            self.shared.end(error);
        }
    }
}

impl Endpoint for Link {
    fn close_command(&self, request_id: u64) -> Command {
        Command::CloseConsumer(proto::CloseConsumer { consumer_id: self.id, request_id })
    }

    fn on_deliveries(&self, frames: &Bytes, deliveries: &[(DeliveryHeader, Range<usize>)]) {
        let most_redeliveries =
            self.shared.config.dead_letter.as_ref().map_or(u32::MAX, |policy| policy.max_redeliver_count);
        let now = Instant::now();
        self.shared.with_source(self.id, |source, inbox| {
            // Without a connection, these were on their way when a seek ended it.
            if source.connection.is_none() {
                return;
            }
            for (header, entry) in deliveries {
                let queue =
                    if header.redelivery_count > most_redeliveries { &mut inbox.dead } else { &mut inbox.messages };
                Intake { source, queue, frames, header, now }.take(&frames[entry.clone()]);
            }
        });
        self.shared.arrived.notify_waiters();
    }

    fn on_ack_response(&self, response: &proto::AckResponse) {
        if response.error.is_some() {
            tracing::warn!(topic = %self.topic, reason = response.message(), "the broker refused an ack");
        }
        self.settle_acks(Proof::Receipt(response.request_id()), response.error.is_none());
    }

    fn on_pong(&self, number: u64) {
        self.settle_acks(Proof::Pong(number), true);
    }
}
