//! Which outputs a function made of a message.
//!
//! Pulsar's worker reports nothing, but writes the input's id into each output. Reading that costs a request an entry,
//! so it is done only for a trace, among what the function published just after the dispatch.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use itertools::Itertools;
use prost::Message;

use crate::control::traffic::filter::{Field, term};
use crate::control::traffic::{Event, Kind, Position, Trace};
use crate::events::{Filter, NoLog};
use crate::http::pulsar::{Pulsar, entries};
use crate::wire::entry::Unpacked;
use crate::wire::proto::{KeyValue, MessageIdData};
use crate::wire::{Entry, MessageId, TopicName};

/// How many of a function's entries are opened for one dispatch, and in one pass over a trace.
const ENTRIES_EACH: usize = 64;
const ENTRIES: usize = 512;
/// The feed forgets what it has linked once that is this much.
const REMEMBERED: usize = 100_000;

impl Pulsar {
    /// Records the links that lead on from `trace`. Returns whether there were any.
    pub(super) async fn link_outputs(&self, trace: &Trace) -> bool {
        let dispatches = trace.steps.iter().map(|step| &step.event).filter(|it| it.kind == Kind::MessageDispatched);
        let (mut room, mut found) = (ENTRIES, false);
        for (dispatch, function) in dispatches.filter_map(|it| Some((it, it.function.as_deref()?))).collect_vec() {
            for run in self.published_after(dispatch, function) {
                let (Some(output), Some(first)) = (&run.topic, run.message_id) else { continue };
                let ids = run.entry_ids().map(|entry| MessageId::new(first.ledger, entry));
                let ids = ids.filter(|id| !self.feed.linked.lock().contains(id)).take(room).collect_vec();
                if ids.is_empty() || self.require_loaded(output).await.is_err() {
                    continue;
                }
                room -= ids.len();
                let read: Vec<_> = entries::read_many(&self.monitor.admin, output, ids).collect().await;
                let mut linked = self.feed.linked.lock();
                if linked.len() > REMEMBERED {
                    linked.clear();
                }
                linked.extend(read.iter().map(|(id, _)| *id));
                let sources = read.iter().filter_map(|(id, bytes)| sources(*id, bytes.as_ref().ok()?)).flatten();
                for (input, pairs) in sources.into_group_map() {
                    let is_traced = |(from, _): &(MessageId, MessageId)| {
                        trace.messages.iter().any(|it| it.message_id.whole_entry() == from.whole_entry())
                    };
                    found |= pairs.iter().any(is_traced);
                    let latency = Duration::try_from(run.time.duration_since(dispatch.time)).unwrap_or_default();
                    self.feed.recorder.function_processed(function, input.as_str(), output.as_str(), latency, pairs);
                }
            }
        }
        found
    }

    fn published_after(&self, dispatch: &Event, function: &str) -> Vec<Event> {
        let (kind, function) = (Kind::MessageProduced, term(Field::Function, function));
        let filter = Filter::parse(&format!("kind == {kind} and {function} and time >= \"{}\"", dispatch.time));
        let Ok(filter) = filter else { return Vec::new() };
        let mut entries = 0;
        let runs = self.feed.recorder.read(&filter, &Position::Oldest, ENTRIES_EACH, &NoLog).events.into_iter();
        let is_near = |run: &Event| {
            entries += run.entries;
            entries - run.entries < ENTRIES_EACH as u64
        };
        runs.filter(|run| run.kind == kind).take_while(is_near).collect()
    }
}

/// For each message of an entry, its input's topic, and the pair of its input's id and its own.
fn sources(id: MessageId, bytes: &[u8]) -> Option<Vec<(TopicName, (MessageId, MessageId))>> {
    let (metadata, messages) = Entry::parse(bytes).and_then(|entry| entry.messages()).ok()?;
    let source = |(message, index): (Unpacked, u32)| {
        let properties: HashMap<_, _> = KeyValue::collect(message.metadata.properties);
        let input =
            MessageIdData::decode(&*BASE64_STANDARD.decode(properties.get("__pfn_input_msg_id__")?).ok()?).ok()?;
        let output = MessageId { batch_index: metadata.num_messages_in_batch.map(|_| index), ..id };
        Some((properties.get("__pfn_input_topic__")?.parse().ok()?, (MessageId::from(&input), output)))
    };
    Some(messages.into_iter().zip(0..).filter_map(source).collect())
}
