//! Counters that also know their recent rate, and a histogram of waits.

use crate::storage::Tally;

const WINDOW_MS: u64 = 5000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Meter {
    total: Tally,
    last_ms: u64,
    /// The total when the window of `last_ms` began, and when the one before it did.
    at_window: Tally,
    at_previous_window: Tally,
}

/// A meter's reading. Totals count from the broker's start.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub total: Tally,
    /// Over the last five seconds.
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    /// Zero if nothing was ever counted.
    pub last_ms: u64,
}

impl Meter {
    pub fn add(&mut self, now_ms: u64, amount: Tally) {
        match (now_ms / WINDOW_MS).saturating_sub(self.last_ms / WINDOW_MS) {
            0 => {}
            1 => (self.at_previous_window, self.at_window) = (self.at_window, self.total),
            _ => (self.at_previous_window, self.at_window) = (self.total, self.total),
        }
        self.total += amount;
        self.last_ms = now_ms;
    }

    pub fn read(&self, now_ms: u64) -> Traffic {
        let mut now = *self;
        now.add(now_ms, Tally::default());
        let (current, previous) = (now.total - now.at_window, now.at_window - now.at_previous_window);
        let overlap = 1.0 - (now_ms % WINDOW_MS) as f64 / WINDOW_MS as f64;
        let rate =
            |current: u64, previous: u64| (current as f64 + previous as f64 * overlap) * 1000.0 / WINDOW_MS as f64;
        Traffic {
            total: self.total,
            messages_per_second: rate(current.messages, previous.messages),
            bytes_per_second: rate(current.bytes, previous.bytes),
            last_ms: self.last_ms,
        }
    }
}

/// How many waits fell into each bucket, since the broker started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Waits {
    /// One for each of [`Self::BOUNDS_US`], and a last one for longer waits. Not cumulative.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub total_us: u64,
}

impl Waits {
    /// Inclusive upper bounds; they include those of Pulsar's write latency metrics.
    pub const BOUNDS_US: [u64; 17] =
        [50, 100, 150, 200, 300, 500, 700, 1000, 2000, 3000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 1_000_000];

    pub(super) fn add(&mut self, wait_us: u64, times: u64) {
        self.counts[Self::BOUNDS_US.partition_point(|bound| *bound < wait_us)] += times;
        self.total_us += wait_us * times;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_read_back_and_falls_to_zero() {
        let mut meter = Meter::default();
        for now_ms in (100_000..112_000).step_by(10) {
            meter.add(now_ms, Tally { entries: 1, messages: 3, bytes: 100 });
        }
        assert_eq!(meter.read(112_000).messages_per_second.round(), 300.0);
        assert_eq!(meter.read(125_000).messages_per_second, 0.0);
    }
}
