//! What a run measured.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::cli::Table;

const LONGEST_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// Counts the messages on one side of the broker. Times are nanoseconds into the run.
pub struct Meter {
    /// Since the start, warm-up included.
    pub total: u64,
    /// When the measurement begins.
    pub from: u64,
    pub last: u64,
    latencies: Histogram<u64>,
}

impl Meter {
    pub fn new(warm_up: Duration) -> Self {
        let latencies = Histogram::new_with_max(LONGEST_LATENCY_NS, 3).expect("these bounds are valid");
        Self { total: 0, from: warm_up.as_nanos() as u64, last: 0, latencies }
    }

    pub fn record(&mut self, due: u64, now: u64, count: u64) {
        self.total += count;
        self.last = now;
        if now >= self.from {
            self.latencies.saturating_record_n(now.saturating_sub(due), count);
        }
    }

    pub fn side(&self, payload_size: usize) -> Side {
        let seconds = self.last.saturating_sub(self.from) as f64 / 1e9;
        let messages_per_second = if seconds > 0.0 { self.latencies.len() as f64 / seconds } else { 0.0 };
        let at = |quantile| (self.latencies.value_at_quantile(quantile) / 100) as f64 / 10.0;
        Side {
            messages: self.total,
            seconds,
            messages_per_second,
            megabytes_per_second: messages_per_second * payload_size as f64 / 1e6,
            latency_us: Latencies { p50: at(0.5), p95: at(0.95), p99: at(0.99), p999: at(0.999), max: at(1.0) },
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    /// Latency is from the send to its receipt.
    pub produced: Side,
    /// Latency is from the send to the message's arrival.
    pub consumed: Option<Side>,
    pub lost: u64,
    pub duplicates: u64,
    pub out_of_order: u64,
    /// Messages that this run did not send.
    pub foreign: u64,
    /// This process's share of a core. Near 1, it is the limit, and not the broker.
    pub cpu_cores: f64,
}

#[derive(Serialize)]
pub struct Side {
    /// Warm-up included, which the other figures leave out.
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    megabytes_per_second: f64,
    latency_us: Latencies,
}

#[derive(Serialize)]
struct Latencies {
    p50: f64,
    p95: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["", "MESSAGES", "PER SECOND", "MB/S", "P50", "P95", "P99", "P99.9", "MAX"]);
        for (name, side) in [("produced", Some(&self.produced)), ("consumed", self.consumed.as_ref())] {
            let Some(side) = side else { continue };
            let Latencies { p50, p95, p99, p999, max } = side.latency_us;
            let [p50, p95, p99, p999, max] = [p50, p95, p99, p999, max].map(|us| format!("{:.3} ms", us / 1000.0));
            let (rate, megabytes) = (side.messages_per_second.round(), format!("{:.1}", side.megabytes_per_second));
            table.row(&[&name, &side.messages, &rate, &megabytes, &p50, &p95, &p99, &p999, &max]);
        }
        write!(out, "{table}")?;
        if self.consumed.is_some() {
            writeln!(out, "{} lost, {} duplicated, {} out of order", self.lost, self.duplicates, self.out_of_order)?;
        }
        if self.foreign > 0 {
            writeln!(out, "{} messages came from other producers, and are not counted", self.foreign)?;
        }
        write!(out, "perf itself used {:.2} of a core", self.cpu_cores)
    }
}

/// The processor time that this process has used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
