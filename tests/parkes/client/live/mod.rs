//! The client against a real broker: a Parkes, or the one that `PARKES_TEST_BROKER="SERVICE_URL HTTP_URL"` names.

mod consuming;
mod official;
mod producing;
mod seeking;

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use parkes::client::{
    Client, Consumer, ConsumerBuilder, InitialPosition, Message, MessageId, Outgoing, Producer, SendGroup,
};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::support::{Outcome, PATIENCE, Parkes, eventually_async};

const OTHER_BROKER: &str = "PARKES_TEST_BROKER";

struct Broker {
    _own: Option<Parkes>,
    service_url: String,
    http_url: String,
    /// Keeps this test's topics apart on a shared broker.
    prefix: String,
    client: Client,
    /// The client's connections.
    relays: Arc<Mutex<JoinSet<()>>>,
}

impl Broker {
    fn start() -> Self {
        let other = std::env::var(OTHER_BROKER).ok();
        let own = other.is_none().then(Parkes::start);
        let urls = other.or(own.as_ref().map(|own| format!("{} {}", own.service_url, own.http_url))).unwrap();
        let (service_url, http_url) = urls.split_once(' ').unwrap();
        let relays = Arc::new(Mutex::new(JoinSet::new()));
        let all = Arc::clone(&relays);
        let connect = move |address: String| {
            let relays = Arc::clone(&all);
            async move {
                let mut broker = tokio::net::TcpStream::connect(address).await?;
                broker.set_nodelay(true)?;
                let (client, mut relay) = tokio::io::duplex(1 << 16);
                relays.lock().spawn(async move { _ = tokio::io::copy_bidirectional(&mut relay, &mut broker).await });
                Ok(client)
            }
        };
        let client = Client::builder(service_url).connector(connect).build().unwrap();
        let prefix = format!("t{:08x}", fastrand::u32(..));
        Self { _own: own, service_url: service_url.into(), http_url: http_url.into(), prefix, client, relays }
    }

    /// Breaks the client's connections, with whatever is on its way.
    fn cut(&self) {
        self.relays.lock().abort_all();
    }

    fn topic(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    async fn admin(&self, method: Method, path: &str, body: Value) -> String {
        let request = http().request(method, format!("{}/admin/v2/{path}", self.http_url));
        let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        text
    }

    async fn topic_admin(&self, method: Method, path: String, body: Value) -> String {
        self.admin(method, &format!("persistent/public/default/{path}"), body).await
    }

    async fn partitioned(&self, name: &str, partitions: u32) -> String {
        let topic = self.topic(name);
        self.topic_admin(Method::PUT, format!("{topic}/partitions"), partitions.into()).await;
        topic
    }

    async fn deduplicated(&self) -> String {
        let namespace = format!("public/{}", self.prefix);
        self.admin(Method::PUT, &format!("namespaces/{namespace}"), serde_json::json!({})).await;
        self.admin(Method::POST, &format!("namespaces/{namespace}/deduplication"), true.into()).await;
        format!("{namespace}/t")
    }

    async fn await_backlog(&self, topic: &str, entries: u64) {
        eventually_async("the backlog is as expected", async || {
            let stats =
                self.topic_admin(Method::GET, format!("{topic}/stats?getPreciseBacklog=true"), Value::Null).await;
            (serde_json::from_str::<Value>(&stats).unwrap()["subscriptions"]["s"]["msgBacklog"] == entries)
                .then_some(())
        })
        .await;
    }

    fn consumer(&self, topic: &str) -> ConsumerBuilder {
        self.client.consumer().topic(topic).subscription("s").initial_position(InitialPosition::Earliest)
    }

    async fn producer(&self, topic: &str) -> Producer {
        self.client.producer(topic).create().await.unwrap()
    }
}

fn http() -> reqwest::Client {
    parkes::http::web_client(&Default::default()).unwrap().no_proxy().build().unwrap()
}

/// Sends the numbers as text, in as few batches as the producer allows.
async fn send(producer: &Producer, numbers: impl IntoIterator<Item = u64>) -> Vec<MessageId> {
    let texts: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
    let mut group = SendGroup::new();
    producer.enqueue_all(&mut group, texts.iter().map(|text| Outgoing::new(text.as_bytes()))).await.unwrap();
    group.confirmed().await.unwrap();
    group.results().into_iter().map(Result::unwrap).collect()
}

async fn receive(consumer: &Consumer, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let room = count - messages.len();
        let received = tokio::time::timeout(PATIENCE, consumer.receive_many(&mut messages, room)).await;
        received.unwrap_or_else(|_| panic!("{room} of {count} messages never came")).unwrap();
    }
    messages
}

fn number(message: &Message) -> u64 {
    str::from_utf8(message.payload()).unwrap().parse().unwrap()
}

async fn receive_numbers(consumer: &Consumer, count: usize) -> Vec<u64> {
    receive(consumer, count).await.iter().map(number).collect()
}

#[tokio::test]
#[ignore = "starts Apache Pulsar, which needs Java, Maven and 240 MB of jars"]
async fn on_apache_pulsar() {
    let [port, http_port] =
        [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port());
    let folder = tempfile::tempdir().unwrap();
    let mut pulsar = tokio::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pulsar/run"));
    pulsar.arg(folder.path()).args([format!("brokerServicePort={port}"), format!("webServicePort={http_port}")]);
    let mut pulsar =
        pulsar.env("FUNCTIONS", "0").stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let http_url = format!("http://127.0.0.1:{http_port}");
    eventually_async("Pulsar is ready", async || {
        TcpStream::connect(("127.0.0.1", port)).ok()?;
        http().get(format!("{http_url}/admin/v2/namespaces/public/default")).send().await.ok()?.error_for_status().ok()
    })
    .await;
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.arg("client::live::").env(OTHER_BROKER, format!("pulsar://127.0.0.1:{port} {http_url}"));
    println!("{}", Outcome::of(&mut tests, b"").success());
    pulsar.kill().await.unwrap();
}
