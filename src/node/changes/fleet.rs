//! The functions of this node, as plans and rollouts see them.

use async_trait::async_trait;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::sample;
use crate::broker::{Broker, SubscriptionStats};
use crate::control::changes::{Fleet, Member, Reading, Swap};
use crate::control::{Error, Result};
use crate::defaults::{Output, Promises, Resolved, Sample};
use crate::function::{Function, FunctionName, FunctionView, Guarantee, Health, Input};
use crate::wire::{SubType, TopicName};
use crate::worker::{self, Worker};

pub struct LocalFleet {
    pub broker: Broker,
    pub worker: Worker,
}

impl LocalFleet {
    fn view(&self, name: &str) -> Result<FunctionView> {
        Ok(self.worker.view(&name.parse()?)?)
    }

    /// A topic's partitions, or the topic alone. Empty if it does not exist yet.
    fn parts(&self, topic: &TopicName) -> Vec<TopicName> {
        self.broker.lock().parts(topic).unwrap_or_default()
    }

    fn subscriptions(&self, part: &TopicName) -> Vec<SubscriptionStats> {
        self.broker.lock().topic_stats(part).map(|stats| stats.subscriptions).unwrap_or_default()
    }

    fn output(&self, topic: &TopicName) -> Output {
        let parts = self.parts(topic);
        // Clients subscribe to every partition alike.
        let subscriptions = parts.first().map(|part| self.subscriptions(part)).unwrap_or_default();
        let key_shared = subscriptions.iter().filter(|subscription| subscription.sub_type == Some(SubType::KeyShared));
        Output {
            topic: topic.short().to_owned(),
            partitions: if parts.first() == Some(topic) { 0 } else { parts.len() as u32 },
            persistent: topic.is_persistent(),
            key_shared_subscriptions: key_shared.map(|subscription| subscription.info.name.to_string()).collect(),
        }
    }

    fn backlog(&self, function: &Function) -> Result<u64> {
        let mut parts = Vec::new();
        for ((name, _), input) in function.config.specs().zip(function.config.parsed_inputs()?) {
            parts.extend(match &input {
                Input::Topic(topic) => self.parts(topic),
                Input::Pattern(_) => {
                    let pattern = TopicName::parse(name).map_err(Error::failed)?;
                    let topics = self.broker.lock().topics_in(pattern.namespace()).unwrap_or_default();
                    topics.into_iter().filter(|topic| input.covers(topic)).collect()
                }
            });
        }
        let name = function.config.subscription();
        let subscriptions = parts.iter().unique().flat_map(|part| self.subscriptions(part));
        Ok(subscriptions.filter(|subscription| *subscription.info.name == name).map(|it| it.backlog.messages).sum())
    }
}

pub fn member(FunctionView { function, status }: FunctionView) -> Member {
    let (config, guarantee) = (&function.config, function.config.guarantee());
    let promises = Promises {
        ordered: config.keeps_key_order(),
        effectively_once: guarantee == Guarantee::EffectivelyOnce,
        at_most_once: guarantee == Guarantee::AtMostOnce,
    };
    let Function { name, id, producer, stopped, .. } = function;
    Member { name: name.to_string(), id, producer, promises, running: !stopped, sent: status.counters.sent }
}

/// For [`Fleet::describe`].
pub fn describe(view: FunctionView) -> (Member, Map<String, Value>) {
    let object = |value| if let Ok(Value::Object(fields)) = value { fields } else { Map::new() };
    let mut fields = object(serde_json::to_value(&view.function.config));
    fields.remove("producerConfig");
    fields.extend(object(serde_json::to_value(view.function.producer.tuning)));
    (member(view), fields)
}

#[async_trait]
impl Fleet for LocalFleet {
    async fn members(&self) -> Result<Vec<Member>> {
        Ok(self.worker.views().into_iter().map(member).collect())
    }

    async fn describe(&self, name: &str) -> Result<Option<(Member, Map<String, Value>)>> {
        match self.worker.view(&name.parse::<FunctionName>()?) {
            Err(worker::Error::NoFunction(_)) => Ok(None),
            view => Ok(Some(describe(view?))),
        }
    }

    async fn outputs(&self, name: &str) -> Result<Vec<Output>> {
        let FunctionView { function, status } = self.view(name)?;
        let topics = function.config.output_topic().into_iter().chain(status.published_topics);
        Ok(topics.unique().map(|topic| self.output(&topic)).collect())
    }

    async fn sample(&self, name: &str, since_ms: Option<u64>, max_bytes: usize) -> Result<Sample> {
        let FunctionView { function, status } = self.view(name)?;
        let Some(topic) = function.config.output_topic().filter(TopicName::is_persistent) else {
            return Ok(Sample::default());
        };
        let (broker, parts, producer) = (self.broker.clone(), self.parts(&topic), function.producer_name());
        let read = move || {
            let since = |time_ms| sample::read(&broker, &parts, &producer, time_ms, max_bytes);
            // What it wrote with its present settings says the most about them.
            let sample = since(since_ms.or(status.settings_applied_ms).unwrap_or(0))?;
            if since_ms.is_none() && sample.partitions.iter().all(Vec::is_empty) { since(0) } else { Ok(sample) }
        };
        tokio::task::spawn_blocking(read).await.map_err(Error::failed)?.map_err(Error::failed)
    }

    async fn reading(&self, name: &str) -> Result<Reading> {
        let FunctionView { function, status } = self.view(name)?;
        let counters = status.counters;
        Ok(Reading {
            received: counters.received,
            completed: counters.completed,
            latency_micros: counters.latency_micros,
            errors: counters.user_errors + counters.system_errors,
            failed_sends: counters.send_errors,
            backlog: self.backlog(&function)?,
            failing: status.health == Health::Failing,
        })
    }

    async fn apply(&self, name: &str, settings: &Resolved) -> Result<Swap> {
        let swap = self.worker.set_producer_settings(&name.parse()?, settings.clone()).await?;
        Ok(Swap { pause_micros: swap.pause.as_micros() as u64, drained: swap.drained, opened: swap.applied })
    }
}
