//! Findings about the disk, interceptors and producers.

use std::collections::VecDeque;

use super::{Code, Finding};
use crate::control::cluster::figures::{amount, bytes, counted, seconds};
use crate::control::cluster::{Disk, Producer, Sample, Snapshot, Subscription};
use crate::events::InterceptorStatus;

const FULL_WITHIN_SECONDS: f64 = 3600.0;
const LEAST_FREE_BYTES: u64 = 256 << 20;
/// A backlog pins the disk once it takes this share of the room that the log could have, or this much.
const PINNED_SHARE: f64 = 0.25;
const PINNED_BYTES: u64 = 4 << 30;
const SLOW_SYNC_SECONDS: f64 = 0.1;
/// This many samples in a row must be slow.
const SLOW_SAMPLES: usize = 10;
/// Below this many entries a second, batching has little to save.
const BUSY_PRODUCER: f64 = 200.0;

pub(super) fn diagnose(snapshot: &Snapshot, samples: &VecDeque<Sample>) -> Vec<Finding> {
    let mut findings: Vec<_> =
        snapshot.producers.iter().filter_map(batches_of_one).chain(slow_syncs(samples)).collect();
    if let Some(disk) = &snapshot.disk {
        findings.extend(disk_filling(disk));
        findings.extend(snapshot.subscriptions.iter().filter_map(|subscription| disk_pinned(subscription, disk)));
    }
    findings
}

fn disk_filling(disk: &Disk) -> Option<Finding> {
    let free = bytes(disk.free);
    let evidence = match disk.seconds_to_full.filter(|left| *left < FULL_WITHIN_SECONDS) {
        _ if disk.full => format!("The disk is full, with {free} left, so sends are being refused."),
        Some(left) => format!("At the pace that the backlog grows, the {free} left will be gone in {}.", seconds(left)),
        None if disk.free < LEAST_FREE_BYTES => format!("The disk has only {free} left."),
        None => return None,
    };
    Some(Finding::new(Code::DiskFilling, evidence, "Get the largest backlog consumed, or free space on the disk."))
}

fn disk_pinned(subscription: &Subscription, disk: &Disk) -> Option<Finding> {
    let room = disk.used + disk.free;
    let is_large = subscription.backlog_bytes >= PINNED_BYTES.min((room as f64 * PINNED_SHARE) as u64).max(1);
    let evidence = || {
        let (pinned, backlog) = (bytes(subscription.backlog_bytes), subscription.backlog_in_words());
        format!("Its backlog of {backlog} keeps {pinned} on disk, with {} left.", bytes(disk.free))
    };
    let fix = "Let its consumers catch up. If nobody needs these messages, set a TTL or delete the subscription.";
    is_large.then(|| Finding::new(Code::DiskPinned, evidence(), fix).about(subscription))
}

fn slow_syncs(samples: &VecDeque<Sample>) -> Option<Finding> {
    let slow =
        samples.iter().rev().map_while(|it| Some((it.time, it.sync_seconds.filter(|it| *it > SLOW_SYNC_SECONDS)?)));
    let slow: Vec<_> = slow.collect();
    let (since, _) = slow.last().filter(|_| slow.len() >= SLOW_SAMPLES)?;
    let evidence = format!("The slowest syncs take {}, and every receipt waits for one.", seconds(slow[0].1));
    let fix = "Look for another process that is loading the disk, or move the data folder to a faster one.";
    Some(Finding { since: Some(*since), ..Finding::new(Code::SlowSyncs, evidence, fix) })
}

pub(super) fn interceptor_failing(interceptor: &InterceptorStatus) -> Option<Finding> {
    let (name, why) = (&interceptor.name, interceptor.last_failure.as_ref()?);
    let evidence =
        format!("Interceptor {name} has failed on {}, last with: {why}", counted(interceptor.failures, "call"));
    let fix = "Traffic goes on, but the interceptor has missed events. Mend it, or take it out of brokerInterceptors.";
    Some(Finding { interceptor: Some(name.clone()), ..Finding::new(Code::InterceptorFailing, evidence, fix) })
}

fn batches_of_one(producer: &Producer) -> Option<Finding> {
    if producer.batching != Some(true) || !producer.sends_singly() {
        return None;
    }
    let evidence = format!(
        "Batching is on, yet each of its {} batches a second holds one message.",
        amount(producer.entries.rate)
    );
    let fix = "Send asynchronously so that batches can fill, or turn batching off to save its overhead.";
    Some(Finding {
        topic: Some(producer.topic.clone()),
        producer: Some(producer.name.clone()),
        ..Finding::new(Code::BatchesOfOne, evidence, fix)
    })
}

impl Producer {
    /// Whether it is busy, and has been putting one message in each entry all along.
    pub fn sends_singly(&self) -> bool {
        let (messages, entries) = (self.messages.total as f64, self.entries.total as f64);
        self.entries.rate >= BUSY_PRODUCER && entries >= 5.0 * BUSY_PRODUCER && messages < entries * 1.05
    }
}
