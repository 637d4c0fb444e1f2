use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::control::cluster::*;
use crate::wire::MessageId;

fn topic() -> TopicName {
    "orders".parse().unwrap()
}

fn consumer(id: u64) -> Consumer {
    Consumer {
        topic: topic(),
        subscription: "billing".into(),
        name: format!("worker-{id}"),
        id,
        client: Client::default(),
        priority: Some(0),
        permits: 500,
        unacked: 0,
        at_unacked_limit: false,
        standing_by: false,
        holds_oldest: false,
        blocking: 0,
        dispatched: Flow::default(),
        acked: Flow::default(),
        ack_commands: Flow::default(),
        last_ack: None,
        state: ConsumerState::default(),
    }
}

fn holes(holes: u64) -> Option<AckMap> {
    Some(AckMap { holes, entries: 10, read: 10, acked: Vec::new() })
}

/// Ten entries that have all been dispatched to the one consumer, the oldest being `entry`.
fn backlogged(entry: i64) -> Subscription {
    Subscription {
        topic: topic(),
        name: "billing".into(),
        kind: Some(SubscriptionType::Shared),
        durable: true,
        backlog_messages: Some(10),
        backlog_entries: 10,
        backlog_bytes: 1000,
        delayed: 0,
        waiting_for_key: 0,
        dispatched: Flow::default(),
        acked: Flow::default(),
        ack_commands: Flow::default(),
        redelivered: Flow::default(),
        most_redeliveries: 0,
        oldest: Some(Unacked { id: MessageId::new(1, entry), acked_within: 0, published: None, key: None }),
        acks: holes(0),
        stalled_since: None,
        read_error: None,
        consumers: vec![Consumer { unacked: 10, holds_oldest: true, ..consumer(1) }],
    }
}

/// Watches for `seconds`, with `change` making each second's snapshot out of a stalled subscription.
fn watch(seconds: u64, change: impl Fn(u64, &mut Snapshot)) -> Tracker {
    let mut tracker = Tracker::default();
    for second in 0..=seconds {
        let time = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1000 + second as i64);
        let mut snapshot = Snapshot { time, subscriptions: vec![backlogged(7)], ..Snapshot::default() };
        change(second, &mut snapshot);
        tracker.observe(snapshot);
    }
    tracker
}

fn codes(seconds: u64, change: impl Fn(u64, &mut Snapshot)) -> Vec<Code> {
    diagnose(&watch(seconds, change), &[], &Settings::default(), &[]).iter().map(|finding| finding.code).collect()
}

fn stalled(seconds: u64, change: impl Fn(&mut Subscription)) -> Vec<Code> {
    codes(seconds, |_, snapshot| change(&mut snapshot.subscriptions[0]))
}

#[test]
fn a_busy_subscription_has_no_findings_whatever_it_looks_like_at_one_moment() {
    let found = codes(120, |second, snapshot| {
        let mut busy = backlogged(second as i64 * 100);
        (busy.acks, busy.consumers[0].permits, busy.consumers[0].at_unacked_limit) = (holes(3), 0, true);
        snapshot.subscriptions = vec![busy];
    });
    assert_eq!(found, []);
}

#[test]
fn acking_slowly_through_one_batch_is_no_stall_until_it_stops() {
    let acking_until = |end: u64| {
        move |second: u64, snapshot: &mut Snapshot| {
            snapshot.subscriptions[0].oldest.as_mut().unwrap().acked_within = second.min(end) as u32;
        }
    };
    assert_eq!(codes(120, acking_until(120)), []);
    assert_eq!(codes(120, acking_until(60)), [Code::NotAcking]);
}

#[test]
fn idle_subscriptions_readers_and_delayed_messages_have_no_findings() {
    assert_eq!(stalled(120, |it| (it.backlog_entries, it.oldest, it.consumers) = (0, None, Vec::new())), []);
    assert_eq!(stalled(120, |it| it.durable = false), []);
    assert_eq!(stalled(120, |it| (it.delayed, it.acks) = (10, holes(2))), []);
}

#[test]
fn each_cause_of_a_stall_is_named_once_it_has_lasted() {
    type Cause = fn(&mut Subscription);
    let causes: [(Code, u64, Cause); 8] = [
        (Code::NoConsumer, 5, |it| it.consumers.clear()),
        (Code::NoPermits, 5, |it| it.consumers[0].permits = 0),
        (Code::UnackedLimit, 5, |it| (it.consumers[0].at_unacked_limit, it.consumers[0].permits) = (true, 0)),
        (Code::RedeliveryLoop, 5, |it| (it.most_redeliveries, it.acks) = (4, holes(1))),
        (Code::KeyBlocked, 5, |it| (it.kind, it.consumers[0].blocking) = (Some(SubscriptionType::KeyShared), 3)),
        (Code::KeyBlocked, 10, |it| (it.kind, it.acks) = (Some(SubscriptionType::KeyShared), holes(3))),
        (Code::AckHole, 10, |it| it.acks = holes(1)),
        (Code::NotAcking, 30, |_| {}),
    ];
    for (code, seconds, cause) in causes {
        assert_eq!((stalled(seconds - 1, cause), stalled(seconds, cause)), (vec![], vec![code]));
    }
}

#[test]
fn a_finding_says_who_and_since_when() {
    let tracker = watch(20, |second, snapshot| {
        snapshot.subscriptions = vec![backlogged(second.min(8) as i64)];
        snapshot.subscriptions[0].acks = Some(AckMap { holes: 1, entries: 40, read: 40, acked: vec![(10, 40)] });
    });
    let [finding] = &diagnose(&tracker, &[], &Settings::default(), &[])[..] else { panic!("one finding") };
    assert_eq!((finding.consumer.as_deref(), finding.since.unwrap().as_second()), (Some("worker-1"), 1008));
    assert_eq!(
        finding.evidence,
        "Consumer worker-1 has held message 1:8 for 12s without an ack, but acked 30 later entries, leaving 1 hole."
    );
}

#[test]
fn acks_and_batches_of_one_matter_only_when_busy() {
    let at = |rate: u64, batching| {
        codes(10, move |second, snapshot| {
            let flow = Flow::from(second * rate);
            snapshot.subscriptions = vec![backlogged(second as i64)];
            snapshot.subscriptions[0].consumers = vec![Consumer { acked: flow, ack_commands: flow, ..consumer(1) }];
            let (client, name) = (Client::default(), "shop".into());
            snapshot.producers = vec![Producer {
                topic: topic(),
                name,
                id: 1,
                client,
                messages: flow,
                entries: flow,
                bytes: flow,
                batching,
            }];
        })
    };
    assert_eq!(at(2000, Some(true)), [Code::UngroupedAcks, Code::BatchesOfOne]);
    assert_eq!(at(2000, Some(false)), [Code::UngroupedAcks]);
    assert_eq!(at(20, Some(true)), []);
}

#[test]
fn a_growing_backlog_gives_the_time_to_full() {
    let growing = |second: u64, snapshot: &mut Snapshot| {
        snapshot.subscriptions = vec![Subscription { backlog_bytes: second * 10_000_000, ..backlogged(second as i64) }];
        snapshot.disk = Some(Disk { used: 1_000_000_000, free: 2_000_000_000, full: false, seconds_to_full: None });
    };
    assert_eq!(watch(100, growing).latest().unwrap().disk.unwrap().seconds_to_full, Some(200.0));
    assert_eq!((codes(30, growing), codes(100, growing)), (vec![], vec![Code::DiskFilling, Code::DiskPinned]));
}

#[test]
fn syncs_are_slow_only_if_they_stay_slow() {
    let slow_from =
        |first| codes(20, move |second, it| it.sync_seconds = Some(if second >= first { 0.3 } else { 0.001 }));
    assert_eq!((slow_from(18), slow_from(5)), (vec![], vec![Code::SlowSyncs]));
}

#[test]
fn idle_consumers_say_why() {
    let states = |change: fn(&mut Subscription)| {
        let tracker = watch(2, |second, snapshot| {
            let subscription = &mut snapshot.subscriptions[0];
            subscription.consumers = vec![Consumer { dispatched: Flow::from(second * 50), ..consumer(1) }, consumer(2)];
            change(subscription);
        });
        let consumers = &tracker.latest().unwrap().subscriptions[0].consumers;
        assert_eq!((consumers[0].state, consumers[0].dispatched.rate), (ConsumerState::Receiving, 50.0));
        consumers[1].state
    };
    assert_eq!(states(|_| {}), ConsumerState::CaughtUp);
    assert_eq!(states(|it| it.consumers[1].unacked = 3), ConsumerState::Working);
    assert_eq!(states(|it| it.consumers[1].priority = Some(1)), ConsumerState::Outranked);
    assert_eq!(states(|it| it.consumers[1].standing_by = true), ConsumerState::StandingBy);
    assert_eq!(states(|it| it.consumers[1].permits = 0), ConsumerState::NoPermits);
    assert_eq!(
        states(|it| (it.kind, it.waiting_for_key) = (Some(SubscriptionType::KeyShared), 4)),
        ConsumerState::OtherKeys
    );
}

#[test]
fn the_gist_of_a_stack_trace_is_its_exception() {
    assert_eq!(gist("Traceback (most recent call last):\n  File \"f.py\", line 2\nKeyError: 'a'\n"), "KeyError: 'a'");
    assert_eq!(
        gist("java.lang.IllegalStateException: no\n\tat F.process(F.java:9)"),
        "java.lang.IllegalStateException: no"
    );
}
