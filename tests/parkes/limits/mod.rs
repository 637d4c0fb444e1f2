//! What is past a limit is refused, and Parkes carries on.

mod compaction;
mod functions;
mod fuzz;
mod messages;
mod sessions;
mod silence;

use std::io::{Read, Write};
use std::time::Duration;

use parkes::client::{Client, InitialPosition, Outgoing};
use parkes::wire::{Command, proto};
use reqwest::Method;
use serde_json::json;

use crate::access::raw::Raw;
use crate::support::{Parkes, eventually};

fn started(conf: &str) -> Parkes {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", conf);
    parkes.serve(&[]);
    parkes
}

#[test]
fn a_frame_is_refused_by_the_size_that_it_announces() {
    let parkes = started("keepAliveIntervalSeconds=0");
    let url = &parkes.service_url;
    for (mut raw, size) in [(Raw::open(url), 65 << 10), (Raw::connected(url), 6 << 20), (Raw::connected(url), u32::MAX)]
    {
        raw.0.write_all(&u32::to_be_bytes(size)).unwrap();
        assert_eq!(raw.next_command(), None);
    }
}

#[test]
fn connections_past_the_limit_are_closed_until_there_is_room() {
    let parkes = started("brokerMaxConnections=2\nmaxHttpServerConnections=2\nkeepAliveIntervalSeconds=0");
    let greeting = || Raw::greet(&parkes.service_url, "none", "").1;
    let held = [(); 2].map(|()| Raw::connected(&parkes.service_url));
    assert_eq!(greeting(), None);
    // The worker's own connection is not turned away.
    parkes.run(&["functions", "create", "copy", "--builtin", "identity", "-i", "in", "--output", "out"]).success();
    eventually("the function runs", || {
        (parkes.run(&["functions", "trigger", "copy", "--trigger-value", "x"]).code == Some(0)).then_some(())
    });
    drop(held);
    eventually("there is room", greeting);

    let is_answered = || {
        let mut socket = Raw::open(&parkes.http_url).0;
        let sent = socket.write_all(b"GET /parkes/v1 HTTP/1.1\r\nHost: localhost\r\n\r\n");
        sent.and_then(|()| socket.read_exact(&mut [0; 12])).ok().map(|()| socket)
    };
    let held = [(); 2].map(|()| eventually("there is room", is_answered));
    assert!(is_answered().is_none());
    drop(held);
    eventually("there is room", is_answered);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_messages_take_turns_and_all_arrive() {
    // With this size there are two turns.
    let parkes = started("maxMessageSize=200000000");
    let clients = [(); 6].map(|()| Client::new(&parkes.service_url).unwrap());
    let payload = vec![1; 1 << 20];
    let send = async |client: &Client| {
        let producer = client.producer("large").create().await.unwrap();
        for _ in 0..3 {
            producer.send(Outgoing::new(&payload)).await.unwrap();
        }
    };
    futures_util::future::join_all(clients.iter().map(send)).await;
    let consumer = clients[0].consumer().topic("large").subscription("s").initial_position(InitialPosition::Earliest);
    let consumer = consumer.subscribe().await.unwrap();
    for _ in 0..18 {
        assert!(consumer.receive().await.unwrap().payload() == payload);
    }
}

#[test]
fn a_client_that_never_reads_is_no_longer_read() {
    let parkes = started("keepAliveIntervalSeconds=0");
    let mut raw = Raw::connected(&parkes.service_url);
    // The refusal repeats the name.
    let listener = Some("x".repeat(100_000));
    let mut question = Vec::new();
    let lookup = proto::Lookup { topic: "t".into(), advertised_listener_name: listener, ..Default::default() };
    parkes::wire::frame::write(&mut question, &Command::Lookup(lookup));
    raw.0.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let sent = (0..2000).take_while(|_| raw.0.write_all(&question).is_ok()).count();
    assert!(sent < 2000, "200 MB of replies were held");
    Raw::connected(&parkes.service_url);
}

#[tokio::test]
async fn large_and_deep_requests_are_refused() {
    let parkes = started("");
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    let upload = || parkes.request(Method::POST, "/admin/v2/schemas/public/default/t/schema");
    assert_eq!(status(upload().body(vec![b' '; (2 << 20) + 1])).await, 413);
    let with_header = |size| parkes.request(Method::GET, "/admin/v2/clusters").header("padding", "x".repeat(size));
    assert_eq!([status(with_header(60 << 10)).await, status(with_header(64 << 10)).await], [200, 431]);
    assert_eq!(status(upload().body("[".repeat(100_000))).await, 400);
    let deep = r#"{"type":"array","items":"#.repeat(20_000) + "\"int\"" + &"}".repeat(20_000);
    assert_eq!(status(upload().json(&json!({ "type": "AVRO", "schema": deep }))).await, 422);
    parkes.run(&["events", "--filter", &"(".repeat(2000)]).failure(2, "filter");
    let recording = parkes.write("long.jsonl", vec![b' '; 16 << 20]);
    parkes.run(&["events", "--from", recording.to_str().unwrap()]).failure(1, "line 1 is over the limit");

    let parkes = Parkes::stopped();
    let aliases = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    for yaml in [
        format!("a: {}", "[".repeat(1000) + &"]".repeat(1000)),
        "#".repeat((4 << 20) + 1),
        "a0: &a0 x\n".to_owned() + &aliases.collect::<String>(),
    ] {
        parkes.write("conf/functions_worker.yml", yaml);
        parkes.run(&["serve", "--port", "0", "--http-port", "0"]).failure(1, "functions_worker.yml");
    }
}
