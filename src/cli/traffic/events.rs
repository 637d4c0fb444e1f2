//! `parkes events`.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use color_eyre::eyre::WrapErr;

use super::report;
use crate::cli::{Context, Result, usage};
use crate::control::traffic::filter::Filter;
use crate::control::traffic::{Event, MAX_PAGE, Page, Position, Query, write_event};
use crate::control::{Control, ErrorKind, printable};

const POLL: Duration = Duration::from_millis(100);
/// How long `--follow` waits for a Parkes that is restarting.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Arguments {
    /// Such as 'kind == message_acked and topic ~ "orders"'; a bare word searches the names
    #[arg(long, value_name = "EXPR", default_value = "", hide_default_value = true)]
    filter: String,
    /// Go on printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Start with the newest N events instead of all that are held; 0 for new ones only
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=MAX_PAGE as i64))]
    last: Option<u16>,
    /// Write the events to a file for `parkes replay`, instead of printing them
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Read a recording, or an audit log, instead of the running Parkes
    #[arg(long, value_name = "FILE", conflicts_with = "follow")]
    from: Option<PathBuf>,
}

pub(super) async fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let Arguments { filter, follow, last, record, from } = arguments;
    if let Err(error) = Filter::parse(&filter) {
        return Err(usage(format!("{error}\n  {filter}\n  {}", error.pointer(&filter))));
    }
    let control = match &from {
        Some(path) => super::open_recording(path)?.into_control(),
        None => context.control().await?,
    };
    let query = Query { filter, position: Position::Oldest, limit: MAX_PAGE, links: record.is_some() };
    let mut reader = Reader { control: &*control, query, follow, undecided: 0 };
    let mut page = match last {
        Some(count) => reader.newest(count.into()).await?,
        None => reader.read().await?,
    };
    let mut output = Output::open(record.as_deref(), context)?;
    // Under load there is always more, so stop at what was held when the command began.
    let end = if follow { u64::MAX } else { page.end };
    loop {
        output.write(page.events.iter().filter(|event| event.seq < end))?;
        if page.cursor.seq() >= end {
            break;
        } else if !page.more {
            tokio::time::sleep(POLL).await;
        }
        reader.query.position = Position::After(page.cursor);
        page = reader.read().await?;
    }
    if let Output::Recording { path, events, .. } = output {
        writeln!(io::stderr(), "Recorded {events} events in {}", printable(&path.to_string_lossy()))?;
    }
    Ok(())
}

struct Reader<'a> {
    control: &'a dyn Control,
    query: Query,
    follow: bool,
    undecided: u64,
}

impl Reader<'_> {
    async fn read(&mut self) -> Result<Page> {
        let deadline = Instant::now() + RESTART_PATIENCE;
        let page = loop {
            match self.control.events(self.query.clone()).await {
                Err(error) if self.follow && error.kind == ErrorKind::Unreachable && Instant::now() < deadline => {
                    tokio::time::sleep(POLL).await;
                }
                result => break result?,
            }
        };
        if self.undecided == 0 && page.undecided > 0 {
            writeln!(
                io::stderr(),
                "note: some entries are left out, as their keys or sizes cannot be read from the log, or one event \
                 covers too many; a filter on `id` reaches further into such an event"
            )?;
        }
        self.undecided += page.undecided;
        Ok(page)
    }

    async fn newest(&mut self, count: usize) -> Result<Page> {
        (self.query.position, self.query.limit) = (Position::Newest(None), count);
        let mut page = self.read().await?;
        while page.more && page.events.len() < count {
            self.query.position = Position::Before(page.older);
            let older = self.read().await?;
            page = Page { events: [older.events, page.events].concat(), more: older.more, older: older.older, ..page };
        }
        page.events.drain(..page.events.len().saturating_sub(count));
        self.query.limit = MAX_PAGE;
        Ok(page)
    }
}

enum Output {
    Text,
    Json,
    Recording { path: PathBuf, file: File, events: u64 },
}

impl Output {
    fn open(record: Option<&Path>, context: &Context) -> Result<Self> {
        let Some(path) = record else { return Ok(if context.json() { Self::Json } else { Self::Text }) };
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            context.confirm(&format!("Replace {}?", path.display()))?;
        }
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.wrap_err_with(|| format!("cannot write {}", path.display()))?;
        Ok(Self::Recording { path: path.to_owned(), file, events: 0 })
    }

    /// Writes a page at once, so that an interrupt leaves whole lines.
    fn write<'a>(&mut self, page: impl Iterator<Item = &'a Event>) -> Result<()> {
        let mut lines = Vec::new();
        for event in page {
            match self {
                Self::Text => writeln!(lines, "{}", printable(&report::event_line(event)))?,
                Self::Json => writeln!(lines, "{}", serde_json::to_string(event)?)?,
                Self::Recording { events, .. } => write_event(&mut lines, event).map(|()| *events += 1)?,
            }
        }
        match self {
            Self::Recording { path, file, .. } => {
                file.write_all(&lines).wrap_err_with(|| format!("cannot write {}", path.display()))
            }
            _ => Ok(io::stdout().write_all(&lines)?),
        }
    }
}
