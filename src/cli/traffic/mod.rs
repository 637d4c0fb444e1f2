//! `events`, `trace` and `replay`.

use clap::Subcommand;

use super::{Context, Exit, Result};

#[derive(Subcommand)]
pub enum Command {}

pub(super) async fn run(command: Command, _context: &Context) -> Result<Exit> {
    match command {}
}
