//! The console, `demo` and `doctor`.

use clap::Subcommand;

use super::{Context, Exit, Result};

#[derive(Subcommand)]
pub enum Command {}

pub(super) async fn run(command: Command, _context: &Context) -> Result<Exit> {
    match command {}
}

/// The options of bare `parkes`.
#[derive(clap::Args)]
pub struct ConsoleArgs {
    #[command(flatten)]
    serve: super::ServeArgs,
}

pub(super) async fn open(_arguments: ConsoleArgs, _context: &Context) -> Result<Exit> {
    Err(super::usage("give a command; `parkes --help` lists them"))
}
