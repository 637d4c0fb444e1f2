//! What will this change do, is it working, and can I undo it?

mod defaults;
mod history;
mod plan;
mod rollback;
mod rollout;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::defaults::DefaultsScreen;
pub use self::history::HistoryScreen;
pub use self::rollout::RolloutScreen;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::changes::{Change, Diff, FunctionDiff, RevisionKind};
use crate::control::cluster::figures::short;
use crate::control::{self, Control};
use crate::defaults::{Origin, Setting};

/// The width of the longest setting's name, and a gap.
pub const SETTING: usize = 26;
const MARKED_REVISIONS: usize = 10;

/// When the latest rollouts and rollbacks began, to mark on charts.
pub async fn marks(control: Arc<dyn Control>) -> control::Result<Vec<(Timestamp, String)>> {
    let ended = control.history(Some(MARKED_REVISIONS)).await?.into_iter().filter_map(|revision| {
        let name = match revision.kind {
            RevisionKind::Rollout | RevisionKind::FailedRollout => "rollout",
            RevisionKind::Rollback => "rollback",
            _ => return None,
        };
        Some((revision.started.unwrap_or(revision.time), name.to_owned()))
    });
    let running = control.rollout(None).await?.filter(|rollout| !rollout.state.has_ended());
    Ok(ended.chain(running.map(|rollout| (rollout.started, "rollout".to_owned()))).collect())
}

impl From<Origin> for Tone {
    fn from(origin: Origin) -> Self {
        match origin {
            Origin::Custom => Self::Second,
            Origin::Inherited => Self::Muted,
        }
    }
}

/// `LZ4 → ZSTD`, and the change of origin if there is one.
fn transition(change: &Change) -> Line {
    let values = line(Tone::Plain, change.from).and(Tone::Muted, " → ").and(Tone::Warning, change.to);
    match change.from_origin.zip(change.to_origin).filter(|(from, to)| from != to) {
        Some((from, to)) => values.and(Tone::Second, format!("  {from} → {to}")),
        None => values,
    }
}

fn changed_field(change: &Change) -> Line {
    line(Tone::Warning, "    ~ ").join(line(Tone::Plain, change.setting).padded(SETTING)).join(transition(change))
}

fn heading(sign: (Tone, &str), name: &str) -> Line {
    line(sign.0, format!("{} ", sign.1)).and(Tone::Strong, short(name))
}

/// A revision's changes as `+`, `~` and `-` lines.
fn diff_lines(defaults: Option<&Diff>, functions: &[FunctionDiff]) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(diff) = defaults {
        lines.push(heading((Tone::Warning, "~"), "cluster defaults"));
        lines.extend(diff.changes().iter().map(changed_field));
    }
    for function in functions {
        let (sign, whole) = match (&function.before, &function.after) {
            (None, created) => ((Tone::Good, "+"), created.as_ref()),
            (deleted, None) => ((Tone::Bad, "-"), deleted.as_ref()),
            _ => ((Tone::Warning, "~"), None),
        };
        lines.push(heading(sign, &function.name));
        lines.extend(whole.into_iter().flat_map(|settings| {
            Setting::ALL.iter().map(move |setting| {
                let (value, origin) = settings.get(*setting);
                let name = line(sign.0, format!("    {} ", sign.1)).join(line(Tone::Plain, setting).padded(SETTING));
                name.join(line(Tone::Plain, value).padded(21)).and(origin.into(), origin)
            })
        }));
        lines.extend(function.changes().iter().map(changed_field));
        lines.extend(function.fields.iter().map(|field| {
            let name =
                line(Tone::Warning, "    ~ ").join(line(Tone::Plain, format!("{} ", field.field)).padded(SETTING));
            name.and(Tone::Plain, &field.from).and(Tone::Muted, " → ").and(Tone::Warning, &field.to)
        }));
    }
    lines
}

fn remarks<'a>(errors: &'a [String], warnings: &'a [String], indent: &'a str) -> impl Iterator<Item = Line> {
    let errors = errors.iter().map(move |error| line(Tone::Bad, format!("{indent}✗ {error}")));
    errors.chain(warnings.iter().map(move |warning| line(Tone::Warning, format!("{indent}▲ {warning}"))))
}
