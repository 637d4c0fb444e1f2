//! The job that Parkes is for: watch live traffic, change the producer defaults, roll out, roll back.

use std::io::{Read, Write};
use std::net::TcpStream;

use itertools::Itertools;
use parkes::wire::proto::subscribe::InitialPosition;
use parkes::wire::proto::{Connect, Flow, Subscribe};
use parkes::wire::{Command, CompressionType, Entry, Frame, PROTOCOL_VERSION, frame};
use serde_json::json;

use super::terminal::{ANY_PORTS, Terminal};
use super::{Script, python_file};
use crate::support::{PATIENCE, Parkes};

/// A consumer that sees entries as they are on the wire, from a topic's first.
struct Tap {
    socket: TcpStream,
    unread: Vec<u8>,
    /// Each entry's codec, and how many messages they held in all.
    codecs: Vec<CompressionType>,
    messages: u64,
}

impl Tap {
    fn on(service_url: &str, topic: &str) -> Self {
        let socket = TcpStream::connect(service_url.trim_start_matches("pulsar://")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut tap = Self { socket, unread: Vec::new(), codecs: Vec::new(), messages: 0 };
        tap.ask(Command::Connect(Connect { protocol_version: Some(PROTOCOL_VERSION), ..Connect::default() }));
        tap.ask(Command::Subscribe(Subscribe {
            topic: format!("persistent://public/default/{topic}"),
            subscription: "tap".into(),
            durable: Some(false),
            initial_position: Some(InitialPosition::Earliest.into()),
            ..Subscribe::default()
        }));
        tap.ask(Command::Flow(Flow { consumer_id: 0, message_permits: 1 << 30 }));
        tap
    }

    fn ask(&mut self, command: Command) {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, &command);
        self.socket.write_all(&bytes).unwrap();
        self.read();
    }

    fn read(&mut self) {
        let mut chunk = [0; 1 << 16];
        let length = self.socket.read(&mut chunk).unwrap();
        assert!(length > 0, "the broker hung up");
        self.unread.extend(&chunk[..length]);
        let mut rest = &self.unread[..];
        while let Some(frame) = Frame::take(&mut rest, usize::MAX).unwrap() {
            if !frame.entry.is_empty() {
                let metadata = Entry::parse(frame.entry).unwrap().metadata().unwrap();
                self.codecs.push(metadata.compression());
                self.messages += metadata.num_messages_in_batch.unwrap_or(1) as u64;
            }
        }
        self.unread = rest.to_vec();
    }

    fn phases(&self) -> Vec<CompressionType> {
        self.codecs.iter().copied().dedup().collect()
    }

    fn wait_for(mut self, done: impl Fn(&Self) -> bool) -> Self {
        while !done(&self) {
            self.read();
        }
        self
    }
}

fn embedded_console(parkes: &Parkes) -> (Terminal, String) {
    let mut console = Terminal::open(parkes, &ANY_PORTS);
    console.expect("1 Overview");
    let folder = parkes::node::DataFolder::new(parkes.data_dir()).unwrap();
    let parkes::node::Owner::Listening(address) = folder.owner().unwrap() else { panic!("the console has no broker") };
    (console, address.service_url)
}

#[test]
fn a_client_that_has_only_just_connected_is_asked_about() {
    let parkes = Parkes::stopped();
    let (mut console, url) = embedded_console(&parkes);
    console.expect("healthy");
    let _client = Tap::on(&url, "orders");
    console.press("q").expect("closes 1 client").press("n").expect("Cancelled");
    console.press("ctrl-z").expect("stalls 1 client").press("n").expect("Cancelled");
    console.press("q y");
    assert_eq!(console.exit_code(), 0);
}

#[test]
fn an_operator_rolls_compression_out_and_back_under_load() {
    use CompressionType::{Lz4, Zlib, Zstd};
    let parkes = Parkes::stopped();
    let (mut console, url) = embedded_console(&parkes);
    console.expect("No traffic yet").expect(&url);

    let code = python_file("relay.py");
    for (name, output, own) in [("relay", "relayed", &[][..]), ("second", "zipped", &["--compression-type", "ZLIB"])] {
        let create = ["functions", "create", "--name", name, "--inputs", "numbers", "--output", output];
        parkes
            .run(&[&create[..], &["--py", code.to_str().unwrap(), "--classname", "relay.Relay"], own].concat())
            .success();
    }
    let clients = Script::start("counting.py", &[&url, "numbers", "relayed", "zipped"]);

    console.press(": traffic enter / relayed enter");
    for kind in ["produced", "dispatched", "acked"] {
        console.expect_row(&[kind, "relayed"]);
    }

    console.press(": defaults enter").expect("CLUSTER DEFAULT").press("down down down enter zs");
    console.expect_row(&["relay", "LZ4", "ZSTD", "inherited"]).expect_row(&["second", "ZLIB", "ZLIB", "custom"]);
    // Unwatched, because a gate on latency would judge the machine that runs the test.
    console.press("enter a").expect("1 function to change").press("w 0s enter a").expect("Roll out to 1 function?");
    console.press("y").expect("Done, as revision 3");
    Tap::on(&url, "relayed").wait_for(|tap| tap.codecs.last() == Some(&Zstd));
    assert_eq!(parkes.json(&["defaults", "show"])["compressionType"], "ZSTD");

    console.press(": history enter").expect("Revision 3").press("u").expect("ZSTD → LZ4");
    console.press("u").expect("Roll back revision 3?").press("y").expect("Rolled back, as revision 4");
    Tap::on(&url, "relayed").wait_for(|tap| tap.phases().len() >= 3);

    console.press("q").expect("Quit and stop the broker?").press("n").expect("Cancelled");
    let report = clients.finish();
    let sent: u64 = report.parse().expect(&report);
    let history = parkes.json(&["history"]);
    console.press("q y");
    assert_eq!(console.exit_code(), 0);

    let (mut console, url) = embedded_console(&parkes);
    for (topic, phases) in [("relayed", &[Lz4, Zstd, Lz4][..]), ("zipped", &[Zlib])] {
        let tap = Tap::on(&url, topic).wait_for(|tap| tap.messages >= sent);
        assert_eq!((&tap.phases()[..], tap.messages), (phases, sent), "{topic}");
    }
    console.press("4").expect_row(&["relay", "running"]).expect_row(&["second", "running"]);
    console.press("5").expect_row(&["compressionType", "LZ4", "LZ4", "inherited"]);
    console.press("6").expect_row(&["4", "rollback"]).expect_row(&["3", "rollout, undone"]);
    assert_eq!(parkes.json(&["history"]), history);
    assert_eq!(
        parkes.json(&["functions", "get", "--name", "second"])["producerConfig"]["compressionType"],
        json!("ZLIB")
    );
}
