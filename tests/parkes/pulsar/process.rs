//! One JVM of a real Pulsar.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::support::{Outcome, Parkes};

/// The tests' load is light, and compiling it well would take longer than running it.
const JAVA_OPTS: &str = "-Xmx700m -XX:MaxDirectMemorySize=700m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

pub struct Process {
    child: Child,
    log: PathBuf,
}

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|listener| listener.local_addr().unwrap().port())
}

/// Builds the interceptor. Returns the path of its token, and the settings that turn it on.
pub fn interceptor(parkes: &Parkes) -> (String, String) {
    Outcome::of(Command::new(source("extensions/build")).arg(parkes.scratch().join("interceptors")), b"").success();
    let token = parkes.write("events.token", "a secret\r\n").display().to_string();
    let on = "brokerInterceptors=parkes\nbrokerInterceptorsDirectory=../interceptors";
    (token.clone(), format!("{on}\nparkesEventsTokenFile={token}"))
}

impl Process {
    /// `environment` and the lines of `settings` are as `tests/pulsar/run` takes them.
    pub fn start(folder: &Path, environment: &[(&str, &str)], settings: &str) -> Self {
        let log = folder.with_extension("log");
        let output = File::create(&log).unwrap();
        let child = Command::new(source("tests/pulsar/run"))
            .arg(folder)
            .args(settings.lines())
            .env("JAVA_OPTS", JAVA_OPTS)
            .envs(environment.iter().copied())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self { child, log }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().filter(|line| line.contains("ERROR")).take(20).for_each(|line| eprintln!("{line}"));
        }
    }
}
