use std::time::Duration;

use parkes::client::{Error, MessageId};
use parkes::wire::{Command, ServerError, batch, proto};
use tokio::time::{Instant, timeout};

use super::{Listener, entry_of, receive};

#[tokio::test(start_paused = true)]
async fn acks_wait_for_the_grouping_time_and_go_as_one() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    peer.deliver(0..5).await;
    let [first, _, third, fourth, _] = receive(&consumer).await;
    let start = Instant::now();
    consumer.ack_all([&fourth, &first, &third]);
    assert_eq!(peer.next_ack().await, (false, vec![0, 2, 3]));
    assert_eq!(start.elapsed(), Duration::from_millis(100));
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_group_goes_at_once_unless_the_limit_is_lifted() {
    for (max_size, expected, wait) in [(3, vec![0, 1, 2], 0), (0, vec![0, 1, 2, 3], 100)] {
        let (consumer, mut peer) =
            Listener::new().consumer("t", |builder| builder.ack_grouping_max_size(max_size)).await;
        peer.deliver(0..4).await;
        consumer.ack_all(&receive::<4>(&consumer).await);
        let start = Instant::now();
        assert_eq!((peer.next_ack().await.1, start.elapsed().as_millis()), (expected, wait));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_grouping_time_each_ack_goes_alone_at_once() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder.ack_grouping_time(Duration::ZERO)).await;
    peer.deliver(0..2).await;
    consumer.ack_all(&receive::<2>(&consumer).await);
    let start = Instant::now();
    assert_eq!([peer.next_ack().await.1, peer.next_ack().await.1], [[0], [1]]);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_non_persistent_topic_gets_no_acks_and_its_equal_ids_are_no_duplicates() {
    let (consumer, mut peer) = Listener::new().consumer("non-persistent://a/b/t", |builder| builder).await;
    for _ in 0..2 {
        peer.deliver([0]).await;
        let [message] = receive(&consumer).await;
        consumer.ack(&message);
        consumer.ack_cumulative(&message).unwrap();
    }
    consumer.flush_acks().await.unwrap();
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn only_the_highest_cumulative_ack_is_sent() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    peer.deliver(0..3).await;
    let [first, second, third] = receive(&consumer).await;
    [&first, &third, &second].into_iter().for_each(|message| consumer.ack_cumulative(message).unwrap());
    assert_eq!(peer.next_ack().await, (true, vec![2]));
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_of_a_pending_ack_is_dropped_and_its_permit_returned() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder.receiver_queue_size(2)).await;
    peer.deliver([0]).await;
    consumer.ack_all(&receive::<1>(&consumer).await);
    peer.deliver([0, 1]).await;
    assert_eq!(receive::<1>(&consumer).await[0].id().entry, 1);
    let mut permits = 0;
    while let Command::Flow(flow) = peer.read().await {
        permits += flow.message_permits;
    }
    assert_eq!(permits, 2 + 3);
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_that_came_before_the_ack_is_dropped_too() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    peer.deliver([0, 0, 1]).await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    consumer.ack_all(&receive::<1>(&consumer).await);
    assert_eq!(receive::<1>(&consumer).await[0].id().entry, 1);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_gets_single_acks() {
    let mut listener = Listener { version: 11, ..Listener::new() };
    let (consumer, mut peer) = listener.consumer("t", |builder| builder).await;
    peer.deliver(0..2).await;
    consumer.ack_all(&receive::<2>(&consumer).await);
    assert_eq!([peer.next_ack().await.1, peer.next_ack().await.1], [[0], [1]]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_onto_a_dying_connection_is_repeated_and_hides_nothing() {
    let mut listener = Listener::new();
    let (consumer, mut peer) = listener.consumer("t", |builder| builder).await;
    peer.deliver(0..3).await;
    let [first, _, third] = receive(&consumer).await;
    consumer.ack(&first);
    peer.next_ack().await;
    drop(peer);
    consumer.ack(&third);

    let mut peer = listener.accept_session().await;
    peer.deliver(0..4).await;
    assert_eq!(receive::<2>(&consumer).await.map(|message| message.id().entry), [1, 3]);
    assert_eq!(peer.next_ack().await, (false, vec![0, 2]));
}

#[tokio::test(start_paused = true)]
async fn with_receipts_a_refused_ack_is_repeated_until_it_is_stored() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder.ack_receipts(true)).await;
    peer.deliver([0]).await;
    consumer.ack_all(&receive::<1>(&consumer).await);
    let mut flush = Box::pin(consumer.flush_acks());
    for error in [Some(ServerError::PersistenceError.into()), None] {
        assert!(timeout(Duration::from_secs(1), &mut flush).await.is_err());
        let Command::Ack(proto::Ack { request_id, consumer_id, .. }) = peer.next().await else { panic!("not an ACK") };
        peer.send(Command::AckResponse(proto::AckResponse { consumer_id, request_id, error, message: None })).await;
    }
    flush.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_seek_flushes_and_then_forgets() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    peer.deliver(0..3).await;
    let [first, second] = receive(&consumer).await;
    consumer.ack(&first);
    let broker = async {
        assert_eq!(peer.next_ack().await, (false, vec![0]));
        let Command::Seek(seek) = peer.next().await else { panic!("no SEEK") };
        peer.send(Command::CloseConsumer(proto::CloseConsumer { consumer_id: peer.id, request_id: u64::MAX })).await;
        peer.succeed(seek.request_id).await;
        peer.open().await;
    };
    tokio::join!(consumer.seek(MessageId::EARLIEST), broker).0.unwrap();
    consumer.ack(&second);
    peer.deliver(0..2).await;
    assert_eq!(receive::<2>(&consumer).await.map(|message| message.id().entry), [0, 1]);
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn a_cumulative_ack_does_not_undo_an_operators_reset() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    peer.deliver(0..2).await;
    let [first, second] = receive(&consumer).await;
    consumer.ack_cumulative(&first).unwrap();
    peer.send(Command::CloseConsumer(proto::CloseConsumer { consumer_id: peer.id, request_id: u64::MAX })).await;
    peer.open().await;
    consumer.ack_cumulative(&second).unwrap();
    peer.deliver([0]).await;
    assert_eq!(receive::<1>(&consumer).await[0].id().entry, 0);
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn closing_or_dropping_flushes_first() {
    for explicit in [true, false] {
        let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
        peer.deliver([0]).await;
        consumer.ack_all(&receive::<1>(&consumer).await);
        let start = Instant::now();
        let end = async move { if explicit { consumer.close().await.unwrap() } else { drop(consumer) } };
        let broker = async {
            assert_eq!(peer.next_ack().await, (false, vec![0]));
            let Command::CloseConsumer(close) = peer.next().await else { panic!("no close") };
            peer.succeed(close.request_id).await;
        };
        tokio::join!(end, broker);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn part_of_a_batch_is_acked_by_what_remains() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    let mut body = Vec::new();
    (0..3).for_each(|_| batch::append(&mut body, &Default::default(), b""));
    peer.deliver_entry(
        0,
        &entry_of(&proto::MessageMetadata { num_messages_in_batch: Some(3), ..Default::default() }, &body),
    )
    .await;
    let [first, second, third] = receive(&consumer).await;
    for (messages, remaining) in [(vec![&second], vec![0b101]), (vec![&first, &third], vec![])] {
        consumer.ack_all(messages);
        let Command::Ack(ack) = peer.next().await else { panic!("not an ACK") };
        assert_eq!(ack.message_id.iter().map(|id| &id.ack_set).collect::<Vec<_>>(), [&remaining]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_entry_is_reported_in_its_place_and_not_acked() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    let mut flipped = entry_of(&Default::default(), b"x");
    *flipped.last_mut().unwrap() ^= 1;
    let overstated =
        entry_of(&proto::MessageMetadata { num_messages_in_batch: Some(i32::MAX), ..Default::default() }, b"x");
    peer.deliver([0]).await;
    peer.deliver_entry(1, &flipped).await;
    peer.deliver_entry(2, &overstated).await;
    peer.deliver([3]).await;
    assert_eq!(consumer.receive_many(&mut Vec::new(), 10).await.unwrap(), 1);
    for entry in [1, 2] {
        let Err(Error::Unreadable(unreadable)) = consumer.receive().await else { panic!("it was read") };
        assert_eq!(unreadable.ack_id.message_id().entry, entry);
    }
    assert_eq!(consumer.receive().await.unwrap().id().entry, 3);
    peer.assert_silent_for(1000).await;
}

#[tokio::test(start_paused = true)]
async fn interleaved_and_repeated_chunks_make_whole_messages() {
    let (consumer, mut peer) = Listener::new().consumer("t", |builder| builder).await;
    let chunks = [
        ("a", 0, "a0"),
        ("a", 1, "a1"),
        ("b", 0, "b0"),
        ("a", 1, "a1"),
        ("a", 2, "a2"),
        ("b", 1, "b1"),
        ("b", 2, "b2"),
    ];
    for (number, (uuid, index, payload)) in (0..).zip(chunks) {
        let (uuid, chunk_id) = (Some(uuid.into()), Some(index));
        let metadata = proto::MessageMetadata { uuid, chunk_id, num_chunks_from_msg: Some(3), ..Default::default() };
        peer.deliver_entry(number, &entry_of(&metadata, payload.as_bytes())).await;
    }
    let [a, b] = receive(&consumer).await;
    assert_eq!([a.payload(), b.payload()], [b"a0a1a2", b"b0b1b2"]);
    // Going further would take b's first chunk with it.
    consumer.ack_cumulative(&a).unwrap();
    assert_eq!(peer.next_ack().await, (true, vec![1]));
    consumer.ack(&b);
    assert_eq!(peer.next_ack().await, (false, vec![2, 5, 6]));
}
