//! A Parkes with functions that pass numbered messages through, and clients on both sides of them.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use parkes::client::{Client, InitialPosition, Message, Outgoing, Producer, SendGroup};
use parkes::control::Control;
use parkes::control::functions::{FunctionStatus, Health};
use parkes::control::traffic::EntryDetail;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::functions::java;
use crate::support::{Outcome, Parkes, eventually_async};

/// Also publishes a copy of each input, if it is told where.
const PYTHON: &str = r#"
class Relay:
    def process(self, text, context):
        copy = context.get_user_config_value("copy")
        if copy:
            key = context.get_partition_key()
            context.publish(copy, text, message_conf={"partition_key": key} if key else None)
        return text
"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    Java,
    Rust,
}

pub struct Rig {
    pub parkes: Parkes,
    pub client: Client,
    pub control: Arc<dyn Control>,
}

/// A score, as compressible as real ones are.
pub fn numbered(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let game = random.choice(["chess", "go", "backgammon", "tetris"]);
    let (player, session) = (key(number), format!("{:016x}", random.u64(..)));
    json!({"number": number, "player": player, "game": game, "score": random.u32(..5000), "session": session})
        .to_string()
        .into()
}

pub fn key(number: u64) -> String {
    format!("player-{}", number % 97)
}

pub fn number(message: &Message) -> u64 {
    serde_json::from_slice::<Value>(message.payload()).unwrap()["number"].as_u64().unwrap()
}

impl Rig {
    pub fn new(broker_conf: &str) -> Self {
        let mut parkes = Parkes::stopped();
        parkes.write("conf/broker.conf", broker_conf);
        parkes.serve(&[]);
        Self { client: Client::new(&parkes.service_url).unwrap(), control: parkes.control(), parkes }
    }

    /// Runs a command line whose arguments have no spaces.
    pub fn run(&self, line: &str) -> Outcome {
        self.parkes.run(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn json(&self, line: &str) -> Value {
        self.parkes.json(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub async fn admin(&self, method: reqwest::Method, path: &str, body: Value) {
        let request = self.parkes.request(method, &format!("/admin/v2/{path}")).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }

    pub async fn partition(&self, topic: &str, partitions: u32) {
        self.admin(reqwest::Method::PUT, &format!("persistent/public/default/{topic}/partitions"), json!(partitions))
            .await;
    }

    /// Creates the function `name`, from the topic `in` to `NAME-out`, and waits until it runs.
    pub async fn function(&self, name: &str, language: Language, flags: &str) {
        let folder = self.parkes.scratch();
        let code = match language {
            Language::Rust => "--builtin identity".to_owned(),
            Language::Python => {
                fs::write(folder.join("relay.py"), PYTHON).unwrap();
                format!("--py {}/relay.py --classname relay.Relay", folder.display())
            }
            Language::Java => {
                java::share_hosts(&self.parkes);
                format!("--jar {} --classname fixtures.Fixtures$Relay {}", *java::JAR, java::QUICK_START)
            }
        };
        let topics = format!("--inputs in --output {name}-out --subs-position Earliest");
        self.run(&format!("functions create --name {name} {code} {topics} {flags}")).success();
        eventually_async("the function runs", async || {
            (self.status(name).await.health == Health::Running).then_some(())
        })
        .await;
    }

    pub async fn status(&self, name: &str) -> FunctionStatus {
        self.control.function(name.parse().unwrap()).await.unwrap().status
    }

    pub fn setting(&self, name: &str, key: &str) -> Value {
        self.json(&format!("functions get --name {name}"))["producerConfig"][key].clone()
    }

    /// The stored entry that holds `message`.
    pub async fn entry(&self, message: &Message) -> EntryDetail {
        self.control.entry(message.topic().into(), message.id()).await.unwrap()
    }

    pub async fn input(&self) -> Producer {
        self.client.producer("in").send_timeout(None).create().await.unwrap()
    }

    /// Publishes keyed, numbered messages until it is stopped: `burst` of them, then a pause of 2 ms.
    pub async fn feed(&self, burst: u64) -> Feed {
        let (producer, stop) = (self.input().await, CancellationToken::new());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut ticks = tokio::time::interval(Duration::from_millis(2));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            let mut count = 0;
            while !stopped.is_cancelled() {
                ticks.tick().await;
                let mut group = SendGroup::new();
                for number in count..count + burst {
                    producer.enqueue(&mut group, Outgoing::new(&numbered(number)).key(&key(number))).await.unwrap();
                }
                count += burst;
            }
            producer.flush().await.unwrap();
            count
        });
        Feed { stop, task }
    }

    /// Collects everything on `topic`.
    pub async fn tap(&self, topic: &str) -> Tap {
        let builder =
            self.client.consumer().topic(topic).subscription("tap").initial_position(InitialPosition::Earliest);
        let (consumer, messages) = (builder.subscribe().await.unwrap(), Arc::<Mutex<Vec<Message>>>::default());
        let collected = messages.clone();
        let task = tokio::spawn(async move {
            while let Ok(message) = consumer.receive().await {
                consumer.ack(&message);
                collected.lock().push(message);
            }
        });
        Tap { messages, _task: AbortOnDropHandle::new(task) }
    }
}

pub struct Feed {
    stop: CancellationToken,
    task: JoinHandle<u64>,
}

impl Feed {
    /// Returns how many were published.
    pub async fn stop(self) -> u64 {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}

pub struct Tap {
    messages: Arc<Mutex<Vec<Message>>>,
    _task: AbortOnDropHandle<()>,
}

impl Tap {
    /// Waits for `count` messages, and removes all that it has.
    pub async fn take(&self, count: u64) -> Vec<Message> {
        let enough = async || {
            let mut messages = self.messages.lock();
            (messages.len() as u64 >= count).then(|| std::mem::take(&mut *messages))
        };
        eventually_async(&format!("{count} messages have arrived"), enough).await
    }

    /// Waits for a message that is published after this call.
    pub async fn fresh(&self) -> Message {
        let now = parkes::wire::now_ms();
        let newest = async || self.messages.lock().last().filter(|message| message.publish_time() > now).cloned();
        eventually_async("a new message has arrived", newest).await
    }

    /// Asserts that the numbers below `count` each arrived once, and in order within each partition.
    pub async fn assert_exact(&self, count: u64) {
        let mut partitions = BTreeMap::<String, Vec<u64>>::new();
        for message in self.take(count).await {
            partitions.entry(message.topic().into()).or_default().push(number(&message));
        }
        for (topic, numbers) in &partitions {
            assert_eq!(numbers.windows(2).find(|pair| pair[0] >= pair[1]), None, "doubled or reordered on {topic}");
        }
        let mut numbers: Vec<u64> = partitions.into_values().flatten().collect();
        numbers.sort_unstable();
        assert_eq!(numbers.iter().zip(0..).find(|&(&number, expected)| number != expected), None, "lost or doubled");
        assert_eq!(numbers.len() as u64, count);
    }
}
