//! `parkes rollout`: starts one, steps into one, and follows it to its end.

use std::time::Duration;

use clap::Args;
use color_eyre::eyre::{WrapErr, bail, eyre};
use serde_json::json;

use super::{PlanArgs, preview, refuse, text};
use crate::cli::{Context, Exit, Result, print_json, print_line};
use crate::control::Control;
use crate::control::changes::{Gates, RolloutOptions, RolloutRequest, RolloutState, RolloutStatus};

const POLL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));

#[derive(Args)]
pub struct RolloutArgs {
    #[command(flatten)]
    plan: PlanArgs,
    /// How many functions go first; the least busy that have traffic are picked
    #[arg(long, value_name = "N", default_value_t = RolloutOptions::default().canary)]
    canary: usize,
    /// How many functions each later wave has [default: 10, then 100, and so on]
    #[arg(long, value_name = "N")]
    wave: Option<usize>,
    /// How long each wave is watched; 0 turns the gates off
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    watch: Duration,
    /// Roll back if the share of inputs that fail rises by more percentage points than this
    #[arg(long, value_name = "POINTS", default_value_t = Gates::default().max_error_rise)]
    max_error_rise: f64,
    /// Roll back if the backlog grows faster than before, by more than this percentage of the input
    #[arg(long, value_name = "PERCENT", default_value_t = Gates::default().max_backlog_growth)]
    max_backlog_growth: f64,
    /// Roll back if the mean latency, less the predicted delay, is more than this many times what it was
    #[arg(long, value_name = "FACTOR", default_value_t = Gates::default().max_latency_factor)]
    max_latency_factor: f64,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Refuse if the history has moved on from this revision, which `parkes plan` prints
    #[arg(long, value_name = "REVISION")]
    based_on: Option<u64>,
    /// Return once the rollout has started
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    running: Running,
}

#[derive(Args)]
#[command(next_help_heading = "For the rollout in progress")]
#[group(multiple = false, conflicts_with_all = [
    "functions", "set", "precedence", "custom", "pin", "release", "canary", "wave", "watch", "max_error_rise",
    "max_backlog_growth", "max_latency_factor", "reason", "based_on", "detach",
])]
struct Running {
    /// Show how far it has come, or how the last one ended
    #[arg(long)]
    status: bool,
    /// Follow it to its end
    #[arg(long)]
    follow: bool,
    /// Hold it before its next wave
    #[arg(long)]
    pause: bool,
    /// Let it go on
    #[arg(long)]
    resume: bool,
    /// Put back what it has changed
    #[arg(long)]
    abort: bool,
}

/// A bare number is seconds.
fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

pub(super) async fn run(arguments: RolloutArgs, context: &Context) -> Result<Exit> {
    let request = arguments.plan.request()?;
    let control = &*context.control().await?;
    let latest =
        async || control.rollout(None).await?.ok_or_else(|| eyre!("there has been no rollout since Parkes started"));
    let status = match arguments.running {
        Running { status: true, .. } | Running { follow: true, .. } | Running { pause: true, .. }
            if let Some(interrupted) = control.defaults().await?.interrupted =>
        {
            const ADVICE: &str = "`parkes rollout --resume` finishes it, and `parkes rollout --abort` puts it back";
            if !arguments.running.status {
                bail!("the rollout was interrupted; {ADVICE}");
            }
            context.print(&json!({"interrupted": interrupted}), |_| text::interrupted(&interrupted) + ADVICE)?;
            return Ok(Exit::Done);
        }
        Running { status: true, .. } => latest().await?,
        Running { pause: true, .. } => control.pause_rollout().await?,
        // An interrupted rollout runs in this process.
        Running { resume: true, .. } if control.defaults().await?.interrupted.is_some() => {
            return finish(control, control.resume_rollout().await?, context).await;
        }
        Running { resume: true, .. } => control.resume_rollout().await?,
        Running { follow: true, .. } => return finish(control, latest().await?, context).await,
        Running { abort: true, .. } => return abort(control, context).await,
        _ => {
            if arguments.detach && context.drives_rollouts().await? {
                bail!("on an Apache Pulsar cluster the rollout runs in this command, so it cannot --detach");
            }
            let plan = control.plan(request.clone()).await?;
            if plan.is_empty() || !plan.refusals().is_empty() {
                context.print(&plan, |plan| text::plan(plan, arguments.plan.verbose))?;
                return refuse(&plan.refusals()).map(|()| Exit::Done);
            }
            let options = arguments.options();
            preview(context, &(text::plan(&plan, arguments.plan.verbose) + &text::options(&options)))?;
            context.confirm("Roll out?")?;
            let based_on = arguments.based_on.or(Some(plan.revision));
            let status = control
                .start_rollout(RolloutRequest { plan: request, options, reason: arguments.reason, based_on })
                .await?;
            if !arguments.detach {
                return finish(control, status, context).await;
            }
            status
        }
    };
    context.print(&status, text::rollout)?;
    Ok(Exit::Done)
}

impl RolloutArgs {
    fn options(&self) -> RolloutOptions {
        let Self { canary, wave, watch, max_error_rise, max_backlog_growth, max_latency_factor, .. } = *self;
        let watch_ms = watch.as_millis().try_into().unwrap_or(u64::MAX);
        RolloutOptions {
            canary,
            wave,
            watch_ms,
            gates: Gates { max_error_rise, max_backlog_growth, max_latency_factor },
        }
    }
}

/// Describes the rollout that is running or was interrupted.
pub(super) async fn unfinished(control: &dyn Control) -> Result<Option<String>> {
    Ok(match control.rollout(None).await?.filter(|status| !status.state.has_ended()) {
        Some(running) => Some(text::rollout(&running)),
        None => control.defaults().await?.interrupted.as_ref().map(text::interrupted),
    })
}

pub(super) async fn abort(control: &dyn Control, context: &Context) -> Result<Exit> {
    if let Some(shown) = unfinished(control).await? {
        preview(context, &shown)?;
        context.confirm("Abort this rollout, and put back what it has changed?")?;
    }
    let status = follow(control, control.abort_rollout().await?, context).await?;
    if status.state == RolloutState::Failed {
        bail!("{}", text::outcome(&status));
    }
    context.print(&status, text::outcome)?;
    Ok(Exit::Done)
}

async fn finish(control: &dyn Control, status: RolloutStatus, context: &Context) -> Result<Exit> {
    let status = follow(control, status, context).await?;
    if status.state == RolloutState::Done {
        context.print(&status, text::outcome)?;
        return Ok(Exit::Done);
    }
    if context.json() {
        let _ = print_json(&status);
    }
    bail!("{}", text::outcome(&status))
}

/// Prints each step until the rollout has ended.
async fn follow(control: &dyn Control, mut status: RolloutStatus, context: &Context) -> Result<RolloutStatus> {
    const LOST: &str =
        "lost sight of the rollout; one that a stop interrupts is put back, and `parkes history` shows how it ended";
    let mut previous = None;
    let mut pause = POLL.0;
    loop {
        if !context.json() {
            // The exit status must tell how the rollout ended, even if nobody reads the steps.
            text::steps(previous.as_ref(), &status).iter().for_each(|line| drop(print_line(line)));
        }
        if status.state.has_ended() {
            return Ok(status);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(POLL.1);
        let next = control.rollout(Some(status.id)).await.wrap_err(LOST)?.ok_or_else(|| eyre!(LOST))?;
        previous = Some(std::mem::replace(&mut status, next));
    }
}
