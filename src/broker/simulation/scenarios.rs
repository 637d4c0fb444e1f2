//! Cases with one right answer, on the simulated disk and clock.

use std::sync::Arc;
use std::task::Waker;

use fastrand::Rng;

use super::START_US;
use super::rig::Rig;
use crate::broker::{Settings, Target};
use crate::events::interceptor::Removal;
use crate::storage::{Access, Disk};
use crate::wire::proto::{self, subscribe::InitialPosition};
use crate::wire::{Command, MessageId, SubType, TopicName, entry, frame};

pub fn name(topic: &str) -> TopicName {
    TopicName::parse(topic).unwrap()
}

pub fn rig(settings: Settings) -> Rig {
    Rig::open(Arc::default(), Settings { keep_alive_interval_seconds: 0, ..settings }, START_US).unwrap()
}

pub fn restart(rig: &Rig) -> crate::broker::Result<Rig> {
    let disk = Arc::new(rig.disk.after_power_cut(&mut Rng::with_seed(1)));
    Rig::open(disk, (*rig.state.context.settings).clone(), rig.state.context.now_us)
}

/// Commits `count` entries together.
pub fn publish(rig: &mut Rig, topic: &str, count: usize, payload: &[u8]) {
    let connection = rig.connect();
    rig.send(connection, Command::Producer(proto::Producer { topic: topic.into(), ..Default::default() }));
    let mut bytes = Vec::new();
    entry::write(&mut bytes, &proto::MessageMetadata::default(), payload);
    for _ in 0..count {
        rig.send_with_entry(connection, Command::Send(proto::Send::default()), &bytes);
    }
    rig.settle().unwrap();
    rig.state.disconnect(connection, "done");
}

pub fn subscribe(rig: &mut Rig, topic: &str, priority: i32, permits: u32) -> u64 {
    subscribe_as(rig, topic, SubType::Shared, priority, permits)
}

fn subscribe_as(rig: &mut Rig, topic: &str, sub_type: SubType, priority: i32, permits: u32) -> u64 {
    let connection = rig.connect();
    let request = proto::Subscribe {
        topic: topic.into(),
        subscription: "s".into(),
        sub_type: sub_type.into(),
        priority_level: Some(priority),
        initial_position: Some(InitialPosition::Earliest.into()),
        ..Default::default()
    };
    rig.send(connection, Command::Subscribe(request));
    rig.send(connection, Command::Flow(proto::Flow { consumer_id: 0, message_permits: permits }));
    rig.settle().unwrap();
    connection
}

pub fn received(rig: &mut Rig, connection: u64) -> Vec<proto::MessageIdData> {
    let commands = rig.read(connection).into_iter();
    commands
        .filter_map(
            |(command, _)| if let Command::Delivery(delivery) = command { Some(delivery.message_id) } else { None },
        )
        .collect()
}

fn order_of_delivery(burst: usize) -> String {
    let mut rig = rig(Settings::default());
    let consumers = [('A', 0, 2), ('B', 0, 1), ('C', 0, 1), ('D', 1, 2), ('E', 1, 1)];
    let consumers = consumers.map(|(name, priority, permits)| (name, subscribe(&mut rig, "t", priority, permits)));
    (0..7 / burst).for_each(|_| publish(&mut rig, "t", burst, b""));
    let mut order = ['?'; 7];
    for (name, connection) in consumers {
        received(&mut rig, connection).iter().for_each(|id| order[id.entry_id as usize] = name);
    }
    order.iter().collect()
}

#[test]
fn shared_dispatch_follows_priority_levels_as_pulsar_does() {
    assert_eq!(order_of_delivery(1), "ABCADED");
    assert_eq!(order_of_delivery(7), "AABCDDE");
}

#[test]
fn only_shared_subscriptions_stop_at_the_unacked_limits() {
    use SubType::{Exclusive, Failover, KeyShared, Shared};
    for (per_consumer, per_subscription) in [(10, 0), (0, 10)] {
        for (sub_type, expected) in [(Exclusive, 30), (Failover, 30), (Shared, 10), (KeyShared, 10)] {
            let mut rig = rig(Settings {
                max_unacked_messages_per_consumer: per_consumer,
                max_unacked_messages_per_subscription: per_subscription,
                ..Settings::default()
            });
            let consumer = subscribe_as(&mut rig, "t", sub_type, 0, 100);
            publish(&mut rig, "t", 30, b"");
            rig.idle(2).unwrap();
            assert_eq!(received(&mut rig, consumer).len(), expected, "{sub_type:?}");
        }
    }
}

#[test]
fn a_slow_subscription_does_not_pin_the_disk() {
    let mut rig = rig(Settings { recent_messages_size_in_mb: 0, ..Settings::default() });
    let slow = subscribe(&mut rig, "slow", 0, 0);
    for _ in 0..200 {
        publish(&mut rig, "slow", 1, b"kept");
        publish(&mut rig, "busy", 1, &[7; 16_000]);
        rig.step_checkpoint().unwrap();
    }
    rig.idle(30).unwrap();
    assert!(rig.disk.segment_bytes() < 120_000, "{} bytes are left of 3.2 million", rig.disk.segment_bytes());
    assert!(received(&mut rig, slow).is_empty());

    let mut rig = restart(&rig).unwrap();
    let slow = subscribe(&mut rig, "slow", 0, 1000);
    rig.idle(1).unwrap();
    assert_eq!(received(&mut rig, slow).len(), 200);
}

#[test]
fn a_producer_that_never_waits_is_not_read_while_a_commit_is_stalled() {
    let mut rig = rig(Settings::default());
    let producer = rig.connect();
    rig.send(producer, Command::Producer(proto::Producer { topic: "t".into(), ..Default::default() }));
    rig.settle().unwrap();
    let (mut megabyte, mut send) = (Vec::new(), Vec::new());
    entry::write(&mut megabyte, &proto::MessageMetadata::default(), &vec![0; 1 << 20]);
    frame::write_before_entry(&mut send, &Command::Send(proto::Send::default()), megabyte.len());
    send.extend(megabyte);
    let sends = send.repeat(20);
    let mut unread = &sends[..];
    let mut offer = |rig: &mut Rig| {
        let is_waiting = rig.state.receive(producer, &mut unread, Waker::noop()).is_pending();
        (is_waiting, (sends.len() - unread.len()) / send.len())
    };
    assert_eq!(offer(&mut rig), (true, 8));
    // Taken, and not yet written.
    rig.step_commit().unwrap();
    assert_eq!([offer(&mut rig), offer(&mut rig)], [(true, 16); 2]);
    rig.settle().unwrap();
    assert_eq!(offer(&mut rig), (false, 20));
    rig.settle().unwrap();
    assert_eq!(rig.read(producer).iter().filter(|(reply, _)| matches!(reply, Command::SendReceipt(_))).count(), 20);
}

#[test]
fn thirty_thousand_ack_holes_survive_a_restart() {
    let mut rig = rig(Settings { max_unacked_messages_per_consumer: 0, ..Settings::default() });
    (0..6).for_each(|_| publish(&mut rig, "t", 10_000, b""));
    let (ledger, _) = rig.state.stored_range(&name("t")).unwrap();
    let consumer = subscribe(&mut rig, "t", 0, 0);
    let message_id = (0..30_000).map(|hole| MessageId::new(ledger, 2 * hole + 1).into()).collect();
    rig.send(consumer, Command::Ack(proto::Ack { message_id, request_id: Some(1), ..Default::default() }));
    rig.settle().unwrap();
    for _from_the_log_then_from_a_checkpoint in 0..2 {
        rig = restart(&rig).unwrap();
        let stats = rig.state.topic_stats(&name("t")).unwrap().subscriptions.remove(0);
        assert_eq!((stats.acked_range_count, stats.backlog.messages), (30_000, 30_000));
        rig.idle(6).unwrap();
    }
}

#[test]
fn the_books_account_for_expired_and_skipped_messages() {
    let mut rig = rig(Settings { ttl_duration_default_in_seconds: 10, ..Settings::default() });
    subscribe(&mut rig, "t", 0, 0);
    publish(&mut rig, "t", 5, b"old");
    rig.idle(8).unwrap();
    publish(&mut rig, "t", 7, b"new");
    rig.idle(4).unwrap();
    assert_eq!(rig.state.skip(&name("t"), "s", 3), Ok(3));
    let books = rig.state.topic_stats(&name("t")).unwrap().subscriptions[0].books;
    assert_eq!((books.produced, books.expired, books.skipped, books.pending), (12, 5, 3, 4));
    assert_eq!(rig.state.remove_before(&name("t"), "s", Target::At(MessageId::LATEST), Removal::Skipped), Ok(4));
}

#[test]
fn ledger_ids_rise_when_a_topic_is_made_again() {
    let mut rig = rig(Settings::default());
    publish(&mut rig, "t", 3, b"");
    let (first, _) = rig.state.stored_range(&name("t")).unwrap();
    rig.state.delete_topic(&name("t"), false).unwrap();
    rig.settle().unwrap();
    let mut rig = restart(&rig).unwrap();
    publish(&mut rig, "t", 1, b"");
    let (second, entries) = rig.state.stored_range(&name("t")).unwrap();
    assert!(second > first);
    assert_eq!(entries, 0..1);
}

#[test]
fn a_full_disk_refuses_sends_and_still_delivers() {
    let mut rig = rig(Settings::default());
    publish(&mut rig, "t", 3, b"");
    let producer = rig.connect();
    rig.send(producer, Command::Producer(proto::Producer { topic: "t".into(), ..Default::default() }));
    rig.state.set_disk_usage((0, 1000));
    rig.send_with_entry(producer, Command::Send(proto::Send::default()), &[0; 4]);
    rig.settle().unwrap();
    let is_refusal =
        |command: &Command| matches!(command, Command::SendError(error) if error.message.contains("disk is full"));
    assert!(rig.read(producer).iter().any(|(command, _)| is_refusal(command)));
    let consumer = subscribe(&mut rig, "t", 0, 100);
    assert_eq!(received(&mut rig, consumer).len(), 3);
}

fn flip_a_bit_of(rig: &Rig, needle: &[u8]) {
    for name in rig.disk.list().unwrap() {
        let file = rig.disk.open(&name, Access::Write).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        if let Some(place) = memchr::memmem::find(&bytes, needle) {
            file.write_at(place as u64, &[bytes[place] ^ 1]).unwrap();
            return file.sync().unwrap();
        }
    }
    panic!("not on the disk");
}

#[test]
fn damage_before_the_last_recorded_sync_stops_the_start() {
    let mut rig = rig(Settings::default());
    rig.idle(2).unwrap();
    publish(&mut rig, "t", 1, b"precious");
    rig.idle(1).unwrap();
    flip_a_bit_of(&rig, b"precious");
    let refusal = restart(&rig).err().unwrap().message;
    assert!(refusal.contains("000000000001.log is damaged"), "{refusal}");
}

#[test]
fn a_damaged_old_entry_is_reported_and_never_served() {
    let mut rig = rig(Settings::default());
    publish(&mut rig, "t", 1, b"precious");
    rig.idle(6).unwrap();
    flip_a_bit_of(&rig, b"precious");
    let mut rig = restart(&rig).unwrap();
    let consumer = subscribe(&mut rig, "t", 0, 100);
    assert!(received(&mut rig, consumer).is_empty());
    let error = rig.state.topic_stats(&name("t")).unwrap().subscriptions.remove(0).read_error.unwrap();
    assert!(error.contains("fail their checksum"), "{error}");
}

#[test]
fn a_send_that_claims_billions_of_messages_pauses_its_topic_only_briefly() {
    let mut rig = rig(Settings { max_publish_rate_per_topic_in_messages: 100, ..Settings::default() });
    let producer = rig.connect();
    rig.send(producer, Command::Producer(proto::Producer { topic: "t".into(), ..Default::default() }));
    let mut bytes = Vec::new();
    crate::wire::frame::write(&mut bytes, &Command::Send(proto::Send { num_messages: Some(-1), ..Default::default() }));
    assert!(rig.state.receive(producer, &mut &bytes[..], std::task::Waker::noop()).is_pending());
    rig.idle(30).unwrap();
    publish(&mut rig, "t", 1, b"");
    assert_eq!(rig.state.stored_range(&name("t")).unwrap().1, 0..1);
}
