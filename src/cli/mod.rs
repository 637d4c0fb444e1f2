//! The command line: arguments in, text or JSON out.

mod cluster;
mod context;
mod contexts;
mod manuals;
mod output;
mod serve;
mod setting_flags;
mod tokens;

pub mod changes;
pub mod console;
pub mod functions;
pub mod logging;
pub mod messaging;
pub mod storage;
pub mod traffic;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use color_eyre::{Report, eyre};

pub use color_eyre::Result;
pub use context::{Attached, Context, Format};
pub use output::{Table, print_json, print_line};
pub use serve::{ServeArgs, Service, stop_signal};
pub use setting_flags::SettingFlags;

use crate::control::printable;

/// A terminal operations console for Apache Pulsar, with a broker and function worker inside
///
/// Without a command, opens the console: on the Parkes that holds the data folder, or else on one that it starts.
#[derive(Parser)]
#[command(name = "parkes", version, max_term_width = 110)]
#[command(after_help = "Exit status: 0 done, 1 failed or refused, 2 bad usage, 3 doctor has findings.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    console: console::ConsoleArgs,
    #[command(flatten)]
    context: Context,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one per process")]
enum Command {
    /// Run the broker and the function worker, without a console
    Serve(ServeArgs),
    /// Open the console on a scratch folder, with a live workload to explore
    Demo(console::ConsoleArgs),
    #[command(flatten)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Changes(changes::Command),
    #[command(flatten)]
    Functions(functions::Command),
    #[command(flatten)]
    Traffic(traffic::Command),
    #[command(flatten)]
    Messaging(messaging::Command),
    #[command(flatten)]
    Storage(storage::Command),
    #[command(flatten)]
    Manuals(manuals::Command),
    /// Save the options that reach a cluster under a name, for --context
    #[command(subcommand)]
    Contexts(contexts::Command),
    /// Make tokens for clients and for operators
    #[command(subcommand)]
    Tokens(tokens::Command),
}

/// How a command ended. An error ends it as `Failed`, or as `Usage` if [`usage`] made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Findings = 3,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// An error in the arguments that clap cannot see.
pub fn usage(message: impl ToString) -> Report {
    UsageError(message.to_string()).into()
}

pub fn main() -> ExitCode {
    let cli = parse();
    let exit = run_to_end(cli).unwrap_or_else(|error| report(&error));
    ExitCode::from(exit as u8)
}

fn parse() -> Cli {
    let mut definition = Cli::command();
    let matches = definition.get_matches_mut();
    if let Some(command) = matches.subcommand_name() {
        // The console's own options would be dropped in silence.
        let is_given = |id: &clap::Id| {
            matches.ids().any(|given| given == id)
                && matches.value_source(id.as_str()) == Some(ValueSource::CommandLine)
        };
        let stray = definition.get_arguments().find(|option| !option.is_global_set() && is_given(option.get_id()));
        if let Some(option) = stray {
            let message = format!("`{option}` must come after `{command}`, if `{command}` takes it");
            definition.error(clap::error::ErrorKind::ArgumentConflict, message).exit();
        }
    }
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn run_to_end(cli: Cli) -> Result<Exit> {
    // For panics only: under RUST_BACKTRACE its error hook resolves a backtrace, never shown, for each refusal.
    color_eyre::config::HookBuilder::new().display_env_section(false).into_hooks().0.install();
    eyre::set_hook(Box::new(eyre::DefaultHandler::default_with))?;
    logging::init(matches!(cli.command, None | Some(Command::Serve(_) | Command::Demo(_))));
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(run(cli));
    // A read of standard input cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    exit
}

async fn run(Cli { command, console, context }: Cli) -> Result<Exit> {
    let context = if matches!(command, Some(Command::Contexts(_))) { context } else { context.completed()? };
    match command {
        Some(Command::Contexts(command)) => contexts::run(command, &context),
        None => console::open(console, &context).await,
        Some(Command::Serve(arguments)) => serve::run(arguments, &context).await,
        Some(Command::Demo(arguments)) => console::demo::run(arguments, &context).await,
        Some(Command::Cluster(command)) => cluster::run(command, &context).await,
        Some(Command::Changes(command)) => changes::run(command, &context).await,
        Some(Command::Functions(command)) => functions::run(command, &context).await,
        Some(Command::Traffic(command)) => traffic::run(command, &context).await,
        Some(Command::Messaging(command)) => messaging::run(command, &context).await,
        Some(Command::Manuals(command)) => manuals::run(command),
        Some(Command::Storage(command)) => storage::run(command, &context).await,
        Some(Command::Tokens(command)) => tokens::run(command, &context),
    }
}

fn report(error: &Report) -> Exit {
    // The reader has left, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    let mut stderr = io::stderr().lock();
    for line in format!("error: {error:#}").lines() {
        let _ = writeln!(stderr, "{}", printable(line));
    }
    if error.is::<UsageError>() { Exit::Usage } else { Exit::Failed }
}
