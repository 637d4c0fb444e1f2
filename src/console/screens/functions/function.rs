//! One function: its instances, errors, log, state and merged config.

use itertools::Itertools;
use ratatui::layout::Rect;
use serde_json::json;

use super::{actions, code, merged_config};
use crate::console::canvas::{Canvas, Click};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::screens::{LABEL, above_detail, fact, next_tab};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::grid::{Column, Row, optional};
use crate::console::widgets::pager::{Pager, wrap};
use crate::console::widgets::table::Table;
use crate::control::cluster::figures::{age, bytes};
use crate::control::functions::{Function, FunctionName, FunctionView, InstanceStatus, StateEntry};
use crate::events::timestamp;

const TABS: [&str; 5] = ["Instances", "Errors", "Log", "State", "Config"];
const INSTANCES: usize = 0;
const ERRORS: usize = 1;
const LOG: usize = 2;
const STATE: usize = 3;
/// The filter, which is a prefix, reaches the keys beyond these.
const KEYS_SHOWN: usize = 500;

pub struct FunctionScreen {
    name: FunctionName,
    tab: usize,
    view: Option<FunctionView>,
    instances: Table<InstanceStatus>,
    state: Table<StateEntry>,
    log: Vec<String>,
    /// Of the log's lines, or of the state's keys.
    filter: String,
    pager: Pager,
}

fn outputs(instance: &InstanceStatus, count: u64) -> Cell<'_> {
    if instance.outputs_unknown { Cell::maybe(None) } else { Cell::count(count) }
}

impl Row for InstanceStatus {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::number("ID", 2, |it| Cell::text(it.id.to_string())),
        Column::text("STATE", 8, 8, |it| match it {
            Self { stopped: true, .. } => Cell::text("stopped").toned(Tone::Muted),
            Self { stuck: Some(_), .. } => Cell::text("stuck").toned(Tone::Bad),
            Self { error: Some(_), .. } => Cell::text("failing").toned(Tone::Bad),
            Self { running: true, .. } => Cell::text("running").toned(Tone::Good),
            _ => Cell::text("starting").toned(Tone::Accent),
        }),
        Column::number("PROCESSED", 9, |it| Cell::count(it.counters.processed)),
        Column::number("LAST MIN", 8, |it| Cell::count(it.last_minute.processed)),
        Column::number("CALL", 6, |it| {
            Cell::maybe(it.last_minute.mean_process_ms().map(|ms| Value::Seconds(ms / 1000.0)))
        }),
        Column::number("ERRORS", 6, |it| Cell::count(it.counters.user_errors + it.counters.system_errors)),
        Column::number("RESTARTS", 8, |it| Cell::count(it.restarts)),
        Column::number("LAST CALL", 9, |it| Cell::age(it.last_call_ms.map(|ms| timestamp(ms * 1000)))),
        optional(1, Column::number("SENT", 7, |it| outputs(it, it.counters.sent))),
        optional(1, Column::number("DEAD LETTERS", 12, |it| outputs(it, it.counters.dead_lettered))),
    ];

    fn identity(&self) -> String {
        self.id.to_string()
    }
}

impl Row for StateEntry {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("KEY", 20, 40, |it| Cell::text(&it.key)),
        Column::number("COUNTER", 12, |it| it.number_value.map_or(Cell::text(""), |it| Value::Integer(it).into())),
        Column::text("VALUE", 30, 200, |it| match (&it.string_value, &it.byte_value, it.number_value) {
            (Some(text), ..) => Cell::text(text),
            (_, Some(binary), None) => {
                Cell::text(format!("{} of binary", bytes(binary.0.len() as u64))).toned(Tone::Muted)
            }
            _ => Cell::text(""),
        }),
    ];

    fn identity(&self) -> String {
        self.key.clone()
    }
}

impl FunctionScreen {
    pub fn new(name: FunctionName) -> Self {
        Self {
            name,
            tab: INSTANCES,
            view: None,
            instances: Table::default(),
            state: Table::default(),
            log: Vec::new(),
            filter: String::new(),
            pager: Pager::default(),
        }
    }

    pub fn errors(name: FunctionName) -> Self {
        Self { tab: ERRORS, ..Self::new(name) }
    }

    fn open_tab(&mut self, tab: usize, cx: &mut Context) {
        (self.tab, self.pager) = (tab, if tab == LOG { Pager::at_end() } else { Pager::default() });
        self.filter.clear();
        cx.refresh();
    }

    fn log_lines(&self) -> impl Iterator<Item = &String> {
        self.log.iter().filter(|text| text.to_lowercase().contains(&self.filter.to_lowercase()))
    }
}

impl Screen for FunctionScreen {
    fn title(&self) -> String {
        self.name.short()
    }

    fn offers(&self) -> Vec<Offer> {
        let sort = (self.tab == STATE).then(|| Command::Sort.offer("sort"));
        let own = [Command::NextPane.offer("next tab"), Command::Watch.offer("watch")].into_iter().chain(sort);
        own.chain(actions::offers(self.view.as_ref())).collect()
    }

    fn refresh(&mut self, cx: &mut Context) {
        let name = self.name.clone();
        cx.load(
            "function",
            async |control| control.function(name).await,
            |screen: &mut Self, view: FunctionView, _| {
                screen.instances.set_rows(view.status.instances.clone());
                screen.view = Some(view);
            },
        );
        let (name, prefix) = (self.name.clone(), self.filter.clone());
        match self.tab {
            LOG => cx.load("tab", async |it| it.function_log(name).await, |screen: &mut Self, log, _| screen.log = log),
            STATE => cx.load(
                "tab",
                async |it| it.function_states(name, prefix, KEYS_SHOWN).await,
                |screen: &mut Self, state, _| {
                    screen.state.set_rows(state);
                },
            ),
            _ => {}
        }
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match (next_tab(command, self.tab, TABS.len()), self.tab) {
            (Some(tab), _) => self.open_tab(tab, cx),
            _ if self.view.as_ref().is_some_and(|view| actions::act(command, view, cx)) => {}
            (_, INSTANCES) => self.instances.update(command),
            (_, STATE) => self.state.update(command),
            _ => self.pager.update(command),
        }
    }

    fn click(&mut self, click: Click, cx: &mut Context) {
        match (click, self.tab) {
            (Click::Tab(tab), _) => self.open_tab(tab, cx),
            (_, STATE) => self.state.click(click),
            _ => self.instances.click(click),
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let health = self
            .view
            .as_ref()
            .map_or_else(Line::default, |it| line(it.status.health.into(), format!("● {}", it.status.health)));
        let [upper, pane] = above_detail(area, 6);
        let inside = canvas.tabbed(if self.tab == INSTANCES { upper } else { area }, &TABS, self.tab, health);
        let Some(view) = &self.view else { return };
        let (lines, when_empty) = match self.tab {
            INSTANCES => {
                self.instances.draw(canvas, inside, "It has no instances.");
                let inside = canvas.titled(pane, "Details");
                return canvas.lines(inside, wrap(details(&view.function, self.instances.selected()), inside, LABEL));
            }
            STATE => return self.state.draw(canvas, inside, "No state is stored under these keys."),
            ERRORS => (errors(view, canvas), "It has had no errors."),
            LOG => (
                self.log_lines().map(|text| line(Tone::Plain, text.replace('\t', "    "))).collect(),
                "Nothing is logged.",
            ),
            _ => (config(&view.function), ""),
        };
        if lines.is_empty() {
            canvas.centred(inside, vec![line(Tone::Muted, when_empty)]);
        }
        self.pager.draw(canvas, inside, lines, 4);
    }

    fn filter(&self) -> Option<&str> {
        [LOG, STATE].contains(&self.tab).then_some(&self.filter)
    }

    fn set_filter(&mut self, text: &str, cx: &mut Context) -> Result<(), Fault> {
        self.filter = text.into();
        cx.refresh();
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        match self.tab {
            ERRORS => self.view.as_ref()?.status.latest_error().map(|failure| failure.text.clone()),
            LOG => Some(self.log_lines().join("\n")),
            STATE => self.state.selected().map(|entry| json!(entry).to_string()),
            _ => Some(self.name.to_string()),
        }
    }

    fn export(&self) -> serde_json::Value {
        match self.tab {
            LOG => json!(self.log_lines().collect_vec()),
            STATE => self.state.export(),
            _ => json!(self.view),
        }
    }
}

fn details(function: &Function, instance: Option<&InstanceStatus>) -> Vec<Line> {
    let config = &function.config;
    let inputs = config
        .input_topics()
        .iter()
        .map(|topic| topic.short().to_owned())
        .chain(config.patterns().map(Into::into))
        .join(", ");
    let mut lines = vec![
        fact("Code", format!("{}, {}", code(function), config.guarantee())),
        fact("Reads", inputs),
        fact("Writes", config.output_topic().as_ref().map_or("nothing", |topic| topic.short())),
    ];
    lines.extend(instance.iter().flat_map(|it| &it.user_metrics).map(|(name, metric)| {
        let mean = metric.sum / metric.count.max(1) as f64;
        fact(
            "Metric",
            format!("{name}: {} values, mean {mean:.2}, from {} to {}", metric.count, metric.min, metric.max),
        )
    }));
    lines
}

/// Hung calls and what holds instances up now, then past errors, newest first.
fn errors(view: &FunctionView, canvas: &Canvas) -> Vec<Line> {
    let (mut reports, instances) = (Vec::new(), &view.status.instances);
    for instance in instances {
        reports.extend(instance.stuck.iter().map(|call| {
            let time = age(timestamp(call.since_ms * 1000), canvas.now);
            (
                format!("Instance {} has spent {time} on message {} of {}", instance.id, call.message_id, call.topic),
                &call.stack,
            )
        }));
        reports
            .extend(instance.error.iter().map(|error| (format!("Instance {} makes no progress", instance.id), error)));
    }
    let past = instances
        .iter()
        .flat_map(|it| it.latest_user_errors.iter().chain(&it.latest_system_errors).map(|failure| (it.id, failure)));
    reports.extend(past.sorted_by_key(|(_, failure)| failure.time_ms).rev().map(|(instance, failure)| {
        (format!("{}  instance {instance}", canvas.date(timestamp(failure.time_ms * 1000))), &failure.text)
    }));
    let mut lines = Vec::new();
    for (heading, text) in reports {
        lines.push(line(Tone::Bad, "✗ ").and(Tone::Strong, heading));
        lines.extend(text.lines().map(|text| line(Tone::Plain, format!("  {}", text.replace('\t', "    ")))));
    }
    lines
}

fn config(function: &Function) -> Vec<Line> {
    let mut lines = vec![line(Tone::Title, "Merged producer config")];
    lines.extend(merged_config(function));
    lines.extend([Line::default(), line(Tone::Title, "As registered")]);
    let yaml = serde_yaml::to_string(&function.config).unwrap_or_else(|error| error.to_string());
    lines.extend(yaml.lines().map(|text| {
        match text.split_once(':').filter(|_| !text.trim_start().starts_with("persistent")) {
            Some((key, value)) => line(Tone::Muted, format!("{key}:")).and(Tone::Plain, value),
            None => line(Tone::Muted, text),
        }
    }));
    lines
}
