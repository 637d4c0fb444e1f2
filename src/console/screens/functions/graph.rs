//! The graph of topics and functions, with live rates and backlog.

use std::sync::Arc;

use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Rect};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::tree::{Branch, Node, lay_out};
use super::{FunctionScreen, actions, code, merged_config};
use crate::console::canvas::{Canvas, Click, WIDE};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::screens::entities::{Listing, Scope};
use crate::console::screens::{LABEL, above_detail, fact};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::chart::{Measure, gauge};
use crate::console::widgets::grid::{Column, Row, optional};
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::Table;
use crate::console::widgets::trends::{Trends, room_for_charts};
use crate::control::cluster::figures::{age, count, counted};
use crate::control::cluster::{Subscription, gist};
use crate::control::functions::{Counters, EdgeKind, FunctionView};
use crate::control::{self, Control};
use crate::defaults::Setting;
use crate::events::filter::{Field, term};
use crate::events::timestamp;
use crate::wire::TopicName;

/// A backlog of less than this many seconds' work is only messages in flight.
const LAG_SECONDS: f64 = 2.0;

const MEASURES: [Measure<Station>; 3] = [
    Measure::rate("In", Tone::Accent, |it| Some(it.rate)),
    Measure::pile("Backlog", |it| it.backlog.map(|backlog| backlog as f64)),
    Measure::time("Call", |it| it.call_seconds),
];

#[derive(Default)]
pub struct GraphScreen {
    rows: Table<Station>,
    trends: Trends,
    bottleneck: Option<String>,
}

/// A topic or a function, on one row.
#[derive(Serialize)]
struct Station {
    #[serde(skip)]
    identity: String,
    #[serde(skip)]
    label: Line,
    topic: Option<TopicName>,
    function: Option<FunctionView>,
    rate: f64,
    backlog: Option<u64>,
    /// The mean time of a call, over the last minute.
    call_seconds: Option<f64>,
    is_bottleneck: bool,
}

impl Row for Station {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("FLOW", 34, 61, |it| Value::Drawn(it.label.clone()).into()),
        Column::text("STATE", 10, 12, |it| it.of_function(state)),
        Column::number("IN/S", 6, |it| Cell::amount(it.rate)),
        Column::number("BACKLOG", 7, |it| {
            it.backlog.map_or(Cell::text(""), Cell::count).toned_if(it.is_bottleneck, Tone::Warning)
        }),
        Column::text("BUSY", 10, 10, |it| it.of_function(|view| busy(it, view))),
        optional(
            1,
            Column::number("CALL", 6, |it| it.of_function(|_| Cell::maybe(it.call_seconds.map(Value::Seconds)))),
        ),
        optional(
            1,
            Column::number("ERRORS", 6, |it| it.of_function(|view| Cell::count(errors(&view.status.counters)))),
        ),
        optional(2, Column::text("COMPRESSION", 16, 16, |it| it.of_function(compression))),
        optional(
            3,
            Column::text("GUARANTEE", 16, 16, |it| {
                it.of_function(|view| Cell::text(view.function.config.guarantee().to_string()))
            }),
        ),
    ];

    fn identity(&self) -> String {
        self.identity.clone()
    }
}

impl Station {
    fn of_function<'a>(&'a self, cell: impl FnOnce(&'a FunctionView) -> Cell<'a>) -> Cell<'a> {
        self.function.as_ref().map_or(Cell::text(""), cell)
    }

    fn name(&self) -> String {
        match (&self.function, &self.topic) {
            (Some(view), _) => view.function.name.short(),
            (None, topic) => topic.as_ref().map(|topic| topic.short().to_owned()).unwrap_or_default(),
        }
    }
}

fn state(view: &FunctionView) -> Cell<'_> {
    let instances =
        Some(view.function.config.parallelism()).filter(|it| *it > 1).map_or(String::new(), |it| format!(" ×{it}"));
    Cell::text(format!("{}{instances}", view.status.health)).toned(view.status.health.into())
}

/// The share of its instances' time that goes on calls.
fn busy<'a>(station: &Station, view: &FunctionView) -> Cell<'a> {
    let share =
        (station.rate * station.call_seconds.unwrap_or(0.0) / f64::from(view.function.config.parallelism())).min(1.0);
    let tone = if share > 0.8 { Tone::Warning } else { Tone::Accent };
    Value::Drawn(gauge((share * 5.0).round() / 5.0, 5, tone).and(Tone::Plain, format!("{:4.0}%", share * 100.0))).into()
}

fn errors(counters: &Counters) -> u64 {
    counters.user_errors + counters.system_errors + counters.send_errors
}

fn compression(view: &FunctionView) -> Cell<'_> {
    let (value, origin) = view.function.producer.settings.get(Setting::CompressionType);
    Value::Drawn(line(Tone::Plain, value).padded(7).and(origin.into(), origin)).into()
}

async fn fetch(control: Arc<dyn Control>) -> control::Result<Vec<Station>> {
    let (graph, functions, topics, subscriptions) =
        tokio::try_join!(control.function_graph(), control.functions(), control.topics(), control.subscriptions(None))?;
    let functions: FxHashMap<_, _> = functions.iter().map(|view| (&view.function.name, view)).collect();
    let topic_rates = topics.iter().map(|it| (it.name.base(), it.messages_in.rate)).into_grouping_map().sum();
    let subscriptions = subscriptions.iter().into_group_map_by(|it| (it.topic.base(), it.name.clone()));

    let station = |branch: Branch| {
        let mut station = Station {
            identity: format!("{:?} {:?}", branch.parent, branch.node),
            label: line(Tone::Border, &branch.stem),
            topic: None,
            function: None,
            rate: 0.0,
            backlog: None,
            call_seconds: None,
            is_bottleneck: false,
        };
        let (mark, tone, name) = match (branch.node, branch.parent) {
            (Node::Function(name), Some(Node::Topic(input))) => {
                let view = *functions.get(name)?;
                let own = subscriptions.get(&(input.clone(), view.function.config.subscription()));
                let own: &[&Subscription] = own.map_or(&[], Vec::as_slice);
                let minute = view.status.instances.iter().fold(Counters::default(), |sum, it| sum.plus(it.last_minute));
                station.rate =
                    own.iter().fold(0.0, |sum, it| sum + it.acked.known_rate().unwrap_or(it.dispatched.rate));
                station.backlog = Some(own.iter().map(|it| it.backlog()).sum());
                station.call_seconds = minute.mean_process_ms().map(|ms| ms / 1000.0);
                station.function = Some(view.clone());
                (line(view.status.health.into(), "▶ "), Tone::Strong, name.short())
            }
            (Node::Topic(topic), _) => {
                station.rate = topic_rates.get(topic).copied().unwrap_or(0.0);
                station.topic = Some(topic.clone());
                (line(Tone::Accent, "○ "), Tone::Accent, topic.short().to_owned())
            }
            (Node::Function(_), _) => return None,
        };
        let note = match branch.kind {
            _ if branch.repeated => " (above)",
            EdgeKind::DeadLetter => " (dead letters)",
            EdgeKind::Log => " (log)",
            EdgeKind::Input | EdgeKind::Output | EdgeKind::Published => "",
        };
        station.label = station.label.join(mark).and(tone, name).and(Tone::Muted, note);
        Some(station)
    };
    let mut stations: Vec<_> = lay_out(&graph).into_iter().filter_map(station).collect();
    let lagging = stations.iter_mut().filter(|it| it.backlog.unwrap_or(0) as f64 > (it.rate * LAG_SECONDS).max(1.0));
    if let Some(station) = lagging.max_by_key(|it| it.backlog) {
        station.is_bottleneck = true;
    }
    Ok(stations)
}

impl Screen for GraphScreen {
    fn title(&self) -> String {
        "Functions".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let nothing = self.rows.selected().is_none();
        let own = [Command::Open.offer("open"), Command::Watch.offer("watch")]
            .map(|it| it.unless(nothing, "Nothing is selected."));
        [own.into(), actions::offers(self.rows.selected().and_then(|it| it.function.as_ref()))].concat()
    }

    fn refresh(&mut self, cx: &mut Context) {
        cx.load("graph", fetch, |screen: &mut Self, stations: Vec<Station>, cx| {
            let bottleneck = stations.iter().find(|it| it.is_bottleneck);
            screen.bottleneck = bottleneck.map(Station::name);
            if screen.rows.rows().is_empty() {
                let first = bottleneck.or_else(|| stations.iter().find(|it| it.function.is_some()));
                first.into_iter().for_each(|station| screen.rows.select(station.identity()));
            }
            screen.rows.set_rows(stations);
            screen.trends.record(&screen.rows, &MEASURES, cx.now);
        });
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match (command, self.rows.selected().map(|it| (&it.function, &it.topic))) {
            (Command::Open, Some((Some(view), _))) => cx.open(FunctionScreen::new(view.function.name.clone())),
            (Command::Open, Some((_, Some(topic)))) => {
                cx.open(Listing::<Subscription>::within(Scope::Topic(topic.clone())))
            }
            (Command::Watch, Some((_, Some(topic)))) => {
                cx.go(Command::Traffic, Some(term(Field::Topic, topic.short())))
            }
            (_, Some((Some(view), _))) if actions::act(command, view, cx) => {}
            _ => self.rows.update(command),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        // The order is the graph's.
        if !matches!(click, Click::Column(_)) {
            self.rows.click(click);
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let wide = area.width >= WIDE;
        let [list, pane] = above_detail(area, if wide { Setting::ALL.len() } else { 4 });
        let (list, room) = room_for_charts(list);
        if let Some(room) = room {
            self.trends.draw(canvas, room, &self.rows, &MEASURES);
        }
        let note = match &self.bottleneck {
            Some(name) => line(Tone::Warning, format!("▲ bottleneck: {name}")),
            None if self.rows.rows().is_empty() => Line::default(),
            None => line(Tone::Good, "every function keeps up"),
        };
        let inside = canvas.panel(list, line(Tone::Title, "Topics and functions"), note);
        self.rows.draw(canvas, inside, "No functions yet. Add one with `parkes functions create`.");
        let name = line(Tone::Strong, self.copy().unwrap_or_default());
        let Some(view) = self.rows.selected().and_then(|it| it.function.as_ref()) else {
            let inside = canvas.panel(pane, name, Line::default());
            let topic = self.rows.selected().and_then(|it| it.topic.as_ref());
            return canvas.lines(inside, topic.map(|topic| fact("Topic", topic)));
        };
        let [facts, config] =
            pane.layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Length(if wide { 62 } else { 0 })]));
        let inside = canvas.panel(facts, name, line(Tone::Muted, code(&view.function)));
        canvas.lines(inside, wrap(detail(view, canvas), inside, LABEL));
        if wide {
            let inside = canvas.titled(config, "Merged producer config");
            canvas.lines(inside, merged_config(&view.function));
        }
    }

    fn filter(&self) -> Option<&str> {
        Some(self.rows.filter())
    }

    fn set_filter(&mut self, text: &str, _cx: &mut Context) -> Result<(), Fault> {
        self.rows.set_filter(text);
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        self.rows.selected().map(Station::name)
    }

    fn export(&self) -> serde_json::Value {
        self.rows.export()
    }
}

fn detail(FunctionView { function, status }: &FunctionView, canvas: &Canvas) -> Vec<Line> {
    let Counters { processed, sent, dead_lettered, .. } = status.counters;
    let settings = &function.producer.settings;
    let custom =
        settings.custom.iter().map(|setting| format!("{setting}={}", settings.values.get(*setting))).join(", ");
    let mut lines = vec![
        fact(
            "Runs",
            format!("{}, {}", counted(function.config.parallelism().into(), "instance"), function.config.guarantee()),
        ),
        fact(
            "Processed",
            match status.instances.iter().any(|instance| instance.outputs_unknown) {
                true => format!("{}; its outputs are not counted here", count(processed)),
                false => format!("{}; sent {}, dead-lettered {}", count(processed), count(sent), count(dead_lettered)),
            },
        ),
        fact("Own settings", if custom.is_empty() { "none: all seven are inherited" } else { &custom }),
    ];
    lines.extend(status.latest_error().map(|failure| {
        let ago = age(timestamp(failure.time_ms * 1000), canvas.now);
        label("Last error", LABEL).and(Tone::Muted, format!("{ago} ago  ")).and(Tone::Bad, gist(&failure.text))
    }));
    lines
}
