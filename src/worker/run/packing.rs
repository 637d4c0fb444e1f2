//! Turns what a batch of calls did into messages.

use super::parcel::Input;
use super::selection::Selection;
use crate::client::{Message, Outgoing};
use crate::function::Guarantee;
use crate::worker::outputs::{Destination, NO_INPUT, Origin, Outputs};
use crate::worker::runtime::{Effects, Launch, Publish};

/// A guess at what an output takes besides its payload.
const OVERHEAD_BYTES: usize = 200;
/// Room for the properties that are forwarded or added, and for what compression adds to random bytes.
const METADATA_BYTES: usize = 32 << 10;

/// Fails a call whose output the broker would refuse. Once committed, that output would hold up all later ones.
pub fn refuse_oversized(launch: &Launch, chunking: bool, effects: &mut Effects) {
    if chunking || launch.config().guarantee() != Guarantee::EffectivelyOnce {
        return;
    }
    let limit = launch.environment.max_message_bytes;
    let limit = limit - METADATA_BYTES.min(limit / 4);
    let results = (0..).zip(&effects.results).filter_map(|(call, result)| Some((call, result.as_ref()?.len())));
    let publishes = effects.publishes.iter().map(|Publish { call, payload, key, properties, .. }| {
        let properties: usize = properties.iter().map(|(name, value)| name.len() + value.len()).sum();
        (*call, payload.as_ref().map_or(0, Vec::len) + key.as_ref().map_or(0, String::len) + properties)
    });
    if let Some((call, size)) = results.chain(publishes).filter(|(_, size)| *size > limit).min() {
        effects
            .fail(call, format!("an output of {size} bytes is over the limit of {limit}; enable chunking to send it"));
    }
}

/// The outputs of the inputs that are `done`, in the order in which they were made.
pub fn pack(
    launch: &Launch,
    output: Option<&Destination>,
    done: &[Input],
    selection: &Selection,
    effects: &Effects,
) -> Outputs {
    let config = launch.config();
    let forwards = config.forward_source_message_property != Some(false);
    let (mut outputs, mut origin) = (Outputs::default(), Origin::default());
    outputs.reserve(effects.results.iter().flatten().map(|result| result.len() + OVERHEAD_BYTES).sum());
    let output = output.map(|output| outputs.destination(output));
    let mut publishes = effects.publishes.iter().peekable();
    for ((call, result), &index) in (0..).zip(&effects.results).zip(&selection.calls) {
        let message = &done[index as usize].message;
        while let Some(publish) = publishes.next_if(|publish| publish.call <= call) {
            push_publish(&mut outputs, index, publish, publish.is_result.then_some((&mut origin, message)));
        }
        if let (Some(result), Some(output)) = (result, output) {
            let properties = origin.properties(message, message.properties().take_while(|_| forwards));
            outputs.push(index, output, keyed(result, message), properties);
        }
    }
    // These came from the function's own threads, between calls.
    publishes.for_each(|publish| push_publish(&mut outputs, NO_INPUT, publish, None));

    for (index, input) in selection.dead_letters.iter().filter_map(|&index| Some((index, done.get(index as usize)?))) {
        push_dead_letter(&mut outputs, launch, index, input);
    }
    if let Some(topic) = config.log_topic.as_ref().filter(|_| !effects.logs.is_empty()).and(config.log_topic()) {
        let destination = outputs.destination(&Destination { topic, schema: None });
        let (instance, name) = (launch.instance.to_string(), launch.definition.function.name.to_string());
        for (level, line) in &effects.logs {
            let properties = [("loglevel", level.as_str()), ("instance", &instance), ("fqn", &name)];
            outputs.push(NO_INPUT, destination, Outgoing::new(line.as_bytes()), properties);
        }
    }
    outputs
}

#[inline]
fn keyed<'a>(payload: &'a [u8], input: &'a Message) -> Outgoing<'a> {
    let key = input.key();
    Outgoing { key, key_is_base64: key.is_some() && input.key_is_base64(), ..Outgoing::new(payload) }
}

fn push_publish(outputs: &mut Outputs, input: u32, publish: &Publish, origin: Option<(&mut Origin, &Message)>) {
    let message = Outgoing {
        null_value: publish.payload.is_none(),
        key: publish.key.as_deref(),
        ordering_key: publish.ordering_key.as_deref(),
        event_time: publish.event_time,
        deliver_at: publish.deliver_at,
        ..Outgoing::new(publish.payload.as_deref().unwrap_or_default())
    };
    let destination = outputs.destination(&publish.destination);
    let properties = publish.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    match origin {
        Some((origin, source)) => outputs.push(input, destination, message, origin.properties(source, properties)),
        None => outputs.push(input, destination, message, properties),
    }
}

/// The input as it came, with Pulsar's two properties for dead letters, and the error.
fn push_dead_letter(outputs: &mut Outputs, launch: &Launch, index: u32, Input { message, dead, .. }: &Input) {
    let Some(topic) = launch.config().dead_letter_topic(Some(message.topic_name())) else { return };
    let destination = outputs.destination(&Destination { topic, schema: None });
    let id = message.id().to_string();
    let added =
        [("REAL_TOPIC", message.topic()), ("ORIGIN_MESSAGE_ID", &id), ("FAILURE", dead.as_deref().unwrap_or_default())];
    let kept = message.properties().filter(|(name, _)| added.iter().all(|(own, _)| own != name));
    let letter = Outgoing {
        null_value: message.is_null(),
        ordering_key: message.ordering_key(),
        event_time: message.event_time(),
        ..keyed(message.payload(), message)
    };
    outputs.push(index, destination, letter, kept.chain(added));
}
