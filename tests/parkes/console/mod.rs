//! The console, `demo` and `doctor`.

mod actions;
mod doctor;
mod feel;
mod main_job;
mod picture;
mod snapshots;
mod speed;
pub mod terminal;
mod tour;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

fn python_file(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/parkes/console/python").join(name)
}

/// A script that uses the official Python client. It prints a line when it is ready, and runs until its input ends.
struct Script(Child);

impl Script {
    fn start(name: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new("python3");
        command.arg(python_file(name)).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = Self(command.spawn().unwrap());
        assert_eq!(script.line(), "ready");
        script
    }

    /// Ends its input, and returns its last words.
    fn finish(mut self) -> String {
        drop(self.0.stdin.take());
        self.line()
    }

    fn line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().expect("the script has ended").unwrap()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
