//! Checking and repairing a stopped broker's log, in terms of topics and message ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::error::Result;
use super::saved::{Key, to_json};
use super::topic::Facts;
use crate::storage::{Disk, Saved, Survey};
use crate::wire::{MessageId, TopicName};

/// Runs of a topic are stamped with a time and those of a compacted view with an id, which is never this large.
const EARLIEST_TIME_MS: u64 = 1_000_000_000_000;

/// What is wrong with a log. All is well if every list is empty.
#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub damage: Vec<Damage>,
    pub lost: Vec<Loss>,
    /// Messages whose topic's name is lost. A repair makes these topics for them.
    pub recovered_topics: Vec<TopicName>,
}

#[derive(Debug, Serialize)]
pub struct Damage {
    pub file: String,
    pub problem: String,
}

#[derive(Debug, Serialize)]
pub struct Loss {
    pub topic: TopicName,
    /// Of the topic's compacted view, where `first` and `last` are places in that view.
    pub compacted: bool,
    pub first: MessageId,
    pub last: MessageId,
    pub messages: u64,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.damage.is_empty() && self.lost.is_empty() && self.recovered_topics.is_empty()
    }
}

/// A log that has been read from end to end.
pub struct Inspection {
    pub findings: Findings,
    survey: Survey,
}

impl Inspection {
    pub fn of(disk: Arc<dyn Disk>) -> Result<Self> {
        let mut survey = Survey::of(disk)?;
        let mut findings = Findings::default();
        let facts = survey.saved.iter().filter(|(key, _)| matches!(serde_json::from_slice(key), Ok(Key::Topic(_))));
        let facts = facts.filter_map(|(_, saved)| serde_json::from_slice::<Facts>(saved.value.as_ref()?).ok());
        let mut topics = BTreeMap::new();
        for facts in facts {
            topics.extend(facts.compacted.map(|view| (view.stream, (facts.name.clone(), true))));
            topics.insert(facts.ledger, (facts.name, false));
        }

        let nameless = survey.streams().filter(|(stream, stamp)| {
            let known = topics.contains_key(stream) || survey.saved.contains_key(&*Key::Topic(*stream).encode());
            !known && *stamp >= EARLIEST_TIME_MS && !survey.damage.is_empty()
        });
        for (ledger, created_ms) in nameless.collect::<Vec<_>>() {
            let name = TopicName::parse(&format!("recovered-{ledger}"))?;
            let facts = Facts::new(name.clone(), ledger, created_ms);
            let saved = Saved { value: Some(to_json(&facts).into()), ..Saved::default() };
            survey.saved.insert(Key::Topic(ledger).encode().into(), saved);
            topics.insert(ledger, (name.clone(), false));
            findings.recovered_topics.push(name);
        }

        let lost = survey.lost.iter().filter_map(|(stream, extent)| {
            let (topic, compacted) = topics.get(stream)?.clone();
            let id = |entry| MessageId::new(*stream as i64, entry as i64);
            let (first, last) = (id(extent.start.entries), id(extent.end.entries - 1));
            Some(Loss { topic, compacted, first, last, messages: extent.size().messages })
        });
        findings.lost = lost.collect();
        findings.damage = survey.damage.iter().cloned().map(|(file, problem)| Damage { file, problem }).collect();
        Ok(Self { findings, survey })
    }

    /// Gives up what is lost, which subscriptions then count as skipped. The damaged files are copied to `keep`.
    pub fn repair(self, keep: &dyn Disk) -> Result<Findings> {
        self.survey.repair(keep)?;
        Ok(self.findings)
    }
}
