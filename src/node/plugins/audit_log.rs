//! The audit log: every event as a line of JSON.
//!
//! The broker only writes to a recorder of the log's own, which a thread follows. A disk that is slow or full thus
//! delays no traffic, and what it costs the log is marked there as a gap.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::control::traffic::write_event;
use crate::events::{Event, Filter, Interceptors, MAX_PAGE, NoLog, Position, Recorder};

/// How many records may wait to be written.
const BACKLOG: usize = 250_000;
const INTERVAL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

pub struct AuditLog {
    /// Dropping the sender ends the thread.
    writer: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl AuditLog {
    pub const NAME: &str = "audit-log";

    /// Joins the end of `interceptors`.
    pub fn start(path: PathBuf, filter: Filter, interceptors: &mut Interceptors) -> Result<Self, String> {
        let unwritable = |path: &Path, error: io::Error| format!("cannot write {}: {error}", path.display());
        end_last_line(&path).map_err(|error| unwritable(&path, error))?;
        let (queue, (stop, stopped)) = (Recorder::new(BACKLOG), mpsc::channel());
        let failures = interceptors.push(Self::NAME, queue.clone());
        let mut writer = Writer { path, filter, queue, position: Position::Oldest };
        let thread = std::thread::Builder::new().name(Self::NAME.to_owned()).spawn(move || {
            let (mut pause, mut running) = (INTERVAL, true);
            while running {
                running = stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
                let written = writer.catch_up().map_err(|error| failures.add(&unwritable(&writer.path, error)));
                pause = if written.is_ok() { INTERVAL } else { RETRY };
            }
        });
        Ok(Self { writer: Mutex::new(Some((stop, thread.map_err(|error| error.to_string())?))) })
    }

    pub async fn stop(&self) {
        let thread = self.writer.lock().take().map(|(_stop, thread)| thread);
        let _ = tokio::task::spawn_blocking(|| thread.map(JoinHandle::join)).await;
    }
}

struct Writer {
    path: PathBuf,
    filter: Filter,
    queue: Recorder,
    position: Position,
}

impl Writer {
    fn catch_up(&mut self) -> io::Result<()> {
        loop {
            let page = self.queue.read(&self.filter, &self.position, MAX_PAGE, &NoLog);
            if !page.events.is_empty() {
                append(&self.path, &page.events)?;
            }
            self.position = Position::After(page.cursor);
            if !page.more {
                return Ok(());
            }
        }
    }
}

/// Opens the file anew each time, so that it can be rotated by renaming it.
fn append(path: &Path, events: &[Event]) -> io::Result<()> {
    let file = open(path)?;
    let length = file.metadata()?.len();
    let mut out = BufWriter::new(&file);
    let written = events.iter().try_for_each(|event| write_event(&mut out, event)).and_then(|()| out.flush());
    drop(out);
    // The page will be written again, so take back any part of it.
    written.inspect_err(|_| drop(file.set_len(length)))
}

/// A crash may have cut the last line short, and the next must not run on from it.
fn end_last_line(path: &Path) -> io::Result<()> {
    let (mut file, mut last) = (open(path)?, *b"\n");
    if let Some(place) = file.metadata()?.len().checked_sub(1) {
        File::open(path)?.read_exact_at(&mut last, place)?;
    }
    if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
