//! Runs the real binary, on free ports and in a scratch folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parkes::control::Control;
use parkes::http::{self, Endpoint};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The binary under test: this build's, or the one that `PARKES_TEST_BINARY` names.
pub fn binary() -> PathBuf {
    std::env::var_os("PARKES_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_parkes").into(), PathBuf::from)
}

/// The size of a run: `default`, unless the environment variable `name` says otherwise.
pub fn size_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// As [`eventually`], for an async check.
pub async fn eventually_async<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts the exit status, and that standard error says `reason`.
    #[track_caller]
    pub fn failure(self, code: i32, reason: &str) -> Self {
        assert!(self.code == Some(code) && self.stderr.contains(reason), "expected {code} and {reason:?}: {self:#?}");
        self
    }
}

/// A scratch data folder, and the `parkes serve` that runs on it. Dropping it kills the one and deletes the other.
pub struct Parkes {
    scratch: TempDir,
    child: Option<Child>,
    options: Vec<String>,
    /// Such as `pulsar://127.0.0.1:41233`.
    pub service_url: String,
    pub http_url: String,
    /// Those of the TLS ports, if there are any.
    pub tls_urls: Vec<String>,
}

impl Parkes {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// `options` go after `serve`.
    pub fn start_with(options: &[&str]) -> Self {
        let mut parkes = Self::stopped();
        parkes.serve(options);
        parkes
    }

    /// Only the folder, so that a test can [`write`](Self::write) config before it calls [`serve`](Self::serve).
    pub fn stopped() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (options, service_url, http_url, tls_urls) = Default::default();
        Self { scratch, child: None, options, service_url, http_url, tls_urls }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// A folder for the test's own files.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes a file under the data folder, such as `conf/broker.conf`, and returns its path.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.data_dir().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Starts the server and waits until it is ready. After the first time it keeps its ports, as clients expect.
    pub fn serve(&mut self, options: &[&str]) {
        assert!(self.child.is_none(), "already running");
        self.options = options.iter().map(ToString::to_string).collect();
        let port = |url: &str| url.rsplit_once(':').map_or("0", |(_, port)| port).to_owned();
        let (port, http_port) = (port(&self.service_url), port(&self.http_url));
        let ready = eventually("the ports are free", || {
            let log = File::options().create(true).append(true).open(self.scratch().join("serve.log")).unwrap();
            let logged = self.log().len();
            let mut command = self.command(&["serve", "--port", &port, "--http-port", &http_port]);
            let mut child =
                command.args(options).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
            let mut line = String::new();
            BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
            if line.is_empty() {
                child.wait().unwrap();
                // Another test's connection may have borrowed a port since the last run.
                assert!(self.log()[logged..].contains("already in use"), "parkes serve did not start");
                return None;
            }
            self.child = Some(child);
            Some(line)
        });
        let ["parkes", "ready", service_url, http_url, ref tls_urls @ ..] =
            ready.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("not a ready line: {ready:?}");
        };
        (self.service_url, self.http_url) = (service_url.to_owned(), http_url.to_owned());
        self.tls_urls = tls_urls.iter().map(ToString::to_string).collect();
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("running").id()
    }

    /// Stops the server with SIGTERM, and asserts that it ends well.
    pub fn stop(&mut self) {
        let child = self.child.as_mut().expect("running");
        kill_process(Pid::from_child(child), Signal::TERM).unwrap();
        let status = eventually("parkes serve has stopped", || child.try_wait().unwrap());
        self.child = None;
        assert!(status.success(), "parkes serve ended with {status}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Starts the server again with the same options, after a [`stop`](Self::stop) if it still runs.
    pub fn restart(&mut self) {
        if self.child.is_some() {
            self.stop();
        }
        let options = self.options.clone();
        self.serve(&options.iter().map(String::as_str).collect::<Vec<_>>());
    }

    /// What the server has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch().join("serve.log")).unwrap_or_default()
    }

    pub fn token(&self) -> String {
        parkes::node::read_token(&self.data_dir().join("admin.token")).unwrap()
    }

    /// `parkes ARGUMENTS` on this data folder, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.env("PARKES_DATA_DIR", self.data_dir()).env("USER", "operator").args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.run_with_input(arguments, b"")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Outcome {
        Outcome::of(&mut self.command(arguments), input)
    }

    /// Runs a command with `-o json`, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let stdout = self.run(&[&["-o", "json"], arguments].concat()).success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error}: {stdout}"))
    }

    /// The server's `control` API, with the admin token.
    pub fn control(&self) -> Arc<dyn Control> {
        let endpoint = Endpoint { url: self.http_url.clone(), token: Some(self.token()) };
        http::connect(move || Ok(endpoint.clone())).unwrap()
    }

    /// An HTTP request to `path`, without a token.
    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        let client = parkes::http::web_client(&Default::default()).unwrap().no_proxy().build().unwrap();
        client.request(method, format!("{}{path}", self.http_url))
    }
}

impl Drop for Parkes {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of parkes serve ---\n{}", self.log());
        }
    }
}
