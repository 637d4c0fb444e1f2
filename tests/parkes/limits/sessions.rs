//! Well-formed commands with extreme values, in any order. None may stop the broker, or its next start.

use std::io::Write;

use fastrand::Rng;
use parkes::wire::{Command, entry, frame, proto};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::fuzz::{batch_of_three, seeds};
use crate::access::raw::Raw;
use crate::support::Parkes;

const EDGES: [i64; 12] = [0, 1, 2, 3, 63, 64, -1, -2, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];

/// Gives a few fields extreme values. In protobuf the last value of a field wins, and nested messages merge.
fn varied<M: Message + Default>(mut message: M, random: &mut Rng) -> M {
    let number = |bytes: &mut Vec<u8>, field, random: &mut Rng| {
        encode_key(field, WireType::Varint, bytes);
        encode_varint(random.choice(EDGES).unwrap() as u64, bytes);
    };
    for _ in 0..random.usize(..10) {
        let (mut bytes, field) = (message.encode_to_vec(), random.u32(1..=30).min(random.u32(1..=40)));
        if random.bool() {
            number(&mut bytes, field, random);
        } else {
            let mut nested = Vec::new();
            (0..random.usize(..4)).for_each(|_| number(&mut nested, random.u32(1..=6), random));
            prost::encoding::bytes::encode(field, &nested, &mut bytes);
        }
        message = M::decode(&bytes[..]).unwrap_or(message);
    }
    message
}

/// The frames of one step. `id` is near those of the topic's messages.
fn step(topic: &str, id: proto::MessageIdData, random: &mut Rng) -> Vec<u8> {
    let (topic, mut bytes, mut entry) = (topic.to_owned(), Vec::new(), Vec::new());
    let id = if random.bool() { varied(id, random) } else { id };
    let command = match random.u8(..16) {
        0 => Command::Producer(varied(proto::Producer { topic, ..Default::default() }, random)),
        1..=3 => {
            let (subscription, sub_type) = (random.u8(..3).to_string(), random.i32(0..4));
            let start_message_id = random.bool().then_some(id);
            let subscribe = proto::Subscribe { topic, subscription, sub_type, start_message_id, ..Default::default() };
            Command::Subscribe(varied(subscribe, random))
        }
        4..=7 => {
            let (metadata, payload) = batch_of_three(random.i32(0..5).try_into().unwrap());
            entry::write(&mut entry, &varied(metadata, random), &payload);
            let send = varied(proto::Send { sequence_id: random.i64(0..100), ..Default::default() }, random);
            Command::Send(proto::Send { producer_id: 0, txnid_least_bits: None, txnid_most_bits: None, ..send })
        }
        8 | 9 => Command::Flow(varied(proto::Flow { consumer_id: 0, message_permits: 10 }, random)),
        10 | 11 => Command::Ack(varied(proto::Ack { message_id: vec![id], ..Default::default() }, random)),
        12 => Command::Redeliver(varied(proto::Redeliver { message_ids: vec![id], ..Default::default() }, random)),
        13 => {
            Command::Seek(varied(proto::Seek { message_id: random.bool().then_some(id), ..Default::default() }, random))
        }
        14 => Command::GetLastMessageId(Default::default()),
        _ if random.bool() => Command::Unsubscribe(varied(Default::default(), random)),
        _ => Command::CloseConsumer(Default::default()),
    };
    frame::write_before_entry(&mut bytes, &command, entry.len());
    bytes.extend(entry);
    bytes
}

#[test]
fn no_session_stops_the_broker() {
    let mut parkes = super::started("activeConsumerFailoverDelayTimeMillis=0");
    let mut deliveries = 0;
    for seed in 0..seeds(20) {
        let (mut random, topic) = (Rng::with_seed(seed), format!("t{seed}"));
        let mut raw = Raw::connected(&parkes.service_url);
        raw.ask(&Command::Producer(proto::Producer { topic: topic.clone(), ..Default::default() }));
        let mut id = proto::MessageIdData::default();
        for _ in 0..8 {
            let steps: Vec<_> = (0..5).flat_map(|_| step(&topic, id.clone(), &mut random)).collect();
            _ = raw.0.write_all(&steps);
            // Its answer comes after the log has been synced.
            raw.send(&Command::CloseProducer(proto::CloseProducer { producer_id: 77, request_id: 77 }));
            while let Some(reply) = raw.next_command() {
                match reply {
                    Command::Success(proto::Success { request_id: 77 }) => break,
                    Command::SendReceipt(receipt) => id = receipt.message_id.unwrap_or(id),
                    Command::Delivery(_) => deliveries += 1,
                    _ => {}
                }
            }
        }
        assert!(!parkes.log().contains("panicked"), "seed {seed}");
    }
    assert!(deliveries > 0);
    look_at_everything(&parkes);
    parkes.restart();
    look_at_everything(&parkes);
}

fn look_at_everything(parkes: &Parkes) {
    parkes.run(&["events", "--filter", "key == a"]).success();
    parkes.run(&["books"]).success();
    assert!(matches!(parkes.run(&["doctor"]).code, Some(0 | 3)));
    assert!(!parkes.log().contains("panicked"));
}
