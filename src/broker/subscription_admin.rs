//! What an operator does to subscriptions. A partitioned topic's name stands for all its partitions.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::error::{Error, ErrorKind, Result};
use super::state::State;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::events::interceptor::Removal;
use crate::wire::{MessageId, TopicName};

/// A place in a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// This entry comes next, from its batch index on if it has one. Also `EARLIEST` and `LATEST`.
    At(MessageId),
    /// The entry after this one comes next.
    After(MessageId),
    /// The first entry published at or after this time, in milliseconds.
    Time(u64),
}

pub(super) fn no_subscription(topic: &TopicName, name: &str) -> Error {
    ErrorKind::NotFound.because(format!("Subscription {name} not found for topic {topic}"))
}

impl Topic {
    fn entry_for(&self, target: Target, context: &mut Context) -> Result<u64> {
        let entry = match target {
            Target::At(id) => self.facts.entry_at(id),
            Target::After(id) => self.facts.entry_at(MessageId::new(id.ledger, id.entry.saturating_add(1))),
            Target::Time(time_ms) => context.log.first_published_since(self.facts.ledger, time_ms)?,
        };
        Ok(self.readable(entry, false, context))
    }
}

impl State {
    pub fn subscriptions(&mut self, topic: &TopicName) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        self.for_each_part(topic, |part, _| {
            names.extend(part.subscriptions.keys().map(|name| name.to_string()));
            Ok(())
        })?;
        Ok(names.into_iter().collect())
    }

    /// Creates the topic too, where a client could.
    pub fn create_subscription(
        &mut self,
        topic: &TopicName,
        name: &str,
        at: Target,
        properties: BTreeMap<String, String>,
    ) -> Result<()> {
        if !topic.is_persistent() {
            return Err(
                ErrorKind::NotAllowed.because("A non-persistent topic has subscriptions only while consumers use them")
            );
        }
        if self.partitions(topic, true)? == 0 {
            self.open_topic(topic, true)?;
        }
        if self.subscriptions(topic)?.iter().any(|existing| existing == name) {
            return Err(ErrorKind::Conflict.because("Subscription already exists for topic"));
        }
        self.for_each_part(topic, |part, context| {
            part.ensure_subscription(&name.into(), true, part.entry_for(at, context)?, &properties, context).map(drop)
        })?;
        self.context.admin_changed("create subscription", topic.as_str(), name);
        Ok(())
    }

    /// Acts on each part that has the subscription, and then dispatches it.
    fn with_subscription(
        &mut self,
        topic: &TopicName,
        name: &str,
        mut act: impl FnMut(&mut Topic, &mut Context) -> Result<()>,
    ) -> Result<()> {
        let mut found = false;
        self.for_each_part(topic, |part, context| {
            if part.subscriptions.contains_key(name) {
                found = true;
                act(part, context)?;
                part.dispatch(name, context);
            }
            Ok(())
        })?;
        found.then_some(()).ok_or_else(|| no_subscription(topic, name))
    }

    /// As [`Self::with_subscription`], with the entry that `target` is in each part.
    fn with_target(
        &mut self,
        (topic, name, target): (&TopicName, &str, Target),
        mut act: impl FnMut(&mut Subscription, u64, &mut Context) -> Result<()>,
    ) -> Result<()> {
        if let Target::At(id) | Target::After(id) = target
            && ![MessageId::EARLIEST, MessageId::LATEST].contains(&id)
        {
            self.stored_topic(topic)?;
        }
        self.with_subscription(topic, name, |part, context| {
            let entry = part.entry_for(target, context)?;
            part.subscriptions.get_mut(name).map_or(Ok(()), |subscription| act(subscription, entry, context))
        })
    }

    /// Without `force`, only if it has no consumers.
    pub fn delete_subscription(&mut self, topic: &TopicName, name: &str, force: bool) -> Result<()> {
        self.with_subscription(topic, name, |part, _| match force || part.subscriptions[name].consumers.is_empty() {
            true => Ok(()),
            false => Err(ErrorKind::Precondition.because("Subscription has active connected consumers")),
        })?;
        self.with_subscription(topic, name, |part, context| {
            part.remove_subscription(name, context);
            Ok(())
        })
    }

    pub fn set_subscription_properties(
        &mut self,
        topic: &TopicName,
        name: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<()> {
        self.with_target((topic, name, Target::At(MessageId::LATEST)), |subscription, _, context| {
            subscription.properties = properties.clone();
            subscription.save(context);
            Ok(())
        })
    }

    /// Forgets every ack and delivers from `target`. Its consumers reconnect.
    pub fn reset_cursor(&mut self, topic: &TopicName, name: &str, target: Target) -> Result<()> {
        self.with_target((topic, name, target), |subscription, entry, context| {
            let mut unacked = Vec::new();
            if let Target::At(MessageId { batch_index: Some(index @ 1..), .. }) = target {
                let messages = context.log.entries(subscription.ledger, entry)?.messages(entry);
                let word = |word: u32| u64::MAX.unbounded_shl(index.saturating_sub(64 * word)) as i64;
                unacked = (0..messages.div_ceil(64)).map(word).collect();
            }
            subscription.move_to(entry, &unacked, context);
            Ok(())
        })
    }

    /// Drops what is unacked before `target`, and returns how many messages that was.
    /// To clear a backlog, skip to `Target::At(MessageId::LATEST)`.
    pub fn remove_before(&mut self, topic: &TopicName, name: &str, target: Target, why: Removal) -> Result<u64> {
        let mut messages = 0;
        self.with_target((topic, name, target), |subscription, entry, context| {
            messages += subscription.remove_before(entry, why, context);
            Ok(())
        })?;
        Ok(messages)
    }

    /// Skips the oldest unacked entries, and returns how many messages they held. Takes no partitioned topic.
    pub fn skip(&mut self, topic: &TopicName, name: &str, entries: u64) -> Result<u64> {
        let next = self.unacked_ids(topic, name, entries, 1)?.first().copied().unwrap_or(MessageId::LATEST);
        self.remove_before(topic, name, Target::At(next), Removal::Skipped)
    }
}
