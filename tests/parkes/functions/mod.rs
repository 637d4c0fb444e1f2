//! Functions, through the binary.

mod guarantees;
pub mod java;
mod kills;
mod localrun;
mod management;
mod packages;
mod preparation;
mod python;
mod rest;
mod settings;

use std::path::{Path, PathBuf};

use parkes::client::{Client, Consumer, InitialPosition, Message, Outgoing, SendGroup};
use parkes::function::{FunctionStatus, Health};
use reqwest::Method;
use serde_json::Value;

use crate::support::{Outcome, PATIENCE, Parkes, eventually, eventually_async};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn python_file(name: &str) -> String {
    repository("tests/parkes/functions/python").join(name).display().to_string()
}

/// Runs `parkes functions WORDS… MORE…`. `words` is split at spaces.
fn functions(parkes: &Parkes, words: &str, more: &[&str]) -> Outcome {
    parkes.run(&[&["functions"], &words.split_whitespace().collect::<Vec<_>>()[..], more].concat())
}

/// Creates the function `name`, from `name-in` to `name-out`.
#[track_caller]
fn create(parkes: &Parkes, name: &str, words: &str, more: &[&str]) {
    functions(parkes, &format!("create --name {name} --inputs {name}-in --output {name}-out {words}"), more).success();
}

/// `class` is a module of `python/`, or a class in one.
#[track_caller]
fn create_python(parkes: &Parkes, name: &str, class: &str, words: &str) {
    let file = python_file(&format!("{}.py", class.split('.').next().unwrap()));
    create(parkes, name, words, &["--py", &file, "--classname", class]);
}

fn trigger(parkes: &Parkes, name: &str, value: &str) -> Outcome {
    functions(parkes, &format!("trigger {name}"), &["--trigger-value", value])
}

#[track_caller]
fn state(parkes: &Parkes, name: &str, key: &str) -> Value {
    parkes.json(&["functions", "querystate", name, "--key", key])
}

fn client(parkes: &Parkes) -> Client {
    Client::new(&parkes.service_url).unwrap()
}

async fn subscribe(client: &Client, topic: &str) -> Consumer {
    let consumer = client.consumer().topic(topic).subscription("test");
    consumer.initial_position(InitialPosition::Earliest).subscribe().await.unwrap()
}

/// Sends the texts in batches.
async fn send(client: &Client, topic: &str, texts: impl IntoIterator<Item = impl ToString>) {
    let texts: Vec<String> = texts.into_iter().map(|text| text.to_string()).collect();
    send_messages(client, topic, texts.iter().map(|text| Outgoing::new(text.as_bytes()))).await;
}

async fn send_messages(client: &Client, topic: &str, messages: impl IntoIterator<Item = Outgoing<'_>>) {
    let (producer, mut group) = (client.producer(topic).create().await.unwrap(), SendGroup::new());
    producer.enqueue_all(&mut group, messages).await.unwrap();
    group.confirmed().await.unwrap();
    producer.close().await.unwrap();
}

async fn receive(consumer: &Consumer, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let (have, wanted) = (messages.len(), count - messages.len());
        let more = tokio::time::timeout(PATIENCE, consumer.receive_many(&mut messages, wanted)).await;
        more.unwrap_or_else(|_| panic!("only {have} of {count} messages came")).unwrap();
        consumer.ack_all(&messages[have..]);
    }
    messages
}

fn text(message: &Message) -> String {
    String::from_utf8(message.payload().into()).unwrap()
}

async fn receive_texts(consumer: &Consumer, count: usize) -> Vec<String> {
    receive(consumer, count).await.iter().map(text).collect()
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

async fn await_status(parkes: &Parkes, name: &str, holds: impl Fn(&FunctionStatus) -> bool) -> FunctionStatus {
    let control = parkes.control();
    let check = async || Some(control.function(name.parse().unwrap()).await.unwrap().status).filter(&holds);
    eventually_async(&format!("the status of {name} is as expected"), check).await
}

async fn await_running(parkes: &Parkes, name: &str) {
    await_status(parkes, name, |status| status.health == Health::Running).await;
}

/// A call to the admin API of the topics in `public/default`.
async fn admin(parkes: &Parkes, method: Method, path: &str, body: Option<Value>) -> Value {
    let request =
        parkes.request(method, &format!("/admin/v2/persistent/public/default/{path}")).bearer_auth(parkes.token());
    let response = if let Some(body) = body { request.json(&body) } else { request }.send().await.unwrap();
    let (status, text) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{path}: {status} {text}");
    serde_json::from_str(&text).unwrap_or_default()
}

async fn partition(parkes: &Parkes, topic: &str, partitions: u32) {
    admin(parkes, Method::PUT, &format!("{topic}/partitions"), Some(partitions.into())).await;
}

/// Waits until the function `name` has this many entries unacked on `name-in`.
async fn await_backlog(parkes: &Parkes, name: &str, entries: u64) {
    eventually_async(&format!("the backlog of {name} is {entries}"), async || {
        let stats = admin(parkes, Method::GET, &format!("{name}-in/stats"), None).await;
        (stats["subscriptions"][format!("public/default/{name}")]["msgBacklog"] == entries).then_some(())
    })
    .await;
}

/// The processes that `parent` has started.
fn children(parent: u32) -> Vec<u32> {
    let listing = Outcome::of(std::process::Command::new("pgrep").args(["-P", &parent.to_string()]), b"");
    listing.stdout.lines().map(|pid| pid.parse().unwrap()).collect()
}

fn await_packages(parkes: &Parkes, count: usize) {
    eventually(&format!("{count} packages are stored"), || {
        (std::fs::read_dir(parkes.data_dir().join("functions/packages")).unwrap().count() == count).then_some(())
    });
}
