//! Running the programs that functions need: Python, pip, the JDK and Maven.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::worker::{Error, Result};

const TOOL_OUTPUT_LINES: usize = 15;

/// Runs a build step in `folder`.
pub fn run_tool(command: &mut Command, folder: &Path, purpose: &str) -> Result<()> {
    hide_own_variables(command);
    let output = command.current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|error| missing_program(command, &error))?;
    if output.status.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines: Vec<_> = text.lines().take(TOOL_OUTPUT_LINES).collect();
    Err(Error::invalid(format!("{} could not {purpose}:\n{}", command.get_program().display(), lines.join("\n"))))
}

/// Parkes's own variables may hold its credentials, and pip runs a package's code as a host does.
pub fn hide_own_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PARKES_")) {
        command.env_remove(name);
    }
}

pub fn missing_program(command: &Command, error: &io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let advice = match &*program {
        "python3" => "Python functions need Python 3.9 or later",
        "mvn" => "the first Java function needs Maven to fetch Pulsar's API, unless PARKES_JAVA_LIBS names its folder",
        _ => "Java functions need a JDK (java and javac), version 17 or later",
    };
    Error::invalid(format!("cannot run {program} from the PATH of Parkes ({error}); {advice}"))
}
