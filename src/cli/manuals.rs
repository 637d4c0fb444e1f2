//! Shell completions and man pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use color_eyre::eyre::WrapErr;

use super::{Cli, Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Print the completion script for a shell
    Completions { shell: Shell },
    /// Print the man page, or write one for each command into a folder
    Man { folder: Option<PathBuf> },
}

pub(super) fn run(command: Command) -> Result<Exit> {
    // Gathered first, as the generator panics if its reader leaves.
    let mut text = Vec::new();
    match command {
        Command::Completions { shell } => clap_complete::generate(shell, &mut Cli::command(), "parkes", &mut text),
        Command::Man { folder: None } => clap_mangen::Man::new(Cli::command()).render(&mut text)?,
        Command::Man { folder: Some(folder) } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .wrap_err_with(|| format!("cannot write into {}", folder.display()))?,
    }
    io::stdout().write_all(&text)?;
    Ok(Exit::Done)
}
