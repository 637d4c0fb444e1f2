//! `events`, `trace`, `books`, `show`, `interceptors` and `replay`.

mod events;
mod report;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Subcommand};
use color_eyre::eyre::{WrapErr, bail, eyre};

use super::{Context, Exit, Result, logging, usage};
use crate::console::{self, Options, Preferences};
use crate::control::traffic::{Books, MessageId, Recording, Target};

#[derive(Subcommand)]
pub enum Command {
    /// Print what the broker has done, or follow it live
    Events(events::Arguments),
    /// Find where a message went: on each subscription, and onward through functions
    #[command(group = ArgGroup::new("message").required(true))]
    Trace {
        topic: String,
        /// The message's id
        #[arg(long, group = "message", value_name = "LEDGER:ENTRY[:INDEX]")]
        id: Option<MessageId>,
        /// Trace the newest messages with this key
        #[arg(long, group = "message", allow_hyphen_values = true)]
        key: Option<String>,
    },
    /// Print a stored entry with its metadata and decoded payloads
    Show {
        topic: String,
        #[arg(value_name = "LEDGER:ENTRY[:INDEX]")]
        id: MessageId,
    },
    /// Account for every message on each subscription: produced = acked + pending + expired + skipped
    Books {
        /// Without it, all topics
        topic: Option<String>,
    },
    /// List the interceptors with their failures, the payload processors and the recorder's reach
    Interceptors,
    /// Open a recording, or an audit log, in the console
    Replay {
        file: PathBuf,
        /// As for the console
        #[arg(long, value_name = "NAME")]
        theme: Option<String>,
    },
}

pub(super) async fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Events(arguments) => events::run(arguments, context).await?,
        Command::Trace { topic, id, key } => {
            let target = id.map(Target::Id).or(key.map(Target::Key)).ok_or_else(|| usage("give --id or --key"))?;
            context.print(&context.control().await?.trace(topic, target).await?, report::trace)?;
        }
        Command::Show { topic, id } => {
            context.print(&context.control().await?.entry(topic, id).await?, report::entry)?
        }
        Command::Books { topic } => {
            let books = context.control().await?.books(topic).await?;
            context.print(&books, |books| report::books(books))?;
            let imbalances: Vec<_> = books.iter().filter_map(Books::imbalance).collect();
            if !imbalances.is_empty() {
                bail!("{}; check the log with `parkes storage verify`", imbalances.join("; "));
            }
        }
        Command::Interceptors => context.print(&context.control().await?.observers().await?, report::observers)?,
        Command::Replay { file, theme } => replay(&file, theme.as_deref()).await?,
    }
    Ok(Exit::Done)
}

fn open_recording(path: &Path) -> Result<Recording> {
    let unreadable = format!("cannot read the recording {}", path.display());
    let file = File::open(path).map_err(|cause| eyre!("{unreadable}: {cause}; `parkes events --record` makes one"))?;
    Recording::read(BufReader::new(file)).wrap_err(unreadable)
}

async fn replay(path: &Path, theme: Option<&str>) -> Result<()> {
    let (recording, preferences) = (open_recording(path)?, Preferences::load(theme)?);
    console::require_terminal()?;
    logging::discard();
    let (screen, place) = (console::Command::Traffic, format!("replay {}", path.display()));
    let options = Options { screen, place, read_only: true, preferences, ..Options::default() };
    Ok(console::run(recording.into_control(), options).await?)
}
