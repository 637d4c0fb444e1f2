//! Limits on what stays unacked: the TTL and the backlog quotas.

use super::context::Context;
use super::error::{Error, Result};
use super::policies::QuotaAction;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::events::interceptor::Removal;
use crate::storage::Tally;
use crate::wire::ServerError;

/// Eviction brings a backlog down to this many tenths of its quota.
const EVICTED_TO_TENTHS: u64 = 9;

impl Subscription {
    /// Drops what is unacked before `entry`, and returns how many messages that was.
    pub fn remove_before(&mut self, entry: u64, why: Removal, context: &mut Context) -> u64 {
        let mut spans = Vec::new();
        self.settle(0..entry, Some(why), &mut spans, &mut context.log);
        if spans.is_empty() {
            return 0;
        }
        self.save_acks(context);
        self.delayed.retain(|(_, delayed)| *delayed >= entry);
        self.keys.forget_before(entry, &mut self.consumers);
        let messages = spans.iter().map(|span| span.messages).sum();
        if why == Removal::Expired {
            self.expired.add(context.now_ms(), Tally { messages, ..Tally::default() });
        }
        context.interceptor.message_removed(context.now_us, &self.info, why, &spans);
        self.dispatch_at(context.now_ms(), context);
        messages
    }
}

/// A quota that is exceeded.
struct Excess {
    action: QuotaAction,
    /// Evicting up to this entry would end it.
    evict_before: u64,
}

impl Topic {
    fn durable_subscriptions(&mut self) -> impl Iterator<Item = &mut Subscription> {
        self.subscriptions.values_mut().filter(|subscription| subscription.info.durable)
    }

    pub fn expire(&mut self, context: &mut Context) -> Result<()> {
        let Some(ttl_seconds @ 1..) = self.policies.message_ttl_seconds else { return Ok(()) };
        let since_ms = context.now_ms().saturating_sub(u64::from(ttl_seconds) * 1000);
        for subscription in self.durable_subscriptions() {
            if subscription.oldest_unacked(&mut context.log).is_some_and(|oldest| oldest.stored_ms < since_ms) {
                let entry = context.log.first_stored_since(subscription.ledger, since_ms)?;
                subscription.remove_before(entry, Removal::Expired, context);
            }
        }
        Ok(())
    }

    fn excesses(&mut self, context: &mut Context) -> Result<Vec<Excess>> {
        let size = self.policies.backlog_size_quota.filter(|quota| quota.limit_size > 0);
        let age = self.policies.backlog_age_quota.filter(|quota| quota.limit_time > 0);
        let (ledger, now_ms, log, mut excesses) = (self.facts.ledger, context.now_ms(), &mut context.log, Vec::new());
        if size.is_none() && age.is_none() {
            return Ok(excesses);
        }
        let oldest = self.durable_subscriptions().filter_map(|subscription| subscription.oldest_unacked(log));
        let Some(oldest) = oldest.min_by_key(|oldest| oldest.entry) else { return Ok(excesses) };
        if let Some(quota) =
            size.filter(|quota| log.store.extent(ledger).end.bytes - oldest.bytes_before >= quota.limit_size as u64)
        {
            let evict_before =
                log.first_within_last(ledger, (quota.limit_size as u64).saturating_mul(EVICTED_TO_TENTHS) / 10)?;
            excesses.push(Excess { action: quota.policy, evict_before });
        }
        if let Some(quota) = age {
            let limit_ms = (quota.limit_time as u64).saturating_mul(1000);
            if now_ms.saturating_sub(oldest.stored_ms) > limit_ms {
                let evict_before = log.first_stored_since(ledger, now_ms - limit_ms * EVICTED_TO_TENTHS / 10)?;
                excesses.push(Excess { action: quota.policy, evict_before });
            }
        }
        Ok(excesses)
    }

    /// Refuses a producer while a quota holds producers back.
    pub fn check_backlog_quotas(&mut self, context: &mut Context) -> Result<()> {
        self.excesses(context)?.iter().try_for_each(|excess| {
            let code = match excess.action {
                QuotaAction::ProducerRequestHold => ServerError::ProducerBlockedQuotaExceededError,
                QuotaAction::ProducerException => ServerError::ProducerBlockedQuotaExceededException,
                QuotaAction::ConsumerBacklogEviction => return Ok(()),
            };
            Err(Error::wire(code, "Cannot create producer on topic with backlog quota exceeded"))
        })
    }

    pub fn enforce_backlog_quotas(&mut self, context: &mut Context) -> Result<()> {
        for Excess { action, evict_before } in self.excesses(context)? {
            match action {
                QuotaAction::ConsumerBacklogEviction => {
                    self.durable_subscriptions()
                        .for_each(|behind| _ = behind.remove_before(evict_before, Removal::Evicted, context));
                }
                _ => self.close_producers("the backlog quota was exceeded", context),
            }
        }
        Ok(())
    }
}
