//! What is broken, and since when.

use jiff::Timestamp;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use serde_json::{Value, json};

use super::charts::{self, BACKLOG, BACKLOG_SIZE, IN, OUT, SEND_LATENCY, WRITTEN};
use super::entities::{Listing, Scope};
use super::functions::FunctionScreen;
use crate::console::canvas::{Canvas, Click, WIDE, inside_panel};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::Cell;
use crate::console::widgets::chart::gauge;
use crate::console::widgets::grid::{Column, Row, optional};
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::Table;
use crate::control::cluster::figures::{age, bytes, counted, seconds, short};
use crate::control::cluster::{Code, Consumer, Disk, Finding, Overview, Producer, Sample, Subscription};
use crate::control::traffic::Kind;
use crate::events::filter::{Field, term};

const LABEL: usize = 7;
/// The rows that the totals, the findings' frame and their detail take.
const FINDINGS_FRAME: u16 = 10;

#[derive(Default)]
pub struct OverviewScreen {
    overview: Option<Overview>,
    findings: Table<Finding>,
    /// When each recent change was made, and its name.
    marks: Vec<(Timestamp, String)>,
}

impl Row for Finding {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("FINDING", 21, 21, |it| Cell::text(format!("▲ {}", it.code)).toned(it.severity.into())),
        Column::text("WHERE", 22, 50, |it| Cell::text(it.place())),
        Column::text("WHO", 12, 24, |it| {
            Cell::text(it.consumer.as_deref().or(it.producer.as_deref()).map_or("–", short))
        }),
        Column::number("FOR", 6, |it| Cell::age(it.since)),
        optional(1, Column::text("EVIDENCE", 40, 200, |it| Cell::text(&it.evidence).toned(Tone::Muted))),
    ];

    fn identity(&self) -> String {
        format!("{} {}", self.code, self.place())
    }
}

impl Screen for OverviewScreen {
    fn title(&self) -> String {
        "Overview".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let open =
            Command::Open.offer("investigate").unless(self.findings.selected().is_none(), "No finding is selected.");
        vec![open, Command::Traffic.offer("traffic"), Command::Rollout.offer("rollout"), Command::Copy.offer("copy")]
    }

    fn refresh(&mut self, cx: &mut Context) {
        cx.load("overview", async |control| control.overview().await, Self::show);
        cx.load("marks", super::changes::marks, |screen: &mut Self, marks, cx| {
            screen.marks = marks;
            cx.unchanged();
        });
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match (command, self.findings.selected()) {
            (Command::Open, Some(finding)) => investigate(finding, cx),
            _ => self.findings.update(command),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.findings.click(click);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let Some(overview) = &self.overview else { return };
        if overview.topics == 0 && overview.findings.is_empty() {
            let inside = canvas.titled(area, "Ready");
            return canvas.centred(inside, welcome(&overview.service_url));
        }
        // The charts have what the findings do not need, within limits.
        let needed = FINDINGS_FRAME + self.findings.rows().len().clamp(2, 100) as u16;
        let height = area.height.saturating_sub(needed).clamp(area.height / 3, area.height * 2 / 3);
        let notes = wrap(overview.notes.iter().map(|note| line(Tone::Muted, note)).collect(), inside_panel(area), 0);
        let rows = [Constraint::Length(height), Constraint::Length(1 + notes.len().min(3) as u16), Constraint::Fill(1)];
        let [charts, totals, findings] = area.layout(&Layout::vertical(rows));
        self.draw_charts(canvas, charts, &overview.samples);
        let totals = totals.inner(Margin::new(2, 0));
        canvas.lines(totals, [Line::default()].into_iter().chain(notes));
        draw_totals(canvas, totals, overview);
        self.draw_findings(canvas, findings);
    }

    fn filter(&self) -> Option<&str> {
        Some(self.findings.filter())
    }

    fn set_filter(&mut self, text: &str, _cx: &mut Context) -> Result<(), Fault> {
        self.findings.set_filter(text);
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        self.findings.selected().map(|it| format!("{} at {}: {} {}", it.code, it.place(), it.evidence, it.fix))
    }

    fn export(&self) -> Value {
        json!(self.overview)
    }
}

impl OverviewScreen {
    fn show(&mut self, overview: Overview, _cx: &mut Context) {
        self.findings.set_rows(overview.findings.clone());
        // Nothing here changes the cluster, so the selection may go back to the worst finding.
        if self.findings.selected().is_none() {
            self.findings.update(Command::Top);
        }
        self.overview = Some(overview);
    }

    fn draw_charts(&self, canvas: &mut Canvas, area: Rect, samples: &[Sample]) {
        let rows = Layout::vertical(vec![Constraint::Fill(1); if area.height >= 14 { 2 } else { 1 }]).split(area);
        for (row, measures) in rows.iter().zip([[IN, BACKLOG, SEND_LATENCY], [OUT, BACKLOG_SIZE, WRITTEN]]) {
            charts::draw(canvas, *row, &measures, samples, &self.marks);
        }
    }

    fn draw_findings(&self, canvas: &mut Canvas, area: Rect) {
        let Some(finding) = self.findings.selected() else {
            let inside = canvas.titled(area, "Findings");
            if self.findings.rows().is_empty() {
                return canvas
                    .centred(inside, vec![line(Tone::Good, "✓ ").and(Tone::Plain, "Nothing needs attention.")]);
            }
            return self.findings.draw(canvas, inside, "");
        };
        let since = finding.since.map(|since| format!("since {}, {} ago", canvas.time(since), age(since, canvas.now)));
        let detail = vec![
            label("Why", LABEL).and(Tone::Plain, &finding.evidence),
            label("Fix", LABEL).and(Tone::Good, &finding.fix),
        ];
        let detail = wrap(detail, inside_panel(area), LABEL);
        let [list, pane] = super::above_detail(area, detail.len().max(if area.width >= WIDE { 2 } else { 4 }));
        let inside = canvas.panel(list, line(Tone::Title, "Findings"), self.findings.tally());
        self.findings.draw(canvas, inside, "");
        let title = line(finding.severity.into(), finding.code).and(Tone::Plain, format!("  {}", finding.place()));
        let inside = canvas.panel(pane, title, line(Tone::Muted, since.unwrap_or_default()));
        canvas.lines(inside, detail);
    }
}

fn investigate(finding: &Finding, cx: &mut Context) {
    match (finding.code, finding.function.clone(), finding.topic.clone(), finding.subscription.clone()) {
        (Code::FunctionBehind | Code::FunctionDrift, ..) => cx.go(Command::Defaults, None),
        (Code::InterceptorFailing, ..) => {
            cx.go(Command::Traffic, Some(term(Field::Kind, &Kind::InterceptorFailed.to_string())))
        }
        (Code::FunctionFailing | Code::FunctionStuck, Some(function), ..) => cx.open(FunctionScreen::errors(function)),
        (Code::UngroupedAcks, _, Some(topic), Some(name)) => {
            cx.open(Listing::<Consumer>::within(Scope::Subscription(topic, name)))
        }
        (Code::BatchesOfOne, _, Some(topic), _) => cx.open(Listing::<Producer>::within(Scope::Topic(topic))),
        (_, _, Some(topic), Some(name)) => {
            cx.open(Listing::<Subscription>::within(Scope::Topic(topic)).selecting(&name))
        }
        _ => cx.go(Command::Topics, None),
    }
}

fn draw_totals(canvas: &mut Canvas, area: Rect, overview: &Overview) {
    let wide = area.width + 4 >= WIDE;
    let taken = overview.disk.map_or(0, |disk| canvas.line(area, disk_use(&disk, if wide { 24 } else { 8 })).width);
    let Overview { topics, subscriptions, producers, consumers, .. } = *overview;
    let totals = [(topics, "topic"), (subscriptions, "subscription"), (producers, "producer"), (consumers, "consumer")];
    let totals = totals.map(|(count, noun)| counted(count, noun));
    let fitting = (1..=totals.len()).rev().map(|shown| line(Tone::Muted, totals[..shown].join(" · ")));
    if let Some(totals) = fitting.into_iter().find(|it| it.width() + 2 <= (area.width - taken).into()) {
        canvas.line_right(area, totals);
    }
}

fn disk_use(disk: &Disk, width: usize) -> Line {
    let share = disk.used as f64 / (disk.used + disk.free).max(1) as f64;
    let outlook = match disk.seconds_to_full {
        Some(left) if left < 86_400.0 => line(Tone::Warning, format!("full in {}", seconds(left))),
        Some(left) if left < 365.0 * 86_400.0 => line(Tone::Muted, format!("full in {}", seconds(left))),
        _ => line(Tone::Muted, "not filling"),
    };
    let figures = format!(" {} used, {} free, ", bytes(disk.used), bytes(disk.free));
    line(Tone::Title, "Disk ").join(gauge(share, width, Tone::Accent)).and(Tone::Plain, figures).join(outlook)
}

fn welcome(url: &str) -> Vec<Line> {
    let code = |text: String| line(Tone::Accent, format!("  {text}"));
    vec![
        line(Tone::Strong, "No traffic yet. ").and(Tone::Plain, "Point any Pulsar client at ").and(Tone::Key, url),
        Line::default(),
        line(Tone::Muted, "From another shell"),
        code(format!("echo hello | parkes produce my-topic --url {url}")),
        Line::default(),
        line(Tone::Muted, "From Python, after pip install pulsar-client"),
        code(format!("client = pulsar.Client(\"{url}\")")),
        code("client.create_producer(\"my-topic\").send(b\"hello\")".into()),
        Line::default(),
        line(Tone::Muted, "To look around with a live workload"),
        code("parkes demo".into()),
    ]
}
