//! Creating, growing, configuring, terminating and deleting topics.
//! Where a method takes a partitioned topic's name, it acts on every partition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind, Result};
use super::policies::{Policies, TopicType};
use super::saved::{Key, to_json};
use super::state::State;
use super::topic::{self, Facts, Topic};
use crate::wire::{MessageId, TopicName};

/// Applies when `maxNumPartitionsPerPartitionedTopic` sets no limit.
const MAX_PARTITIONS: i64 = 100_000;

/// What an operator set for a topic, or for all its partitions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TopicConfig {
    /// Zero if it is not partitioned.
    pub partitions: u32,
    pub policies: Policies,
    pub properties: BTreeMap<String, String>,
}

impl State {
    /// Each partition by itself, the persistent topics first.
    pub fn topics_in(&self, namespace: &str) -> Result<Vec<TopicName>> {
        self.namespace_policies(namespace)?;
        Ok(self.topics.in_namespace(namespace).cloned().collect())
    }

    pub fn partitioned_topics_in(&self, namespace: &str) -> Result<Vec<TopicName>> {
        self.namespace_policies(namespace)?;
        let configs = topic::in_namespace(&self.topic_configs, namespace);
        Ok(configs.filter(|(_, config)| config.partitions > 0).map(|(name, _)| name.clone()).collect())
    }

    fn partition_count(&self, name: &TopicName) -> u32 {
        self.topic_configs.get(name).map_or(0, |config| config.partitions)
    }

    /// A non-persistent partition exists, though the broker has it only while it is in use.
    fn exists(&self, name: &TopicName) -> bool {
        let is_partition = name.partition_index().is_some_and(|index| index < self.partition_count(&name.base()));
        self.topics.ledger(name).is_some() || self.partition_count(name) > 0 || is_partition
    }

    /// The topic's partitions, or the topic alone if it is not partitioned.
    pub fn parts(&self, name: &TopicName) -> Result<Vec<TopicName>> {
        self.namespace_policies(name.namespace())?;
        match self.partition_count(name) {
            0 if self.exists(name) => Ok(vec![name.clone()]),
            0 => Err(Error::no_topic(name)),
            count => Ok((0..count).map(|index| name.partition(index)).collect()),
        }
    }

    /// Zero for a topic that is not partitioned. With `create`, also for one that a client may create;
    /// where such topics are partitioned, this creates it.
    pub fn partitions(&mut self, name: &TopicName, create: bool) -> Result<u32> {
        self.namespace_policies(name.namespace())?;
        if self.exists(name) {
            return Ok(self.partition_count(name));
        }
        let policy = self.effective_policies(name).auto_topic_creation.unwrap_or_default();
        if !(create && policy.allow_auto_topic_creation) || self.partition_count(&name.base()) > 0 {
            return Err(Error::no_topic(name));
        }
        // Clients read their own dead-letter and retry topics as plain ones.
        let is_plain =
            name.partition_index().is_some() || ["-DLQ", "-RETRY"].iter().any(|end| name.as_str().ends_with(end));
        if policy.topic_type == Some(TopicType::Partitioned) && !is_plain {
            self.create_partitioned_topic(name, policy.default_num_partitions.unwrap_or(1), BTreeMap::new())?;
        }
        Ok(self.partition_count(name))
    }

    /// The ledger of the topic that a producer or consumer names, created if `create` and the policy allow.
    pub(super) fn open_topic(&mut self, name: &TopicName, create: bool) -> Result<u64> {
        if self.partitions(name, create)? > 0 {
            return Err(ErrorKind::NotAllowed.because(format!("{name} is partitioned: use its partitions")));
        }
        if self.topics.ledger(name).is_none() {
            self.check_room(name, 1)?;
            self.add_topics(std::slice::from_ref(name));
        }
        self.topics.ledger(name).ok_or_else(|| Error::no_topic(name))
    }

    fn add_topics(&mut self, names: &[TopicName]) {
        let missing: Vec<_> = names.iter().filter(|name| self.topics.ledger(name).is_none()).cloned().collect();
        for name in &missing {
            let (ledger, created_ms) = (self.context.new_ledger(), self.context.now_ms());
            let facts = Facts::new(name.clone(), ledger, created_ms);
            let topic = Topic::new(facts, self.effective_policies(name), &mut self.context);
            topic.save(&mut self.context);
            self.topics.insert(topic);
            self.context.interceptor.ledger_opened(self.context.now_us, name, ledger as i64);
        }
        self.announce(&missing, true);
    }

    fn check_room(&self, name: &TopicName, more: u32) -> Result<()> {
        let namespace = name.namespace();
        match self.effective_policies(name).max_topics {
            Some(limit @ 1..) if self.topics.in_namespace(namespace).count() + more as usize > limit as usize => {
                Err(ErrorKind::Precondition
                    .because(format!("{namespace} may hold at most {limit} topics and partitions")))
            }
            _ => Ok(()),
        }
    }

    fn check_new(&self, name: &TopicName) -> Result<()> {
        self.namespace_policies(name.namespace())?;
        if self.exists(name) {
            return Err(ErrorKind::Conflict.because(format!("This topic already exists: {name}")));
        }
        if name.partition_index().is_some() {
            return Err(ErrorKind::Precondition
                .because(format!("{name} is the name of a partition: create or grow {}", name.base())));
        }
        Ok(())
    }

    pub fn create_topic(&mut self, name: &TopicName, properties: BTreeMap<String, String>) -> Result<()> {
        self.check_new(name)?;
        self.check_room(name, 1)?;
        self.configure(name, "create topic", |config| config.properties = properties);
        self.add_topics(std::slice::from_ref(name));
        Ok(())
    }

    pub fn create_partitioned_topic(
        &mut self,
        name: &TopicName,
        partitions: u32,
        properties: BTreeMap<String, String>,
    ) -> Result<()> {
        self.check_new(name)?;
        self.check_partition_count(partitions)?;
        self.check_room(name, partitions)?;
        self.configure(name, "create topic", |config| {
            (config.partitions, config.properties) = (partitions, properties)
        });
        self.add_topics(&self.parts(name)?);
        Ok(())
    }

    fn check_partition_count(&self, partitions: u32) -> Result<()> {
        let limit = Some(self.context.settings.max_num_partitions_per_partitioned_topic).filter(|limit| *limit > 0);
        match limit.unwrap_or(MAX_PARTITIONS) {
            limit if (1..=limit).contains(&partitions.into()) => Ok(()),
            limit => {
                Err(ErrorKind::Unprocessable.because(format!("The number of partitions must be from 1 to {limit}")))
            }
        }
    }

    /// The new partitions get the subscriptions of the first, so that nothing sent to them is missed.
    pub fn grow_partitions(&mut self, name: &TopicName, partitions: u32) -> Result<()> {
        self.parts(name)?;
        let before = self.partition_count(name);
        if before == 0 {
            return Err(ErrorKind::Conflict.because(format!("Topic {name} is not a partitioned topic")));
        }
        if partitions < before {
            return Err(
                ErrorKind::Unprocessable.because(format!("{name} has {before} partitions, and can only get more"))
            );
        }
        self.check_partition_count(partitions)?;
        self.check_room(name, partitions - before)?;
        self.configure(name, "grow topic", |config| config.partitions = partitions);
        let added = self.parts(name)?.split_off(before as usize);
        self.add_topics(&added);
        let first = self.topics.named(&name.partition(0)).into_iter().flat_map(|first| first.subscriptions.values());
        let durable = first.filter(|subscription| subscription.info.durable);
        let copied: Vec<_> =
            durable.map(|subscription| (subscription.info.name.clone(), subscription.properties.clone())).collect();
        for partition in &added {
            let Some(topic) = self.topics.named(partition) else { continue };
            for (subscription, properties) in &copied {
                topic.ensure_subscription(subscription, true, 0, properties, &mut self.context)?;
            }
        }
        Ok(())
    }

    /// Its own policies, without its namespace's. A partition has those of its topic.
    pub fn topic_policies(&self, name: &TopicName) -> Result<Policies> {
        Ok(self.config(name)?.policies)
    }

    pub fn update_topic_policies(&mut self, name: &TopicName, change: impl FnOnce(&mut Policies)) -> Result<()> {
        let mut policies = self.topic_policies(name)?;
        change(&mut policies);
        policies.validate()?;
        self.configure(name, "set policies", |config| config.policies = policies);
        self.refresh_policies(&self.parts(&name.base()).unwrap_or_else(|_| vec![name.clone()]));
        Ok(())
    }

    pub fn topic_properties(&self, name: &TopicName) -> Result<BTreeMap<String, String>> {
        Ok(self.config(name)?.properties)
    }

    pub fn update_topic_properties(
        &mut self,
        name: &TopicName,
        change: impl FnOnce(&mut BTreeMap<String, String>),
    ) -> Result<()> {
        self.parts(name)?;
        self.configure(name, "set properties", |config| change(&mut config.properties));
        Ok(())
    }

    fn config(&self, name: &TopicName) -> Result<TopicConfig> {
        self.parts(name)?;
        Ok(self.topic_configs.get(&name.base()).cloned().unwrap_or_default())
    }

    fn configure(&mut self, name: &TopicName, action: &str, change: impl FnOnce(&mut TopicConfig)) {
        let base = name.base();
        let mut config = self.topic_configs.remove(&base).unwrap_or_default();
        change(&mut config);
        let mut detail = String::new();
        if config != TopicConfig::default() {
            detail = String::from_utf8_lossy(&to_json(&config)).into_owned();
            self.topic_configs.insert(base.clone(), config);
        }
        self.context.admin_changed(action, name.as_str(), &detail);
        self.context.journal.touch(Key::TopicConfig(base));
    }

    /// Closes its producers and consumers, which reconnect.
    pub fn unload(&mut self, name: &TopicName) -> Result<()> {
        self.for_each_part(name, |topic, context| {
            topic.disconnect("the topic was unloaded", context);
            Ok(())
        })?;
        self.context.admin_changed("unload topic", name.as_str(), "");
        Ok(())
    }

    /// Refuses all further sends, and returns the id of the last entry. Takes no partitioned topic.
    pub fn terminate(&mut self, name: &TopicName) -> Result<MessageId> {
        let (topic, context) = self.stored_topic(name)?;
        topic.facts.terminated = true;
        topic.save(context);
        topic.close_producers("the topic was terminated", context);
        topic.dispatch_all(context);
        context.admin_changed("terminate topic", name.as_str(), "");
        Ok(topic.facts.id_before(topic.staged.end.entries))
    }

    /// Deletes its messages, subscriptions, policies and schemas. Without `force`, only if no client uses it.
    pub fn delete_topic(&mut self, name: &TopicName, force: bool) -> Result<()> {
        self.for_each_part(name, |topic, _| match topic.producers.len() + topic.consumers() {
            clients @ 1.. if !force => Err(ErrorKind::Precondition.because(format!(
                "Topic has {clients} connected producers/consumers: close them, or force the deletion"
            ))),
            _ => Ok(()),
        })?;
        self.remove_topics(&self.parts(name)?);
        self.forget_grants_on(name);
        if name.partition_index().is_some() {
            self.context.admin_changed("delete topic", name.as_str(), "");
            return Ok(());
        }
        self.configure(name, "delete topic", |config| *config = TopicConfig::default());
        self.schemas.remove(name);
        self.context.journal.touch(Key::Schemas(name.clone()));
        Ok(())
    }

    pub(super) fn remove_topics(&mut self, names: &[TopicName]) {
        let context = &mut self.context;
        for mut topic in names.iter().filter_map(|name| self.topics.remove(name)) {
            let ledger = topic.facts.ledger;
            topic.disconnect("the topic was deleted", context);
            let cursors = topic.subscriptions.keys().map(|subscription| Key::Cursor(ledger, subscription.clone()));
            cursors.chain([Key::Topic(ledger), Key::Marks(ledger)]).for_each(|key| context.journal.touch(key));
            topic.streams().for_each(|stream| context.journal.remove_stream(stream));
        }
        self.announce(names, false);
    }
}
