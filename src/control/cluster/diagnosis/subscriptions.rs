//! Why a subscription is stuck.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{Code, Finding};
use crate::control::cluster::figures::{age, amount, counted};
use crate::control::cluster::tracker::HOLDING;
use crate::control::cluster::{Consumer, ConsumerState, Snapshot, Subscription, SubscriptionType};
use crate::control::functions::{FunctionView, Health};

/// Shorter stalls are a consumer restarting, or acks being grouped.
const STALL: SignedDuration = SignedDuration::from_secs(5);
/// With nothing else amiss, a consumer may just be working on a long message.
const LONG_STALL: SignedDuration = SignedDuration::from_secs(30);
const LOOPING_REDELIVERIES: u32 = 3;
/// Below this many ack commands a second, grouping has little to save.
const BUSY_ACKER: f64 = 500.0;

pub(super) fn diagnose(snapshot: &Snapshot, functions: &[FunctionView]) -> Vec<Finding> {
    let owners = functions.iter().into_group_map_by(|it| it.function.config.subscription());
    let mut findings = Vec::new();
    for subscription in snapshot.subscriptions.iter().filter(|it| it.durable) {
        let stall = subscription.stalled_since.map(|since| Stall { subscription, since, now: snapshot.time });
        let mut found = stall.map_or_else(Vec::new, Stall::causes);
        let unreadable = subscription.read_error.as_deref().map(unreadable_entry);
        found.extend(unreadable.map(|finding| Finding { since: subscription.stalled_since, ..finding }));
        found.extend(subscription.consumers.iter().find_map(ungrouped_acks));
        for mut finding in found {
            let owner = owners.get(&subscription.name).into_iter().flatten().find(|it| may_read(it, subscription));
            match owner.map(|owner| owner.status.health) {
                // The function's own finding is the cause of this one.
                Some(Health::Failing | Health::Stuck) => continue,
                Some(Health::Stopped) => finding.fix = "Its function is stopped. Start it, or delete it.".into(),
                _ => {}
            }
            finding.function = owner.map(|owner| owner.function.name.clone());
            findings.push(finding.about(subscription));
        }
    }
    findings
}

/// A subscription of the same name on another topic is someone else's.
fn may_read(view: &FunctionView, Subscription { topic, .. }: &Subscription) -> bool {
    let config = &view.function.config;
    config.patterns().next().is_some() || config.input_topics().iter().any(|it| it == topic || *it == topic.base())
}

impl Finding {
    pub fn about(self, subscription: &Subscription) -> Self {
        Self { topic: Some(subscription.topic.clone()), subscription: Some(subscription.name.clone()), ..self }
    }

    fn blaming(self, consumer: Option<&Consumer>) -> Self {
        Self { consumer: consumer.map(|consumer| consumer.name.clone()), ..self }
    }
}

/// A subscription whose oldest unacked entry has not changed for a while.
struct Stall<'a> {
    subscription: &'a Subscription,
    since: Timestamp,
    now: Timestamp,
}

impl Stall<'_> {
    fn causes(self) -> Vec<Finding> {
        if !self.has_lasted(STALL) {
            return Vec::new();
        }
        let not_dispatching = self.no_consumer().or_else(|| self.unacked_limit()).or_else(|| self.no_permits());
        let not_acking = self.redelivery_loop().or_else(|| self.key_blocked()).or_else(|| self.ack_hole());
        let mut causes: Vec<_> = not_dispatching.into_iter().chain(not_acking).collect();
        if causes.is_empty() {
            causes.extend(self.not_acking());
        }
        causes.into_iter().map(|finding| Finding { since: Some(self.since), ..finding }).collect()
    }

    fn has_lasted(&self, time: SignedDuration) -> bool {
        self.now.duration_since(self.since) >= time
    }

    fn backlog(&self) -> String {
        self.subscription.backlog_in_words()
    }

    fn holder(&self) -> Option<&Consumer> {
        self.subscription.consumers.iter().find(|consumer| consumer.holds_oldest)
    }

    fn oldest(&self) -> String {
        self.subscription.oldest.as_ref().map_or_else(|| "the oldest message".into(), |it| format!("message {}", it.id))
    }

    /// Who has been sitting on which message, and for how long.
    fn holding(&self) -> String {
        let (oldest, time) = (self.oldest(), age(self.since, self.now));
        match self.holder() {
            Some(holder) => format!("{} has held {oldest} for {time} without an ack", named(holder)),
            None => format!("Nobody has acked {oldest} for {time}"),
        }
    }

    fn no_consumer(&self) -> Option<Finding> {
        let evidence = format!("No consumer is connected, and the backlog is {}.", self.backlog());
        let fix = "Start its consumer. If it is abandoned, delete the subscription to release its messages.";
        self.subscription.consumers.is_empty().then(|| Finding::new(Code::NoConsumer, evidence, fix))
    }

    fn unacked_limit(&self) -> Option<Finding> {
        let consumer = self.subscription.consumers.iter().find(|it| it.state == ConsumerState::UnackedLimit)?;
        let held = counted(consumer.unacked, "unacked message");
        let evidence = format!("{} holds {held}, which is the limit, so it is sent no more.", named(consumer));
        let fix = "Make it ack what it has processed. Restarting it hands those messages out again, and loses none.";
        Some(Finding::new(Code::UnackedLimit, evidence, fix).blaming(Some(consumer)))
    }

    fn no_permits(&self) -> Option<Finding> {
        let starved = |consumer: &&Consumer| consumer.state == ConsumerState::NoPermits;
        let consumer = self.holder().filter(starved).or_else(|| self.subscription.consumers.iter().find(starved))?;
        // A full queue is only back-pressure while the application still acks.
        if consumer.last_ack.is_some_and(|time| self.now.duration_since(time) < STALL) {
            return None;
        }
        let evidence =
            format!("{} has stopped asking for messages; the backlog is {}.", named(consumer), self.backlog());
        let fix = "Its application is not calling receive: see whether it is blocked, and restart it if so.";
        Some(Finding::new(Code::NoPermits, evidence, fix).blaming(Some(consumer)))
    }

    fn redelivery_loop(&self) -> Option<Finding> {
        let Subscription { most_redeliveries, consumers, .. } = self.subscription;
        if *most_redeliveries < LOOPING_REDELIVERIES || consumers.is_empty() {
            return None;
        }
        let evidence = format!("A message has been redelivered {most_redeliveries} times. {}.", self.holding());
        let fix = "Peek at the message to see why it fails. A dead-letter policy sets such messages aside.";
        Some(Finding::new(Code::RedeliveryLoop, evidence, fix).blaming(self.holder().or(consumers.first())))
    }

    fn key_blocked(&self) -> Option<Finding> {
        let Subscription { kind, oldest, .. } = self.subscription;
        let holder = self.holder().filter(|_| *kind == Some(SubscriptionType::KeyShared))?;
        if holder.blocking == 0 && !self.has_lasted(HOLDING) {
            return None;
        }
        let key = oldest.as_ref().and_then(|it| it.key.as_ref()).map_or("its key".into(), |key| format!("key {key:?}"));
        let behind = match holder.blocking {
            0 => format!("It holds {} in all.", counted(holder.unacked, "unacked message")),
            waiting => format!("That holds up {} for other consumers.", counted(waiting, "entry")),
        };
        let evidence = format!("{}, which blocks {key}. {behind}", self.holding());
        let fix = "Restart that consumer: its keys move to the others, in order, and nothing is lost.";
        Some(Finding::new(Code::KeyBlocked, evidence, fix).blaming(Some(holder)))
    }

    fn ack_hole(&self) -> Option<Finding> {
        let Subscription { acks, delayed, backlog_entries, .. } = self.subscription;
        let acks = acks.as_ref()?;
        // Delayed delivery makes holes by design.
        if acks.holes == 0 || (*delayed > 0 && self.holder().is_none()) || !self.has_lasted(HOLDING) {
            return None;
        }
        let later = counted(acks.entries.saturating_sub(*backlog_entries), "later entry");
        let evidence = format!("{}, but acked {later}, leaving {}.", self.holding(), counted(acks.holes, "hole"));
        let fix = "Find the path in the consumer that neither acks nor nacks. Restarting it redelivers the holes.";
        Some(Finding::new(Code::AckHole, evidence, fix).blaming(self.holder()))
    }

    fn not_acking(&self) -> Option<Finding> {
        let holder = self.holder().filter(|it| it.state == ConsumerState::NotAcking && self.has_lasted(LONG_STALL))?;
        let evidence = format!("{}; the backlog is {}.", self.holding(), self.backlog());
        let fix = "Check that the application receives and acks. Restarting it redelivers what it holds.";
        Some(Finding::new(Code::NotAcking, evidence, fix).blaming(Some(holder)))
    }
}

fn unreadable_entry(why: &str) -> Finding {
    let fix = "Restore the missing key or processor, or run `parkes storage verify`. Skipping the entry loses it.";
    Finding::new(Code::UnreadableEntry, format!("Dispatch has stopped at an entry that cannot be read: {why}"), fix)
}

fn ungrouped_acks(consumer: &Consumer) -> Option<Finding> {
    let Consumer { acked, ack_commands, .. } = consumer;
    let is_busy = ack_commands.rate >= BUSY_ACKER && ack_commands.total as f64 >= 3.0 * BUSY_ACKER;
    if !is_busy || acked.known_total()? as f64 >= 1.5 * ack_commands.total as f64 {
        return None;
    }
    let evidence =
        format!("{} sends {} ack commands a second, one for each message.", named(consumer), amount(ack_commands.rate));
    let fix = "Give the consumer an ack grouping time, such as 100 ms.";
    Some(Finding::new(Code::UngroupedAcks, evidence, fix).blaming(Some(consumer)))
}

fn named(consumer: &Consumer) -> String {
    match consumer.name.as_str() {
        "" => format!("The consumer at {}", consumer.client.address),
        name => format!("Consumer {name}"),
    }
}
