//! A rollout as it goes, with each function before and after.

use std::time::Duration;

use jiff::Timestamp;
use ratatui::layout::{Constraint, Layout, Rect};
use serde_json::json;

use super::plan::saving;
use super::rollback::RollbackScreen;
use super::transition;
use crate::console::canvas::{Canvas, Click, inside_panel};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::screens::{LABEL, above_detail, charts, fact};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::chart::gauge;
use crate::console::widgets::grid::{Column, Row, optional};
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::Table;
use crate::console::widgets::trends::room_for_charts;
use crate::control::changes::{FunctionProgress, Phase, RolloutState, RolloutStatus, Vitals};
use crate::control::cluster::figures::{amount, count, seconds, short};
use crate::control::cluster::{Overview, Sample};

#[derive(Default)]
pub struct RolloutScreen {
    status: Option<RolloutStatus>,
    functions: Table<FunctionProgress>,
    samples: Vec<Sample>,
    samples_asked: Option<Timestamp>,
}

impl Row for FunctionProgress {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("FUNCTION", 14, 32, |it| Cell::text(short(&it.name))),
        Column::number("WAVE", 4, |it| Cell::maybe((it.wave > 0).then_some(Value::Count(it.wave as u64)))),
        Column::text("STATE", 14, 23, |it| phase(it.phase)),
        Column::number("BYTES/MESSAGE", 17, |it| Cell::maybe(footprint(it).map(Value::Drawn))),
        Column::number("LATENCY", 15, |it| compare(it, latency)),
        optional(1, Column::number("IN/S", 15, |it| compare(it, |it| amount(it.inputs_per_second)))),
        optional(2, Column::number("ERRORS", 13, |it| compare(it, errors))),
        optional(3, Column::number("BACKLOG", 15, |it| compare(it, |it| count(it.backlog)))),
    ];

    fn identity(&self) -> String {
        self.name.clone()
    }
}

fn phase(phase: Phase) -> Cell<'static> {
    let (tone, sign) = match phase {
        Phase::Waiting => (Tone::Muted, "○"),
        Phase::Swapping | Phase::Watching => (Tone::Accent, "●"),
        Phase::Verified | Phase::Applied => (Tone::Good, "✓"),
        Phase::Failed => (Tone::Bad, "✗"),
        Phase::RolledBack => (Tone::Warning, "←"),
    };
    Cell::text(format!("{sign} {phase}")).toned(tone)
}

fn latency(vitals: &Vitals) -> String {
    vitals.latency_ms.map_or("–".into(), |ms| seconds(ms / 1000.0))
}

fn errors(vitals: &Vitals) -> String {
    format!("{}%", amount(vitals.error_percent))
}

fn before_and_after(function: &FunctionProgress, figure: fn(&Vitals) -> String) -> Option<Line> {
    let before = line(Tone::Muted, figure(function.before.as_ref()?));
    Some(function.after.iter().fold(before, |text, after| text.and(Tone::Muted, " → ").and(Tone::Plain, figure(after))))
}

fn compare(function: &FunctionProgress, figure: fn(&Vitals) -> String) -> Cell<'static> {
    Cell::maybe(before_and_after(function, figure).map(Value::Drawn))
}

fn footprint(function: &FunctionProgress) -> Option<Line> {
    let before = function.prediction.as_ref()?.now.bytes_per_message;
    Some(function.observed.iter().map(|it| it.bytes_per_message).fold(
        line(Tone::Muted, amount(before)),
        |text, after| {
            text.and(Tone::Muted, " → ").and(Tone::Plain, format!("{} ", amount(after))).join(saving(before, after))
        },
    ))
}

impl Screen for RolloutScreen {
    fn title(&self) -> String {
        "Rollout".into()
    }

    fn offers(&self) -> Vec<Offer> {
        match self.status.as_ref().map(|status| status.state) {
            Some(RolloutState::Done) => vec![Command::Rollback.offer("roll back"), Command::History.offer("history")],
            Some(state) if !state.has_ended() => vec![
                Command::Pause.offer(if state == RolloutState::Paused { "resume" } else { "pause" }),
                Command::Abort.offer("abort"),
            ],
            _ => vec![Command::Defaults.offer("edit the defaults"), Command::History.offer("history")],
        }
    }

    fn refresh(&mut self, cx: &mut Context) {
        if self.samples_asked.is_none_or(|asked| asked.as_second() != cx.now.as_second()) {
            self.samples_asked = Some(cx.now);
            cx.load(
                "samples",
                async |control| control.overview().await,
                |screen: &mut Self, it: Overview, _| screen.samples = it.samples,
            );
        }
        cx.load(
            "status",
            async |control| control.rollout(None).await,
            |screen: &mut Self, status: Option<RolloutStatus>, _| {
                screen.functions.set_rows(status.as_ref().map(|it| it.functions.clone()).unwrap_or_default());
                screen.status = status;
            },
        );
    }

    fn refresh_interval(&self) -> Duration {
        let is_running = self.status.as_ref().is_some_and(|status| !status.state.has_ended());
        Duration::from_millis(if is_running { 250 } else { 1000 })
    }

    /// It is about the latest change.
    fn is_kept(&self) -> bool {
        false
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        let Some(status) = &self.status else { return };
        match command {
            Command::Pause if status.state == RolloutState::Paused => {
                cx.act("Resumed.".into(), async |it| it.resume_rollout().await)
            }
            Command::Pause => cx.act("It will hold before its next wave.".into(), async |it| it.pause_rollout().await),
            Command::Abort => {
                let effect =
                    vec![line(Tone::Plain, "Every function that it has changed goes back to its old settings.")];
                cx.confirm("Abort the rollout?".into(), effect, |cx| {
                    cx.act("Aborted.".into(), async |it| it.abort_rollout().await)
                });
            }
            Command::Rollback => {
                status.revision.into_iter().for_each(|revision| cx.open(RollbackScreen::new(revision)))
            }
            _ => self.functions.update(command),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.functions.click(click);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let Some(status) = &self.status else {
            let why = if self.functions.is_loaded() { "No rollout has run since Parkes started." } else { "" };
            return canvas.placeholder(area, "Rollout", why);
        };
        let summary = wrap(summary(status, canvas), inside_panel(area), LABEL);
        let [top, rest] =
            area.layout(&Layout::vertical([Constraint::Length(summary.len() as u16 + 2), Constraint::Fill(1)]));
        let by = format!("by {} at {}", status.author, canvas.time(status.started));
        let inside = canvas.panel(top, line(Tone::Title, "Rollout"), line(Tone::Muted, by));
        canvas.lines(inside, summary);
        let [list, pane] = above_detail(rest, 5);
        let (list, room) = room_for_charts(list);
        if let Some(room) = room {
            let marks = [(status.started, "rollout".to_owned())];
            charts::draw(
                canvas,
                room,
                &[charts::WRITTEN, charts::BACKLOG, charts::SEND_LATENCY],
                &self.samples,
                &marks,
            );
        }
        let inside = canvas.panel(list, line(Tone::Title, "Before → after"), self.functions.tally());
        self.functions.draw(canvas, inside, "It changes the defaults alone.");
        let inside = canvas.panel(pane, line(Tone::Strong, self.copy().unwrap_or_default()), Line::default());
        canvas.lines(inside, wrap(self.functions.selected().map(detail).unwrap_or_default(), inside, LABEL));
    }

    fn copy(&self) -> Option<String> {
        self.functions.selected().map(|function| short(&function.name).to_owned())
    }

    fn export(&self) -> serde_json::Value {
        json!(self.status)
    }
}

fn summary(status: &RolloutStatus, canvas: &Canvas) -> Vec<Line> {
    let RolloutStatus { wave, waves, .. } = *status;
    let left = status.until.map_or(0.0, |until| until.duration_since(canvas.now).as_secs_f64().max(0.0));
    let within_wave = (1.0 - left * 1000.0 / status.options.watch_ms.max(1) as f64).max(0.0);
    let share = if status.state.has_ended() { 1.0 } else { (wave as f64 + within_wave) / (waves + 1) as f64 };
    let revision = status.revision.map_or(String::new(), |revision| format!(", as revision {revision}"));
    let (tone, state) = match status.state {
        RolloutState::Measuring => (Tone::Accent, "Measuring the functions as they are".into()),
        RolloutState::Running => {
            (Tone::Accent, format!("Watching wave {wave} of {waves} for {:.0}s more", left.ceil()))
        }
        RolloutState::Paused => (Tone::Warning, format!("Paused at wave {wave} of {waves}")),
        RolloutState::RollingBack => (Tone::Warning, "Rolling back".into()),
        RolloutState::Done => (Tone::Good, format!("Done{revision}")),
        RolloutState::RolledBack => (Tone::Warning, format!("Rolled back{revision}")),
        RolloutState::Failed => (Tone::Bad, "Failed to roll back; Parkes will try again".into()),
    };
    let mut lines = vec![label("Progress", LABEL).join(gauge(share, 20, tone)).and(tone, format!("  {state}"))];
    lines.extend(status.failure.iter().map(|why| label("Because", LABEL).and(Tone::Bad, why)));
    lines.extend(
        status.default_changes.iter().map(|it| fact("Defaults", format!("{} ", it.setting)).join(transition(it))),
    );
    lines.extend((!status.reason.is_empty()).then(|| fact("Reason", &status.reason)));
    lines
}

fn detail(function: &FunctionProgress) -> Vec<Line> {
    let tone = if function.phase == Phase::Failed { Tone::Bad } else { Tone::Plain };
    let mut lines: Vec<_> = function.note.iter().map(|note| label("Note", LABEL).and(tone, note)).collect();
    lines.extend(function.changes.iter().map(|it| fact("Change", format!("{} ", it.setting)).join(transition(it))));
    if let Some(prediction) = &function.prediction {
        let seen =
            function.observed.map_or(String::new(), |it| format!(", and {} measured", amount(it.bytes_per_message)));
        lines.push(fact("Bytes", format!("{} a message predicted{seen}", amount(prediction.then.bytes_per_message))));
    }
    let backlog = before_and_after(function, |it| count(it.backlog));
    lines.extend(
        before_and_after(function, errors).zip(backlog).map(|(errors, backlog)| {
            label("Errors", LABEL).join(errors).and(Tone::Muted, "   Backlog  ").join(backlog)
        }),
    );
    lines.extend(function.pause_ms.map(|ms| fact("Swap", format!("held its output for {}", seconds(ms / 1000.0)))));
    lines
}
