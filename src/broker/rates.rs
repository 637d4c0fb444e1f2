//! Limits on how fast a topic dispatches, and on how often a consumer may subscribe.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::storage::Tally;

/// For each period. A limit of zero or less is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DispatchRate {
    #[serde(rename = "dispatchThrottlingRateInMsg")]
    pub messages: i64,
    #[serde(rename = "dispatchThrottlingRateInByte")]
    pub bytes: i64,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: u32,
    /// The limits come on top of what is published meanwhile.
    #[serde(rename = "relativeToPublishRate")]
    pub relative: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscribeRate {
    #[serde(rename = "subscribeThrottlingRatePerConsumer")]
    pub per_consumer: i64,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: u32,
}

fn period_ms(seconds: u32) -> u64 {
    u64::from(seconds.max(1)) * 1000
}

/// What has been used of a [`DispatchRate`]. An entry that overdraws it is paid for from the next periods.
#[derive(Debug, Default)]
pub(super) struct Allowance {
    /// `None` while there is no limit.
    rate: Option<DispatchRate>,
    period: u64,
    messages: i64,
    bytes: i64,
    /// How much the topic had been sent at the last renewal of a relative rate.
    published: Option<Tally>,
}

impl Allowance {
    /// Brings it up to date, before a round of dispatch.
    #[inline]
    pub fn renew(&mut self, rate: Option<DispatchRate>, now_ms: u64, published: impl FnOnce() -> Tally) {
        let rate = rate.filter(|rate| rate.messages > 0 || rate.bytes > 0);
        if self.rate != rate {
            *self = Self { rate, ..Self::default() };
        }
        let Some(rate) = rate else { return };
        let period = now_ms / period_ms(rate.period_seconds);
        let passed = std::mem::replace(&mut self.period, period).abs_diff(period).cast_signed();
        if passed > 0 {
            self.messages = self.messages.saturating_sub(rate.messages.max(0).saturating_mul(passed)).max(0);
            self.bytes = self.bytes.saturating_sub(rate.bytes.max(0).saturating_mul(passed)).max(0);
        }
        if let Some(total) = rate.relative.then(published) {
            let credit = total - self.published.replace(total).unwrap_or(total);
            self.messages -= credit.messages.cast_signed();
            self.bytes -= credit.bytes.cast_signed();
        }
    }

    /// How many messages may go now. Under a limit on bytes they go an entry at a time.
    #[inline]
    pub fn room(&self) -> i64 {
        let Some(rate) = self.rate else { return i64::MAX };
        let by_messages = if rate.messages > 0 { rate.messages.saturating_sub(self.messages).max(0) } else { i64::MAX };
        by_messages.min(if rate.bytes > 0 { (self.bytes < rate.bytes).into() } else { i64::MAX })
    }

    #[inline]
    pub fn spend(&mut self, sent: Tally) {
        if self.rate.is_some() {
            self.messages += sent.messages.cast_signed();
            self.bytes += sent.bytes.cast_signed();
        }
    }

    /// When the next period starts, if this one's is used up.
    pub fn spent_until_ms(&self) -> Option<u64> {
        self.rate.filter(|_| self.room() == 0).map(|rate| (self.period + 1) * period_ms(rate.period_seconds))
    }
}

/// This period's attempts to subscribe, by the client's host and the consumer's name.
#[derive(Debug, Default)]
pub(super) struct Attempts {
    period: u64,
    counts: FxHashMap<(String, String), i64>,
}

impl Attempts {
    /// Counts an attempt, and says whether it is within the rate.
    pub fn admit(&mut self, rate: Option<SubscribeRate>, address: &str, consumer: &str, now_ms: u64) -> bool {
        let Some(rate) = rate.filter(|rate| rate.per_consumer > 0) else { return true };
        let period = now_ms / period_ms(rate.period_seconds);
        if period != self.period {
            *self = Self { period, ..Self::default() };
        }
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let count = self.counts.entry((host.into(), consumer.into())).or_default();
        *count += 1;
        *count <= rate.per_consumer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdraft_is_paid_from_later_periods() {
        let rate = Some(DispatchRate { messages: 10, bytes: -1, period_seconds: 2, relative: false });
        let mut allowance = Allowance::default();
        allowance.renew(rate, 10_500, Tally::default);
        allowance.spend(Tally { entries: 1, messages: 25, bytes: 999 });
        assert_eq!((allowance.room(), allowance.spent_until_ms()), (0, Some(12_000)));
        let rooms = [12_000, 14_000, 90_000].map(|now_ms| {
            allowance.renew(rate, now_ms, Tally::default);
            allowance.room()
        });
        assert_eq!(rooms, [0, 5, 10]);
        allowance.renew(None, 90_000, Tally::default);
        assert_eq!((allowance.room(), allowance.spent_until_ms()), (i64::MAX, None));
    }

    #[test]
    fn a_relative_rate_comes_on_top_of_what_is_published() {
        let rate = Some(DispatchRate { messages: 10, relative: true, ..DispatchRate::default() });
        let mut allowance = Allowance::default();
        let rooms = [(1000, 500), (1100, 530), (2000, 531)].map(|(now_ms, messages)| {
            allowance.renew(rate, now_ms, || Tally { messages, ..Tally::default() });
            allowance.room()
        });
        assert_eq!(rooms, [10, 40, 11]);
    }

    #[test]
    fn each_consumer_has_its_own_attempts_in_each_period() {
        let rate = Some(SubscribeRate { per_consumer: 1, period_seconds: 30 });
        let mut attempts = Attempts::default();
        let tries = [("h:1", "a", 0), ("h:2", "a", 1), ("h:2", "b", 2), ("h:3", "a", 30_000)];
        assert_eq!(tries.map(|(from, name, at)| attempts.admit(rate, from, name, at)), [true, false, true, true]);
    }
}
