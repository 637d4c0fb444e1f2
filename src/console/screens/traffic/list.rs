//! Live traffic: follow it, freeze it, scroll back, filter it.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ratatui::layout::{Constraint, Layout, Rect};
use serde_json::json;
use strum::IntoEnumIterator;

use super::feed::Feed;
use super::journey::{JourneyScreen, ask_what_to_trace};
use super::message::{MessageScreen, entry_summary, message_index};
use super::{kind, party, payload};
use crate::console::canvas::{Canvas, Click, WIDE};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen, Suggestion};
use crate::console::screens::above_detail;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::cursor::Window;
use crate::console::widgets::grid::{Column, Grid, Row, optional};
use crate::console::widgets::pager::wrap;
use crate::control::cluster::figures::{short, with_short_names};
use crate::control::traffic::filter::{self, Field, Filter};
use crate::control::traffic::{EntryDetail, Event, Page, Query, Target, TopicName};

const PAGE: usize = 100;
/// Older events are asked for once the selection is this near the top.
const READ_AHEAD: usize = 50;
/// While following, the detail pane changes only this often, so that it can be read.
const GLIMPSE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct TrafficScreen {
    filter: String,
    feed: Feed,
    /// Without a selection the list follows the traffic.
    selected: Option<usize>,
    window: Window,
    /// Whether the last look found nothing new.
    quiet: bool,
    /// The event in the detail pane, with its entry or the reason why there is none.
    detail: Option<(Event, Option<Result<EntryDetail, String>>)>,
    detail_asked: Timestamp,
    /// For completion, beside those of the events held.
    topics: Vec<TopicName>,
}

impl Row for Event {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("TIME", 12, 12, |it| Cell::from(Value::Time(it.time)).toned(Tone::Muted)),
        Column::text("EVENT", 10, 10, |it| Value::Drawn(kind(it.kind)).into()),
        Column::text("TOPIC", 14, 28, |it| Cell::text(it.topic.as_ref().map_or("", TopicName::short))),
        Column::text("BY", 14, 28, |it| Cell::text(party(it))),
        Column::text("ID", 11, 18, |it| Cell::text(it.ids_text().unwrap_or_default()).toned(Tone::Muted)),
        Column::number("MSGS", 5, |it| if it.count > 0 { Cell::count(it.count) } else { Cell::text("") }),
        optional(2, Column::number("SIZE", 8, |it| it.size.map_or(Cell::text(""), Cell::bytes))),
        optional(
            1,
            Column::number("AFTER", 6, |it| {
                it.latency_us.map_or(Cell::text(""), |us| Value::Seconds(us as f64 / 1e6).into())
            }),
        ),
        optional(
            3,
            Column::text("CLIENT", 20, 61, |it| {
                let about = it.consumer.as_ref().or(it.detail.as_ref()).or(it.connection.as_ref());
                Cell::text(about.map_or("", |it| short(it))).toned(Tone::Muted)
            }),
        ),
    ];

    fn identity(&self) -> String {
        format!("{} {:?}", self.seq, self.message_id)
    }
}

impl Screen for TrafficScreen {
    fn title(&self) -> String {
        "Traffic".into()
    }

    fn offers(&self) -> Vec<Offer> {
        let no_message = self.current().is_none_or(|event| event.message_id.is_none());
        vec![
            Command::Filter.offer("filter"),
            Command::Freeze.offer(if self.selected.is_some() { "follow" } else { "freeze" }),
            Command::Open.offer("inspect").unless(self.current().is_none(), "There is no event to inspect."),
            Command::Journey.offer("trace").unless(no_message, "This event is not about a message."),
            Command::Find.offer("find a key"),
        ]
    }

    fn refresh(&mut self, cx: &mut Context) {
        if self.selected.is_some() {
            return;
        }
        let query = Query { filter: self.filter.clone(), position: self.feed.newer(), limit: PAGE, links: false };
        let asked = query.clone();
        cx.load(
            "newer",
            async |control| control.events(query).await,
            move |screen: &mut Self, page: Page, cx| {
                if screen.selected.is_none() && screen.filter == asked.filter && screen.feed.newer() == asked.position {
                    screen.quiet = page.events.is_empty() && screen.feed.is_loaded();
                    screen.feed.append(page);
                    screen.glimpse(cx);
                }
                if screen.quiet {
                    cx.unchanged();
                }
            },
        );
    }

    fn refresh_interval(&self) -> Duration {
        Duration::from_millis(if self.quiet { 400 } else { 200 })
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        let (total, event) = (self.feed.events.len(), self.current());
        let last = total.checked_sub(1);
        match command {
            Command::Open => {
                event.into_iter().for_each(|event| cx.open(MessageScreen::of(event.clone(), self.filter.clone())))
            }
            Command::Journey => {
                if let Some((topic, id)) = event.and_then(|event| event.topic.clone().zip(event.message_id)) {
                    cx.open(JourneyScreen::new(topic, Target::Id(id)));
                }
            }
            Command::Find => ask_what_to_trace(event.and_then(|event| event.topic.as_ref()), cx),
            Command::Freeze if self.selected.is_none() => self.select(last, cx),
            Command::Freeze | Command::Bottom => self.select(None, cx),
            Command::Down | Command::PageDown if self.selected.is_none() => {}
            _ => {
                if let Some(index) = self.window.step(command, self.selected.unwrap_or(total), total) {
                    self.select(Some(index), cx);
                }
            }
        }
    }

    fn click(&mut self, click: Click, cx: &mut Context) {
        if let Click::Row(index) = click {
            self.select(Some(index).filter(|index| *index < self.feed.events.len()), cx);
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let [list, pane] = above_detail(area, if area.height >= 27 { usize::from(area.height) / 3 } else { 4 });
        let state =
            if self.selected.is_some() { line(Tone::Warning, "■ frozen") } else { line(Tone::Good, "● following") };
        let inside = canvas.panel(list, line(Tone::Title, "Events"), state);
        let (grid, events) = (Grid::new(inside.width), &self.feed.events);
        let rows = grid.header(canvas, inside, None);
        if self.selected.is_none() {
            self.window.frame(events.len().checked_sub(1), events.len(), rows.height.into());
        }
        self.window.draw(canvas, rows, (self.selected, events.len()), |canvas, index| grid.row(canvas, &events[index]));
        if events.is_empty() && self.feed.is_loaded() {
            let what =
                if self.filter.is_empty() { "No traffic yet." } else { "No recorded event matches. Waiting for one." };
            canvas.centred(rows, vec![line(Tone::Muted, what)]);
        }
        self.draw_detail(canvas, pane);
    }

    fn filter(&self) -> Option<&str> {
        Some(&self.filter)
    }

    fn set_filter(&mut self, text: &str, cx: &mut Context) -> Result<(), Fault> {
        if self.topics.is_empty() {
            // Completion can do without them, as it must for a recording.
            let topics = async |control: std::sync::Arc<dyn crate::control::Control>| {
                Ok::<_, String>(control.topics().await.unwrap_or_default())
            };
            cx.load("topics", topics, |screen: &mut Self, topics: Vec<_>, _| {
                screen.topics = topics.into_iter().map(|it| it.name).collect()
            });
        }
        Filter::parse(text).map_err(|error| Fault { column: error.column - 1, message: error.message })?;
        if self.filter != text {
            (self.filter, self.feed, self.detail) = (text.into(), Feed::default(), None);
            self.select(None, cx);
        }
        Ok(())
    }

    fn is_unfinished(&self, text: &str) -> bool {
        let last = text.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let mut keywords = Field::iter().map(<&str>::from).chain(["and", "or", "not"]);
        !last.is_empty() && keywords.any(|keyword| keyword.starts_with(&last))
    }

    fn complete(&self, text: &str) -> Vec<Suggestion> {
        let known = |field| {
            let seen =
                self.feed.events.iter().rev().take(PAGE * 3).flat_map(Event::fields).filter(|(it, _)| *it == field);
            let topics = self.topics.iter().filter(|_| field == Field::Topic).map(|topic| topic.short().to_owned());
            let names = seen.map(|(_, value)| value).chain(topics).filter(|_| Field::NAMES.contains(&field));
            names.collect::<BTreeSet<_>>().into_iter().collect()
        };
        let completion = filter::complete(text, text.len(), known);
        let suggest = |candidate: filter::Candidate| Suggestion {
            text: format!("{}{} ", &text[..completion.replace.start], candidate.text),
            label: candidate.text,
            help: candidate.help.into(),
        };
        completion.candidates.into_iter().map(suggest).collect()
    }

    fn copy(&self) -> Option<String> {
        self.current().map(|event| json!(event).to_string())
    }

    fn export(&self) -> serde_json::Value {
        json!(self.feed.events)
    }
}

impl TrafficScreen {
    /// The event that commands act on: the selected one, or else the one in the detail pane.
    fn current(&self) -> Option<&Event> {
        self.detail.as_ref().map(|(event, _)| event)
    }

    fn select(&mut self, index: Option<usize>, cx: &mut Context) {
        self.selected = index;
        let Some(index) = index else {
            self.detail_asked = Timestamp::UNIX_EPOCH;
            return cx.refresh();
        };
        let event = self.feed.events[index].clone();
        self.detail = Some((event.clone(), None));
        self.load_detail(event, cx);
        if let Some(position) = self.feed.older().filter(|_| index < READ_AHEAD) {
            let query = Query { filter: self.filter.clone(), position, limit: 5 * PAGE, links: false };
            let asked = query.clone();
            cx.load(
                "older",
                async |control| control.events(query).await,
                move |screen: &mut Self, page, _| {
                    if screen.filter == asked.filter && screen.feed.older() == Some(asked.position) {
                        let added = screen.feed.prepend(page);
                        screen.selected = screen.selected.map(|index| index + added);
                        screen.window.shift(added);
                    }
                },
            );
        }
    }

    /// Puts the newest event in the detail pane, unless that has only just changed.
    fn glimpse(&mut self, cx: &mut Context) {
        let is_due = self.detail.is_none() || cx.now.duration_since(self.detail_asked).abs() >= GLIMPSE;
        if let Some(newest) = self.feed.events.back().filter(|newest| is_due && self.current() != Some(newest)) {
            self.detail_asked = cx.now;
            self.load_detail(newest.clone(), cx);
        }
    }

    fn load_detail(&self, event: Event, cx: &mut Context) {
        let (stored, filter) = (event.topic.clone().zip(event.message_id), self.filter.clone());
        cx.load(
            "detail",
            async move |control| {
                let Some((topic, id)) = stored else { return Ok::<_, String>(None) };
                Ok(Some(control.entry(topic.to_string(), id.whole_entry()).await.map_err(|error| error.reason)))
            },
            move |screen: &mut Self, entry, _| {
                if screen.filter == filter && (screen.selected.is_none() || screen.current() == Some(&event)) {
                    screen.detail = Some((event, entry));
                }
            },
        );
    }

    fn draw_detail(&self, canvas: &mut Canvas, area: Rect) {
        let Some((event, entry)) = &self.detail else { return canvas.placeholder(area, "Detail", "") };
        let place = [event.topic.as_ref().map(|topic| topic.short().to_owned()), event.ids_text()];
        let title = kind(event.kind).and(Tone::Plain, format!("  {}", place.into_iter().flatten().join(" ")));
        let message = entry
            .as_ref()
            .and_then(|entry| entry.as_ref().ok())
            .and_then(|it| it.messages.get(message_index(it, event)));
        let beside = area.width >= WIDE && message.is_some();
        let [facts, body] = area
            .layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Percentage(if beside { 50 } else { 0 })]));
        let inside = canvas.panel(facts, title, line(Tone::Muted, canvas.precise_time(event.time)));
        let mut lines = vec![line(Tone::Plain, with_short_names(&event.summary()))];
        match entry {
            Some(Ok(entry)) => lines.push(entry_summary(entry)),
            Some(Err(why)) => lines.push(line(Tone::Muted, why)),
            None => {}
        }
        match (entry, message) {
            (Some(Ok(entry)), Some(message)) if beside => {
                lines.push(Line::default());
                lines.extend(
                    entry
                        .messages
                        .iter()
                        .take(inside.height.into())
                        .map(|it| payload::preview(it).clipped(inside.width.into())),
                );
                let body = canvas.panel(body, line(Tone::Title, "Payload"), line(Tone::Muted, message.id));
                canvas.lines(body, wrap(payload::decoded(message, body.width, body.height.into()), body, 4));
            }
            (_, message) => lines.extend(message.map(payload::preview)),
        }
        canvas.lines(inside, wrap(lines, inside, 0));
    }
}
