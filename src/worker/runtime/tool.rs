//! Running the programs that functions need: Python, pip, the JDK and Maven.

use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::worker::{Error, Result};

const TOOL_PATIENCE: Duration = Duration::from_secs(10 * 60);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const TOOL_OUTPUT_LINES: usize = 15;

/// Runs a build step in `folder`.
pub fn run_tool(command: &mut Command, folder: &Path, purpose: &str) -> Result<()> {
    run_within(TOOL_PATIENCE, command, folder, purpose)
}

fn run_within(patience: Duration, command: &mut Command, folder: &Path, purpose: &str) -> Result<()> {
    let mut printed = tempfile::tempfile_in(folder)?;
    confine(command.current_dir(folder).stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed.try_clone()?));
    let mut child = command.spawn().map_err(|error| missing_program(command, &error))?;
    let deadline = Instant::now() + patience;
    let lateness = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(_) => break String::new(),
            None if Instant::now() < deadline => std::thread::sleep(WATCH_INTERVAL),
            None => {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                child.wait()?;
                break format!(" within {}, and was ended", humantime::format_duration(patience));
            }
        }
    };
    printed.rewind()?;
    let lines = BufReader::new(printed).split(b'\n').map_while(io::Result::ok).take(TOOL_OUTPUT_LINES);
    let text: String = lines.map(|line| format!("\n{}", String::from_utf8_lossy(&line))).collect();
    let (program, colon) = (command.get_program().display(), if text.is_empty() { "" } else { ":" });
    Err(Error::invalid(format!("{program} could not {purpose}{lateness}{colon}{text}")))
}

/// For hosts, and for tools, since pip runs a package's code too.
pub fn confine(command: &mut Command) {
    // In a group of its own, Ctrl-C at the terminal leaves it for the worker to stop.
    command.process_group(0);
    die_with_this_thread(command);
    // Parkes's own variables may hold its credentials.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PARKES_")) {
        command.env_remove(name);
    }
}

/// Hosts also watch for their parent's end, but cannot while user code holds Python's interpreter lock.
#[cfg(target_os = "linux")]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_this_thread(_: &mut Command) {}

pub fn missing_program(command: &Command, error: &io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let advice = match &*program {
        "python3" => "Python functions need Python 3.9 or later",
        "mvn" => "the first Java function needs Maven to fetch Pulsar's API, unless PARKES_JAVA_LIBS names its folder",
        _ => "Java functions need a JDK (java and javac), version 17 or later",
    };
    Error::invalid(format!("cannot run {program} from the PATH of Parkes ({error}); {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_outlasts_its_time_is_ended() {
        let folder = tempfile::tempdir().unwrap();
        let outcome = run_within(Duration::from_millis(50), Command::new("sleep").arg("600"), folder.path(), "rest");
        assert_eq!(outcome, Err(Error::invalid("sleep could not rest within 50ms, and was ended")));
    }
}
