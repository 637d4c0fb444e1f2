//! The log: on standard error, or in a file while the console has the screen. `PARKES_LOG` sets its level.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

use crate::control::printable;
use crate::node::{DataFolder, StartError};

/// At this size the file is renamed to `NAME.old`, and begun again.
const MAX_FILE_BYTES: u64 = 16 << 20;

static DESTINATION: Mutex<Destination> = Mutex::new(Destination::Stderr);

enum Destination {
    Stderr,
    File { path: PathBuf, file: File },
    Nowhere,
}

pub(super) fn init(starts_node: bool) {
    // A command that drives a rollout prints how it goes, and the log would say it all again.
    let usual = if starts_node { "warn,parkes=info" } else { "warn,parkes=info,parkes::control::changes=off" };
    let filter = EnvFilter::try_from_env("PARKES_LOG").unwrap_or_else(|_| EnvFilter::new(usual));
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(|| Log).init();
}

/// Appends the log to its file in `folder` from now on.
pub fn to_folder(folder: &DataFolder) -> Result<(), StartError> {
    let path = folder.log_file();
    let file = folder.create().and_then(|()| open(&path)).map_err(StartError::folder(folder.path()))?;
    *DESTINATION.lock() = Destination::File { path, file };
    Ok(())
}

/// Drops the log from now on.
pub fn discard() {
    *DESTINATION.lock() = Destination::Nowhere;
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

struct Log;

impl Write for Log {
    /// The subscriber writes each event whole, so each becomes one line whatever its names and messages hold.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", printable(String::from_utf8_lossy(event).trim_end()));
        match &mut *DESTINATION.lock() {
            Destination::Stderr => drop(io::stderr().write_all(line.as_bytes())),
            // Reporting a failure would write on the console's screen.
            Destination::File { path, file } => drop(append(path, file, &line)),
            Destination::Nowhere => {}
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append(path: &Path, file: &mut File, line: &str) -> io::Result<()> {
    if file.metadata()?.len() > MAX_FILE_BYTES {
        fs::rename(path, path.with_added_extension("old"))?;
        *file = open(path)?;
    }
    file.write_all(line.as_bytes())
}
