//! What the client puts on the wire, and when, against a broker that the test plays. The clock is paused.

mod acks;
mod connections;
mod sends;

use std::io;
use std::time::Duration;

use parkes::client::{Client, Consumer, ConsumerBuilder, Message, Producer, ProducerBuilder};
use parkes::wire::proto::{self, lookup_response};
use parkes::wire::{self, Command, Frame, MessageId, entry, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// Where the client's connections arrive.
struct Listener {
    client: Client,
    connections: mpsc::UnboundedReceiver<(String, DuplexStream)>,
    version: i32,
}

impl Listener {
    fn new() -> Self {
        let (arrivals, connections) = mpsc::unbounded_channel();
        let connect = move |address| {
            let (ours, theirs) = tokio::io::duplex(1 << 20);
            let sent = arrivals.send((address, ours)).map_err(io::Error::other);
            async { sent.map(|()| theirs) }
        };
        let client = Client::builder("pulsar://service:6650").token("secret").connector(connect).build().unwrap();
        Self { client, connections, version: wire::PROTOCOL_VERSION }
    }

    async fn accept(&mut self) -> Peer {
        let (address, stream) = self.connections.recv().await.unwrap();
        let mut peer =
            Peer { address, stream, buffer: Vec::new(), connect: Default::default(), id: 0, entry: Vec::new() };
        let Command::Connect(connect) = peer.read().await else { panic!("no CONNECT") };
        peer.connect = connect;
        let connected = proto::Connected { protocol_version: Some(self.version), ..Default::default() };
        peer.send(Command::Connected(connected)).await;
        peer
    }

    /// Takes the next connection as far as an open producer or consumer.
    async fn accept_session(&mut self) -> Peer {
        let mut peer = self.accept().await;
        peer.open().await;
        peer
    }

    async fn consumer(
        &mut self,
        topic: &str,
        set: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> (Consumer, Peer) {
        let builder = set(self.client.consumer().topic(topic).subscription("s"));
        let (consumer, peer) = tokio::join!(builder.subscribe(), self.accept_session());
        (consumer.unwrap(), peer)
    }

    async fn producer(&mut self, set: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> (Producer, Peer) {
        let (producer, peer) = tokio::join!(set(self.client.producer("t")).create(), self.accept_session());
        (producer.unwrap(), peer)
    }
}

/// The broker's end of one connection.
struct Peer {
    address: String,
    stream: DuplexStream,
    buffer: Vec<u8>,
    connect: proto::Connect,
    /// Of the last producer or consumer opened.
    id: u64,
    /// Of the last SEND read.
    entry: Vec<u8>,
}

impl Peer {
    async fn read(&mut self) -> Command {
        loop {
            let mut rest = &self.buffer[..];
            if let Some(frame) = Frame::take(&mut rest, usize::MAX).unwrap() {
                let (command, used) = (frame.command().unwrap(), self.buffer.len() - rest.len());
                self.entry = frame.entry.into();
                self.buffer.drain(..used);
                return command;
            }
            assert!(self.stream.read_buf(&mut self.buffer).await.unwrap() > 0, "the client hung up");
        }
    }

    async fn send(&mut self, command: Command) {
        self.send_with(command, &[]).await;
    }

    async fn send_with(&mut self, command: Command, entry: &[u8]) {
        let mut out = Vec::new();
        frame::write_before_entry(&mut out, &command, entry.len());
        self.stream.write_all(&[&out, entry].concat()).await.unwrap();
    }

    async fn succeed(&mut self, request_id: u64) {
        self.send(Command::Success(proto::Success { request_id })).await;
    }

    /// The next command that is not routine. Lookups are answered with this same broker.
    async fn next(&mut self) -> Command {
        loop {
            match self.read().await {
                Command::Flow(_) => {}
                Command::Ping(_) => self.send(Command::Pong(proto::Pong {})).await,
                Command::PartitionedMetadata(proto::PartitionedMetadata { request_id, .. }) => {
                    let reply = proto::PartitionedMetadataResponse { request_id, ..Default::default() };
                    self.send(Command::PartitionedMetadataResponse(reply)).await;
                }
                Command::Lookup(lookup) => {
                    let reply = found(lookup.request_id, lookup_response::Outcome::Connect, &self.address);
                    self.send(Command::LookupResponse(reply)).await;
                }
                other => return other,
            }
        }
    }

    async fn open(&mut self) {
        match self.next().await {
            Command::Subscribe(subscribe) => {
                self.id = subscribe.consumer_id;
                self.succeed(subscribe.request_id).await;
                // The client has taken the subscription in once the paused clock moves.
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Command::Producer(proto::Producer { producer_id, request_id, .. }) => {
                self.id = producer_id;
                let success = proto::ProducerSuccess { request_id, producer_name: "p".into(), ..Default::default() };
                self.send(Command::ProducerSuccess(success)).await;
            }
            other => panic!("expected PRODUCER or SUBSCRIBE: {other:?}"),
        }
    }

    async fn assert_silent_for(&mut self, millis: u64) {
        let next = timeout(Duration::from_millis(millis), self.next()).await;
        assert!(next.is_err(), "{next:?}");
    }

    async fn deliver_entry(&mut self, number: i64, entry: &[u8]) {
        let message_id = MessageId::new(7, number).into();
        self.send_with(
            Command::Delivery(proto::Delivery { consumer_id: self.id, message_id, ..Default::default() }),
            entry,
        )
        .await;
    }

    async fn deliver(&mut self, entries: impl IntoIterator<Item = i64>) {
        for number in entries {
            self.deliver_entry(number, &entry_of(&Default::default(), b"x")).await;
        }
    }

    /// The next command, which must be an ACK, as whether it is cumulative and its entries.
    async fn next_ack(&mut self) -> (bool, Vec<i64>) {
        let Command::Ack(ack) = self.next().await else { panic!("not an ACK") };
        let mut entries: Vec<_> = ack.message_id.iter().map(|id| id.entry_id).collect();
        entries.sort();
        (ack.ack_type() == proto::ack::AckType::Cumulative, entries)
    }
}

fn found(request_id: u64, outcome: lookup_response::Outcome, address: &str) -> proto::LookupResponse {
    let broker_service_url = Some(format!("pulsar://{address}"));
    proto::LookupResponse { request_id, response: Some(outcome.into()), broker_service_url, ..Default::default() }
}

fn entry_of(metadata: &proto::MessageMetadata, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    entry::write(&mut out, metadata, payload);
    out
}

async fn receive<const N: usize>(consumer: &Consumer) -> [Message; N] {
    let mut messages = Vec::new();
    while messages.len() < N {
        let room = N - messages.len();
        consumer.receive_many(&mut messages, room).await.unwrap();
    }
    messages.try_into().unwrap()
}
