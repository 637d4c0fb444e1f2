//! One topic, or one partition of a partitioned topic, and the table of them all.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::compaction::{Compacted, Compaction};
use super::connection::ConsumerRef;
use super::context::Context;
use super::deduplication::Marks;
use super::entries::Staged;
use super::error::{Error, ErrorKind, Result};
use super::log::Place;
use super::meter::Meter;
use super::policies::Policies;
use super::producing::Producer;
use super::publishing::{Sends, Throttle};
use super::rates::{Allowance, Attempts};
use super::saved::Key;
use super::state::State;
use super::subscription::Subscription;
use crate::wire::{MessageId, TopicName};

/// What is saved of a topic.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Facts {
    pub name: TopicName,
    /// Also the id of its stream in the log.
    pub ledger: u64,
    /// As in the name, which would otherwise be parsed for each delivery.
    pub partition: Option<u32>,
    pub created_ms: u64,
    pub terminated: bool,
    /// Rises each time a new producer takes the topic for itself.
    pub epoch: Option<u64>,
    pub compacted: Option<Compacted>,
}

pub(super) struct Topic {
    pub facts: Facts,
    /// With the namespace's and the broker's filled in.
    pub policies: Policies,
    pub producers: FxHashMap<u64, Producer>,
    pub waiting_producers: VecDeque<Producer>,
    pub subscriptions: BTreeMap<Arc<str>, Subscription>,
    pub staged: Staged,
    pub sends: Sends,
    pub marks: Marks,
    pub throttle: Throttle,
    pub allowance: Allowance,
    pub attempts: Attempts,
    pub compaction: Compaction,
    pub published: Meter,
    pub dispatched: Meter,
    /// The newest run's time. The next is no earlier, even if the clock is set back.
    pub stamp: u64,
    /// For retention: the oldest entry, and the oldest that is still needed.
    pub oldest: Option<Place>,
    pub needed: Option<Place>,
    /// When it last had a producer or a subscription.
    pub used_ms: u64,
}

impl Topic {
    pub fn new(facts: Facts, policies: Policies, context: &mut Context) -> Self {
        let end = context.log.store.extent(facts.ledger).end;
        let newest = end.entries.checked_sub(1).and_then(|last| context.log.place(facts.ledger, last, &mut None));
        Self {
            facts,
            policies,
            producers: FxHashMap::default(),
            waiting_producers: VecDeque::new(),
            subscriptions: BTreeMap::new(),
            staged: Staged::at(end),
            sends: Sends::default(),
            marks: Marks::default(),
            throttle: Throttle::default(),
            allowance: Allowance::default(),
            attempts: Attempts::default(),
            compaction: Compaction::default(),
            published: Meter::default(),
            dispatched: Meter::default(),
            stamp: newest.map_or(0, |newest| newest.stored_ms),
            oldest: None,
            needed: None,
            used_ms: context.now_ms(),
        }
    }

    pub fn save(&self, context: &mut Context) {
        if self.facts.name.is_persistent() {
            context.journal.touch(Key::Topic(self.facts.ledger));
        }
    }

    /// Every stream that holds entries of this topic.
    pub fn streams(&self) -> impl Iterator<Item = u64> + use<> {
        [Some(self.facts.ledger), self.facts.compacted.map(|view| view.stream), self.compaction.stream()]
            .into_iter()
            .flatten()
    }

    pub fn consumers(&self) -> usize {
        self.subscriptions.values().map(|subscription| subscription.consumers.len()).sum()
    }

    /// Closes every producer and consumer. Their clients reconnect.
    pub fn disconnect(&mut self, reason: &str, context: &mut Context) {
        self.close_producers(reason, context);
        for subscription in self.subscriptions.values_mut() {
            subscription.close_consumers(reason, context);
        }
        self.subscriptions.retain(|_, subscription| subscription.info.durable);
    }
}

impl Facts {
    pub fn new(name: TopicName, ledger: u64, created_ms: u64) -> Self {
        Self {
            partition: name.partition_index(),
            name,
            ledger,
            created_ms,
            terminated: false,
            epoch: None,
            compacted: None,
        }
    }

    /// The id of the entry before `entry`.
    pub fn id_before(&self, entry: u64) -> MessageId {
        MessageId::new(self.ledger as i64, entry as i64 - 1)
    }

    /// The entry that `id` names or comes just before. An older ledger is this topic's start, a newer one past its end.
    pub fn entry_at(&self, id: MessageId) -> u64 {
        match id.ledger.cmp(&(self.ledger as i64)) {
            std::cmp::Ordering::Less => 0,
            std::cmp::Ordering::Equal => id.entry.max(0) as u64,
            std::cmp::Ordering::Greater => u64::MAX,
        }
    }
}

#[derive(Default)]
pub(super) struct Topics {
    by_ledger: FxHashMap<u64, Box<Topic>>,
    ledgers: BTreeMap<TopicName, u64>,
}

impl Topics {
    pub fn len(&self) -> usize {
        self.ledgers.len()
    }

    #[inline]
    pub fn get(&mut self, ledger: u64) -> Option<&mut Topic> {
        self.by_ledger.get_mut(&ledger).map(|topic| &mut **topic)
    }

    pub fn ledger(&self, name: &TopicName) -> Option<u64> {
        self.ledgers.get(name).copied()
    }

    pub fn named(&mut self, name: &TopicName) -> Option<&mut Topic> {
        self.get(self.ledger(name)?)
    }

    pub fn subscription(&mut self, consumer: &ConsumerRef) -> Option<&mut Subscription> {
        self.get(consumer.ledger)?.subscriptions.get_mut(&consumer.subscription)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Topic> {
        self.by_ledger.values_mut().map(|topic| &mut **topic)
    }

    pub fn ledgers_after(&self, after: Option<&TopicName>) -> impl Iterator<Item = u64> {
        self.ledgers
            .range::<TopicName, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(_, ledger)| *ledger)
    }

    /// The persistent topics first, each kind in name order.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &TopicName> {
        in_namespace(&self.ledgers, namespace).map(|(name, _)| name)
    }

    pub fn insert(&mut self, topic: Topic) {
        self.ledgers.insert(topic.facts.name.clone(), topic.facts.ledger);
        self.by_ledger.insert(topic.facts.ledger, Box::new(topic));
    }

    pub fn remove(&mut self, name: &TopicName) -> Option<Box<Topic>> {
        self.by_ledger.remove(&self.ledgers.remove(name)?)
    }
}

/// The part of a table of topics that lies in one namespace.
pub(super) fn in_namespace<'a, T>(
    table: &'a BTreeMap<TopicName, T>,
    namespace: &str,
) -> impl Iterator<Item = (&'a TopicName, &'a T)> {
    ["persistent", "non-persistent"].into_iter().flat_map(move |domain| {
        // '0' is the character after '/'.
        let (start, end) = (format!("{domain}://{namespace}/"), format!("{domain}://{namespace}0"));
        table.range::<str, _>((Bound::Included(&*start), Bound::Excluded(&*end)))
    })
}

impl State {
    /// One persistent topic or partition.
    pub(super) fn stored_topic(&mut self, name: &TopicName) -> Result<(&mut Topic, &mut Context)> {
        if self.parts(name)? != std::slice::from_ref(name) {
            return Err(ErrorKind::NotAllowed.because(format!("{name} is partitioned: name one of its partitions")));
        }
        if !name.is_persistent() {
            return Err(ErrorKind::NotAllowed.because(format!("{name} is non-persistent and stores nothing")));
        }
        Ok((self.topics.named(name).ok_or_else(|| Error::no_topic(name))?, &mut self.context))
    }

    pub(super) fn for_each_part(
        &mut self,
        name: &TopicName,
        mut act: impl FnMut(&mut Topic, &mut Context) -> Result<()>,
    ) -> Result<()> {
        let parts = self.parts(name)?;
        parts.iter().try_for_each(|part| self.topics.named(part).map_or(Ok(()), |topic| act(topic, &mut self.context)))
    }
}
