//! Pulsar's function status and stats.

use serde::Deserialize;

use crate::control::Error;
use crate::control::functions::{Counters, Failure, FunctionName, FunctionStatus, Health, InstanceStatus};

/// A function that has failed this often, and on its last call too, is not just passing over bad input.
const FAILURES: u64 = 3;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    instances: Vec<Numbered>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Numbered {
    instance_id: u32,
    status: Instance,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    running: bool,
    worker_id: Option<String>,
    error: Option<String>,
    num_restarts: u64,
    num_received: u64,
    num_successfully_processed: u64,
    num_user_exceptions: u64,
    num_system_exceptions: u64,
    latest_user_exceptions: Option<Vec<Exception>>,
    latest_system_exceptions: Option<Vec<Exception>>,
    average_latency: f64,
    last_invocation_time: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exception {
    exception_string: Option<String>,
    timestamp_ms: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stats {
    instances: Vec<Metered>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metered {
    instance_id: u32,
    metrics: Metrics,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metrics {
    #[serde(rename = "1min")]
    last_minute: Totals,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Totals {
    received_total: u64,
    processed_successfully_total: u64,
    user_exceptions_total: u64,
    system_exceptions_total: u64,
    avg_process_latency: Option<f64>,
}

impl From<&Totals> for Counters {
    fn from(totals: &Totals) -> Self {
        Self {
            received: totals.received_total,
            processed: totals.processed_successfully_total,
            user_errors: totals.user_exceptions_total,
            system_errors: totals.system_exceptions_total,
            process_micros: (totals.avg_process_latency.unwrap_or(0.0) * 1000.0 * totals.received_total as f64) as u64,
            ..Self::default()
        }
    }
}

impl Status {
    /// Shows as one instance that is down for this reason.
    pub fn unknown(why: &Error) -> Self {
        let status = Instance { error: Some(format!("its status cannot be read. {why}")), ..Instance::default() };
        Self { instances: vec![Numbered { instance_id: 0, status }] }
    }

    pub fn view(self, name: &FunctionName, stats: &Stats) -> FunctionStatus {
        let mut instances: Vec<_> = self.instances.into_iter().map(|it| instance(it, stats)).collect();
        instances.sort_by_key(|instance| instance.id);
        let health = match &instances {
            all if all.iter().any(|it| is_down(it) || keeps_failing(it)) => Health::Failing,
            all if all.iter().any(|it| it.running) => Health::Running,
            all if all.iter().all(|it| it.stopped) => Health::Stopped,
            _ => Health::Starting,
        };
        FunctionStatus {
            name: name.clone(),
            health,
            counters: instances.iter().map(|it| it.counters).fold(Counters::default(), Counters::plus),
            instances,
            published_topics: Vec::new(),
            pending_outputs: 0,
            settings_applied_ms: None,
        }
    }
}

pub fn is_down(instance: &InstanceStatus) -> bool {
    !instance.running && instance.error.is_some()
}

fn keeps_failing(instance: &InstanceStatus) -> bool {
    let Counters { processed, user_errors, system_errors, .. } = instance.counters;
    let errors = instance.latest_user_errors.iter().chain(&instance.latest_system_errors);
    let last_call_failed = errors.map(|it| it.time_ms).max().is_some_and(|time| Some(time) >= instance.last_call_ms);
    instance.running && last_call_failed && (processed == 0 || user_errors + system_errors >= FAILURES)
}

fn instance(Numbered { instance_id, status }: Numbered, stats: &Stats) -> InstanceStatus {
    let metered = stats.instances.iter().find(|it| it.instance_id == instance_id);
    let failures = |exceptions: Option<Vec<Exception>>| {
        let failure =
            |it: Exception| Failure { time_ms: it.timestamp_ms, text: it.exception_string.unwrap_or_default() };
        exceptions.into_iter().flatten().map(failure).collect()
    };
    let error = status.error.filter(|error| !error.is_empty());
    InstanceStatus {
        id: instance_id,
        worker: status.worker_id,
        running: status.running,
        stopped: !status.running && error.is_none(),
        error: error.filter(|error| error != "Function has not been scheduled"),
        restarts: status.num_restarts,
        counters: Counters::from(&Totals {
            received_total: status.num_received,
            processed_successfully_total: status.num_successfully_processed,
            user_exceptions_total: status.num_user_exceptions,
            system_exceptions_total: status.num_system_exceptions,
            avg_process_latency: Some(status.average_latency),
        }),
        last_minute: metered.map(|it| Counters::from(&it.metrics.last_minute)).unwrap_or_default(),
        outputs_unknown: true,
        last_call_ms: Some(status.last_invocation_time).filter(|time| *time > 0),
        latest_user_errors: failures(status.latest_user_exceptions),
        latest_system_errors: failures(status.latest_system_exceptions),
        ..InstanceStatus::default()
    }
}
