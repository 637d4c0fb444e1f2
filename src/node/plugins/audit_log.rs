//! The audit log: every event as a line of JSON.
//!
//! The broker only writes to a recorder of the log's own, which a thread follows. A disk that is slow or full thus
//! delays no traffic, and what it costs the log is marked there as a gap.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::control::traffic::write_event;
use crate::events::{Event, Filter, Kind, MAX_PAGE, NoLog, Observer, Position, Recorder};
use crate::wire::now_us;

/// How many records may wait to be written.
const BACKLOG: usize = 250_000;
const INTERVAL: Duration = Duration::from_millis(50);

pub struct AuditLog {
    queue: Recorder,
    /// Dropping the sender ends the thread.
    writer: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl AuditLog {
    pub const NAME: &str = "audit-log";

    /// A failure to write is shown in `recorder`.
    pub fn start(path: PathBuf, filter: Filter, recorder: Recorder) -> Result<Self, String> {
        open(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        let (queue, (stop, stopped)) = (Recorder::new(BACKLOG), mpsc::channel());
        let mut writer = Writer { path, filter, queue: queue.clone(), position: Position::Oldest };
        let thread = std::thread::Builder::new().name(Self::NAME.to_owned()).spawn(move || {
            let (mut failing, mut running) = (false, true);
            while running {
                running = stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                let error = writer.catch_up().err();
                if let Some(error) = error.as_ref().filter(|_| !failing) {
                    let detail = format!("interceptor {}: cannot write {}: {error}", Self::NAME, writer.path.display());
                    tracing::error!("{detail}");
                    recorder.record(Event { detail: Some(detail), ..Event::new(Kind::InterceptorFailed, now_us()) });
                }
                failing = error.is_some();
            }
        });
        Ok(Self { queue, writer: Mutex::new(Some((stop, thread.map_err(|error| error.to_string())?))) })
    }

    pub fn interceptor(&self) -> Recorder {
        self.queue.clone()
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

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
