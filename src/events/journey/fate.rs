//! What became of a message on each subscription.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Standing;
use crate::events::{Event, Kind};
use crate::wire::MessageId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fate {
    pub subscription: String,
    pub outcome: Outcome,
    /// Who holds it, or who acked it.
    pub consumer: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Waiting,
    Unacked,
    Acked,
    /// Acked, once a copy was in a retry topic.
    Retried,
    DeadLettered,
    Expired,
    Skipped,
    Evicted,
    /// The subscription began, or was moved, past the message.
    PassedOver,
    /// Out of the backlog, but the recorder did not see how.
    NotRecorded,
    /// The subscription cannot be asked, and no end was recorded.
    Unknown,
}

impl fmt::Display for Fate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.outcome {
            Outcome::Waiting => "in the backlog, waiting to be delivered",
            Outcome::Unacked => "delivered and not acked",
            Outcome::Acked => "acked",
            Outcome::Retried => "sent to a retry topic",
            Outcome::DeadLettered => "dead-lettered",
            Outcome::Expired => "expired",
            Outcome::Skipped => "skipped by an operator",
            Outcome::Evicted => "evicted by the backlog quota",
            Outcome::PassedOver => "passed over: the cursor began or was moved beyond it",
            Outcome::NotRecorded => "out of the backlog; whether acked, expired or skipped is not recorded",
            Outcome::Unknown => "no end is recorded",
        })?;
        self.consumer.as_ref().map_or(Ok(()), |consumer| write!(out, " (consumer {consumer})"))
    }
}

/// `events` are one message's, in order. `seen_from_birth` says that none of its events can be missing.
pub(super) fn fates(
    events: &[Event],
    id: MessageId,
    standings: Vec<(String, Standing)>,
    seen_from_birth: bool,
) -> Vec<Fate> {
    let mut all: BTreeMap<String, Option<Standing>> =
        events.iter().filter_map(|event| Some((event.subscription.clone()?, None))).collect();
    all.extend(standings.into_iter().map(|(name, standing)| (name, Some(standing))));
    let fate = |(subscription, standing): (String, Option<Standing>)| {
        let last = events.iter().rfind(|event| event.subscription.as_ref() == Some(&subscription));
        let settling = last.filter(|event| !event.leaves_unacked(id.batch_index));
        let ending = settling.and_then(|event| Some((ending(event)?, event.consumer.clone())));
        let (outcome, consumer) = match (standing, ending) {
            (Some(Standing::Waiting), _) => (Outcome::Waiting, None),
            (Some(Standing::Delivered { consumer }), _) => (Outcome::Unacked, Some(consumer)),
            (_, Some(ending)) => ending,
            (None, None) => (Outcome::Unknown, None),
            (Some(Standing::Done), None) if seen_from_birth || last.is_some() => (Outcome::PassedOver, None),
            (Some(Standing::Done), None) => (Outcome::NotRecorded, None),
        };
        Fate { subscription, outcome, consumer }
    };
    all.into_iter().map(fate).collect()
}

fn ending(event: &Event) -> Option<Outcome> {
    match event.kind {
        Kind::MessageAcked => Some(Outcome::Acked),
        Kind::MessageExpired => Some(Outcome::Expired),
        Kind::MessageSkipped => Some(Outcome::Skipped),
        Kind::MessageEvicted => Some(Outcome::Evicted),
        _ => None,
    }
}

/// Of a batch's events, keeps those that concern one of its messages: not the acks of its neighbours, nor their
/// redeliveries once it is acked itself.
pub(super) fn keep_own_events(events: &mut Vec<Event>, batch_index: u32) {
    let mut settled: Vec<Option<String>> = Vec::new();
    events.retain(|event| match event.kind {
        Kind::MessageAcked if settled.contains(&event.subscription) || event.leaves_unacked(Some(batch_index)) => false,
        Kind::MessageAcked => {
            settled.push(event.subscription.clone());
            true
        }
        Kind::CursorMoved => {
            settled.retain(|subscription| *subscription != event.subscription);
            true
        }
        _ => !settled.contains(&event.subscription),
    });
}
