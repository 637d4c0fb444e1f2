use std::time::Duration;

use parkes::client::{Batching, CompressionType, Error, MessageId, Outgoing, Producer, SendGroup};
use parkes::wire::{Command, Entry, ServerError, proto};
use tokio::time::{Instant, timeout};

use super::{Listener, Peer};

impl Peer {
    /// The next command, which must be a SEND, as its sequence id and its messages' payloads.
    async fn next_send(&mut self) -> (i64, Vec<String>) {
        let Command::Send(send) = self.next().await else { panic!("not a SEND") };
        let (_, messages) = Entry::parse(&self.entry).unwrap().messages().unwrap();
        (send.sequence_id, messages.iter().map(|message| String::from_utf8_lossy(&message.payload).into()).collect())
    }

    async fn confirm(&mut self, sequence_id: i64, id: MessageId) {
        let receipt = proto::SendReceipt {
            producer_id: self.id,
            sequence_id,
            message_id: Some(id.into()),
            highest_sequence_id: None,
        };
        self.send(Command::SendReceipt(receipt)).await;
    }
}

async fn enqueue(producer: &Producer, payloads: &[&str]) -> SendGroup {
    let mut group = SendGroup::new();
    producer.enqueue_all(&mut group, payloads.iter().map(|payload| Outgoing::new(payload.as_bytes()))).await.unwrap();
    group
}

async fn ids(group: &SendGroup) -> Vec<String> {
    _ = group.confirmed().await;
    group.results().iter().map(|result| result.as_ref().map_or("failed".into(), ToString::to_string)).collect()
}

fn sent(sequence_id: i64, payloads: &[&str]) -> (i64, Vec<String>) {
    (sequence_id, payloads.iter().map(ToString::to_string).collect())
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_due() {
    let batching = Batching { max_messages: 2, max_delay: Duration::from_millis(40), ..Batching::default() };
    let (producer, mut peer) = Listener::new().producer(|builder| builder.batching(batching)).await;
    let (start, group) = (Instant::now(), enqueue(&producer, &["a", "b", "c"]).await);
    assert_eq!((peer.next_send().await, start.elapsed().as_millis()), (sent(0, &["a", "b"]), 0));
    assert_eq!((peer.next_send().await, start.elapsed().as_millis()), (sent(2, &["c"]), 40));
    peer.confirm(0, MessageId::new(7, 0)).await;
    peer.confirm(2, MessageId::new(7, 1)).await;
    assert_eq!(ids(&group).await, ["7:0:0", "7:0:1", "7:1:0"]);
    assert_eq!(producer.last_sequence_id(0), Some(2));
}

#[tokio::test(start_paused = true)]
async fn batches_by_key_have_rising_sequence_ids() {
    let batching = Batching { key_based: true, ..Batching::default() };
    let (producer, mut peer) = Listener::new().producer(|builder| builder.batching(batching)).await;
    let messages =
        [("a", "a1"), ("b", "b1"), ("a", "a2")].map(|(key, payload)| Outgoing::new(payload.as_bytes()).key(key));
    let mut group = SendGroup::new();
    producer.enqueue_all(&mut group, messages).await.unwrap();
    assert_eq!([peer.next_send().await, peer.next_send().await], [sent(1, &["b1"]), sent(2, &["a1", "a2"])]);
    assert_eq!(Entry::parse(&peer.entry).unwrap().metadata().unwrap().partition_key(), "a");
    peer.confirm(1, MessageId::new(7, 0)).await;
    peer.confirm(2, MessageId::new(7, 1)).await;
    assert_eq!(ids(&group).await, ["7:1:0", "7:0:0", "7:1:1"]);
}

#[tokio::test(start_paused = true)]
async fn a_reconnect_resends_exactly_what_has_no_receipt() {
    let mut listener = Listener::new();
    let (producer, mut peer) = listener.producer(|builder| builder.batching(None).chunking(true).chunk_size(2)).await;
    let group = enqueue(&producer, &["a", "bbccdd", "e"]).await;
    peer.confirm(0, MessageId::new(7, 0)).await;
    peer.confirm(1, MessageId::new(7, 1)).await;
    tokio::time::sleep(Duration::from_millis(1)).await;
    drop(peer);

    let mut peer = listener.accept_session().await;
    for (entry, expected) in (2..).zip([sent(1, &["cc"]), sent(1, &["dd"]), sent(2, &["e"])]) {
        assert_eq!(peer.next_send().await, expected);
        peer.confirm(expected.0, MessageId::new(7, entry)).await;
    }
    assert_eq!(ids(&group).await, ["7:0", "7:1", "7:4"]);
}

#[tokio::test(start_paused = true)]
async fn answers_out_of_turn_reach_the_right_sends() {
    let (producer, mut peer) = Listener::new().producer(|builder| builder.batching(None)).await;
    let group = enqueue(&producer, &["a", "b", "c"]).await;
    peer.confirm(2, MessageId::EARLIEST).await;
    let (error, message) = (ServerError::NotAllowedError.into(), "too large".into());
    peer.send(Command::SendError(proto::SendError { producer_id: peer.id, sequence_id: 1, error, message })).await;
    peer.confirm(0, MessageId::new(7, 0)).await;
    assert_eq!(ids(&group).await, ["7:0", "failed", "-1:-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_blocks_or_fails() {
    for block in [true, false] {
        let (producer, mut peer) =
            Listener::new().producer(|builder| builder.max_pending_messages(2).block_if_queue_full(block)).await;
        let mut group = enqueue(&producer, &["a", "b"]).await;
        let third = timeout(Duration::from_secs(1), producer.enqueue(&mut group, Outgoing::new(b"c"))).await;
        assert!(if block { third.is_err() } else { matches!(third, Ok(Err(Error::QueueFull))) }, "{third:?}");
        assert_eq!((peer.next_send().await, group.len()), (sent(0, &["a", "b"]), 2));
        peer.confirm(0, MessageId::new(7, 0)).await;
        group.confirmed().await.unwrap();
        producer.enqueue(&mut group, Outgoing::new(b"d")).await.unwrap();
        assert_eq!(peer.next_send().await, sent(2, &["d"]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_send_times_out() {
    let (producer, _peer) = Listener::new().producer(|builder| builder.send_timeout(Duration::from_secs(3))).await;
    let start = Instant::now();
    assert!(matches!(producer.send(Outgoing::new(b"a")).await, Err(Error::Timeout(_))));
    assert_eq!(start.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_producers_sends_move_to_a_new_one() {
    let mut listener = Listener::new();
    let (old, mut peer) = listener.producer(|builder| builder.compression(CompressionType::Lz4)).await;
    let mut group = enqueue(&old, &["a", "b"]).await;
    assert_eq!(peer.next_send().await, sent(0, &["a", "b"]));
    old.enqueue(&mut group, Outgoing::new(b"c").key("k").properties(&[("p", "q")])).await.unwrap();
    let unconfirmed = old.abandon().await;
    while !matches!(peer.next().await, Command::CloseProducer(_)) {}

    let new = listener.client.producer("t").compression(CompressionType::Zstd).batching(None).create();
    let new = tokio::join!(new, peer.open()).0.unwrap();
    new.adopt(unconfirmed);
    for (number, payload) in (0..).zip(["a", "b", "c"]) {
        assert_eq!(peer.next_send().await, sent(number, &[payload]));
        peer.confirm(number, MessageId::new(7, number)).await;
    }
    let metadata = Entry::parse(&peer.entry).unwrap().metadata().unwrap();
    assert_eq!((metadata.compression(), metadata.partition_key()), (CompressionType::Zstd, "k"));
    assert_eq!(metadata.properties, proto::KeyValue::list([("p", "q")]));
    assert_eq!(ids(&group).await, ["7:0", "7:1", "7:2"]);
}
