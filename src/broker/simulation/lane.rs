//! One topic with a producer and a subscription's consumers, and a model of what they must see.
//!
//! The producer is deduplicated and resends after a restart, so its nth send is always entry n.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::rig::Rig;
use crate::broker::{Result, Standing, SubscriptionStats};
use crate::wire::proto::{self, MessageIdData, ack::AckType};
use crate::wire::{Command, MessageId, SubType, TopicName, entry};

/// An entry and an index in its batch.
type Message = (u64, u32);

struct Sent {
    key: u8,
    messages: u32,
    deliver_at: Option<u64>,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Client {
    holds: BTreeSet<u64>,
    permits: i64,
    /// Acks whose receipts are still to come, oldest first.
    unconfirmed: Vec<Vec<Message>>,
}

pub struct Lane {
    topic: TopicName,
    sub_type: SubType,
    ledger: i64,
    producer: u64,
    sent: Vec<Sent>,
    receipted: u64,
    clients: BTreeMap<u64, Client>,
    done: BTreeSet<Message>,
    /// Whatever a crash loses, it leaves all of the first done and nothing outside the second.
    surely_done: BTreeSet<Message>,
    perhaps_done: BTreeSet<Message>,
}

impl Lane {
    pub fn new(name: &str, sub_type: SubType, rig: &mut Rig) -> Self {
        let topic = TopicName::parse(name).unwrap();
        let (sent, clients, done, surely_done, perhaps_done) = Default::default();
        let mut lane = Self {
            topic,
            sub_type,
            ledger: 0,
            producer: 0,
            sent,
            receipted: 0,
            clients,
            done,
            surely_done,
            perhaps_done,
        };
        lane.connect_producer(rig);
        rig.settle().unwrap();
        lane.ledger = rig.state.stored_range(&lane.topic).unwrap().0;
        lane
    }

    fn is_shared(&self) -> bool {
        matches!(self.sub_type, SubType::Shared | SubType::KeyShared)
    }

    fn id(&self, entry: u64) -> MessageId {
        MessageId::new(self.ledger, entry as i64)
    }

    fn messages(&self, entry: u64) -> impl Iterator<Item = Message> + use<> {
        (0..self.sent[entry as usize].messages).map(move |index| (entry, index))
    }

    fn unacked(&self, entry: u64) -> Vec<Message> {
        self.messages(entry).filter(|message| !self.done.contains(message)).collect()
    }

    fn stats(&self, rig: &mut Rig) -> SubscriptionStats {
        rig.state.topic_stats(&self.topic).unwrap().subscriptions.remove(0)
    }

    fn connect_producer(&mut self, rig: &mut Rig) {
        self.producer = rig.connect();
        let (topic, name) = (self.topic.to_string(), Some("s".to_owned()));
        let request = proto::Producer {
            topic,
            producer_name: name.clone(),
            initial_subscription_name: name,
            ..Default::default()
        };
        rig.send(self.producer, Command::Producer(request));
    }

    fn transmit(&self, entry: u64, rig: &mut Rig) {
        let send = proto::Send { sequence_id: entry as i64, ..Default::default() };
        rig.send_with_entry(self.producer, Command::Send(send), &self.sent[entry as usize].bytes);
    }

    pub fn produce(&mut self, random: &mut Rng, rig: &mut Rig) {
        let (key, messages) = (random.u8(..6), if random.bool() { 1 } else { random.u32(2..5) });
        let deliver_at = (random.u8(..12) == 0).then(|| rig.state.context.now_ms() + random.u64(..3000));
        let metadata = proto::MessageMetadata {
            partition_key: Some(key.to_string()),
            num_messages_in_batch: Some(messages as i32),
            deliver_at_time: deliver_at.map(|time| time as i64),
            ..Default::default()
        };
        let (size, mut bytes) = (if random.u8(..30) == 0 { 5000 } else { random.usize(..700) }, Vec::new());
        entry::write(&mut bytes, &metadata, &vec![random.u8(..); size]);
        self.sent.push(Sent { key, messages, deliver_at: deliver_at.filter(|_| self.is_shared()), bytes });
        self.transmit(self.sent.len() as u64 - 1, rig);
    }

    pub fn join(&mut self, random: &mut Rng, rig: &mut Rig) {
        if self.clients.len() >= if self.sub_type == SubType::Exclusive { 1 } else { 4 } {
            return;
        }
        let connection = rig.connect();
        let request = proto::Subscribe {
            topic: self.topic.to_string(),
            subscription: "s".into(),
            sub_type: self.sub_type.into(),
            consumer_name: Some(random.lowercase().into()),
            priority_level: Some(random.i32(0..2)),
            ..Default::default()
        };
        rig.send(connection, Command::Subscribe(request));
        self.clients.insert(connection, Client::default());
    }

    fn flow(&mut self, connection: u64, permits: u32, rig: &mut Rig) {
        self.clients.get_mut(&connection).unwrap().permits += i64::from(permits);
        rig.send(connection, Command::Flow(proto::Flow { consumer_id: 0, message_permits: permits }));
    }

    /// Has one consumer do one thing.
    pub fn consume(&mut self, random: &mut Rng, rig: &mut Rig) -> Result<()> {
        let Some(connection) = random.choice(self.clients.keys().copied()) else {
            self.join(random, rig);
            return Ok(());
        };
        let held: Vec<_> = self.clients[&connection].holds.iter().copied().collect();
        let some: Vec<_> = held.iter().copied().filter(|_| random.u8(..3) > 0).collect();
        match random.u8(..100) {
            0..35 => self.flow(connection, random.u32(1..12), rig),
            35..58 => {
                self.ack(connection, some.iter().flat_map(|entry| self.unacked(*entry)).collect(), random.bool(), rig)
            }
            58..70 => {
                let messages = some.iter().flat_map(|entry| self.unacked(*entry)).filter(|_| random.bool()).collect();
                self.ack(connection, messages, random.bool(), rig);
            }
            70..78 if !self.is_shared() && !some.is_empty() => self.ack_through(connection, some[some.len() / 2], rig),
            78..84 => {
                let holds = &mut self.clients.get_mut(&connection).unwrap().holds;
                holds.retain(|entry| {
                    matches!(self.sub_type, SubType::Shared | SubType::KeyShared)
                        && !some.is_empty()
                        && !some.contains(entry)
                });
                let message_ids = some.iter().map(|entry| self.id(*entry).into()).collect();
                rig.send(connection, Command::Redeliver(proto::Redeliver { message_ids, ..Default::default() }));
            }
            84..92 => self.join(random, rig),
            92..98 => {
                self.clients.remove(&connection);
                rig.state.disconnect(connection, "left");
            }
            98 => self.seek(connection, random, rig)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, connection: u64, messages: Vec<Message>, wants_receipt: bool) {
        self.done.extend(&messages);
        self.perhaps_done.extend(&messages);
        let finished: Vec<_> =
            messages.iter().map(|(entry, _)| *entry).filter(|entry| self.unacked(*entry).is_empty()).collect();
        self.clients.values_mut().for_each(|client| client.holds.retain(|entry| !finished.contains(entry)));
        self.clients.get_mut(&connection).unwrap().unconfirmed.extend(wants_receipt.then_some(messages));
    }

    fn ack(&mut self, connection: u64, messages: Vec<Message>, wants_receipt: bool, rig: &mut Rig) {
        let ids = messages.chunk_by(|one, other| one.0 == other.0).map(|batch| {
            let entry = batch[0].0;
            // Bits past the batch's end are set too: they must mean nothing.
            let unacked = batch.iter().fold(-1, |bits, (_, index)| bits & !(1 << index));
            let is_whole = batch.len() == self.messages(entry).count();
            MessageIdData { ack_set: if is_whole { Vec::new() } else { vec![unacked] }, ..self.id(entry).into() }
        });
        let ack = proto::Ack {
            message_id: ids.rev().collect(),
            request_id: wants_receipt.then_some(1),
            ..Default::default()
        };
        self.finish(connection, messages, wants_receipt);
        rig.send(connection, Command::Ack(ack));
    }

    fn ack_through(&mut self, connection: u64, last: u64, rig: &mut Rig) {
        self.finish(connection, (0..=last).flat_map(|entry| self.unacked(entry)).collect(), true);
        let (ack_type, message_id) = (AckType::Cumulative.into(), vec![self.id(last).into()]);
        rig.send(
            connection,
            Command::Ack(proto::Ack { ack_type, message_id, request_id: Some(1), ..Default::default() }),
        );
    }

    fn seek(&mut self, connection: u64, random: &mut Rng, rig: &mut Rig) -> Result<()> {
        let stored = rig.state.stored_range(&self.topic).unwrap().1;
        let target = random.u64(..=stored.end);
        rig.send(
            connection,
            Command::Seek(proto::Seek { message_id: Some(self.id(target).into()), ..Default::default() }),
        );
        self.done = (0..target.max(stored.start)).flat_map(|entry| self.messages(entry)).collect();
        self.surely_done.retain(|message| self.done.contains(message));
        self.perhaps_done.extend(&self.done);
        let clients = std::mem::take(&mut self.clients);
        rig.settle()?;
        for connection in clients.into_keys() {
            assert!(rig.read(connection).iter().any(|(command, _)| matches!(command, Command::CloseConsumer(_))));
            rig.state.disconnect(connection, "sought");
        }
        (self.surely_done, self.perhaps_done) = (self.done.clone(), self.done.clone());
        Ok(())
    }

    /// Reads what the broker has sent, and checks it and the broker's counts against the model.
    pub fn observe(&mut self, rig: &mut Rig) {
        for (command, _) in rig.read(self.producer) {
            match command {
                Command::SendReceipt(receipt) => {
                    let id = MessageId::from(&receipt.message_id.unwrap());
                    assert_eq!(receipt.sequence_id as u64, self.receipted, "receipts come in order");
                    assert!([self.id(self.receipted), MessageId::EARLIEST].contains(&id), "stored once and in order");
                    self.receipted += 1;
                }
                Command::Connected(_) | Command::ProducerSuccess(_) => {}
                other => panic!("the producer got {other:?}"),
            }
        }
        for connection in self.clients.keys().copied().collect::<Vec<_>>() {
            for (command, bytes) in rig.read(connection) {
                let client = self.clients.get_mut(&connection).unwrap();
                match command {
                    Command::Delivery(delivery) => {
                        self.delivered(connection, &delivery, &bytes, rig.state.context.now_ms())
                    }
                    Command::AckResponse(proto::AckResponse { error: None, .. }) => {
                        self.surely_done.extend(client.unconfirmed.remove(0))
                    }
                    Command::ActiveConsumerChange(_) => client.holds.clear(),
                    Command::Connected(_) | Command::Success(_) => {}
                    other => panic!("a consumer got {other:?}"),
                }
            }
        }
        self.check_counts(rig);
    }

    fn delivered(&mut self, connection: u64, delivery: &proto::Delivery, bytes: &[u8], now_ms: u64) {
        let entry = delivery.message_id.entry_id as u64;
        let (sent, unacked) = (&self.sent[entry as usize], self.unacked(entry));
        assert!(bytes == sent.bytes, "entry {entry} changed");
        let offered = self
            .messages(entry)
            .filter(|(_, index)| delivery.ack_set.first().is_none_or(|bits| bits >> index & 1 == 1));
        assert_eq!(offered.collect::<Vec<_>>(), unacked, "exactly the unacked messages are delivered");
        assert!(sent.deliver_at.is_none_or(|due_ms| due_ms <= now_ms), "entry {entry} came early");
        for (other, client) in &self.clients {
            assert!(!client.holds.contains(&entry), "entry {entry} is out twice");
            let shares_key = client.holds.iter().any(|held| self.sent[*held as usize].key == sent.key);
            assert!(
                *other == connection || self.sub_type != SubType::KeyShared || !shares_key,
                "a key is at two consumers"
            );
        }
        let client = &self.clients[&connection];
        let ordered_before = (0..entry).filter(|earlier| match (self.sub_type, &self.sent[*earlier as usize]) {
            (SubType::Shared, _) => false,
            (SubType::KeyShared, earlier) => earlier.key == sent.key && earlier.deliver_at.is_none(),
            _ => true,
        });
        for earlier in ordered_before.filter(|earlier| !client.holds.contains(earlier)) {
            assert!(self.unacked(earlier).is_empty(), "entry {entry} overtook {earlier}");
        }
        assert!(client.permits > 0, "delivered without a permit");
        let client = self.clients.get_mut(&connection).unwrap();
        client.permits -= unacked.len() as i64;
        client.holds.insert(entry);
    }

    fn check_counts(&self, rig: &mut Rig) {
        let (stats, end) = (self.stats(rig), rig.state.stored_range(&self.topic).unwrap().1.end);
        assert_eq!(stats.read_error, None);
        let stored: u64 = self.sent[..end as usize].iter().map(|sent| u64::from(sent.messages)).sum();
        assert_eq!(stats.backlog.messages, stored - self.done.len() as u64);
        for consumer in &stats.consumers {
            let client = &self.clients[&consumer.info.connection.id];
            let held: usize = client.holds.iter().map(|entry| self.unacked(*entry).len()).sum();
            assert_eq!(consumer.permits, client.permits);
            assert!(
                consumer.unacked == held as u64 || self.sub_type == SubType::Failover,
                "{} unacked, {held} held",
                consumer.unacked
            );
        }
    }

    pub fn restarted(&mut self, rig: &mut Rig) {
        let stored = rig.state.stored_range(&self.topic).expect("lost a topic").1;
        assert!(stored.end >= self.receipted, "lost a receipted message");
        self.clients.clear();
        let messages: Vec<_> = (0..stored.end).flat_map(|entry| self.messages(entry)).collect();
        let is_done = |(entry, index): &Message| {
            matches!(rig.state.standings(&self.topic, self.id(*entry).in_batch(*index)).unwrap()[0].1, Standing::Done)
        };
        self.done = messages.into_iter().filter(is_done).collect();
        assert!(self.surely_done.is_subset(&self.done), "lost a confirmed ack");
        assert!(self.done.is_subset(&self.perhaps_done), "a message was acked by nobody");
        assert!(self.stats(rig).first_unacked >= stored.start, "an unacked entry was trimmed");
        self.connect_producer(rig);
        (self.receipted..self.sent.len() as u64).for_each(|entry| self.transmit(entry, rig));
    }

    /// With well-behaved consumers, everything must arrive.
    pub fn drain(&mut self, random: &mut Rng, rig: &mut Rig, observe_others: &mut dyn FnMut(&mut Rig)) {
        self.join(random, rig);
        for _ in 0..=self.sent.len() + 5 {
            for connection in self.clients.keys().copied().collect::<Vec<_>>() {
                self.flow(connection, 50, rig);
                self.observe(rig);
                let held = self.clients[&connection].holds.iter().flat_map(|entry| self.unacked(*entry)).collect();
                self.ack(connection, held, false, rig);
                self.observe(rig);
            }
            rig.idle(1).unwrap();
            self.observe(rig);
            observe_others(rig);
            if self.receipted == self.sent.len() as u64 && self.stats(rig).backlog.entries == 0 {
                return assert!((0..self.receipted).all(|entry| self.unacked(entry).is_empty()), "lost a message");
            }
        }
        panic!("the backlog does not drain: {:#?}", self.stats(rig));
    }
}
