//! Follows messages from topic to topic, one hop at a time.

use std::collections::HashSet;

use itertools::Itertools;
use jiff::Timestamp;

use super::dead_letters::Original;
use super::fate::{fates, keep_own_events};
use super::{Evidence, Message, NotFound, Outcome, Step, Target, Trace, search};
use crate::events::ring::Snapshot;
use crate::events::{Event, Kind, Recorder};
use crate::wire::entry::Unpacked;
use crate::wire::{Entry, MessageId, TopicName};

const MAX_BY_KEY: usize = 20;
const MAX_MESSAGES: usize = 500;
const MAX_HOPS: usize = 16;
/// A redelivery loop can go on for ever. The first and the last steps tell its story.
const MAX_STEPS_EACH: usize = 200;

pub fn trace(
    recorder: &Recorder,
    evidence: &dyn Evidence,
    topic: &TopicName,
    target: &Target,
) -> Result<Trace, NotFound> {
    let mut tracer = Tracer { snapshot: recorder.snapshot(0), evidence, trace: Trace::default(), unrecorded: false };
    let starts = tracer.starts(topic, target)?;
    let mut level: Vec<Lead> = starts.into_iter().zip(0..).map(|(place, journey)| Lead { place, journey }).collect();
    let mut seen = HashSet::new();
    for hop in 0.. {
        level.retain(|lead| seen.insert(lead.place.clone()));
        let room = if hop < MAX_HOPS { MAX_MESSAGES - tracer.trace.messages.len() } else { 0 };
        if level.len() > room {
            tracer.trace.notes.push(format!(
                "The trace stops at {MAX_MESSAGES} messages or {MAX_HOPS} hops; trace one of its last to go on."
            ));
            level.truncate(room);
        }
        if level.is_empty() {
            break;
        }
        let places: Vec<_> = level.iter().map(|lead| lead.place.clone()).collect();
        let recorded = search::recorded(&tracer.snapshot, &places);
        level = level.into_iter().zip(recorded).flat_map(|(lead, events)| tracer.follow(lead, hop, events)).collect();
    }
    if tracer.unrecorded {
        let reach =
            recorder.status().complete_since.map_or("is off".to_owned(), |since| format!("reaches back to {since:.3}"));
        tracer.trace.notes.push(format!(
            "The recorder {reach}. Earlier deliveries, acks and function outputs may have happened, but are not recorded."
        ));
    }
    Ok(tracer.finish())
}

struct Lead {
    place: (TopicName, MessageId),
    journey: usize,
}

struct Tracer<'a> {
    snapshot: Snapshot,
    evidence: &'a dyn Evidence,
    trace: Trace,
    unrecorded: bool,
}

/// What the log says of one message.
struct Stored {
    size: u64,
    messages: u32,
    producer: String,
    is_batch: bool,
    /// Unless the whole of a batch is meant.
    message: Option<Unpacked>,
}

impl Stored {
    fn key(&self) -> Option<String> {
        self.message.as_ref()?.metadata.partition_key.clone()
    }
}

impl Tracer<'_> {
    fn starts(&mut self, topic: &TopicName, target: &Target) -> Result<Vec<(TopicName, MessageId)>, NotFound> {
        let extents = self.evidence.extents(topic);
        let no_topic = || NotFound(format!("there is no stored topic {topic}; `parkes topics` lists them"));
        match *target {
            Target::Key(_) if extents.is_empty() => Err(no_topic()),
            Target::Key(ref key) => {
                let (found, note) = search::by_key(self.evidence, &extents, key, MAX_BY_KEY);
                if found.is_empty() {
                    let note = note.unwrap_or_else(|| "Every stored entry was searched.".to_owned());
                    return Err(NotFound(format!("found no message with the key {key:?} in {topic}. {note}")));
                }
                self.trace.notes.extend(note);
                Ok(found)
            }
            Target::Id(id) => {
                let stored = extents.iter().find(|extent| extent.ledger == id.ledger);
                let home = match stored {
                    Some(extent) => (0..extent.entries.end).contains(&id.entry).then(|| extent.topic.clone()),
                    None => search::recorded_topic(&self.snapshot, topic, id.ledger),
                };
                let Some(home) = home else {
                    let held = extents.iter().filter(|extent| !extent.entries.is_empty()).take(8);
                    let held =
                        held.map(|it| format!("{}:{}..{}", it.ledger, it.entries.start, it.entries.end - 1)).join(", ");
                    let held = if held.is_empty() { "nothing" } else { &held };
                    let unknown = NotFound(format!("{topic} has no message {id}; it stores {held}"));
                    return Err(if extents.is_empty() { no_topic() } else { unknown });
                };
                match (self.stored(&home, id), id.batch_index) {
                    // Java and Go print the partition in that place.
                    (Some(Stored { is_batch: false, .. }), Some(index))
                        if index == home.partition_index().unwrap_or(0) =>
                    {
                        Ok(vec![(home, id.whole_entry())])
                    }
                    (Some(Stored { messages, .. }), Some(index)) if index >= messages => {
                        Err(NotFound(format!("entry {} ends at index {}", id.whole_entry(), messages - 1)))
                    }
                    _ => Ok(vec![(home, id)]),
                }
            }
        }
    }

    fn stored(&self, topic: &TopicName, id: MessageId) -> Option<Stored> {
        let mut stored = None;
        self.evidence.read(topic, id.ledger, id.entry..id.entry.saturating_add(1), &mut |_, bytes| {
            let Ok((entry, summary)) = Entry::parse(bytes).and_then(|entry| Ok((entry, entry.summary()?))) else {
                return;
            };
            let index = id.batch_index.or((summary.messages() == 1).then_some(0));
            let message = index.and_then(|index| entry.messages().ok()?.1.into_iter().nth(index as usize));
            let producer = String::from_utf8_lossy(summary.producer_name).into_owned();
            let (size, messages) = (bytes.len() as u64, summary.messages());
            stored = Some(Stored { size, messages, producer, is_batch: summary.batch_size.is_some(), message });
        });
        stored
    }

    /// Adds one message and its steps, and returns the messages that were made of it.
    fn follow(&mut self, Lead { place: (topic, id), journey }: Lead, hop: usize, mut events: Vec<Event>) -> Vec<Lead> {
        let stored = self.stored(&topic, id);
        let seen_from_birth = events.iter().any(|event| event.kind == Kind::MessageProduced);
        self.unrecorded |= !seen_from_birth;
        if let Some(index) = id.batch_index {
            keep_own_events(&mut events, index);
        }
        let mut subscriptions = fates(&events, id, self.evidence.standings(&topic, id), seen_from_birth);

        events.retain(|event| event.links.is_none() || event.outputs_of(id).next().is_some());
        let mut next: Vec<_> = events.iter().flat_map(|event| event.outputs_of(id)).collect();
        let original = Original::new(&topic, id, stored.as_ref().and_then(|it| it.message.as_ref()));
        for fate in
            subscriptions.iter_mut().filter(|fate| matches!(fate.outcome, Outcome::Acked | Outcome::NotRecorded))
        {
            if let Some(copy) = original.copy(&self.snapshot, self.evidence, &fate.subscription, &events) {
                fate.outcome = copy.outcome;
                next.push((copy.topic, copy.id));
            }
        }

        if events.len() > MAX_STEPS_EACH {
            let left_out = events.drain(MAX_STEPS_EACH / 2..events.len() - MAX_STEPS_EACH / 2).count();
            self.trace.notes.push(format!("{left_out} steps in the middle of the journey of {id} are left out."));
        }
        let from_log = stored.as_ref().filter(|_| !seen_from_birth).and_then(|stored| {
            let event = Event::new(Kind::MessageProduced, self.evidence.stored_us(&topic, id)?);
            let (producer, detail) = (Some(stored.producer.clone()), Some("known from the log".to_owned()));
            Some(Event { topic: Some(topic.clone()), size: Some(stored.size), producer, detail, ..event })
        });
        let message = self.trace.messages.len();
        for (event, recorded) in
            from_log.map(|event| (event, false)).into_iter().chain(events.into_iter().map(|it| (it, true)))
        {
            self.trace.steps.push(Step {
                event: for_one(event, id, stored.as_ref()),
                message,
                elapsed_us: 0,
                recorded,
            });
        }
        if stored.is_none() && hop == 0 {
            self.trace.notes.push(format!("The log does not hold the bytes of {id}."));
        }
        let key = stored.as_ref().and_then(Stored::key);
        self.trace.messages.push(Message { topic, message_id: id, key, journey, hop, subscriptions });
        next.into_iter().map(|place| Lead { place, journey }).collect()
    }

    fn finish(mut self) -> Trace {
        self.date_function_steps();
        let Trace { steps, messages, .. } = &mut self.trace;
        steps.sort_by_key(|step| step.event.time);
        let mut previous: Vec<Option<Timestamp>> = vec![None; messages.len()];
        for step in steps {
            let before = previous[messages[step.message].journey].replace(step.event.time);
            step.elapsed_us =
                before.map_or(0, |before| step.event.time.as_microsecond().abs_diff(before.as_microsecond()));
            step.event.links = None;
        }
        self.trace
    }

    /// A worker reports a batch once its outputs have receipts, so the step belongs just before they were stored.
    fn date_function_steps(&mut self) {
        let Trace { steps, messages, .. } = &mut self.trace;
        let produced = steps.iter().filter(|step| step.event.kind == Kind::MessageProduced);
        let births: Vec<(&Message, Timestamp)> =
            produced.map(|step| (&messages[step.message], step.event.time)).collect();
        for Step { event, message, .. } in steps.iter_mut().filter(|step| step.event.links.is_some()) {
            let outputs: HashSet<_> = event.outputs_of(messages[*message].message_id).collect();
            let is_output = |made: &Message| outputs.contains(&(made.topic.clone(), made.message_id));
            event.time =
                births.iter().filter(|(made, _)| is_output(made)).fold(event.time, |time, &(_, born)| time.min(born));
        }
    }
}

fn for_one(event: Event, id: MessageId, stored: Option<&Stored>) -> Event {
    let size = event.size.and_then(|size| stored.map(|stored| stored.size).or((event.entries == 1).then_some(size)));
    let count = match (id.batch_index, stored) {
        (None, _) if event.entries == 1 => event.count,
        (None, Some(stored)) => stored.messages.into(),
        _ => 1,
    };
    let key = stored.and_then(Stored::key);
    Event { message_id: Some(id), entries: 1, count, size, largest: size, key, ..event }
}
