//! Judges a function after its swap, against the time before and the plan's prediction.

use serde::{Deserialize, Serialize};

use crate::control::changes::Reading;
use crate::control::{Error, Result};

/// Fewer errors than this may be bad input, which no producer setting causes.
const MIN_ERRORS: u64 = 5;
/// A backlog moves by this many messages, and by this much time's input, with no more cause than grouped acks.
const BACKLOG_NOISE_MESSAGES: f64 = 100.0;
const BACKLOG_NOISE_SECONDS: f64 = 0.5;
/// Added to the latency limit, so that a fast function does not fail by a scheduler's hiccup.
const LATENCY_NOISE_MS: f64 = 100.0;
/// A stall is this share of the usual output or less, over enough messages and time that it is not chance.
const STALLED_SHARE: f64 = 0.1;
const MIN_MESSAGES: f64 = 5.0;
const MIN_STALL_SECONDS: f64 = 1.0;

/// The thresholds beyond which a rollout rolls itself back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Gates {
    /// By how many percentage points the share of inputs that fail may rise.
    pub max_error_rise: f64,
    /// How much faster than before the backlog may grow, as a percentage of the input.
    pub max_backlog_growth: f64,
    /// How many times its earlier mean the latency may be, besides the delay that the plan predicts.
    pub max_latency_factor: f64,
}

impl Default for Gates {
    fn default() -> Self {
        Self { max_error_rise: 1.0, max_backlog_growth: 25.0, max_latency_factor: 3.0 }
    }
}

/// How a function did over some time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vitals {
    pub inputs_per_second: f64,
    pub error_percent: f64,
    /// The mean time from an input to its confirmed output.
    pub latency_ms: Option<f64>,
    pub backlog: u64,
}

/// Two readings of one function, and the time between them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub first: Reading,
    pub last: Reading,
    pub seconds: f64,
}

impl Window {
    pub fn rise(&self, counter: fn(&Reading) -> u64) -> u64 {
        counter(&self.last).saturating_sub(counter(&self.first))
    }

    pub fn vitals(&self) -> Vitals {
        let completed = self.rise(|reading| reading.completed);
        let latency_ms = self.rise(|reading| reading.latency_micros) as f64 / 1000.0;
        Vitals {
            inputs_per_second: self.per_second(self.rise(|reading| reading.received) as f64),
            error_percent: 100.0 * self.share(|reading| reading.errors + reading.failed_sends),
            latency_ms: (completed > 0).then(|| latency_ms / completed as f64),
            backlog: self.last.backlog,
        }
    }

    fn per_second(&self, count: f64) -> f64 {
        if self.seconds > 0.0 { count / self.seconds } else { 0.0 }
    }

    fn share(&self, counter: fn(&Reading) -> u64) -> f64 {
        self.rise(counter) as f64 / self.rise(|reading| reading.received).max(1) as f64
    }

    fn backlog_growth(&self) -> f64 {
        self.last.backlog as f64 - self.first.backlog as f64
    }

    /// From the worker's start to this window's end, which tells more than a few quiet seconds do.
    fn lifetime(&self) -> Self {
        Self { first: Reading::default(), ..*self }
    }
}

impl Gates {
    pub(in crate::control::changes) fn validate(&self) -> Result<()> {
        let thresholds = [self.max_error_rise, self.max_backlog_growth, self.max_latency_factor - 1.0];
        if thresholds.iter().all(|threshold| threshold.is_finite() && *threshold >= 0.0) {
            return Ok(());
        }
        Err(Error::invalid("the error and backlog thresholds must be 0 or more, and the latency factor 1 or more"))
    }

    /// The gates that need no full watch to fail.
    pub(super) fn check_errors(&self, before: &Window, after: &Window) -> Result<(), String> {
        let received = after.rise(|reading| reading.received);
        let usual = |counter| before.share(counter).max(before.lifetime().share(counter));
        // What the earlier share would give, with three standard deviations for chance.
        let by_chance = |counter| {
            let expected = usual(counter) * received as f64;
            expected + 3.0 * expected.sqrt()
        };
        let allowed = self.max_error_rise / 100.0 * received as f64;
        let failed_sends = after.rise(|reading| reading.failed_sends);
        if failed_sends as f64 > by_chance(|reading| reading.failed_sends) + allowed {
            let share = 100.0 * usual(|reading| reading.failed_sends);
            return Err(format!(
                "error gate: {failed_sends} sends failed in {received} inputs, against {share:.1}% before"
            ));
        }
        let errors = after.rise(|reading| reading.errors);
        if errors >= MIN_ERRORS && errors as f64 > by_chance(|reading| reading.errors) + allowed {
            let share = 100.0 * usual(|reading| reading.errors);
            return Err(format!("error gate: {errors} errors in {received} inputs, against {share:.1}% before"));
        }
        if after.last.failing && !before.last.failing {
            return Err("error gate: the function is failing, and was not before".into());
        }
        Ok(())
    }

    /// The gates that are judged at the end of a watch. `added_delay_ms` is what the new settings should add.
    pub(super) fn check_flow(&self, before: &Window, after: &Window, added_delay_ms: f64) -> Result<(), String> {
        let completed = after.rise(|reading| reading.completed);
        let usual = before.rise(|reading| reading.completed) as f64;
        let (growth, expected) = (after.backlog_growth(), before.per_second(usual) * after.seconds);
        // What the old producer still held is confirmed even when the new one sends nothing.
        let has_stopped = expected >= MIN_MESSAGES && completed as f64 <= STALLED_SHARE * expected;
        if has_stopped && growth >= MIN_MESSAGES.max(completed as f64) && after.seconds >= MIN_STALL_SECONDS {
            let seconds = after.seconds;
            return Err(format!(
                "backlog gate: output stalled; in {seconds:.1} s {completed} inputs were finished, and {growth} were not"
            ));
        }

        let arrived = completed as f64 + growth.max(0.0);
        // A longer delay holds more input unacked, but one that takes up the whole watch proves nothing.
        let held_seconds = BACKLOG_NOISE_SECONDS + (added_delay_ms / 1000.0).min(after.seconds / 2.0);
        let allowed = before.per_second(before.backlog_growth()).max(0.0) * after.seconds
            + self.max_backlog_growth / 100.0 * arrived
            + after.per_second(arrived) * held_seconds
            + BACKLOG_NOISE_MESSAGES;
        // A burst of input grows the backlog of a function that works as fast as ever.
        let has_slowed = completed as f64 <= expected;
        if growth > allowed && has_slowed {
            let seconds = after.seconds;
            return Err(format!(
                "backlog gate: it grew by {growth:.0} messages in {seconds:.1} s; the limit is {allowed:.0}"
            ));
        }

        let earlier = before.vitals().latency_ms.or(before.lifetime().vitals().latency_ms);
        if let (Some(earlier), Some(latency)) = (earlier, after.vitals().latency_ms) {
            let limit = earlier * self.max_latency_factor + added_delay_ms + LATENCY_NOISE_MS;
            if latency > limit {
                return Err(format!(
                    "latency gate: the mean is {latency:.0} ms, against {earlier:.0} ms before; the limit is {limit:.0} ms"
                ));
            }
        }
        Ok(())
    }
}
