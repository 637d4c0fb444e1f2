//! `parkes storage`: checking, repairing and copying a data folder.

use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use clap::Subcommand;
use color_eyre::eyre::{WrapErr, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::{Context, Exit, Result, usage};
use crate::broker::repair::{Damage, Findings, Inspection, Loss};
use crate::control::printable;
use crate::node::DataFolder;
use crate::storage::{self, Folder};

#[derive(Subcommand)]
pub enum Command {
    /// Check, repair or copy the data folder
    #[command(subcommand)]
    Storage(Action),
}

#[derive(Subcommand)]
pub enum Action {
    /// Read everything in a stopped Parkes's data folder, and report what is damaged and what that affects
    Verify,
    /// Give up what is damaged, keeping a copy of its bytes, so that Parkes starts and dispatches again
    Repair,
    /// Copy the data folder as it is at one instant, while Parkes runs or not; the copy starts as a data folder
    Backup {
        /// A folder that does not exist yet
        target: PathBuf,
    },
}

pub(super) async fn run(Command::Storage(action): Command, context: &Context) -> Result<Exit> {
    if context.admin_url.is_some() {
        return Err(usage("`storage` works on a data folder of this machine: give --data-dir, not --admin-url"));
    }
    let folder = context.folder()?;
    if !folder.broker_dir().is_dir() {
        bail!("{} holds no Parkes data: name the data folder with --data-dir", folder.path().display());
    }
    match action {
        Action::Verify => check(&folder, false, context).await,
        Action::Repair if context.read_only => bail!("--read-only forbids a repair"),
        Action::Repair => check(&folder, true, context).await,
        Action::Backup { target } => backup(&folder, target, context),
    }
}

async fn check(folder: &DataFolder, repair: bool, context: &Context) -> Result<Exit> {
    let _lock = folder.lock().await.wrap_err("stop Parkes first, or take a backup and check that")?;
    let mut inspection = Inspection::of(Arc::new(Folder::create(&folder.broker_dir())?))?;
    let others = damaged_databases(folder)?;
    let repairable = !inspection.findings.is_empty();
    inspection.findings.damage.extend(
        others.iter().map(|(path, problem)| Damage { file: path.display().to_string(), problem: problem.clone() }),
    );
    context.print(&inspection.findings, describe)?;
    if inspection.findings.is_empty() {
        return Ok(Exit::Done);
    }
    if !repair {
        bail!("the data folder is damaged: restore a backup, or run `parkes storage repair`");
    }

    context.confirm("Give up what is damaged? Its bytes are kept.")?;
    let kept = folder.path().join(format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ")));
    let keep = Folder::create(&kept)?;
    if repairable {
        inspection.repair(&keep)?;
    }
    for (path, _) in others {
        std::fs::rename(&path, kept.join(path.file_name().unwrap_or_default()))?;
    }
    eprintln!("Repaired. The damaged files are in {}.", printable(&kept.to_string_lossy()));
    Ok(Exit::Done)
}

/// The databases beside the log that fail their checksums, each with what that costs.
fn damaged_databases(folder: &DataFolder) -> Result<Vec<(PathBuf, String)>> {
    let functions = std::fs::read_dir(folder.functions_dir()).into_iter().flatten().flatten().map(|file| file.path());
    let functions = functions.map(|path| (path, "functions and their state start empty"));
    let mut damaged = Vec::new();
    for (path, cost) in functions.chain([(folder.history_file(), "the history of changes starts empty")]) {
        if path.is_file() && path.extension().is_some_and(|extension| extension == "redb") {
            match storage::open_database(&path) {
                Err(storage::Error::Damaged { what, .. }) => {
                    damaged.push((path, format!("{what}; after a repair, {cost}")))
                }
                opened => drop(opened?),
            }
        }
    }
    Ok(damaged)
}

fn describe(findings: &Findings) -> String {
    if findings.is_empty() {
        return "No damage found.".into();
    }
    let damage = findings.damage.iter().map(|Damage { file, problem }| format!("damaged  {file}: {problem}"));
    let lost = findings.lost.iter().map(|Loss { topic, compacted, first, last, messages }| {
        let view = if *compacted { " (compacted view)" } else { "" };
        format!("lost     {topic}{view}: {first} to {last}, {messages} messages")
    });
    let renamed =
        findings.recovered_topics.iter().map(|topic| format!("nameless messages, readable after a repair as {topic}"));
    damage.chain(lost).chain(renamed).map(|line| printable(&line).to_string()).collect::<Vec<_>>().join("\n")
}

fn backup(folder: &DataFolder, target: PathBuf, context: &Context) -> Result<Exit> {
    // Every segment is held open until it is copied.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let is_lock = |path: &std::path::Path| path.extension().is_some_and(|extension| extension == "lock");
    let bytes = storage::backup(folder.path(), &target, is_lock)?;
    let shown = printable(&target.to_string_lossy()).to_string();
    context
        .print(&json!({ "folder": target, "bytes": bytes }), |_| format!("Copied {} to {shown}.", ByteSize(bytes)))?;
    Ok(Exit::Done)
}
