//! A message's timeline from produce to ack, across functions.

use std::time::Duration;

use jiff::Timestamp;
use ratatui::layout::Rect;
use serde_json::{Value, json};

use super::{MessageScreen, kind, party};
use crate::console::canvas::{Canvas, Click, WIDE, focus, inside_panel};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::screens::above_detail;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::cursor::Cursor;
use crate::console::widgets::pager::{Pager, wrap};
use crate::control::cluster::figures::{seconds, with_short_names};
use crate::control::traffic::journey::Outcome;
use crate::control::traffic::{Step, Target, TopicName, Trace};

const TIME: usize = 9;
const KIND: usize = 12;

pub struct JourneyScreen {
    topic: TopicName,
    target: Target,
    trace: Option<Trace>,
    /// A key can lead to several messages, each with its own journey. This is the one on screen.
    journey: usize,
    step: Cursor,
    fates: Pager,
    fates_focused: bool,
}

pub fn ask_what_to_trace(topic: Option<&TopicName>, cx: &mut Context) {
    cx.ask("Trace a message of which topic?", topic.map_or("", TopicName::short), |name, cx| {
        let topic = TopicName::parse(name).map_err(|error| error.to_string())?;
        cx.ask("Its id, such as 3:17, or its key. Quote a key that looks like an id.", "", move |text, cx| {
            let key = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
            cx.open(JourneyScreen::new(
                topic.clone(),
                text.parse().map_or_else(|_| Target::Key(key.into()), Target::Id),
            ));
            Ok(())
        });
        Ok(())
    });
}

impl JourneyScreen {
    pub fn new(topic: TopicName, target: Target) -> Self {
        Self {
            topic,
            target,
            trace: None,
            journey: 0,
            step: Cursor::default(),
            fates: Pager::default(),
            fates_focused: false,
        }
    }

    fn journeys(&self) -> usize {
        self.trace.iter().flat_map(|trace| &trace.messages).map(|message| message.journey + 1).max().unwrap_or(0)
    }

    /// The steps on screen: each message's together, in the order in which the messages came to be.
    fn steps(&self) -> Vec<&Step> {
        let Some(trace) = &self.trace else { return Vec::new() };
        let mut steps: Vec<_> =
            trace.steps.iter().filter(|it| trace.messages[it.message].journey == self.journey).collect();
        steps.sort_by_key(|step| (trace.messages[step.message].hop, step.message));
        steps
    }

    fn timeline(&self, trace: &Trace, width: usize) -> Vec<Line> {
        let steps = self.steps();
        let start = steps.iter().map(|step| step.event.time).min().unwrap_or_default();
        let since_start = |time: Timestamp| time.duration_since(start).as_secs_f64();
        let whole = steps.iter().map(|step| since_start(step.event.time)).fold(f64::MIN_POSITIVE, f64::max);
        let column = if width + 4 >= WIDE.into() { 24 } else { 17 };
        let track = width.saturating_sub(2 * column + KIND + TIME + 2);
        let mut previous = None;
        let row = |step: &&Step| {
            let (message, time) = (&trace.messages[step.message], since_start(step.event.time));
            let place = match previous.replace(step.message) {
                Some(same) if same == step.message => line(Tone::Border, "│"),
                _ => line(Tone::Accent, "○ ").and(Tone::Strong, message.topic.short()),
            };
            let what = kind(step.event.kind);
            let tone = what.spans().next().map_or(Tone::Plain, |(tone, _)| tone);
            let cell = |time: f64| ((time / whole * track as f64) as usize).min(track.saturating_sub(1));
            let (from, to) = (cell(time - step.elapsed_us as f64 / 1e6), cell(time));
            let bar = Line::default().padded(from).and(tone, "─".repeat(to - from) + "●");
            let who = line(Tone::Plain, party(&step.event))
                .and(Tone::Muted, if step.recorded { "" } else { " (from the log)" });
            let offset = line(Tone::Muted, format!("+{}", seconds(time))).right_aligned(TIME);
            let fit = |text: Line, width: usize| text.abridged(width - 1).padded(width);
            fit(place, column)
                .join(fit(what, KIND))
                .join(fit(who, column))
                .join(offset)
                .and(Tone::Plain, "  ")
                .join(bar)
        };
        steps.iter().map(row).collect()
    }

    fn fates(&self, trace: &Trace) -> Vec<Line> {
        let mut lines = Vec::new();
        for message in trace.messages.iter().filter(|message| message.journey == self.journey) {
            let place = line(Tone::Strong, message.topic.short()).and(Tone::Muted, format!(" {}", message.message_id));
            if message.subscriptions.is_empty() {
                lines.push(
                    line(Tone::Muted, "○ ")
                        .join(place.clone())
                        .and(Tone::Muted, "  stored; the topic has no subscription"),
                );
            }
            lines.extend(message.subscriptions.iter().map(|fate| {
                let (tone, sign) =
                    if matches!(fate.outcome, Outcome::Acked) { (Tone::Good, "✓ ") } else { (Tone::Warning, "▲ ") };
                line(tone, sign)
                    .join(place.clone())
                    .and(Tone::Plain, with_short_names(&format!(" › {}: {fate}", fate.subscription)))
            }));
        }
        lines.extend(trace.notes.iter().map(|note| line(Tone::Muted, note)));
        lines
    }
}

impl Screen for JourneyScreen {
    fn title(&self) -> String {
        match &self.target {
            Target::Id(id) => format!("Journey of {id}"),
            Target::Key(key) => format!("Journey of key {key}"),
        }
    }

    fn offers(&self) -> Vec<Offer> {
        let other = (self.journeys() > 1).then(|| Command::Right.offer("next with this key"));
        let inspect = Command::Open.offer("inspect").unless(self.steps().is_empty(), "There is no step to inspect.");
        other
            .into_iter()
            .chain([inspect, Command::NextPane.offer("pane"), Command::Find.offer("find another")])
            .collect()
    }

    fn refresh(&mut self, cx: &mut Context) {
        // A key's newest messages change from moment to moment, and finding them scans the log.
        if self.trace.is_none() || matches!(self.target, Target::Id(_)) {
            let (topic, target) = (self.topic.to_string(), self.target.clone());
            cx.load(
                "trace",
                async |control| control.trace(topic, target).await,
                |screen: &mut Self, trace, _| screen.trace = Some(trace),
            );
        }
    }

    fn refresh_interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match command {
            Command::Left | Command::Right => {
                let journeys = self.journeys().max(1);
                self.journey = crate::console::screens::next_tab(command, self.journey, journeys).unwrap_or(0);
                self.step = Cursor::default();
            }
            Command::Open => {
                let event = self.steps().get(self.step.index).map(|step| step.event.clone());
                event.into_iter().for_each(|event| cx.open(MessageScreen::of(event, String::new())));
            }
            Command::Find => ask_what_to_trace(Some(&self.topic), cx),
            Command::NextPane | Command::PreviousPane => self.fates_focused ^= true,
            _ if self.fates_focused => self.fates.update(command),
            _ => self.step.update(command, self.steps().len()),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.step.click(click);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let Some(trace) = &self.trace else { return canvas.placeholder(area, "Timeline", "") };
        let fates = wrap(self.fates(trace), inside_panel(area), 2);
        let [list, pane] = above_detail(area, fates.len().min(usize::from(area.height) / 4));

        let began = self.steps().first().map(|step| format!("from {}", canvas.precise_time(step.event.time)));
        let key = trace.messages.iter().find(|it| it.journey == self.journey).and_then(|it| it.key.as_ref());
        let mut title = line(focus(!self.fates_focused), "Timeline")
            .and(Tone::Key, key.map_or(String::new(), |key| format!("  {key}")));
        if self.journeys() > 1 {
            title = title.and(Tone::Plain, format!("  {} of {}", self.journey + 1, self.journeys()));
        }
        let inside = canvas.panel(list, title, line(Tone::Muted, began.unwrap_or_default()));
        canvas.pane(!self.fates_focused, |canvas| {
            self.step.draw(canvas, inside, &self.timeline(trace, inside.width.into()))
        });
        let inside = canvas.panel(pane, line(focus(self.fates_focused), "Where it stands"), Line::default());
        self.fates.draw(canvas, inside, fates, 0);
    }

    fn copy(&self) -> Option<String> {
        self.steps().get(self.step.index).map(|step| json!(step).to_string())
    }

    fn export(&self) -> Value {
        json!(self.trace)
    }
}
