//! Every change, newest first, with its diff.

use ratatui::layout::Rect;

use super::diff_lines;
use super::rollback::RollbackScreen;
use crate::console::canvas::{Canvas, Click, focus};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::screens::{LABEL, fact, two_panes};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::grid::{Column, Row, optional};
use crate::console::widgets::pager::Pager;
use crate::console::widgets::table::Table;
use crate::control::changes::{Revision, RevisionKind};
use crate::control::cluster::figures::with_short_names;

/// `parkes history` has the older ones.
const SHOWN: usize = 1000;

#[derive(Default)]
pub struct HistoryScreen {
    revisions: Table<Revision>,
    diff: Pager,
    diff_focused: bool,
}

impl Row for Revision {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::number("REV", 3, |it| Cell::count(it.revision)),
        Column::number("AGO", 6, |it| Value::Age(it.time).into()),
        Column::text("KIND", 14, 16, kind),
        Column::text("CHANGE", 36, 200, change),
        optional(1, Column::text("BY", 16, 20, |it| Cell::text(&it.author).toned(Tone::Muted))),
    ];

    fn identity(&self) -> String {
        self.revision.to_string()
    }
}

/// What changed comes before where, so that a narrow column keeps it.
fn change(revision: &Revision) -> Cell<'_> {
    let summary = with_short_names(&revision.summary());
    match summary.split_once(": ") {
        Some((place, what)) => Value::Drawn(line(Tone::Plain, what).and(Tone::Muted, format!(" in {place}"))).into(),
        None => Cell::text(summary),
    }
}

fn kind(revision: &Revision) -> Cell<'_> {
    let name = revision.kind.to_string().replace('_', " ");
    match revision.kind {
        _ if !revision.undone_by.is_empty() => Cell::text(format!("{name}, undone")).toned(Tone::Muted),
        RevisionKind::FailedRollout | RevisionKind::Delete => Cell::text(name).toned(Tone::Bad),
        RevisionKind::Rollback => Cell::text(name).toned(Tone::Warning),
        RevisionKind::Create => Cell::text(name).toned(Tone::Good),
        _ => Cell::text(name).toned(Tone::Accent),
    }
}

impl Screen for HistoryScreen {
    fn title(&self) -> String {
        "History".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let selected = self.revisions.selected();
        let rollback = (Command::Rollback.offer("roll back").unless(selected.is_none(), "Nothing is selected."))
            .unless(
                !selected.is_some_and(Revision::is_reversible),
                "This revision changed no setting that can be put back.",
            );
        vec![rollback, Command::NextPane.offer("pane"), Command::Rollout.offer("latest rollout")]
    }

    fn refresh(&mut self, cx: &mut Context) {
        cx.load(
            "history",
            async |control| control.history(Some(SHOWN)).await,
            |screen: &mut Self, mut history: Vec<_>, _| {
                history.reverse();
                screen.revisions.set_rows(history);
            },
        );
    }

    /// It is about the latest change.
    fn is_kept(&self) -> bool {
        false
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match (command, self.revisions.selected()) {
            (Command::Rollback, Some(selected)) => cx.open(RollbackScreen::new(selected.revision)),
            (Command::NextPane | Command::PreviousPane | Command::Open, _) => self.diff_focused ^= true,
            _ if self.diff_focused => self.diff.update(command),
            _ => {
                self.revisions.update(command);
                self.diff = Pager::default();
            }
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.revisions.click(click);
        (self.diff, self.diff_focused) = (Pager::default(), false);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let [list, pane] = two_panes(area, 55, area.height * 2 / 5);

        let inside = canvas.panel(list, line(focus(!self.diff_focused), "Revisions"), self.revisions.tally());
        canvas.pane(!self.diff_focused, |canvas| self.revisions.draw(canvas, inside, "Nothing has been changed yet."));
        let Some(revision) = self.revisions.selected() else { return canvas.placeholder(pane, "Revision", "") };
        let title = line(focus(self.diff_focused), format!("Revision {}", revision.revision));
        let note = line(Tone::Muted, format!("{} by {}", canvas.date(revision.time), revision.author));
        let inside = canvas.panel(pane, title, note);
        self.diff.draw(canvas, inside, describe(revision), LABEL);
    }

    fn filter(&self) -> Option<&str> {
        Some(self.revisions.filter())
    }

    fn set_filter(&mut self, text: &str, _cx: &mut Context) -> Result<(), Fault> {
        self.revisions.set_filter(text);
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        self.revisions.selected().map(|revision| describe(revision).iter().map(|it| it.plain() + "\n").collect())
    }

    fn export(&self) -> serde_json::Value {
        self.revisions.export()
    }
}

fn describe(revision: &Revision) -> Vec<Line> {
    let mut lines: Vec<_> =
        (!revision.reason.is_empty()).then(|| fact("Reason", &revision.reason)).into_iter().collect();
    lines.extend(revision.failure.iter().map(|why| label("Rolled back", LABEL).and(Tone::Bad, why)));
    lines.extend(revision.undoes.map(|undone| fact("Undoes", format!("revision {undone}"))));
    lines.extend(revision.undone_by.iter().map(|undoing| fact("Undone by", format!("revision {undoing}"))));
    lines.extend((!lines.is_empty()).then(Line::default));
    lines.extend(diff_lines(revision.defaults.as_ref(), &revision.functions));
    lines
}
