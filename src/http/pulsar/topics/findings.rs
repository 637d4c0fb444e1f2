//! What goes wrong on Pulsar alone.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::monitor::State;
use super::stats::{InternalStats, time};
use super::watched::Detail;
use crate::control::cluster::figures::{age, counted};
use crate::control::cluster::{Code, Consumer, Finding, Subscription, SubscriptionType};
use crate::control::functions::{FunctionView, Guarantee};
use crate::wire::TopicName;

const SILENCE: SignedDuration = SignedDuration::from_secs(10);
const LONG_SILENCE: SignedDuration = SignedDuration::from_secs(30);

pub fn add(findings: &mut Vec<Finding>, state: &State, functions: &[FunctionView]) {
    let Some(snapshot) = state.tracker.latest() else { return };
    for subscription in snapshot.subscriptions.iter().filter(|it| it.durable && it.stalled_since.is_some()) {
        let is_about = |it: &Finding| {
            (it.topic.as_ref(), it.subscription.as_ref()) == (Some(&subscription.topic), Some(&subscription.name))
        };
        let detail = state.loaded.get(&subscription.topic).and_then(|it| it.detail.as_ref());
        let stalled = detail.and_then(|detail| dispatch_stalled(subscription, detail, snapshot.time));
        let found =
            stalled.or_else(|| nobody_acks(subscription, snapshot.time).filter(|_| !findings.iter().any(is_about)));
        findings.extend(found.map(|finding| finding.about(subscription)));
    }
    findings.extend(functions.iter().filter_map(|function| outputs_lost(function, state)));
}

fn dispatch_stalled(subscription: &Subscription, detail: &Detail, now: Timestamp) -> Option<Finding> {
    let stats = detail.stats.subscriptions.get(&subscription.name)?;
    let is_ready = |it: &&Consumer| it.permits > 0 && !it.at_unacked_limit && !it.standing_by;
    let ready = subscription.consumers.iter().find(is_ready)?;
    // Entries wait by design for a delay, or for the consumer that their key belongs to.
    let waits_for_key = subscription.kind == Some(SubscriptionType::KeyShared)
        && (subscription.waiting_for_key > 0 || !subscription.consumers.iter().all(|it| is_ready(&it)));
    if subscription.delayed > 0 || waits_for_key {
        return None;
    }
    let unread = |internal: &InternalStats| {
        let cursor = internal.cursor(&subscription.name)?;
        let acks = internal.ack_map(cursor);
        Some((cursor.read_position, acks.entries.checked_sub(acks.read).filter(|it| *it > 0)?))
    };
    // One look could fall between a publish and its dispatch.
    let ((position, entries), (earlier, _)) = (unread(detail.internal.as_ref()?)?, unread(detail.earlier.as_ref()?)?);
    let since = time(stats.last_consumed_timestamp).max(subscription.stalled_since)?.max(ready.client.since);
    if position != earlier || now.duration_since(since) < SILENCE {
        return None;
    }
    let evidence = format!(
        "Consumer {} has {}, yet for {} the broker has sent nothing of the {} from {position} on.",
        ready.name,
        counted(ready.permits.unsigned_abs(), "permit"),
        age(since, now),
        counted(entries, "unread entry"),
    );
    let fix = match detail.stats.ongoing_txn_count {
        1.. => "A transaction is open on the topic, and nothing after it is dispatched until it ends.",
        _ => {
            "Look for a dispatch rate limit. If there is none, unload the topic: clients reconnect, and nothing is lost."
        }
    };
    Some(Finding { since: Some(since), ..Finding::new(Code::DispatchStalled, evidence, fix) })
}

/// The usual finding names the one that holds the oldest entry, which Pulsar does not tell among several.
fn nobody_acks(subscription: &Subscription, now: Timestamp) -> Option<Finding> {
    let holders = subscription.consumers.iter().filter(|it| it.unacked > 0).collect_vec();
    let last_ack = holders.iter().map(|it| it.last_ack.unwrap_or(it.client.since)).max();
    let since = last_ack.max(subscription.stalled_since).filter(|since| now.duration_since(*since) >= LONG_SILENCE)?;
    let evidence = format!(
        "{} hold {}, and none has acked for {}.",
        counted(holders.len() as u64, "consumer"),
        counted(subscription.unacked(), "message"),
        age(since, now)
    );
    let fix = "Check that the application receives and acks. Restarting it redelivers what it holds.";
    (holders.len() > 1).then(|| Finding { since: Some(since), ..Finding::new(Code::NotAcking, evidence, fix) })
}

/// Pulsar numbers an output by its input's entry alone, so the broker takes the rest of a batch's for duplicates.
fn outputs_lost(FunctionView { function, .. }: &FunctionView, state: &State) -> Option<Finding> {
    let config = &function.config;
    let output = config.output_topic().filter(|_| config.guarantee() == Guarantee::EffectivelyOnce)?;
    let details = || state.loaded.iter().filter_map(|(topic, watched)| Some((topic, &watched.detail.as_ref()?.stats)));
    let is_output = |topic: &TopicName| *topic == output || topic.base() == output;
    details().find(|(topic, it)| it.deduplication_status.as_deref() == Some("Enabled") && is_output(topic))?;

    let (name, subscription) = (function.name.to_string(), config.subscription());
    let (input, batch) = details().find_map(|(topic, stats)| {
        let consumers = stats.subscriptions.get(&subscription)?.consumers.iter().filter(|it| it.serves_function(&name));
        Some((topic, consumers.map(|it| it.avg_messages_per_entry).max().filter(|batch| *batch > 1)?))
    })?;
    let evidence = format!(
        "It is effectively-once, {} comes in batches of about {batch}, and {} deduplicates: Pulsar keeps only the \
         first output of each batch.",
        input.short(),
        output.short()
    );
    let fix = "Turn batching off in the input's producers, or deduplication off on the output; then replay the input.";
    Some(Finding {
        topic: Some(input.clone()),
        subscription: Some(subscription),
        function: Some(function.name.clone()),
        ..Finding::new(Code::OutputsLost, evidence, fix)
    })
}
