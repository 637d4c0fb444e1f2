//! `defaults`, `plan`, `rollout`, `rollback` and `history`.

mod rollout;
mod text;

use std::io;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use color_eyre::eyre::{bail, eyre};

use super::output::write_lines;
use super::{Context, Exit, Result, usage};
use crate::control::changes::{DefaultsRequest, OnConflict, PlanRequest, RollbackRequest};
use crate::defaults::{PartialSettings, Precedence, Request, Setting};

#[derive(Subcommand)]
pub enum Command {
    /// Show or set the cluster's default producer settings for functions
    Defaults {
        #[command(subcommand)]
        command: Option<DefaultsCommand>,
    },
    /// Preview a rollout: each function's changes, their predicted effect, and what bites
    Plan(PlanArgs),
    /// Give functions their new producer settings: a canary first, then waves, and back again if a gate fails
    Rollout(rollout::RolloutArgs),
    /// Undo a revision
    Rollback(RollbackArgs),
    /// List every change to the defaults and to functions
    History {
        /// Show this revision in full
        revision: Option<u64>,
        /// List only the newest N
        #[arg(short = 'n', long, value_name = "N", conflicts_with = "revision")]
        limit: Option<usize>,
    },
}

#[derive(Subcommand)]
pub enum DefaultsCommand {
    /// Show the seven settings
    Show,
    /// Save new defaults. Existing functions keep their settings until a rollout
    Set {
        #[arg(value_name = "KEY=VALUE", required = true)]
        assignments: Vec<String>,
        /// Why, for the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(Args)]
pub struct PlanArgs {
    /// The functions, as NAME or TENANT/NAMESPACE/NAME [default: all]
    #[arg(value_name = "FUNCTION")]
    functions: Vec<String>,
    /// Change a cluster default as part of the plan
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// What wins: custom values and then the defaults (inherited), every existing value, or the cluster defaults
    #[arg(long, value_name = "MODE", default_value = "inherited", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["inherited", "existing", "cluster"]).try_map(|mode| mode.parse::<Precedence>()))]
    precedence: Precedence,
    /// Give the functions a value of their own, and leave the defaults alone
    #[arg(long, value_name = "KEY=VALUE")]
    custom: Vec<String>,
    /// Make a setting custom at its present value, so that later rollouts leave it alone
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pin: Vec<Setting>,
    /// Make a setting take the cluster default, and inherit again
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    release: Vec<Setting>,
    /// On Apache Pulsar, accept that an update turns forwardSourceMessageProperty back on
    #[arg(long)]
    accept_property_forwarding: bool,
    /// Show every setting of every function: each layer's value, the winner and why
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Args)]
pub struct RollbackArgs {
    /// The revision to undo [default: the latest change of settings that is not yet undone]
    revision: Option<u64>,
    /// Undo it for this function only, and leave the defaults alone
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// What to do about a setting that a later revision changed again
    #[arg(long, value_name = "ACTION", default_value = "refuse", ignore_case = true)]
    on_conflict: ConflictChoice,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ConflictChoice {
    Refuse,
    Overwrite,
    Keep,
}

impl PlanArgs {
    fn request(&self) -> Result<PlanRequest> {
        let values = assignments(&self.custom)?;
        // A custom value that equals the present one is still meant to be custom.
        let pin = self.pin.iter().copied().chain(values.iter().map(|(setting, _)| setting)).collect();
        Ok(PlanRequest {
            functions: self.functions.clone(),
            set: assignments(&self.set)?,
            request: Request { values, pin, release: self.release.iter().copied().collect() },
            precedence: self.precedence,
            predict: true,
            accept_property_forwarding: self.accept_property_forwarding,
        })
    }
}

fn assignments(pairs: &[String]) -> Result<PartialSettings> {
    PartialSettings::from_assignments(pairs).map_err(usage)
}

/// Shows what the operator is about to be asked about. Under `-o json` standard output is for the result alone.
fn preview(context: &Context, text: &str) -> io::Result<()> {
    let shown = match (context.json(), context.yes) {
        (true, true) => Ok(()),
        (true, false) => write_lines(io::stderr(), text),
        (false, _) => write_lines(io::stdout(), text),
    };
    // A closed pipe would pass for success, and here nothing has been done yet.
    shown.map_err(|error| io::Error::other(format!("nothing was changed, because the plan cannot be shown: {error}")))
}

pub(super) async fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Defaults { command: None | Some(DefaultsCommand::Show) } => {
            let view = context.control().await?.defaults().await?;
            context.print(&view.settings, |_| text::defaults(&view))?;
        }
        Command::Defaults { command: Some(DefaultsCommand::Set { assignments: pairs, reason }) } => {
            set_defaults(assignments(&pairs)?, reason, context).await?;
        }
        Command::Plan(arguments) => {
            let request = arguments.request()?;
            let plan = context.control().await?.plan(request).await?;
            context.print(&plan, |plan| text::plan(plan, arguments.verbose))?;
            refuse(&plan.refusals())?;
        }
        Command::Rollout(arguments) => return rollout::run(arguments, context).await,
        Command::Rollback(arguments) => return roll_back(arguments, context).await,
        Command::History { revision: None, limit } => {
            context.print(&context.control().await?.history(limit).await?, |history| text::history(history))?;
        }
        Command::History { revision: Some(number), .. } => {
            let history = context.control().await?.history(None).await?;
            let revision = history.iter().find(|revision| revision.revision == number);
            let revision =
                revision.ok_or_else(|| eyre!("there is no revision {number}; `parkes history` lists them"))?;
            context.print(revision, text::revision)?;
        }
    }
    Ok(Exit::Done)
}

fn refuse(refusals: &[String]) -> Result<()> {
    match refusals {
        [] => Ok(()),
        [only] => bail!("refused: {only}"),
        [first, rest @ ..] => bail!("refused: {first} (and {} more)", rest.len()),
    }
}

async fn set_defaults(set: PartialSettings, reason: Option<String>, context: &Context) -> Result<()> {
    let control = context.control().await?;
    let plan = control.plan(PlanRequest { set, ..PlanRequest::default() }).await?;
    refuse(&plan.errors)?;
    if !plan.default_changes.is_empty() {
        preview(context, &text::new_defaults(&plan))?;
        context.confirm("Save these defaults?")?;
    }
    // Under --yes nobody has looked at the preview, and only the named settings change.
    let based_on = (!context.yes).then_some(plan.revision);
    let revision = control.set_defaults(DefaultsRequest { set, reason, based_on }).await?;
    let view = control.defaults().await?;
    context.print(&view.settings, |_| text::saved_defaults(revision.as_ref(), &view))
}

async fn roll_back(arguments: RollbackArgs, context: &Context) -> Result<Exit> {
    let RollbackArgs { revision, functions, on_conflict, reason, dry_run } = arguments;
    let control = context.control().await?;
    // The latest change may be a rollout that is still going, or was interrupted.
    if let (None, [], false) = (revision, &functions[..], dry_run)
        && rollout::unfinished(&*control).await?.is_some()
    {
        return rollout::abort(&*control, context).await;
    }
    let on_conflict = match on_conflict {
        ConflictChoice::Refuse => OnConflict::Refuse,
        ConflictChoice::Overwrite => OnConflict::Overwrite,
        ConflictChoice::Keep => OnConflict::Keep,
    };
    let request = RollbackRequest { revision, functions, on_conflict, reason, based_on: None };
    let plan = control.plan_rollback(request.clone()).await?;
    if dry_run || !plan.errors.is_empty() {
        context.print(&plan, text::rollback)?;
        return refuse(&plan.errors).map(|()| Exit::Done);
    }
    preview(context, &text::rollback(&plan))?;
    context.confirm("Roll back?")?;
    let revision = control.rollback(RollbackRequest { based_on: Some(plan.revision), ..request }).await?;
    context.print(&revision, |revision| format!("Rolled back, as revision {}.", revision.revision))?;
    Ok(Exit::Done)
}
