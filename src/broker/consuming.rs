//! Consumers' commands: subscribing, permits, seeking, questions about the topic, and leaving.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::commands::success;
use super::connection::ConsumerRef;
use super::context::Context;
use super::cursor::Cursor;
use super::error::{Error, ErrorKind, Result};
use super::meter::Meter;
use super::policies::at_limit;
use super::state::State;
use super::subscription::{Consumer, Subscription};
use super::topic::Topic;
use crate::events::interceptor::{ConnectionInfo, ConsumerInfo};
use crate::storage::Tally;
use crate::wire::proto::subscribe::InitialPosition;
use crate::wire::{Command, MessageId, ServerError, SubType, TopicName, proto};

const MAX_NAME_BYTES: usize = 1024;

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

impl Topic {
    /// For a client. An operator may always create a subscription.
    pub fn check_may_subscribe(&self, name: &str) -> Result<()> {
        if self.policies.auto_subscription_creation == Some(false) && !self.subscriptions.contains_key(name) {
            return Err(Error::wire(ServerError::SubscriptionNotFound, format!("Subscription {name} does not exist")));
        }
        Ok(())
    }

    /// Creates a missing subscription with `entry` next. An existing one stays where it is.
    pub fn ensure_subscription(
        &mut self,
        name: &Arc<str>,
        durable: bool,
        entry: u64,
        properties: &BTreeMap<String, String>,
        context: &mut Context,
    ) -> Result<&mut Subscription> {
        let durable = durable && self.facts.name.is_persistent();
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(
                ErrorKind::Precondition.because(format!("A subscription's name has from 1 to {MAX_NAME_BYTES} bytes"))
            );
        }
        let is_new = !self.subscriptions.contains_key(name);
        if is_new && durable && at_limit(self.subscriptions.len(), self.policies.max_subscriptions) {
            return Err(ErrorKind::NotAllowed.because("Exceed the maximum number of subscriptions of the topic"));
        }
        let subscription = self.subscriptions.entry(name.clone()).or_insert_with(|| {
            let cursor = Cursor::after(Tally { entries: entry, ..context.log.before(self.facts.ledger, entry) });
            Subscription::new(&self.facts, name.clone(), durable, cursor, BTreeMap::new())
        });
        if subscription.info.durable != durable {
            let kind = if durable { "NonDurable" } else { "Durable" };
            return Err(
                ErrorKind::NotAllowed.because(format!("{kind} subscription with the same name already exists."))
            );
        }
        if is_new || (subscription.properties.is_empty() && !properties.is_empty()) {
            subscription.properties = properties.clone();
            subscription.save(context);
        }
        Ok(subscription)
    }

    pub fn remove_subscription(&mut self, name: &str, context: &mut Context) {
        if let Some(mut subscription) = self.subscriptions.remove(name) {
            subscription.close_consumers("the subscription was deleted", context);
            subscription.save(context);
            context.admin_changed("delete subscription", self.facts.name.as_str(), name);
        }
    }

    fn forget_unused_reader(&mut self, name: &str, now_ms: u64) {
        if self.subscriptions.get(name).is_some_and(|subscription| subscription.is_unused_reader(now_ms)) {
            self.subscriptions.remove(name);
        }
    }

    fn reads_compacted(&self, consumer: &ConsumerRef) -> bool {
        let found = self.subscriptions.get(&consumer.subscription).and_then(|found| found.consumers.get(&consumer.key));
        found.is_some_and(|consumer| consumer.read_compacted)
    }

    /// The nearest place to `entry` that a cursor can have. The compacted view reaches back past what was trimmed.
    pub fn readable(&self, entry: u64, read_compacted: bool, context: &Context) -> u64 {
        let stored = context.log.store.extent(self.facts.ledger).entries();
        entry.clamp(if read_compacted && self.facts.compacted.is_some() { 0 } else { stored.start }, stored.end)
    }

    fn start_of(&self, request: &proto::Subscribe, context: &mut Context) -> Result<u64> {
        let end = context.log.store.extent(self.facts.ledger).end.entries;
        let named = request.start_message_id.as_ref().filter(|_| !request.durable());
        let named = named.map(|id| self.facts.entry_at(MessageId::from(id))).filter(|entry| *entry <= end);
        let entry = match (request.start_message_rollback_duration_sec(), request.initial_position()) {
            (seconds @ 1.., _) => {
                let since_ms = context.now_ms().saturating_sub(seconds.saturating_mul(1000));
                context.log.first_published_since(self.facts.ledger, since_ms)?
            }
            (0, InitialPosition::Earliest) => named.unwrap_or(0),
            (0, InitialPosition::Latest) => named.unwrap_or(end),
        };
        Ok(self.readable(entry, request.read_compacted(), context))
    }

    fn add_consumer(
        &mut self,
        name: &Arc<str>,
        durable: bool,
        connection: &Arc<ConnectionInfo>,
        mut request: proto::Subscribe,
        context: &mut Context,
    ) -> Result<ConsumerRef> {
        let busy = |reason| Err(Error::wire(ServerError::ConsumerBusy, reason));
        if self.policies.max_consumers > Some(0) && at_limit(self.consumers(), self.policies.max_consumers) {
            return busy("Topic reached max consumers limit");
        }
        let (ledger, limit, entry) =
            (self.facts.ledger, self.policies.max_consumers_per_subscription, self.start_of(&request, context)?);
        let properties = proto::KeyValue::collect(std::mem::take(&mut request.subscription_properties));
        let subscription = self.ensure_subscription(name, durable, entry, &properties, context)?;
        let key_meta = request.key_shared_meta.take().unwrap_or_default();
        subscription.check_may_join(request.sub_type(), &key_meta)?;
        if at_limit(subscription.consumers.len(), limit) {
            return busy("Subscription reached max consumers limit");
        }
        let info = ConsumerInfo {
            id: context.new_id(),
            name: request.consumer_name().into(),
            subscription: subscription.info.clone(),
            sub_type: request.sub_type(),
            priority_level: request.priority_level(),
            metadata: proto::KeyValue::collect(std::mem::take(&mut request.metadata)),
            connection: connection.clone(),
            connected_ms: context.now_ms(),
        };
        let consumer = Consumer {
            info: Arc::new(info),
            client_id: request.consumer_id,
            permits: 0,
            last_flow_ms: 0,
            epoch: request.consumer_epoch,
            read_compacted: request.read_compacted(),
            key_meta,
            unacked: 0,
            blocked: false,
            queue: BTreeMap::new(),
            starved: false,
            told_of_end: false,
            dispatched: Meter::default(),
            acked: Meter::default(),
            redelivered: Meter::default(),
        };
        Ok(ConsumerRef { ledger, subscription: name.clone(), key: subscription.join(consumer, context) })
    }
}

impl Subscription {
    pub fn is_unused_reader(&self, now_ms: u64) -> bool {
        !self.info.durable && self.consumers.is_empty() && self.kept_until_ms <= now_ms
    }
}
