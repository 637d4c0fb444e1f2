//! What the broker stores beside the entries, and how it is put back at start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::error::{ErrorKind, Result};
use super::state::State;
use super::subscription::Subscription;
use super::topic::{Facts, Topic};
use crate::storage::Saved;
use crate::wire::TopicName;

/// Keys are JSON, and so are values but for cursors, which can be large and are protobuf.
/// Restored in this order, so each may rely on those before it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Key {
    LastLedger,
    Overrides,
    Tenant(String),
    Namespace(String),
    /// Both by the topic's name without its partition.
    TopicConfig(TopicName),
    Schemas(TopicName),
    /// The rest by ledger.
    Topic(u64),
    Marks(u64),
    Cursor(u64, Arc<str>),
}

impl Key {
    pub fn encode(&self) -> Bytes {
        to_json(self)
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("saved values are plain data").into()
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| ErrorKind::Storage.because(format!("a stored value is unreadable: {error}")))
}

impl State {
    /// `None` if there is nothing under the key any more.
    pub(super) fn saved_value(&mut self, key: &Key) -> Option<Bytes> {
        Some(match key {
            Key::LastLedger => to_json(&self.context.last_ledger),
            Key::Overrides => to_json(&self.overrides),
            Key::Tenant(name) => to_json(self.tenants.get(name)?),
            Key::Namespace(name) => to_json(self.namespaces.get(name)?),
            Key::TopicConfig(name) => to_json(self.topic_configs.get(name)?),
            Key::Schemas(name) => to_json(self.schemas.get(name)?),
            Key::Topic(ledger) => to_json(&self.topics.get(*ledger)?.facts),
            Key::Marks(ledger) => self.topics.get(*ledger)?.marks.saved()?,
            Key::Cursor(ledger, name) => {
                let subscription =
                    self.topics.get(*ledger)?.subscriptions.get(name).filter(|found| found.info.durable)?;
                subscription.cursor.saved(&subscription.properties)
            }
        })
    }

    pub(super) fn take_amendment(&mut self, key: &Key) -> Option<Bytes> {
        match key {
            Key::Marks(ledger) => Some(self.topics.get(*ledger)?.marks.take_amendment()),
            Key::Cursor(ledger, name) => {
                Some(self.topics.get(*ledger)?.subscriptions.get_mut(name)?.cursor.take_amendment())
            }
            _ => None,
        }
    }

    pub(super) fn restore(&mut self, saved: BTreeMap<Vec<u8>, Saved>) -> Result<()> {
        let saved = saved.into_iter().map(|(key, saved)| Ok((from_json::<Key>(&key)?, saved)));
        for (key, saved) in saved.collect::<Result<BTreeMap<_, _>>>()? {
            if saved.replayed {
                self.context.journal.replayed(key.clone());
            }
            let parts: Vec<_> = saved.value.into_iter().chain(saved.amendments).collect();
            if !parts.is_empty() {
                self.restore_key(key, &parts)?;
            }
        }
        self.restore_surroundings();
        // Left by a deletion or a compaction that a crash cut short.
        let used: BTreeSet<_> = self.topics.iter_mut().flat_map(|topic| topic.streams()).collect();
        for stream in self.context.log.store.streams().into_iter().filter(|stream| !used.contains(stream)) {
            self.context.log.store.remove(stream);
        }
        Ok(())
    }

    fn restore_key(&mut self, key: Key, parts: &[Vec<u8>]) -> Result<()> {
        let value = &parts[0];
        if let Key::Marks(ledger) | Key::Cursor(ledger, _) = key
            && self.topics.get(ledger).is_none()
        {
            tracing::warn!("dropping {key:?}, whose topic was lost to damage");
            self.context.journal.touch(key);
            return Ok(());
        }
        match key {
            Key::LastLedger => self.context.last_ledger = from_json(value)?,
            Key::Overrides => {
                // Only the admin API can remove them, so they must not stop the start.
                if let Err(error) = self.apply_overrides(from_json(value)?) {
                    tracing::warn!(
                        "dropping the settings changed through the admin API, which broker.conf contradicts: {error}"
                    );
                }
            }
            Key::Tenant(name) => _ = self.tenants.insert(name, from_json(value)?),
            Key::Namespace(name) => _ = self.namespaces.insert(name, from_json(value)?),
            Key::TopicConfig(name) => _ = self.topic_configs.insert(name, from_json(value)?),
            Key::Schemas(name) => _ = self.schemas.insert(name, from_json(value)?),
            Key::Topic(_) => {
                let facts: Facts = from_json(value)?;
                let policies = self.effective_policies(&facts.name);
                self.topics.insert(Topic::new(facts, policies, &mut self.context));
            }
            Key::Marks(ledger) => {
                if let Some(topic) = self.topics.get(ledger) {
                    parts.iter().try_for_each(|part| from_json(part).map(|part| topic.marks.restore(part)))?;
                }
            }
            Key::Cursor(ledger, name) => self.restore_subscription(ledger, name, parts)?,
        }
        Ok(())
    }

    fn restore_subscription(&mut self, ledger: u64, name: Arc<str>, parts: &[Vec<u8>]) -> Result<()> {
        let Some(topic) = self.topics.get(ledger) else { return Ok(()) };
        let (cursor, properties) = Cursor::restore(parts)?;
        let mut subscription = Subscription::new(&topic.facts, name.clone(), true, cursor, properties);
        // Damage took the topic's last entries. New ones will get their ids, and must not count as acked.
        let end = topic.staged.end.entries;
        if subscription.cursor.reaches(end) {
            subscription.move_to(subscription.cursor.first_unacked().min(end), &[], &mut self.context);
        }
        topic.subscriptions.insert(name, subscription);
        Ok(())
    }

    /// Puts back what a topic needs to be reached, in case damage took it.
    fn restore_surroundings(&mut self) {
        let facts: Vec<_> =
            self.topics.iter_mut().map(|topic| (topic.facts.name.clone(), topic.streams().max())).collect();
        for (name, last_stream) in facts {
            self.context.last_ledger = self.context.last_ledger.max(last_stream.unwrap_or(0));
            if !self.namespaces.contains_key(name.namespace()) {
                _ = self.create_tenant(name.tenant(), Default::default());
                _ = self.create_namespace(name.namespace(), Default::default());
            }
        }
    }
}
