//! Sound input with random damage: each parser reads it or refuses it. `PARKES_FUZZ_SEEDS` sets how much.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use parkes::control::traffic::Recording;
use parkes::events::Filter;
use parkes::events::filter::complete;
use parkes::wire::frame::Incoming;
use parkes::wire::{Command, CompressionType, Entry, Frame, batch, compression, entry, frame, proto};

use crate::support::{Parkes, size_from_env};

pub(super) fn seeds(divisor: u64) -> u64 {
    size_from_env("PARKES_FUZZ_SEEDS", 4000) / divisor
}

fn damaged(sound: &[u8], random: &mut Rng) -> Vec<u8> {
    const EDGES: [&[u8]; 8] = [
        &[0],
        &[0xff; 4],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff; 10],
        b"18446744073709551615",
        b"-1",
        b"\"",
        "é".as_bytes(),
    ];
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let (piece, removed) = match random.u8(..4) {
            0 => (vec![random.u8(..)], 1),
            1 => (Vec::new(), random.usize(..16)),
            2 => (sound[random.usize(..sound.len())..].iter().take(random.usize(..24)).copied().collect(), 0),
            _ => random.choice(EDGES).map(|edge| (edge.to_vec(), random.usize(..=1) * edge.len())).unwrap(),
        };
        bytes.splice(start..bytes.len().min(start + removed), piece);
    }
    bytes
}

/// `parse` says whether it took its input. It must take each sample, and some of the damaged ones but not all.
fn fuzz(samples: &[Vec<u8>], seeds: u64, parse: impl Fn(&[u8]) -> bool) {
    assert!(samples.iter().all(|sample| parse(sample)));
    let is_taken = |seed: &u64| {
        let mut random = Rng::with_seed(*seed);
        let input = damaged(random.choice(samples).unwrap(), &mut random);
        catch_unwind(AssertUnwindSafe(|| parse(&input)))
            .unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii()))
    };
    let taken = (0..seeds).filter(is_taken).count() as u64;
    assert!((1..seeds).contains(&taken), "{taken} of {seeds} were taken");
}

/// An entry of three messages.
pub(super) fn batch_of_three(codec: CompressionType) -> (proto::MessageMetadata, Vec<u8>) {
    let mut payload = Vec::new();
    for key in ["a", "b", "a"] {
        let metadata =
            proto::SingleMessageMetadata { partition_key: Some(key.into()), payload_size: 5, ..Default::default() };
        batch::append(&mut payload, &metadata, b"hello");
    }
    let metadata = proto::MessageMetadata {
        producer_name: "p".into(),
        num_messages_in_batch: Some(3),
        compression: Some(codec.into()),
        uncompressed_size: Some(payload.len() as u32),
        ..Default::default()
    };
    (metadata, compression::compress(codec, &payload).into())
}

#[test]
fn frames() {
    let id = proto::MessageIdData { ledger_id: 3, entry_id: 900, ack_set: vec![5, -1], ..Default::default() };
    let commands = [
        Command::Send(proto::Send { sequence_id: 77, highest_sequence_id: Some(80), ..Default::default() }),
        Command::SendReceipt(proto::SendReceipt { message_id: Some(id.clone()), ..Default::default() }),
        Command::Delivery(proto::Delivery { message_id: id.clone(), ..Default::default() }),
        Command::Ack(proto::Ack { message_id: vec![id.clone(), id], ..Default::default() }),
        Command::Subscribe(proto::Subscribe { topic: "t".into(), ..Default::default() }),
    ];
    let samples = commands.map(|command| {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, &command);
        bytes.split_off(8)
    });
    fuzz(&samples, seeds(1), |command| {
        // Damage to the sizes alone would end most runs at the first bytes.
        let size = command.len() as u32;
        let bytes = [&(size + 4).to_be_bytes(), &size.to_be_bytes(), command].concat();
        _ = Frame::take(&mut &*command, 1000).map(|frame| frame.map(|frame| frame.command()));
        match Frame::take(&mut &bytes[..], 1000).unwrap().unwrap().incoming() {
            Ok(Incoming::Ack(ack)) => ack.for_each_id(|_, _| ()).is_ok(),
            incoming => incoming.is_ok(),
        }
    });
}

#[test]
fn batches() {
    let samples = [0, 1, 2, 3, 4].map(|codec| {
        let ((metadata, payload), mut bytes) = (batch_of_three(codec.try_into().unwrap()), Vec::new());
        entry::write(&mut bytes, &metadata, &payload);
        bytes
    });
    fuzz(&samples, seeds(1), |bytes| {
        Entry::parse(bytes).is_ok_and(|entry| {
            _ = entry.summary().map(|summary| (summary.messages(), summary.sticky_key().len()));
            entry.messages().is_ok()
        })
    });
}

#[test]
fn filters() {
    let samples =
        [r#"kind == message_acked and topic ~ "ord.*é""#, r#"not (key == "a\"b" or size > 100) and topic != t"#];
    fuzz(&samples.map(Vec::from), seeds(2), |bytes| {
        let text = String::from_utf8_lossy(bytes);
        for (cursor, _) in text.char_indices().step_by(7) {
            complete(&text, cursor, |_| vec!["orders".into()]);
        }
        Filter::parse(&text).map_err(|error| error.pointer(&text)).is_ok()
    });
}

/// Real events of many kinds, and a real log.
fn used() -> Parkes {
    let parkes = Parkes::start();
    parkes.run(&["perf", "-n", "40", "--batch", "5", "--keys", "2", "-s", "kept"]).success();
    parkes
}

#[test]
fn recordings() {
    let lines = used().run(&["events", "-o", "json"]).success();
    let samples: Vec<_> = lines.lines().map(|line| format!("{line}\n").into_bytes()).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    fuzz(&samples, seeds(4), |bytes| {
        let Ok(recording) = Recording::read(bytes) else { return false };
        runtime.block_on(recording.into_control().events(Default::default())).is_ok()
    });
}

#[test]
fn logs() {
    let mut parkes = used();
    parkes.kill();
    let files = fs::read_dir(parkes.data_dir().join("broker")).unwrap().map(|file| file.unwrap().path());
    let path = files.filter(|path| path.extension().is_some_and(|kind| kind == "log")).min().unwrap();
    let (file, mut sound) = (File::options().read(true).write(true).open(path).unwrap(), vec![0; 32 << 10]);
    let size = file.read_at(&mut sound, 0).unwrap();
    sound.truncate(size);
    let used: Vec<_> = (0..size).filter(|place| sound[*place] != 0).collect();
    let mut reported = 0;
    for seed in 0..seeds(400) {
        let mut random = Rng::with_seed(seed);
        let start = *random.choice(&used).unwrap();
        let garbage = damaged(&sound[start..size.min(start + 32)], &mut random);
        file.write_all_at(&garbage[..garbage.len().min(size - start)], start as u64).unwrap();
        let outcome = parkes.run(&["storage", "verify"]);
        assert!(matches!(outcome.code, Some(0 | 1)), "seed {seed}: {outcome:#?}");
        reported += u64::from(outcome.code == Some(1));
        file.write_all_at(&sound, 0).unwrap();
    }
    assert!(reported > 0);
}
