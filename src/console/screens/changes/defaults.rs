//! The editor of the cluster defaults, beside what they merge into for each function.

use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Rect};
use serde::Serialize;
use serde_json::json;
use strum::VariantArray;

use super::plan::PlanScreen;
use super::{SETTING, remarks};
use crate::console::canvas::{Canvas, Click, focus};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::Cell;
use crate::console::widgets::cursor::Cursor;
use crate::console::widgets::grid::{Column, Row};
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::Table;
use crate::control::changes::{Change, DefaultsRequest, DefaultsView, FunctionPlan, Plan, PlanRequest};
use crate::control::cluster::figures::{counted, short};
use crate::defaults::{Decision, PartialSettings, Precedence, Setting, Value};

const DELAYS_MS: [u32; 10] = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
const VALUE: usize = 23;
/// A function's column, of which the last three are a gap.
const MERGED: usize = 29;
/// The header, the settings, and two rows of notes.
const EDITOR_ROWS: u16 = 10;

#[derive(Default)]
pub struct DefaultsScreen {
    saved: Option<DefaultsView>,
    edits: PartialSettings,
    precedence: Precedence,
    plan: Option<Plan>,
    setting: Cursor,
    /// What the selected setting comes to in each function.
    outcomes: Table<Outcome>,
    outcomes_focused: bool,
}

#[derive(Serialize)]
struct Outcome {
    function: String,
    decision: Decision,
    remark: Option<String>,
    refused: bool,
}

impl Row for Outcome {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("FUNCTION", 14, 30, |it| Cell::text(short(&it.function))),
        Column::text("NOW", 8, 19, |it| Cell::text(it.decision.existing.unwrap_or(it.decision.value).to_string())),
        Column::text("AFTER", 8, 19, |it| {
            Cell::text(it.decision.value.to_string()).toned_if(it.decision.is_change(), Tone::Warning)
        }),
        Column::text("ORIGIN", 9, 9, |it| Cell::text(it.decision.origin.to_string()).toned(it.decision.origin.into())),
        Column::text("WHY", 27, 200, |it| match &it.remark {
            Some(remark) if it.refused => Cell::text(format!("✗ {remark}")).toned(Tone::Bad),
            Some(remark) => Cell::text(format!("▲ {remark}")).toned(Tone::Warning),
            None => Cell::text(it.decision.why()).toned(Tone::Muted),
        }),
    ];

    fn identity(&self) -> String {
        self.function.clone()
    }
}

impl Screen for DefaultsScreen {
    fn title(&self) -> String {
        "Defaults".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let unedited = self.edits.is_empty();
        let nothing = unedited && self.plan.as_ref().is_none_or(Plan::is_empty);
        vec![
            Command::Right.offer("change"),
            Command::Open.offer("type"),
            Command::Plan.offer("plan rollout").unless(nothing, "There is nothing to roll out. Change a value first."),
            Command::NextPane.offer("pane"),
            Command::Discard.offer("discard").unless(unedited, "Nothing has been edited."),
            Command::Save.offer("save only").unless(unedited, "Nothing has been edited."),
            Command::Precedence.offer("precedence"),
        ]
    }

    fn refresh(&mut self, cx: &mut Context) {
        let request = self.request();
        cx.load(
            "preview",
            async |it| Ok::<_, crate::control::Error>((it.defaults().await?, it.plan(request).await?)),
            Self::show,
        );
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        let setting = self.selected();
        match command {
            Command::Left | Command::Right => self.step(if command == Command::Right { 1 } else { -1 }, cx),
            Command::Open => self.value(setting).into_iter().for_each(|value| type_value(setting, value, cx)),
            Command::NextPane | Command::PreviousPane => self.outcomes_focused ^= true,
            Command::Plan => cx.open(PlanScreen::new(self.request())),
            Command::Save => self.save(cx),
            Command::Discard => {
                self.edits = PartialSettings::default();
                cx.refresh();
            }
            Command::Precedence => {
                let mut modes = Precedence::VARIANTS.iter().cycle().skip_while(|it| **it != self.precedence);
                self.precedence = modes.nth(1).copied().unwrap_or_default();
                cx.refresh();
            }
            _ if self.outcomes_focused => self.outcomes.update(command),
            _ => {
                self.setting.update(command, Setting::ALL.len());
                self.list_outcomes();
            }
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.outcomes_focused = !matches!(click, Click::Tab(_));
        match click {
            Click::Tab(setting) => {
                self.setting.index = setting;
                self.list_outcomes();
            }
            _ => self.outcomes.click(click),
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let [editor, outcomes] =
            area.layout(&Layout::vertical([Constraint::Length(EDITOR_ROWS + 2), Constraint::Fill(1)]));

        let mode = line(Tone::Muted, "precedence ").and(Tone::Accent, self.precedence);
        let inside = canvas.panel(editor, line(focus(!self.outcomes_focused), "Producer defaults"), mode);
        canvas.pane(!self.outcomes_focused, |canvas| self.draw_editor(canvas, inside));
        let changing = self.plan.as_ref().map_or(0, |plan| plan.changed().count());
        let all = counted(self.outcomes.rows().len() as u64, "function");
        let tally =
            line(if changing > 0 { Tone::Warning } else { Tone::Muted }, format!("{changing} of {all} would change"));
        let title = line(focus(self.outcomes_focused), format!("{} in each function", self.selected()));
        let inside = canvas.panel(outcomes, title, tally);
        canvas.pane(self.outcomes_focused, |canvas| {
            self.outcomes.draw(canvas, inside, "No functions yet. New ones will take these defaults.")
        });
    }

    fn filter(&self) -> Option<&str> {
        Some(self.outcomes.filter())
    }

    fn set_filter(&mut self, text: &str, _cx: &mut Context) -> Result<(), Fault> {
        self.outcomes.set_filter(text);
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        self.value(self.selected()).map(|value| format!("{}={value}", self.selected()))
    }

    fn export(&self) -> serde_json::Value {
        json!(self.plan)
    }
}

impl DefaultsScreen {
    fn selected(&self) -> Setting {
        Setting::ALL[self.setting.index]
    }

    fn value(&self, setting: Setting) -> Option<Value> {
        self.saved.as_ref().map(|saved| saved.settings.with(&self.edits).get(setting))
    }

    fn request(&self) -> PlanRequest {
        PlanRequest { set: self.edits, precedence: self.precedence, ..PlanRequest::default() }
    }

    fn show(&mut self, (saved, plan): (DefaultsView, Plan), _cx: &mut Context) {
        // An edit that has since been saved or rolled out is an edit no more.
        self.edits = saved.settings.with(&self.edits).changed_from(&saved.settings);
        (self.saved, self.plan) = (Some(saved), Some(plan));
        self.list_outcomes();
    }

    fn list_outcomes(&mut self) {
        let outcome = |function: &FunctionPlan| {
            Some(Outcome {
                function: function.name.clone(),
                decision: *function.settings.get(self.setting.index)?,
                remark: function.errors.first().or(function.warnings.first()).cloned(),
                refused: !function.errors.is_empty(),
            })
        };
        let outcomes = self.plan.iter().flat_map(|plan| &plan.functions).filter_map(outcome).collect();
        self.outcomes.set_rows(outcomes);
    }

    fn set(&mut self, setting: Setting, value: Value, cx: &mut Context) -> Result<(), String> {
        cx.refresh();
        self.edits.set(setting, value).map_err(|invalid| invalid.to_string())
    }

    fn step(&mut self, direction: isize, cx: &mut Context) {
        let (setting, choices) = (self.selected(), self.selected().choices());
        let next = match self.value(setting) {
            Some(Value::Millis(now)) if direction > 0 => DELAYS_MS.into_iter().find(|it| *it > now).map(Value::Millis),
            Some(Value::Millis(now)) => DELAYS_MS.into_iter().rfind(|it| *it < now).map(Value::Millis),
            now => (choices.iter().position(|it| Some(*it) == now))
                .map(|at| choices[(at as isize + direction).rem_euclid(choices.len() as isize) as usize]),
        };
        if let Some(Err(why)) = next.map(|value| self.set(setting, value, cx)) {
            cx.notice(Tone::Bad, why);
        }
    }

    fn save(&self, cx: &mut Context) {
        let Some(saved) = &self.saved else { return };
        let changes = Change::of_defaults(&saved.settings, &saved.settings.with(&self.edits));
        let mut effect = changes.iter().map(super::changed_field).collect_vec();
        effect.push(line(Tone::Plain, "New functions take these. Running ones keep theirs until a rollout."));
        let request = DefaultsRequest { set: self.edits, reason: None, based_on: Some(saved.revision) };
        cx.confirm("Save the defaults?".into(), effect, |cx| {
            cx.act("Saved the defaults.".into(), async |control| control.set_defaults(request).await);
        });
    }

    /// The selected function and those after it, as many as there is room for.
    fn previewed(&self, width: u16) -> Vec<&FunctionPlan> {
        let functions = self.plan.as_ref().map_or(&[][..], |plan| &plan.functions);
        let room = (usize::from(width + 3).saturating_sub(SETTING + VALUE) / MERGED).max(1);
        let selected =
            self.outcomes.selected().and_then(|it| functions.iter().position(|other| other.name == it.function));
        functions.iter().skip((selected.unwrap_or(0) + 1).saturating_sub(room)).take(room).collect()
    }

    fn draw_editor(&self, canvas: &mut Canvas, area: Rect) {
        let Some(saved) = &self.saved else { return };
        let functions = self.previewed(area.width);
        let header =
            line(Tone::Muted, "SETTING").padded(SETTING).and(Tone::Muted, "  CLUSTER DEFAULT").padded(SETTING + VALUE);
        let mut rows = vec![functions.iter().fold(header, |header, function| {
            header.join(line(Tone::Strong, short(&function.name)).abridged(MERGED - 3).padded(MERGED))
        })];
        for (index, setting) in Setting::ALL.iter().enumerate() {
            let value = saved.settings.with(&self.edits).get(*setting);
            let tone = if value == saved.settings.get(*setting) { Tone::Plain } else { Tone::Warning };
            let (left, right) = if index == self.setting.index {
                ("‹ ", " ›")
            } else if tone == Tone::Warning {
                ("~ ", "")
            } else {
                ("  ", "")
            };
            let own = line(tone, setting).padded(SETTING).and(Tone::Key, left).and(tone, value).and(Tone::Key, right);
            let merged = functions.iter().filter_map(|function| function.settings.get(index)).map(merged_value);
            rows.push(merged.fold(own.padded(SETTING + VALUE), Line::join));
        }
        let errors = self.plan.as_ref().map_or(&[][..], |plan| &plan.errors);
        let mut notes = remarks(errors, saved.file_problem.as_slice(), "").collect_vec();
        if notes.is_empty() {
            notes = vec![Line::default(), line(Tone::Muted, self.selected().summary())];
        }
        canvas.lines(area, rows.into_iter().map(Line::trimmed).chain(wrap(notes, area, 2)));
        for (index, row) in area.rows().skip(1).take(Setting::ALL.len()).enumerate() {
            canvas.clicks.push((row, Click::Tab(index)));
            if index == self.setting.index {
                canvas.select(row);
            }
        }
    }
}

fn merged_value(decision: &Decision) -> Line {
    let value = line(if decision.is_change() { Tone::Warning } else { Tone::Plain }, decision.value);
    value.clipped(16).padded(17).and(decision.origin.into(), decision.origin).padded(MERGED)
}

fn type_value(setting: Setting, now: Value, cx: &mut Context) {
    cx.edit(format!("{setting}: {}", setting.allowed()), now, move |screen: &mut DefaultsScreen, text, cx| {
        let begins = |choice: &Value| choice.to_string().to_lowercase().starts_with(&text.to_lowercase());
        let value = setting.choices().into_iter().filter(begins).exactly_one().or_else(|_| setting.parse(text));
        screen.set(setting, value.map_err(|invalid| invalid.to_string())?, cx)
    });
}
