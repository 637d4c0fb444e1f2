//! A plan: a summary that unfolds, and the way to roll it out.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Rect};
use serde_json::{Value, json};

use super::{changed_field, heading, remarks, transition};
use crate::console::canvas::{Canvas, Click, inside_panel};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::screens::{LABEL, fact};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cursor::{Cursor, Window};
use crate::console::widgets::pager::wrap;
use crate::control::changes::{FunctionPlan, Plan, PlanRequest, Prediction, RolloutOptions, RolloutRequest};
use crate::control::cluster::figures::{amount, bytes, counted, seconds, short};

pub struct PlanScreen {
    request: PlanRequest,
    options: RolloutOptions,
    reason: String,
    /// Made once, so that what is rolled out is what was read.
    plan: Option<Plan>,
    cursor: Cursor,
    window: Window,
    unfolded: BTreeSet<usize>,
    left_out: BTreeSet<usize>,
}

impl PlanScreen {
    pub fn new(request: PlanRequest) -> Self {
        Self {
            request: PlanRequest { predict: true, ..request },
            options: RolloutOptions::default(),
            reason: String::new(),
            plan: None,
            cursor: Cursor::default(),
            window: Window::default(),
            unfolded: BTreeSet::new(),
            left_out: BTreeSet::new(),
        }
    }

    fn functions(&self) -> &[FunctionPlan] {
        self.plan.as_ref().map_or(&[], |plan| &plan.functions)
    }

    fn included(&self) -> impl Iterator<Item = &FunctionPlan> + Clone {
        self.functions().iter().enumerate().filter(|(at, _)| !self.left_out.contains(at)).map(|(_, function)| function)
    }

    fn changing(&self) -> String {
        counted(self.included().filter(|function| !function.changes.is_empty()).count() as u64, "function")
    }

    fn pace(&self) -> String {
        let watch = seconds(self.options.watch_ms as f64 / 1000.0);
        match (self.options.canary, self.options.watch_ms) {
            (_, 0) => "without watching, so nothing rolls back by itself".into(),
            (0, _) => format!("in waves, each watched for {watch}"),
            (canary, _) => format!("{canary} first, then in waves, each watched for {watch}"),
        }
    }

    fn summary(&self, plan: &Plan) -> Vec<Line> {
        let mut lines = Vec::new();
        for (index, change) in plan.default_changes.iter().enumerate() {
            let name = label(if index == 0 { "Defaults" } else { "" }, LABEL);
            lines.push(name.and(Tone::Plain, format!("{} ", change.setting)).join(transition(change)));
        }
        let mut functions = label("Functions", LABEL).and(Tone::Strong, format!("{} to change", self.changing()));
        let warnings = self.included().map(|it| it.warnings.len() as u64).sum();
        let errors = self.included().map(|it| it.errors.len() as u64).sum();
        for (count, noun, tone) in [(warnings, "warning", Tone::Warning), (errors, "error", Tone::Bad)] {
            functions = if count > 0 { functions.and(tone, format!(", {}", counted(count, noun))) } else { functions };
        }
        lines.push(functions);
        let predictions = self.included().filter_map(|function| function.prediction.as_ref());
        let (now, then) = predictions
            .fold((0.0, 0.0), |(now, then), it| (now + it.now.bytes_per_second, then + it.then.bytes_per_second));
        if now > 0.0 {
            let rates = format!("{}/s → {}/s written  ", bytes(now as u64), bytes(then as u64));
            lines.push(fact("Predicted", rates).join(saving(now, then)));
        }
        lines.push(fact("Rollout", self.pace()));
        lines.extend((!self.reason.is_empty()).then(|| fact("Reason", &self.reason)));
        lines.extend(remarks(&plan.errors, &[], ""));
        lines
    }

    fn folded_row(&self, index: usize, function: &FunctionPlan) -> Line {
        let arrow = line(Tone::Muted, if self.unfolded.contains(&index) { "▾ " } else { "▸ " });
        let (sign, what) = match &function.changes[..] {
            _ if self.left_out.contains(&index) => ((Tone::Muted, " "), line(Tone::Muted, "left out")),
            _ if !function.errors.is_empty() => ((Tone::Bad, "✗"), line(Tone::Bad, "refused")),
            [] => ((Tone::Muted, " "), line(Tone::Muted, "no change")),
            [only] => ((Tone::Warning, "~"), transition(only)),
            many => ((Tone::Warning, "~"), line(Tone::Plain, counted(many.len() as u64, "setting"))),
        };
        let mut row = arrow.join(heading(sign, &function.name)).and(Tone::Plain, "  ").padded(26).join(what).padded(44);
        if let Some(Prediction { now, then, .. }) = &function.prediction {
            row = row.and(Tone::Muted, "  bytes ").join(saving(now.bytes_per_message, then.bytes_per_message));
        }
        if !function.warnings.is_empty() {
            row = row.and(Tone::Warning, format!("  ▲ {}", counted(function.warnings.len() as u64, "warning")));
        }
        row
    }

    fn confirm_rollout(&self, plan: &Plan, cx: &mut Context) {
        let chosen = self.included().filter(|_| !self.left_out.is_empty()).map(|function| function.name.clone());
        let request = RolloutRequest {
            plan: PlanRequest { functions: chosen.collect(), ..self.request.clone() },
            options: self.options,
            reason: Some(self.reason.clone()).filter(|reason| !reason.is_empty()),
            based_on: Some(plan.revision),
        };
        let mut effect = plan.default_changes.iter().map(changed_field).collect_vec();
        effect.push(line(Tone::Plain, format!("Producers are drained and swapped: {}.", self.pace())));
        effect.push(line(Tone::Muted, "It goes on if you leave, and the history can roll it back."));
        cx.confirm(format!("Roll out to {}?", self.changing()), effect, |cx| {
            cx.request(async |control| control.start_rollout(request).await, |_, cx| cx.go(Command::Rollout, None));
        });
    }
}

impl Screen for PlanScreen {
    fn title(&self) -> String {
        "Plan".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let refused = self.plan.as_ref().is_some_and(|plan| !plan.errors.is_empty())
            || self.included().any(|function| !function.errors.is_empty());
        let apply = (Command::Apply.offer("roll out").unless(self.plan.is_none(), "The plan is still being made."))
            .unless(refused, "The plan has errors. Unfold a refused function to see why, or leave it out.")
            .unless(!self.left_out.is_empty() && self.included().next().is_none(), "Every function is left out.");
        vec![
            apply,
            Command::Open.offer("unfold"),
            Command::Include.offer("leave out"),
            Command::Canary.offer("canary"),
            Command::WatchTime.offer("watch"),
            Command::Reason.offer("reason"),
        ]
    }

    fn refresh(&mut self, cx: &mut Context) {
        if self.plan.is_none() {
            let request = self.request.clone();
            cx.load(
                "plan",
                async |control| control.plan(request).await,
                |screen: &mut Self, mut plan: Plan, _| {
                    plan.functions
                        .sort_by_key(|it| (it.errors.is_empty(), it.changes.is_empty(), it.warnings.is_empty()));
                    screen.plan.get_or_insert(plan);
                },
            );
        }
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        let (index, functions) = (self.cursor.index, self.functions().len());
        let toggle = |set: &mut BTreeSet<usize>| {
            if index < functions && !set.remove(&index) {
                set.insert(index);
            }
        };
        match command {
            Command::Open => toggle(&mut self.unfolded),
            Command::Include => toggle(&mut self.left_out),
            Command::Right => self.unfolded.extend(0..functions),
            Command::Left => self.unfolded.clear(),
            Command::Apply => self.plan.iter().for_each(|plan| self.confirm_rollout(plan, cx)),
            Command::Canary => {
                cx.edit("How many functions go first?", self.options.canary, |screen: &mut Self, text, _| {
                    screen.options.canary = text.parse().map_err(|_| "give a whole number; 0 means no canary")?;
                    Ok(())
                })
            }
            Command::WatchTime => {
                let now = humantime::format_duration(Duration::from_millis(self.options.watch_ms));
                cx.edit("How long is each wave watched?", now, |screen: &mut Self, text, _| {
                    let watch = humantime::parse_duration(text).map_err(|_| "give a time, such as 30s or 2m")?;
                    screen.options.watch_ms = watch.as_millis().try_into().map_err(|_| "that is too long")?;
                    Ok(())
                });
            }
            Command::Reason => cx.edit("Why? This goes in the history.", &self.reason, |screen: &mut Self, text, _| {
                screen.reason = text.into();
                Ok(())
            }),
            _ => self.cursor.index = self.window.step(command, index, functions).unwrap_or(index),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.cursor.click(click);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let Some(plan) = &self.plan else {
            return canvas.placeholder(area, "Plan", "Trying the change on each function's recent output…");
        };
        let text_area = inside_panel(area);
        let summary = wrap(self.summary(plan), text_area, LABEL);
        let [top, list] =
            area.layout(&Layout::vertical([Constraint::Length(summary.len() as u16 + 2), Constraint::Fill(1)]));
        let inside =
            canvas.panel(top, line(Tone::Title, "Plan"), line(Tone::Muted, format!("precedence {}", plan.precedence)));
        canvas.lines(inside, summary);

        // Each row of text, with the function that it belongs to.
        let mut rows = Vec::new();
        for (index, function) in plan.functions.iter().enumerate() {
            rows.push((index, None));
            if self.unfolded.contains(&index) {
                rows.extend(wrap(unfolded(function), text_area, 6).into_iter().map(|row| (index, Some(row))));
            }
        }
        let inside = canvas.titled(list, "Functions");
        let is_selected = |(index, _): &(usize, _)| *index == self.cursor.index;
        self.window.frame(rows.iter().rposition(is_selected), rows.len(), inside.height.into());
        let first_click = canvas.clicks.len();
        self.window.draw(canvas, inside, (rows.iter().position(is_selected), rows.len()), |_, at| {
            let (index, row) = &rows[at];
            row.clone().unwrap_or_else(|| self.folded_row(*index, &plan.functions[*index]))
        });
        canvas.remap_rows(first_click, |at| Click::Row(rows[at].0));
    }

    fn copy(&self) -> Option<String> {
        self.functions().get(self.cursor.index).map(|function| short(&function.name).to_owned())
    }

    fn export(&self) -> Value {
        json!(self.plan)
    }
}

fn unfolded(function: &FunctionPlan) -> Vec<Line> {
    let mut lines = function.changes.iter().map(changed_field).collect_vec();
    let kept = function.settings.iter().filter(|it| !it.is_change() && it.value != it.cluster);
    lines.extend(kept.map(|it| line(Tone::Muted, format!("      {} stays {}: {}", it.setting, it.value, it.why()))));
    if let Some(Prediction { now, then, added_delay_ms, moved_keys, .. }) = &function.prediction {
        let row = |name, now: f64, then: f64| {
            line(Tone::Muted, format!("      {name}"))
                .padded(32)
                .and(Tone::Plain, format!("{} → {}", amount(now), amount(then)))
        };
        lines.push(row("bytes per message", now.bytes_per_message, then.bytes_per_message));
        lines.push(row("entries per second", now.entries_per_second, then.entries_per_second));
        lines.extend(
            (added_delay_ms.abs() >= 0.05).then(|| {
                line(Tone::Muted, "      delay").padded(32).and(Tone::Plain, format!("{added_delay_ms:+.1} ms"))
            }),
        );
        let moved = moved_keys.filter(|share| *share > 0.0);
        lines.extend(moved.map(|it| {
            line(Tone::Muted, "      keys that move").padded(32).and(Tone::Warning, format!("{:.0}%", it * 100.0))
        }));
    }
    lines.extend(remarks(&function.errors, &function.warnings, "    "));
    lines
}

/// The change from `now` to `then`, where less is better.
pub(super) fn saving(now: f64, then: f64) -> Line {
    match ((then / now - 1.0) * 100.0).round() {
        percent if percent < 0.0 => line(Tone::Good, format!("{percent}%")),
        percent if percent > 0.0 => line(Tone::Warning, format!("+{percent}%")),
        _ => line(Tone::Muted, "same"),
    }
}
