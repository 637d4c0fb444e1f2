//! Events, journeys and plug-ins, through the binary and the official Python client.

mod events;
mod journeys;
mod plugins;

use std::process::Command;

use reqwest::Method;
use serde_json::Value;

use crate::access::administer;
use crate::support::{Outcome, Parkes};

fn start_with_conf(conf: &str) -> Parkes {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", conf);
    parkes.serve(&[]);
    parkes
}

fn client_command(parkes: &Parkes, scenario: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/parkes/traffic/clients.py"));
    command.arg(&parkes.service_url).args(scenario);
    command
}

/// Runs a scenario of `clients.py`, and returns the lines that it printed.
#[track_caller]
fn client(parkes: &Parkes, scenario: &[&str]) -> Vec<String> {
    Outcome::of(&mut client_command(parkes, scenario), b"").success().lines().map(String::from).collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn events(parkes: &Parkes, filter: &str) -> Vec<Value> {
    json_lines(&parkes.run(&["events", "-o", "json", "--filter", filter]).success())
}

fn messages_in(events: &[Value]) -> u64 {
    events.iter().map(|event| event["count"].as_u64().unwrap()).sum()
}

/// One field of each of a list of objects.
fn each<'a>(list: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    list.into_iter().map(|item| item[field].as_str().unwrap()).collect()
}

async fn admin_post(parkes: &Parkes, path: &str, body: Value) {
    administer(parkes, Method::POST, path, body).await;
}
