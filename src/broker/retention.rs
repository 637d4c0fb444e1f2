//! Giving up entries that no subscription needs, once retention no longer keeps them.

use super::context::Context;
use super::entries::span;
use super::error::Result;
use super::policies::Retention;
use super::state::State;
use super::topic::Topic;
use crate::events::interceptor::Removal;
use crate::wire::TopicName;

/// How much is kept of what nobody needs.
#[derive(Clone, Copy)]
struct Kept {
    age_ms: u64,
    bytes: u64,
}

impl From<Retention> for Kept {
    fn from(retention: Retention) -> Self {
        let scaled =
            |amount: i64, unit: u64| u64::try_from(amount).map_or(u64::MAX, |amount| amount.saturating_mul(unit));
        Self { age_ms: scaled(retention.time_in_minutes, 60_000), bytes: scaled(retention.size_in_mb, 1 << 20) }
    }
}

/// The largest share that keeps the sum of `sizes`, each cut down to it, within `budget`.
fn fair_share(mut sizes: Vec<u64>, mut budget: u64) -> u64 {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index) as u64;
        if *size > share {
            return share;
        }
        budget -= size;
    }
    u64::MAX
}

impl State {
    pub(super) fn apply_retention(&mut self) {
        let context = &mut self.context;
        let mut recent = Vec::new();
        for topic in self.topics.iter_mut() {
            let Some((needed_from, unneeded_bytes)) = topic.unneeded(context) else { continue };
            // Even with no retention, what is published before anyone subscribes can be read from earliest.
            let unsubscribed = || !topic.subscriptions.values().any(|subscription| subscription.info.durable);
            match topic.policies.retention.filter(|retention| *retention != Retention::default() || !unsubscribed()) {
                Some(retention) => topic.retain_or_log(needed_from, unneeded_bytes, retention.into(), context),
                None => recent.push((topic, needed_from, unneeded_bytes)),
            }
        }
        let budget =
            if context.totals.disk_full { 0 } else { u64::from(context.settings.recent_messages_size_in_mb) << 20 };
        let bytes = fair_share(recent.iter().map(|(_, _, bytes)| *bytes).collect(), budget);
        let kept = Kept { age_ms: u64::from(context.settings.recent_messages_time_in_minutes) * 60_000, bytes };
        for (topic, needed_from, unneeded_bytes) in recent {
            topic.retain_or_log(needed_from, unneeded_bytes, kept, context);
        }
    }

    /// Gives up now what no subscription needs and no retention policy keeps, recent or not.
    pub fn trim(&mut self, name: &TopicName) -> Result<()> {
        self.schedule.trims.extend(self.parts(name)?);
        Ok(())
    }

    /// Like all trimming, only between commits, so that no checkpoint trims past the acks that it records.
    pub(super) fn apply_requested_trims(&mut self) {
        for name in std::mem::take(&mut self.schedule.trims) {
            if let Some(topic) = self.topics.named(&name)
                && let Some((needed_from, unneeded_bytes)) = topic.unneeded(&mut self.context)
            {
                let kept = topic.policies.retention.unwrap_or_default().into();
                topic.retain_or_log(needed_from, unneeded_bytes, kept, &mut self.context);
            }
        }
    }
}

impl Topic {
    /// The first entry that something still needs, and the bytes stored before it, if there are any.
    fn unneeded(&mut self, context: &mut Context) -> Option<(u64, u64)> {
        let stored = context.log.store.extent(self.facts.ledger);
        let cursors = self.subscriptions.values().map(|subscription| match subscription.info.durable {
            true => subscription.cursor.first_unacked(),
            false => subscription.cursor.first_unacked().max(subscription.read),
        });
        let needed_from = cursors.chain(self.uncompacted_from()).fold(stored.end.entries, u64::min);
        if needed_from <= stored.start.entries {
            return None;
        }
        let place = context.log.place(self.facts.ledger, needed_from, &mut self.needed);
        Some((needed_from, place.map_or(stored.end.bytes, |place| place.bytes_before) - stored.start.bytes))
    }

    fn retain_or_log(&mut self, needed_from: u64, unneeded_bytes: u64, kept: Kept, context: &mut Context) {
        if let Err(error) = self.retain(needed_from, unneeded_bytes, kept, context) {
            tracing::error!("cannot apply retention to {}: {error}", self.facts.name);
        }
    }

    fn retain(&mut self, needed_from: u64, unneeded_bytes: u64, kept: Kept, context: &mut Context) -> Result<()> {
        let (ledger, since_ms) = (self.facts.ledger, context.now_ms().saturating_sub(kept.age_ms));
        let (stored, log) = (context.log.store.extent(ledger), &mut context.log);
        let mut keep_from = stored.start.entries;
        if log.place(ledger, keep_from, &mut self.oldest).is_some_and(|oldest| oldest.stored_ms < since_ms) {
            keep_from = log.first_stored_since(ledger, since_ms)?;
        }
        if unneeded_bytes > kept.bytes {
            keep_from =
                keep_from.max(log.first_within_last(ledger, stored.size().bytes - (unneeded_bytes - kept.bytes))?);
        }
        let keep_from = keep_from.min(needed_from);
        if keep_from == stored.start.entries {
            return Ok(());
        }
        // A reader need not ack, and its books can be kept only while the entries are there to count.
        for reader in self.subscriptions.values_mut().filter(|subscription| !subscription.info.durable) {
            reader.settle(0..keep_from, Some(Removal::Skipped), &mut Vec::new(), &mut context.log);
            reader.save_acks(context);
        }
        let gone = context.log.store.trim(ledger, keep_from)?;
        if !gone.entries().is_empty() {
            context.interceptor.ledger_trimmed(
                context.now_us,
                &self.facts.name,
                &span(ledger, gone.entries(), gone.size().messages),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_topics_give_way_first() {
        assert_eq!(fair_share(vec![900, 10, 500], 610), 300);
        assert_eq!(fair_share(vec![900, 10, 500], 1410), u64::MAX);
    }
}
