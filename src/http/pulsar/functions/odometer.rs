//! Totals that only rise, out of counters that an update, or a topic's move, sets back.

use crate::control::changes::Reading;
use crate::http::pulsar::topics::stats::count;

#[derive(Default)]
pub struct Odometer {
    total: Reading,
    /// Calls, errors, and acked input entries.
    last: Option<(u64, u64, i64)>,
}

impl Odometer {
    pub fn advance(&mut self, (received, errors, acked): (u64, u64, i64), call_ms: f64) -> Reading {
        let (old_received, old_errors, old_acked) =
            self.last.replace((received, errors, acked)).unwrap_or((0, 0, acked));
        let rise = |now: u64, before| now.checked_sub(before).unwrap_or(now);
        let completed = count(acked - old_acked);
        self.total.received += rise(received, old_received);
        self.total.errors += rise(errors, old_errors);
        self.total.completed += completed;
        self.total.latency_micros += (completed as f64 * call_ms * 1000.0) as u64;
        self.total
    }

    pub fn restarted(&mut self) {
        self.last = self.last.map(|(_, _, acked)| (0, 0, acked));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_rise_through_a_restart_even_if_the_new_counters_have_overtaken_the_old() {
        let mut odometer = Odometer::default();
        odometer.advance((10, 1, -40), 1.0);
        odometer.restarted();
        let Reading { received, errors, completed, .. } = odometer.advance((25, 2, -15), 1.0);
        assert_eq!((received, errors, completed), (35, 3, 25));
        assert_eq!(odometer.advance((3, 0, -90), 1.0).received, 38);
    }
}
