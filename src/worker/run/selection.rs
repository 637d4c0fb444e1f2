//! Which inputs of a batch are called, and which are only acked.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::parcel::{Input, runs};
use crate::client::{Consumer, Message};
use crate::function::FunctionConfig;
use crate::wire::{MessageId, now_ms};
use crate::worker::state::{Advance, Draft, State};
use crate::worker::{Error, Result};

/// The place of an input in its partition. For a chunked message this is where it ends.
fn place(input: &Input) -> MessageId {
    input.message.ack_id().message_id()
}

/// The stretch that `topic` has among `advances`, which starts as `first` gives it.
fn advance_of<'a>(
    advances: &'a mut Vec<Advance>,
    topic: &Arc<str>,
    first: impl FnOnce() -> MessageId,
) -> &'a mut Advance {
    let at = advances.iter().rposition(|advance| advance.topic == *topic).unwrap_or_else(|| {
        let from = first();
        advances.push(Advance { topic: topic.clone(), from, to: from });
        advances.len() - 1
    });
    &mut advances[at]
}

/// Forgets the position in any topic whose cursor an operator has moved back, so that its messages count anew.
pub async fn notice_seeks(inputs: &[Input], state: &State, consumer: &Consumer) -> Result<()> {
    let mut checked = HashSet::new();
    for (topic, run) in runs(inputs) {
        let acked = state.position(topic).acked;
        if run.iter().any(|input| place(input).whole_entry() <= acked)
            && checked.insert(topic)
            && consumer.mark_delete_position(topic).await?.is_some_and(|mark| mark < acked)
        {
            state.rewind(topic);
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct Selection {
    /// The indexes of the inputs to call.
    pub calls: Vec<u32>,
    pub dead_letters: Vec<u32>,
    /// Each topic's position before the batch, for effectively-once.
    starts: Vec<Advance>,
}

impl Selection {
    /// With `positions`, inputs that are already committed are left out.
    pub fn new(
        inputs: &[Input],
        config: &FunctionConfig,
        positions: Option<&State>,
        draft: &mut Draft,
    ) -> Result<Self> {
        let mut selection = Self { calls: Vec::with_capacity(inputs.len()), ..Self::default() };
        let mut indexes = 0..;
        for (topic, run) in runs(inputs) {
            let mut reached =
                positions.map(|state| advance_of(&mut selection.starts, topic, || state.position(topic).done));
            for (input, index) in run.iter().zip(&mut indexes) {
                if let Some(reached) = &mut reached {
                    if place(input) <= reached.to {
                        continue;
                    }
                    reached.to = place(input);
                }
                if input.dead.is_some() {
                    selection.dead_letters.push(index);
                } else if !is_repeat(&input.message, selection.calls.len() as u32, config, draft)? {
                    selection.calls.push(index);
                }
            }
        }
        Ok(selection)
    }

    /// How many inputs are dealt with once `returned` calls have returned.
    pub fn done(&self, returned: usize, inputs: usize) -> usize {
        self.calls.get(returned).map_or(inputs, |&next| next as usize)
    }

    /// How far the inputs that are `done` move each position.
    pub fn advances(&self, done: &[Input]) -> Vec<Advance> {
        let mut advances: Vec<_> =
            self.starts.iter().map(|it| Advance { topic: it.topic.clone(), from: it.from, to: it.from }).collect();
        if advances.is_empty() {
            return advances;
        }
        for (topic, run) in runs(done) {
            let advance = advance_of(&mut advances, topic, || MessageId::EARLIEST);
            advance.to = run.iter().map(place).fold(advance.to, MessageId::max);
        }
        advances.retain(|advance| advance.to > advance.from);
        advances
    }
}

/// Whether another message has had this one's value of the deduplication property. If not, `call` remembers it.
fn is_repeat(message: &Message, call: u32, config: &FunctionConfig, draft: &mut Draft) -> Result<bool> {
    let Some(value) = config.deduplication_property.as_deref().and_then(|name| message.property(name)) else {
        return Ok(false);
    };
    // A redelivery is not a repeat: its outputs may never have been sent.
    let identity = format!("{} {}", message.id(), message.topic());
    if let Some(mark) = draft.seen(value).map_err(Error::failed)?
        && mark.get(8..) != Some(identity.as_bytes())
        && !is_expired(&mark, config.deduplication_window(), message.publish_time())
    {
        return Ok(true);
    }
    let mark = [&now_ms().to_be_bytes(), identity.as_bytes()].concat();
    draft.mark_seen(call, value, &mark).map_err(Error::failed)?;
    Ok(false)
}

/// Judged by the publish time of the message at hand, so that a backlog does not outlast the window.
pub fn is_expired(mark: &[u8], window: Duration, publish_time: u64) -> bool {
    let marked = mark.first_chunk().map_or(0, |time| u64::from_be_bytes(*time));
    u128::from(publish_time.saturating_sub(marked)) > window.as_millis()
}
