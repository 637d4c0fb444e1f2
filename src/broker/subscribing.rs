//! A topic's subscriptions coming and going, and where a new one starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::ConsumerRef;
use super::context::Context;
use super::cursor::Cursor;
use super::error::{Error, ErrorKind, Result};
use super::meter::Meter;
use super::policies::at_limit;
use super::subscription::{Consumer, Subscription};
use super::topic::Topic;
use crate::events::interceptor::{ConnectionInfo, ConsumerInfo};
use crate::storage::Tally;
use crate::wire::proto::subscribe::InitialPosition;
use crate::wire::{MessageId, ServerError, proto};

const MAX_NAME_BYTES: usize = 1024;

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

    pub fn forget_unused_reader(&mut self, name: &str, now_ms: u64) {
        if self.subscriptions.get(name).is_some_and(|subscription| subscription.is_unused_reader(now_ms)) {
            self.subscriptions.remove(name);
        }
    }

    pub fn reads_compacted(&self, consumer: &ConsumerRef) -> bool {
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

    pub fn add_consumer(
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
