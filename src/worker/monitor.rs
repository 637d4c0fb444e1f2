//! What running functions note about themselves, for their status.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::client::Message;
use crate::function::{Counters, Failure, FunctionName, FunctionStatus, Health, InstanceStatus, StuckCall};
use crate::wire::{TopicName, now_ms};

/// A call that has lasted this long is shown as stuck.
const STUCK_MS: u64 = 5000;
const MINUTE_MS: u64 = 60_000;
const SAMPLE_MS: u64 = 2000;
const KEPT_ERRORS: usize = 10;
const MAX_ERROR_BYTES: usize = 8192;
const MAX_METRICS: usize = 1000;
const MAX_PUBLISHED_TOPICS: usize = 100;

/// One function's notes. They outlive its runs.
#[derive(Default)]
pub struct Monitor {
    meters: Mutex<Vec<Arc<Meter>>>,
    pub outbox: Mutex<OutboxNotes>,
}

#[derive(Default)]
pub struct OutboxNotes {
    pub pending: u64,
    /// Why outputs cannot be sent.
    pub error: Option<String>,
    published: BTreeSet<TopicName>,
}

impl OutboxNotes {
    pub fn note_published(&mut self, topic: &TopicName) {
        if self.published.len() < MAX_PUBLISHED_TOPICS {
            self.published.insert(topic.clone());
        }
    }
}

impl Monitor {
    pub fn meter(&self, instance: u32) -> Arc<Meter> {
        let mut meters = self.meters.lock();
        let count = meters.len().max(instance as usize + 1);
        meters.resize_with(count, Arc::default);
        meters[instance as usize].clone()
    }

    pub fn published_topics(&self) -> Vec<TopicName> {
        self.outbox.lock().published.iter().cloned().collect()
    }

    /// Clears what was true only of the run that has ended.
    pub fn end_run(&self, error: Option<String>) {
        self.meters.lock().iter().for_each(|meter| meter.set_down(None));
        let mut outbox = self.outbox.lock();
        (outbox.pending, outbox.error) = (0, error);
    }

    pub fn status(
        &self,
        name: FunctionName,
        parallelism: u32,
        stopped: &[u32],
        applied_ms: Option<u64>,
    ) -> FunctionStatus {
        let (pending_outputs, outbox_error) = {
            let outbox = self.outbox.lock();
            (outbox.pending, outbox.error.clone())
        };
        let instances: Vec<_> = (0..parallelism)
            .map(|id| {
                let status = self.meter(id).status();
                let stopped = stopped.contains(&id);
                let error = status.error.clone().or(outbox_error.clone()).filter(|_| !stopped);
                InstanceStatus { id, stopped, error, ..status }
            })
            .collect();
        let any = |holds: fn(&InstanceStatus) -> bool| instances.iter().any(holds);
        let health = [
            (!any(|it| !it.stopped), Health::Stopped),
            (any(|it| it.stuck.is_some()), Health::Stuck),
            (any(|it| it.error.is_some()), Health::Failing),
            (any(|it| !it.running && !it.stopped), Health::Starting),
        ];
        // Instances that a smaller parallelism has removed still count, so that the sums never fall.
        let counters =
            self.meters.lock().iter().map(|it| it.0.lock().status.counters).fold(Counters::default(), Counters::plus);
        FunctionStatus {
            name,
            health: health.into_iter().find(|(holds, _)| *holds).map_or(Health::Running, |(_, health)| health),
            counters,
            instances,
            published_topics: self.published_topics(),
            pending_outputs,
            settings_applied_ms: applied_ms,
        }
    }
}

/// One instance's notes.
#[derive(Default)]
pub struct Meter(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    /// Its `stuck` is the call in progress, however young.
    status: InstanceStatus,
    /// The counters just before each of these times.
    samples: VecDeque<(u64, Counters)>,
}

impl Meter {
    pub fn count(&self, more: Counters) {
        let now = now_ms();
        let Notes { status, samples } = &mut *self.0.lock();
        if samples.back().is_none_or(|(time, _)| time + SAMPLE_MS <= now) {
            samples.retain(|(time, _)| time + MINUTE_MS > now);
            samples.push_back((now, status.counters));
        }
        status.counters = status.counters.plus(more);
    }

    pub fn set_up(&self) {
        self.0.lock().status.running = true;
    }

    pub fn set_down(&self, error: Option<&str>) {
        let status = &mut self.0.lock().status;
        (status.running, status.stuck, status.error) = (false, None, error.map(shortened));
        status.restarts += u64::from(error.is_some());
    }

    pub fn set_error(&self, error: Option<&str>) {
        self.0.lock().status.error = error.map(shortened);
    }

    pub fn begin_calls(&self, first: &Message) {
        let now = now_ms();
        let status = &mut self.0.lock().status;
        (status.stuck, status.last_call_ms) = (Some(call(first, now, "")), Some(now));
    }

    /// The runtime has found which call is slow, and perhaps where.
    pub fn locate_call(&self, message: &Message, stack: &str) {
        if let Some(stuck) = &mut self.0.lock().status.stuck {
            *stuck = call(message, stuck.since_ms, stack);
        }
    }

    pub fn end_calls(&self) {
        self.0.lock().status.stuck = None;
    }

    pub fn user_error(&self, text: &str) {
        self.count(Counters { user_errors: 1, ..Counters::default() });
        remember(&mut self.0.lock().status.latest_user_errors, text);
    }

    pub fn system_error(&self, text: &str) {
        self.count(Counters { system_errors: 1, ..Counters::default() });
        remember(&mut self.0.lock().status.latest_system_errors, text);
    }

    pub fn record_metric(&self, name: &str, value: f64) {
        let metrics = &mut self.0.lock().status.user_metrics;
        if metrics.len() < MAX_METRICS && !metrics.contains_key(name) {
            metrics.insert(name.to_owned(), Default::default());
        }
        // JSON has no other numbers.
        if let Some(metric) = metrics.get_mut(name).filter(|metric| (metric.sum + value).is_finite()) {
            metric.record(value);
        }
    }

    fn status(&self) -> InstanceStatus {
        let now = now_ms();
        let notes = self.0.lock();
        let mut status = notes.status.clone();
        let minute_ago = notes.samples.iter().find(|(time, _)| time + MINUTE_MS > now);
        status.last_minute = minute_ago.map_or_else(Counters::default, |(_, then)| status.counters.since(*then));
        status.stuck.take_if(|call| call.since_ms + STUCK_MS > now);
        status
    }
}

fn call(message: &Message, since_ms: u64, stack: &str) -> StuckCall {
    let (topic, key) = (message.topic().to_string(), message.key().map(String::from));
    StuckCall { topic, message_id: message.id(), key, since_ms, stack: shortened(stack) }
}

fn remember(errors: &mut Vec<Failure>, text: &str) {
    if errors.len() == KEPT_ERRORS {
        errors.remove(0);
    }
    errors.push(Failure { time_ms: now_ms(), text: shortened(text) });
}

/// Keeps both ends, since Java names the error first and Python last.
fn shortened(text: &str) -> String {
    if text.len() <= MAX_ERROR_BYTES {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(MAX_ERROR_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_ERROR_BYTES / 2);
    format!("{}\n…\n{}", &text[..head], &text[tail..])
}
