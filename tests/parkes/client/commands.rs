//! `parkes produce`, `consume` and `perf`, run as a user would.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Outcome, Parkes, eventually};

fn run(parkes: &Parkes, words: &str, input: &str) -> Outcome {
    parkes.run_with_input(&words.split(' ').collect::<Vec<_>>(), input.as_bytes())
}

#[test]
fn lines_go_through_and_only_those_printed_are_acked() {
    let parkes = Parkes::start();
    let sent = run(&parkes, "produce t --compression-type zstd", "\u{feff}one\r\n\ntwo\x1b\nthree").success();
    assert_eq!(sent, "sent 4 messages to persistent://public/default/t\n");
    assert_eq!(run(&parkes, "consume t -s s -p earliest -n 1 --no-ack", "").success(), "one\n");
    assert_eq!(run(&parkes, "consume t -s s -n 2 --ack-grouping-time -1", "").success(), "one\n\n");
    assert_eq!(run(&parkes, "consume t -s s -n 2 --ack-grouping-max-size -1", "").success(), "two\x1b\nthree\n");
    assert_eq!(run(&parkes, "consume t -s s --idle-timeout 200ms", "").success(), "");
    assert_eq!(run(&parkes, "consume t -s s -n 1 --seek earliest", "").success(), "one\n");
}

#[test]
fn keys_and_properties_show_in_json_and_a_bad_line_is_named() {
    let parkes = Parkes::start();
    run(&parkes, "produce t --key-separator : -p game=chess --first-sequence-id 9", "ada:1:2\nno key\nbob:3\n")
        .failure(1, "line 2 and those after it were not sent");
    let line: Value =
        serde_json::from_str(&run(&parkes, "consume t -s s -p earliest -n 1 -o json", "").success()).unwrap();
    let fields = ["key", "payload", "properties", "sequence_id"].map(|name| line[name].clone());
    assert_eq!(fields, [json!("ada"), json!("1:2"), json!({ "game": "chess" }), json!(9)]);
}

struct Running(Child, BufReader<ChildStdout>);

impl Running {
    fn start(parkes: &Parkes, words: &str) -> Self {
        let mut command = parkes.command(&words.split(' ').collect::<Vec<_>>());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn line(&mut self) -> String {
        (&mut self.1).lines().next().unwrap().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn produce_and_consume_outlive_a_killed_broker() {
    let mut parkes = Parkes::start();
    let mut consume = Running::start(&parkes, "consume t -s s -p earliest");
    let mut produce = Running::start(&parkes, "produce t");
    let mut input = produce.0.stdin.take().unwrap();
    writeln!(input, "before").unwrap();
    assert_eq!(consume.line(), "before");
    parkes.kill();
    writeln!(input, "during").unwrap();
    drop(input);
    parkes.restart();
    assert_eq!(produce.line(), "sent 2 messages to persistent://public/default/t");
    // The kill may have come between storing the first line and confirming it.
    assert_eq!(std::iter::repeat_with(|| consume.line()).find(|line| line != "before").unwrap(), "during");
}

#[test]
fn regional_consumers_are_set_up_by_flags_or_a_file() {
    let parkes = Parkes::start();
    let settings = "\u{feff}topics: [events-us-east-1, events-eu-west-1]\r\nsubscription: s\r\nsubscription_type: failover\r\n\
        priority_level: 1\r\nack_grouping_time: -5\r\ntopic_configurations:\r\n- {pattern: .*-eu-.*, priority_level: 0}\r\n";
    let file = parkes.write("eu.yml", settings);
    let mut eu = Running::start(&parkes, &format!("consume --config {}", file.display()));
    let flags = "-s s -t failover --priority-level 1 --topic-priority .*-us-.*=0 --topic-priority .*=2";
    let mut us = Running::start(&parkes, &format!("consume events-us-east-1 events-eu-west-1 {flags}"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for topic in ["events-us-east-1", "events-eu-west-1"] {
        let stats =
            || parkes.request(reqwest::Method::GET, &format!("/admin/v2/persistent/public/default/{topic}/stats"));
        eventually("both have subscribed", || {
            let stats: Value = runtime.block_on(async { stats().send().await?.json().await }).ok()?;
            (stats["subscriptions"]["s"]["consumers"].as_array()?.len() == 2).then_some(())
        });
    }
    run(&parkes, "produce events-eu-west-1", "from eu").success();
    run(&parkes, "produce events-us-east-1", "from us").success();
    assert_eq!([us.line(), eu.line()], ["from us", "from eu"]);

    kill_process(Pid::from_child(&eu.0), Signal::INT).unwrap();
    assert!(eu.0.wait().unwrap().success());
    run(&parkes, "produce events-eu-west-1", "later").success();
    assert_eq!(us.line(), "later");
}

#[test]
fn perf_accounts_for_every_message() {
    let parkes = Parkes::start();
    for flags in
        ["--topics 3 --consumers 2", "--batch 7 -t Key_Shared --keys 5", "--rate 5000 -t Exclusive", "--consume-later"]
    {
        let report: Value =
            serde_json::from_str(&run(&parkes, &format!("perf -n 1234 -o json {flags}"), "").success()).unwrap();
        let counts = ["/produced/messages", "/consumed/messages", "/lost", "/duplicates", "/out_of_order"];
        assert_eq!(
            counts.map(|path| report.pointer(path).unwrap().as_u64().unwrap()),
            [1234, 1234, 0, 0, 0],
            "{flags}"
        );
    }
    let fan_out = parkes.json(&["perf", "-n=10", "--subscriptions=3", "--consumers=2", "--deliver-after=10ms"]);
    assert_eq!((&fan_out["consumed"]["messages"], &fan_out["lost"]), (&json!(30), &json!(0)));

    for (topic, flags, left) in [("kept", "--consumers 0", [0, 1, 2]), ("holes", "-t Exclusive --ack-holes", [0, 2, 4])]
    {
        run(&parkes, &format!("perf {topic} -n 6 -s s {flags}"), "").success();
        let lines = run(&parkes, &format!("consume {topic} -s s -n 3 -o json"), "").success();
        let ids: Vec<_> =
            lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["sequence_id"].clone()).collect();
        assert_eq!(ids, left);
    }
}

#[test]
fn mistakes_are_named() {
    let parkes = Parkes::stopped();
    // Bound but not listening, so that it refuses connections and nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap();
    let url = format!("--url pulsar://{closed}");
    let file = parkes.write("typo.yml", "subscription: s\nack_groupin_time: 5\n");
    for (words, code, reason) in [
        ("produce t".into(), 1, "no Parkes is running"),
        (format!("produce t {url}"), 1, "cannot reach"),
        (format!("produce t --url {closed}"), 2, "write pulsar://HOST:PORT"),
        (format!("produce a/b {url}"), 2, "invalid name"),
        (format!("produce t {url} --read-only"), 1, "--read-only"),
        (format!("consume -s s {url}"), 2, "needs a topic"),
        (format!("consume t -s s {url} --topic-priority t"), 2, "PATTERN=N"),
        (format!("consume t -s s {url} --topic-priority (=1"), 2, "invalid topic pattern"),
        (format!("consume t -s s {url} --max-redeliver-count 1"), 2, "Shared"),
        (format!("consume t {url} --config {}", file.display()), 2, "ack_groupin_time"),
        (format!("perf {url} --batch 10 --in-flight 5"), 2, "at least one --batch"),
    ] {
        run(&parkes, &words, "").failure(code, reason);
    }
}
