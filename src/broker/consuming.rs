//! Consumers' commands: subscribing, permits, seeking, questions about the topic, and leaving.

use std::sync::Arc;

use super::commands::success;
use super::connection::ConsumerRef;
use super::error::{Error, ErrorKind, Result};
use super::state::State;
use crate::events::interceptor::ConnectionInfo;
use crate::wire::{Command, ServerError, SubType, TopicName, proto};

fn no_consumer() -> Error {
    Error::wire(ServerError::ConsumerNotFound, "Consumer not found")
}

impl State {
    pub(super) fn consumer(&self, connection: u64, client_id: u64) -> Result<ConsumerRef> {
        let connection = self.context.connections.get(&connection);
        connection.and_then(|connection| connection.consumers.get(&client_id)).cloned().ok_or_else(no_consumer)
    }

    pub(super) fn subscribe(&mut self, connection: &Arc<ConnectionInfo>, request: proto::Subscribe) -> Result<Command> {
        if self.consumer(connection.id, request.consumer_id).is_ok() {
            return Ok(success(request.request_id));
        }
        let (name, sub_type) = (TopicName::parse(&request.topic)?, request.sub_type());
        if request.read_compacted()
            && (!name.is_persistent() || matches!(sub_type, SubType::Shared | SubType::KeyShared))
        {
            let reason = "readCompacted only allowed on failover or exclusive subscriptions of persistent topics";
            return Err(ErrorKind::NotAllowed.because(reason));
        }
        let ledger = self.open_topic(&name, request.force_topic_creation())?;
        let topic = self.topics.get(ledger).ok_or_else(|| Error::no_topic(&name))?;
        if !topic.attempts.admit(
            topic.policies.subscribe_rate,
            &connection.address,
            request.consumer_name(),
            self.context.now_ms(),
        ) {
            return Err(
                ErrorKind::NotAllowed.because("This consumer is over the topic's subscribe rate: try again later")
            );
        }
        let durable = request.durable() && name.is_persistent();
        if durable {
            topic.check_may_subscribe(&request.subscription)?;
        }
        let in_use = topic.staged.end.entries > 0 || !topic.producers.is_empty() || topic.consumers() > 0;
        self.consumer_schema(&name, request.schema.as_ref(), in_use)?;

        let topic = self.topics.get(ledger).ok_or_else(|| Error::no_topic(&name))?;
        let (request_id, client_id, subscription) =
            (request.request_id, request.consumer_id, request.subscription.as_str().into());
        let joined = topic.add_consumer(&subscription, durable, connection, request, &mut self.context);
        topic.forget_unused_reader(&subscription, self.context.now_ms());
        let consumer = joined?;
        self.stir(&consumer);
        if let Some(connection) = self.context.connections.get_mut(&connection.id) {
            connection.consumers.insert(client_id, consumer);
        }
        Ok(success(request_id))
    }

    pub(super) fn flow(&mut self, connection: u64, flow: proto::Flow) {
        if let Ok(reference) = self.consumer(connection, flow.consumer_id)
            && let Some(consumer) =
                self.topics.subscription(&reference).and_then(|found| found.consumers.get_mut(&reference.key))
        {
            consumer.permits = consumer.permits.saturating_add(flow.message_permits.into());
            consumer.last_flow_ms = self.context.now_ms();
            self.stir(&reference);
        }
    }

    pub(super) fn close_consumer(&mut self, connection: u64, request: proto::CloseConsumer) -> Command {
        if let Ok(consumer) = self.consumer(connection, request.consumer_id) {
            self.drop_consumer(&consumer, "closed by the client");
        }
        success(request.request_id)
    }

    pub(super) fn drop_consumer(&mut self, consumer: &ConsumerRef, reason: &str) {
        let Some(topic) = self.topics.get(consumer.ledger) else { return };
        if let Some(subscription) = topic.subscriptions.get_mut(&consumer.subscription) {
            subscription.leave(consumer.key, reason, &mut self.context);
        }
        topic.forget_unused_reader(&consumer.subscription, self.context.now_ms());
        self.stir(consumer);
    }

    pub(super) fn unsubscribe(&mut self, connection: u64, request: proto::Unsubscribe) -> Result<Command> {
        let consumer = self.consumer(connection, request.consumer_id)?;
        if self.topics.subscription(&consumer).is_some_and(|found| found.consumers.len() > 1) && !request.force() {
            let reason =
                "Unconnected or shared consumer attempting to unsubscribe: close the others first, or force it";
            return Err(Error::wire(ServerError::MetadataError, reason));
        }
        self.drop_consumer(&consumer, "unsubscribed");
        if let Some(topic) = self.topics.get(consumer.ledger) {
            topic.remove_subscription(&consumer.subscription, &mut self.context);
        }
        Ok(success(request.request_id))
    }

    pub(super) fn seek(&mut self, connection: u64, request: proto::Seek) -> Result<Command> {
        let (consumer, log) = (self.consumer(connection, request.consumer_id)?, &mut self.context.log);
        let topic = self.topics.get(consumer.ledger).ok_or_else(no_consumer)?;
        if !topic.facts.name.is_persistent() {
            return Err(ErrorKind::NotAllowed.because("A non-persistent topic stores nothing to seek in"));
        }
        let (entry, unacked) = match (&request.message_id, request.message_publish_time) {
            (Some(id), _) => (topic.facts.entry_at(id.into()), &id.ack_set[..]),
            (None, Some(time_ms)) => (log.first_published_since(consumer.ledger, time_ms)?, &[][..]),
            (None, None) => return Err(ErrorKind::Precondition.because("A seek needs a message id or a time")),
        };
        let entry = topic.readable(entry, topic.reads_compacted(&consumer), &self.context);
        let subscription = topic.subscriptions.get_mut(&consumer.subscription).ok_or_else(no_consumer)?;
        subscription.move_to(entry, unacked, &mut self.context);
        Ok(success(request.request_id))
    }

    pub(super) fn get_last_message_id(&mut self, connection: u64, request: proto::GetLastMessageId) -> Result<Command> {
        let consumer = self.consumer(connection, request.consumer_id)?;
        let topic = self.topics.get(consumer.ledger).ok_or_else(no_consumer)?;
        let last = topic.last_message_id(topic.reads_compacted(&consumer), &mut self.context.log)?;
        let subscription = topic.subscriptions.get(&consumer.subscription).ok_or_else(no_consumer)?;
        let partition = Some(topic.facts.partition.map_or(-1, |index| index as i32));
        Ok(Command::GetLastMessageIdResponse(proto::GetLastMessageIdResponse {
            request_id: request.request_id,
            last_message_id: proto::MessageIdData { partition, ..last.into() },
            consumer_mark_delete_position: Some(topic.facts.id_before(subscription.cursor.first_unacked()).into()),
        }))
    }

    pub(super) fn consumer_stats(&mut self, connection: u64, request: proto::ConsumerStats) -> Result<Command> {
        let reference = self.consumer(connection, request.consumer_id)?;
        let subscription = self.topics.subscription(&reference).ok_or_else(no_consumer)?.stats(&mut self.context);
        let consumer = subscription
            .consumers
            .iter()
            .find(|consumer| consumer.info.id == reference.key.1)
            .ok_or_else(no_consumer)?;
        let since = jiff::Timestamp::from_millisecond(consumer.info.connected_ms as i64).unwrap_or_default();
        Ok(Command::ConsumerStatsResponse(proto::ConsumerStatsResponse {
            request_id: request.request_id,
            error_code: None,
            error_message: None,
            msg_rate_out: Some(consumer.dispatched.messages_per_second),
            msg_throughput_out: Some(consumer.dispatched.bytes_per_second),
            msg_rate_redeliver: Some(consumer.redelivered.messages_per_second),
            consumer_name: Some(consumer.info.name.to_string()),
            available_permits: Some(consumer.permits.max(0) as u64),
            unacked_messages: Some(consumer.unacked),
            blocked_consumer_on_unacked_msgs: Some(consumer.blocked_on_unacked),
            address: Some(consumer.info.connection.address.clone()),
            connected_since: Some(since.to_string()),
            r#type: Some(consumer.info.sub_type.as_str_name().replace("KeyShared", "Key_Shared")),
            msg_rate_expired: Some(subscription.expired.messages_per_second),
            msg_backlog: Some(subscription.backlog.entries),
            message_ack_rate: Some(consumer.acked.messages_per_second),
        }))
    }
}
