//! Plans, rollouts and revisions as text.

use std::fmt::Display;
use std::time::Duration;

use itertools::Itertools;

use crate::cli::Table;
use crate::control::changes::{
    Change, DefaultsView, Diff, FunctionDiff, FunctionPlan, FunctionProgress, Phase, Plan, Revision, RevisionKind,
    RollbackPlan, RolloutOptions, RolloutState, RolloutStatus,
};
use crate::control::printable;
use crate::defaults::{Setting, Settings};

const TIME: &str = "%Y-%m-%d %H:%M:%S";

/// Lines of text, none of which a user's words can break in two.
#[derive(Default)]
struct Lines(String);

impl Lines {
    fn add(&mut self, line: impl Display) {
        self.0 += &printable(&line.to_string());
        self.0.push('\n');
    }

    fn indented(&mut self, mark: &str, items: impl IntoIterator<Item = impl Display>) {
        items.into_iter().for_each(|item| self.add(format_args!("  {mark}{item}")));
    }

    fn changes(&mut self, heading: &str, changes: &[Change]) {
        if !changes.is_empty() {
            self.add(heading);
            self.indented("~ ", changes);
        }
    }

    fn diffs(&mut self, defaults: Option<&Diff>, functions: &[FunctionDiff]) {
        self.changes("defaults", &defaults.map_or_else(Vec::new, Diff::changes));
        for function in functions {
            self.add(&function.name);
            self.indented("~ ", function.changes());
            self.indented("~ ", function.fields.iter().map(|it| format!("{}: {} -> {}", it.field, it.from, it.to)));
            if let (None, Some(settings)) | (Some(settings), None) = (&function.before, &function.after) {
                let describe =
                    |&setting| format!("{setting}: {} ({})", settings.values.get(setting), settings.origin(setting));
                self.indented(if function.before.is_none() { "+ " } else { "- " }, Setting::ALL.iter().map(describe));
            }
        }
    }

    fn defaults_notes(&mut self, view: &DefaultsView) {
        if let Some(problem) = &view.file_problem {
            self.add(format_args!("These defaults are in force, but their file does not hold them: {problem}"));
        }
        if let Some(revision) = &view.interrupted {
            self.0 += &interrupted(revision);
            self.add("`parkes rollout --resume` finishes it, and `parkes rollout --abort` puts it back.");
        }
        if !view.behind.is_empty() {
            let names = view.behind.iter().take(5).join(", ") + if view.behind.len() > 5 { ", ..." } else { "" };
            let count = functions(view.behind.len());
            self.add(format_args!("Behind the defaults: {count} ({names}). `parkes rollout` updates them."));
        }
    }
}

fn functions(count: usize) -> String {
    format!("{count} function{}", if count == 1 { "" } else { "s" })
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn local_time(revision: &Revision) -> String {
    revision.time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(TIME).to_string()
}

pub(super) fn defaults(view: &DefaultsView) -> String {
    let mut table = Table::new(&["SETTING", "VALUE", "BUILT-IN", ""]);
    for &setting in Setting::ALL {
        table.row(&[&setting, &view.settings.get(setting), &Settings::default().get(setting), &setting.summary()]);
    }
    let mut lines = Lines(table.to_string());
    lines.defaults_notes(view);
    lines.0
}

pub(super) fn new_defaults(plan: &Plan) -> String {
    let mut lines = Lines::default();
    lines.changes("defaults", &plan.default_changes);
    let count = functions(plan.changed().count());
    lines.add(format_args!("New functions take these at once. A rollout would then change {count}."));
    lines.indented("a rollout would be refused: ", plan.refusals());
    lines.0
}

pub(super) fn saved_defaults(revision: Option<&Revision>, view: &DefaultsView) -> String {
    let mut lines = Lines::default();
    match revision {
        Some(revision) => lines.add(format_args!("Saved, as revision {}.", revision.revision)),
        None => lines.add("The defaults already have these values."),
    }
    lines.defaults_notes(view);
    lines.0
}

pub(super) fn plan(plan: &Plan, verbose: bool) -> String {
    let mut lines = Lines::default();
    lines.changes("defaults", &plan.default_changes);
    lines.indented("refused: ", &plan.errors);
    for function in &plan.functions {
        // A value that stays while its default changes is the surprise that a preview is for.
        let kept = function.settings.iter().filter(|decision| {
            let is_set = plan.default_changes.iter().any(|change| change.setting == decision.setting);
            is_set && !decision.is_change() && decision.value != decision.cluster
        });
        let kept: Vec<_> = kept.map(|it| format!("{}: {} ({})", it.setting, it.value, it.why())).collect();
        if !verbose
            && function.changes.is_empty()
            && function.errors.is_empty()
            && function.warnings.is_empty()
            && kept.is_empty()
        {
            continue;
        }
        lines.add(&function.name);
        if verbose {
            lines.indented("", layers(function).lines());
        } else {
            lines.indented("~ ", &function.changes);
            lines.indented("= ", kept);
        }
        lines.indented("predicted: ", function.prediction);
        lines.indented("warning: ", &function.warnings);
        lines.indented("refused: ", &function.errors);
    }
    let (changed, all) = (plan.changed().count(), functions(plan.functions.len()));
    if plan.is_empty() {
        lines.add(format_args!("Nothing to change in the defaults or in {all}."));
    } else {
        lines.add(format_args!(
            "Plan at revision {}, precedence {}: {changed} of {all} to change.",
            plan.revision, plan.precedence
        ));
    }
    lines.0
}

fn layers(function: &FunctionPlan) -> String {
    let mut table = Table::new(&["", "SETTING", "CLUSTER", "EXISTING", "REQUEST", "RESULT", "WHY"]);
    for it in &function.settings {
        let existing =
            or_dash(it.existing.zip(it.existing_origin).map(|(value, origin)| format!("{value} ({origin})")));
        let mark = if it.is_change() { "~" } else { " " };
        table.row(&[&mark, &it.setting, &it.cluster, &existing, &or_dash(it.requested), &it.value, &it.why()]);
    }
    table.to_string()
}

pub(super) fn options(options: &RolloutOptions) -> String {
    if options.watch_ms == 0 {
        return "The rollout is not watched, so no gate can roll it back.".into();
    }
    let (gates, watch) = (options.gates, humantime::format_duration(Duration::from_millis(options.watch_ms)));
    format!(
        "Canary of {}, then waves, each watched for {watch}. It rolls back if errors rise by over {}% of the input,\n\
         the backlog grows by over {}% of it, or latency passes {} times its mean plus the predicted delay.",
        options.canary, gates.max_error_rise, gates.max_backlog_growth, gates.max_latency_factor
    )
}

/// What has happened since `previous`.
pub(super) fn steps(previous: Option<&RolloutStatus>, status: &RolloutStatus) -> Vec<String> {
    let mut steps = Vec::new();
    if previous.map(|previous| previous.state) != Some(status.state) {
        steps.extend(match status.state {
            RolloutState::Measuring => Some(
                "Measuring. If you leave, a Parkes goes on with the rollout; on Apache Pulsar it waits for --resume."
                    .into(),
            ),
            RolloutState::Paused => Some("Paused. `parkes rollout --resume` goes on.".into()),
            RolloutState::RollingBack => Some("Rolling back.".into()),
            _ => None,
        });
    }
    let has_moved = |&(index, function): &(usize, &FunctionProgress)| {
        !matches!(function.phase, Phase::Waiting | Phase::Swapping)
            && previous.is_none_or(|previous| previous.functions[index].phase != function.phase)
    };
    let moved = status.functions.iter().enumerate().filter(has_moved).map(|(_, function)| function);
    for function in moved.sorted_by_key(|function| function.wave) {
        let step = format!("wave {}/{}  {}: {}", function.wave, status.waves, function.name, progress(function));
        steps.push(printable(&step).into_owned());
    }
    steps
}

fn progress(function: &FunctionProgress) -> String {
    let mut parts = vec![function.phase.to_string()];
    match (function.phase, function.observed) {
        (Phase::Watching, _) => parts.extend(function.pause_ms.map(|pause| format!("swapped in {pause:.1} ms"))),
        (Phase::Verified, Some(observed)) => {
            let predicted = function.prediction.map(|it| format!(" (predicted {:.0})", it.then.bytes_per_message));
            parts.push(format!("{:.0} bytes a message{}", observed.bytes_per_message, predicted.unwrap_or_default()));
            let latencies =
                function.before.and_then(|it| it.latency_ms).zip(function.after.and_then(|it| it.latency_ms));
            parts.extend(latencies.map(|(before, after)| format!("latency {before:.1} -> {after:.1} ms")));
        }
        _ => {}
    }
    parts.into_iter().chain(function.note.clone()).join(", ")
}

pub(super) fn rollout(status: &RolloutStatus) -> String {
    let mut lines = Lines::default();
    let RolloutStatus { author, reason, state, wave, waves, .. } = status;
    lines.add(format_args!("Rollout by {author} ({reason}): {state}, wave {wave} of {waves}"));
    lines.changes("defaults", &status.default_changes);
    let mut table = Table::new(&["WAVE", "FUNCTION", "PROGRESS"]);
    for function in status.functions.iter().sorted_by_key(|function| function.wave) {
        table.row(&[&or_dash((function.wave > 0).then_some(function.wave)), &function.name, &progress(function)]);
    }
    lines.0 += &table.to_string();
    if state.has_ended() {
        lines.add(outcome(status));
    }
    lines.0
}

pub(super) fn interrupted(rollout: &Revision) -> String {
    let mut lines = Lines::default();
    lines.add(format_args!("A rollout by {} was interrupted: {}", rollout.author, rollout.summary()));
    lines.0
}

pub(super) fn outcome(status: &RolloutStatus) -> String {
    let (revision, failure) = (or_dash(status.revision), printable(status.failure.as_deref().unwrap_or_default()));
    match status.state {
        RolloutState::Done => {
            format!(
                "Rolled out to {}, as revision {revision}. `parkes rollback` undoes it.",
                functions(status.functions.len())
            )
        }
        RolloutState::RolledBack => format!("the rollout was rolled back (revision {revision}): {failure}"),
        _ => format!("the rollout has neither ended nor been put back; the next change or start settles it: {failure}"),
    }
}

pub(super) fn rollback(plan: &RollbackPlan) -> String {
    let mut lines = Lines::default();
    let undoes = &plan.undoes;
    lines.add(format_args!(
        "Undo revision {} by {} at {}: {}",
        undoes.revision,
        undoes.author,
        local_time(undoes),
        undoes.reason
    ));
    lines.diffs(plan.defaults.as_ref(), &plan.functions);
    plan.conflicts.iter().for_each(|conflict| lines.add(format_args!("conflict: {conflict}")));
    plan.warnings.iter().for_each(|warning| lines.add(format_args!("warning: {warning}")));
    lines.0
}

pub(super) fn history(history: &[Revision]) -> String {
    if history.is_empty() {
        return "Nothing has been changed yet.".into();
    }
    let mut table = Table::new(&["REVISION", "TIME", "AUTHOR", "KIND", "CHANGE", "REASON"]);
    for it in history {
        let change = it.summary() + &undone(it).map(|undone| format!(" ({undone})")).unwrap_or_default();
        table.row(&[&it.revision, &local_time(it), &it.author, &it.kind, &change, &it.reason]);
    }
    table.to_string()
}

fn undone(revision: &Revision) -> Option<String> {
    match revision.kind {
        // By a gate, a stop or an operator.
        RevisionKind::FailedRollout => Some("put back".into()),
        _ => (!revision.undone_by.is_empty()).then(|| format!("undone by {}", revision.undone_by.iter().join(", "))),
    }
}

pub(super) fn revision(revision: &Revision) -> String {
    let mut lines = Lines::default();
    let Revision { revision: number, kind, author, reason, .. } = revision;
    lines.add(format_args!("Revision {number} ({kind}) by {author} at {}: {reason}", local_time(revision)));
    lines.diffs(revision.defaults.as_ref(), &revision.functions);
    let notes = revision.undoes.map(|number| format!("undoes revision {number}")).into_iter().chain(undone(revision));
    notes.chain(revision.failure.clone()).for_each(|note| lines.add(note));
    lines.0
}
