//! A real Pulsar with the interceptor, and a data folder with a context for it.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use parkes::client::{Client, Tls};
use parkes::http::pulsar::{Pulsar, Target};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::console::terminal::{self, Terminal};
use crate::support::{Outcome, Parkes, eventually_async};

pub const TOPICS: &str = "/admin/v2/persistent/public/default";
/// The test's load is light, and compiling it well would take longer than running it.
const JAVA_OPTS: &str = "-Xmx700m -XX:MaxDirectMemorySize=700m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

pub struct Standalone {
    pub admin_url: String,
    pub events_url: String,
    pub client: Client,
    pub parkes: Parkes,
    http: reqwest::Client,
    process: Child,
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Standalone {
    pub async fn start() -> Self {
        let parkes = Parkes::stopped();
        let scratch = parkes.scratch().to_owned();
        let run = |command: &mut Command| Outcome::of(command.current_dir(&scratch), b"").success();
        run(Command::new(source("extensions/build")).arg(scratch.join("interceptors")));
        run(Command::new("javac").args(["-d", "."]).arg(source("tests/parkes/pulsar/Widen.java")));
        run(Command::new("jar").args(["cf", "widen.jar", "Widen.class"]));
        let token = parkes.write("events.token", "a secret\r\n").display().to_string();

        let [port, http_port, events_port] = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let log = File::create(scratch.join("pulsar.log")).unwrap();
        let process = Command::new(source("tests/pulsar/run"))
            .arg(scratch.join("pulsar"))
            .args([format!("brokerServicePort={port}"), format!("webServicePort={http_port}")])
            .args(["brokerInterceptors=parkes", "brokerInterceptorsDirectory=../interceptors"])
            .args([format!("parkesEventsPort={events_port}"), format!("parkesEventsTokenFile={token}")])
            .env("JAVA_OPTS", JAVA_OPTS)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let pulsar = Self {
            admin_url: format!("http://127.0.0.1:{http_port}"),
            events_url: format!("http://127.0.0.1:{events_port}"),
            client: Client::new(&format!("pulsar://127.0.0.1:{port}")).unwrap(),
            parkes,
            http: parkes::http::web_client(&Tls::default()).unwrap().no_proxy().build().unwrap(),
            process,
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

impl Drop for Standalone {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.parkes.scratch().join("pulsar.log")).unwrap_or_default();
            log.lines().filter(|line| line.contains("ERROR")).take(20).for_each(|line| eprintln!("{line}"));
        }
    }
}
