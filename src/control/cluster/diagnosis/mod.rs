//! Names what is wrong, with the evidence and the safest fix. A healthy or idle cluster has no findings.

mod functions;
mod node;
mod subscriptions;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use self::functions::gist;
use super::{Tracker, figures};
use crate::control::functions::{FunctionName, FunctionView};
use crate::defaults::Settings;
use crate::events::InterceptorStatus;
use crate::wire::TopicName;

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Messages have stopped moving, or are about to.
    Critical,
    /// Messages move, but something is piling up.
    Warning,
    /// Nothing is stuck, but it could run better.
    Advice,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    DiskFilling,
    UnreadableEntry,
    DispatchStalled,
    OutputsLost,
    FunctionFailing,
    FunctionStuck,
    UnackedLimit,
    NoPermits,
    KeyBlocked,
    RedeliveryLoop,
    NoConsumer,
    AckHole,
    NotAcking,
    DiskPinned,
    SlowSyncs,
    InterceptorFailing,
    UngroupedAcks,
    BatchesOfOne,
    FunctionBehind,
    FunctionDrift,
}

impl Code {
    fn severity(self) -> Severity {
        match self {
            _ if self < Self::NoConsumer => Severity::Critical,
            _ if self < Self::UngroupedAcks => Severity::Warning,
            _ => Severity::Advice,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub topic: Option<TopicName>,
    pub subscription: Option<String>,
    /// Who is responsible, where one consumer, producer, function or interceptor is.
    pub consumer: Option<String>,
    pub producer: Option<String>,
    pub function: Option<FunctionName>,
    pub interceptor: Option<String>,
    pub since: Option<Timestamp>,
    pub evidence: String,
    pub fix: String,
}

impl Finding {
    pub fn new(code: Code, evidence: String, fix: impl Into<String>) -> Self {
        Self {
            code,
            severity: code.severity(),
            topic: None,
            subscription: None,
            consumer: None,
            producer: None,
            function: None,
            interceptor: None,
            since: None,
            evidence,
            fix: fix.into(),
        }
    }

    /// Worst first, and the longest-standing first among equals.
    pub fn sort(findings: &mut [Self]) {
        findings.sort_by_key(|finding| (finding.code, finding.since));
    }

    /// Where the trouble is, in a few words.
    pub fn place(&self) -> String {
        match (&self.topic, self.subscription.as_ref().or(self.producer.as_ref()), &self.function) {
            (_, _, Some(function)) => format!("function {}", function.short()),
            (Some(topic), Some(client), _) => format!("{} › {}", topic.short(), figures::short(client)),
            _ => self.interceptor.as_ref().map_or("broker".to_owned(), |name| format!("interceptor {name}")),
        }
    }
}

/// Everything that is wrong, worst first.
pub fn diagnose(
    tracker: &Tracker,
    functions: &[FunctionView],
    defaults: &Settings,
    interceptors: &[InterceptorStatus],
) -> Vec<Finding> {
    let Some(snapshot) = tracker.latest() else { return Vec::new() };
    let mut findings = subscriptions::diagnose(snapshot, functions);
    findings.extend(node::diagnose(snapshot, tracker.samples()));
    findings.extend(functions.iter().flat_map(|it| functions::diagnose(it, defaults, snapshot.time)));
    findings.extend(interceptors.iter().filter_map(node::interceptor_failing));
    Finding::sort(&mut findings);
    findings
}
