//! `produce`, `consume` and `perf`.

mod consume;
mod flags;
mod perf;
mod produce;

use clap::Subcommand;
use color_eyre::eyre::bail;

use super::{Context, Exit, Result, usage};
use crate::client;

#[derive(Subcommand)]
pub enum Command {
    /// Send a message for each line of standard input
    Produce(produce::Arguments),
    /// Print the payload of each message on a line, and acknowledge it
    Consume(consume::Arguments),
    /// Produce and consume a load; check for loss and order; report rates and latencies
    Perf(perf::Arguments),
}

pub(super) async fn run(command: Command, context: &Context) -> Result<Exit> {
    if context.read_only {
        bail!("--read-only allows no sends and no acks; `parkes events` and `parkes trace` look without changing");
    }
    let outcome = match command {
        Command::Produce(arguments) => produce::run(arguments, context).await,
        Command::Consume(arguments) => consume::run(arguments, context).await,
        Command::Perf(arguments) => perf::run(arguments, context).await,
    };
    outcome.map_err(|error| match error.downcast_ref() {
        Some(client::Error::Invalid(_)) => usage(format!("{error:#}")),
        _ => error,
    })
}
