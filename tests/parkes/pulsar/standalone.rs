//! A real Pulsar with the interceptor, and a data folder with a context for it.

use std::process::Command;

use parkes::client::{Client, Tls};
use parkes::http::pulsar::{Pulsar, Target};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::process::{Process, free_ports, interceptor, source};
use crate::console::terminal::{self, Terminal};
use crate::support::{Outcome, Parkes, eventually_async};

pub const TOPICS: &str = "/admin/v2/persistent/public/default";

pub struct Standalone {
    pub admin_url: String,
    pub events_url: String,
    pub client: Client,
    http: reqwest::Client,
    /// Ends before its folder is deleted.
    _process: Process,
    pub parkes: Parkes,
}

impl Standalone {
    pub async fn start() -> Self {
        let parkes = Parkes::stopped();
        let scratch = parkes.scratch().to_owned();
        let run = |command: &mut Command| Outcome::of(command.current_dir(&scratch), b"").success();
        run(Command::new("javac").args(["-d", "."]).arg(source("tests/parkes/pulsar/Widen.java")));
        run(Command::new("jar").args(["cf", "widen.jar", "Widen.class"]));
        let (token, interceptor) = interceptor(&parkes);
        let [port, http_port, events_port] = free_ports();
        let ports = format!("brokerServicePort={port}\nwebServicePort={http_port}\nparkesEventsPort={events_port}");
        let process = Process::start(&scratch.join("pulsar"), &[], &format!("{ports}\n{interceptor}"));
        let pulsar = Self {
            admin_url: format!("http://127.0.0.1:{http_port}"),
            events_url: format!("http://127.0.0.1:{events_port}"),
            client: Client::new(&format!("pulsar://127.0.0.1:{port}")).unwrap(),
            parkes,
            http: parkes::http::web_client(&Tls::default()).unwrap().no_proxy().build().unwrap(),
            _process: process,
        };
        for path in [
            "/admin/v2/brokers/version",
            "/admin/v2/namespaces/public/default",
            "/admin/v2/worker/cluster/leader/ready",
        ] {
            let answer = async || pulsar.request(Method::GET, path).send().await.ok()?.error_for_status().ok();
            eventually_async("Pulsar has started", answer).await;
        }
        let events = ["--events-url", &pulsar.events_url, "--events-token-file", &token];
        pulsar
            .parkes
            .run(&[&["contexts", "set", "test", "--admin-url", &pulsar.admin_url][..], &events].concat())
            .success();
        pulsar
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.parkes.command(&[arguments, &["--context", "test"]].concat())
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(arguments), b"")
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.parkes.json(&[arguments, &["--context", "test"]].concat())
    }

    pub fn console(&self) -> Terminal {
        let mut console = Terminal::run(terminal::command(&self.parkes, &["--context", "test"]), (140, 40));
        console.expect("test: pulsar standalone");
        console
    }

    /// The back end without the interceptor.
    pub async fn control(&self) -> Pulsar {
        let target = Target { admin_url: self.admin_url.clone(), ..Target::default() };
        Pulsar::connect(target, &self.parkes.data_dir()).await.unwrap()
    }

    pub fn create_function(&self, name: &str, input: &str, output: &str, more: &[&str]) {
        let jar = self.parkes.scratch().join("widen.jar");
        let what = ["functions", "create", "--name", name, "--classname", "Widen", "--jar", jar.to_str().unwrap()];
        self.run(&[&what[..], &["--inputs", input, "--output", output], more].concat()).success();
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.admin_url))
    }

    pub async fn get(&self, path: &str) -> Value {
        succeed(self.request(Method::GET, path)).await.json().await.unwrap()
    }

    /// Waits until Pulsar itself says that the topic's newest entry is stored with `codec`.
    pub async fn expect_codec(&self, topic: &str, codec: &str) {
        let path = format!("{TOPICS}/{topic}/examinemessage?initialPosition=latest&messagePosition=1");
        let check = async || {
            let newest = self.request(Method::GET, &path).send().await.unwrap();
            (newest.headers().get("X-Pulsar-compression")? == codec).then_some(())
        };
        eventually_async(&format!("{topic} has {codec} on the wire"), check).await;
    }
}

pub async fn succeed(request: RequestBuilder) -> reqwest::Response {
    let response = request.send().await.unwrap();
    assert!(response.status().is_success(), "{}: {}", response.url().clone(), response.text().await.unwrap());
    response
}
