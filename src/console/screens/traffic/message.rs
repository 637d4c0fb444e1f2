//! One event and its entry: every field, each message of a batch, and the payload.

use std::ops::Range;

use ratatui::layout::{Constraint, Layout, Rect};
use serde_json::json;

use super::journey::JourneyScreen;
use super::payload;
use crate::console::canvas::{Canvas, Click, WIDE, focus};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::screens::LABEL;
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cursor::{Cursor, Window};
use crate::console::widgets::pager::Pager;
use crate::control::cluster::figures::{bytes, counted, seconds, short};
use crate::control::traffic::filter::{Field, quote, term};
use crate::control::traffic::{Content, EntryDetail, Event, MessageDetail, MessageId, Target, TopicName};
use crate::wire::CompressionType;

const PAYLOAD_LINES: usize = 1000;

pub struct MessageScreen {
    event: Option<Event>,
    /// The traffic filter that a field is added to.
    filter: String,
    /// The entry to show, and the entries that can be stepped to.
    stored: Option<(TopicName, MessageId)>,
    run: Range<i64>,
    entry: Option<Result<EntryDetail, String>>,
    /// Which message of the batch. Without one, the message that the event is about.
    message: Option<usize>,
    field: Cursor,
    batch: Window,
    payload: Pager,
    payload_focused: bool,
    hex: bool,
}

/// A row of the field tree.
struct Item {
    name: String,
    /// A heading has none.
    value: Option<String>,
    filter: Option<String>,
}

impl MessageScreen {
    pub fn of(event: Event, filter: String) -> Self {
        Self {
            stored: event.topic.clone().zip(event.message_id),
            run: event.entry_ids(),
            event: Some(event),
            filter,
            entry: None,
            message: None,
            field: Cursor::at(1),
            batch: Window::default(),
            payload: Pager::default(),
            payload_focused: false,
            hex: false,
        }
    }

    /// Opens an entry of the log, from where its neighbours can be reached.
    pub fn stored(topic: TopicName, id: MessageId) -> Self {
        Self { event: None, stored: Some((topic, id)), run: 0..i64::MAX, ..Self::of(Event::default(), String::new()) }
    }

    fn opened(&self) -> Option<(&EntryDetail, usize, &MessageDetail)> {
        let entry = self.entry.as_ref()?.as_ref().ok()?;
        let index = self.message.or(self.event.as_ref().map(|event| message_index(entry, event))).unwrap_or(0);
        let index = index.min(entry.messages.len().checked_sub(1)?);
        Some((entry, index, &entry.messages[index]))
    }

    fn step(&mut self, forwards: bool, cx: &mut Context) {
        let (index, count) = self.opened().map_or((0, 0), |(entry, index, _)| (index, entry.messages.len()));
        let Some((_, id)) = &mut self.stored else { return };
        let entry = id.entry + if forwards { 1 } else { -1 };
        self.payload = Pager::default();
        match index.checked_add_signed(if forwards { 1 } else { -1 }).filter(|next| *next < count) {
            Some(next) => self.message = Some(next),
            None if self.run.contains(&entry) => {
                *id = MessageId::new(id.ledger, entry);
                (self.entry, self.message) = (None, Some(if forwards { 0 } else { usize::MAX }));
                cx.refresh();
            }
            None => {}
        }
    }

    fn items(&self) -> Vec<Item> {
        let heading = |name: &str| Item { name: name.into(), value: None, filter: None };
        let plain = |name: &str, value: String| Item { name: name.into(), value: Some(value), filter: None };
        let filtering = |field: Field, value: &str| Item {
            filter: Some(term(field, value)),
            ..plain(&field.to_string(), short(value).into())
        };
        let mut items = Vec::new();
        if let Some(event) = &self.event {
            items.push(heading("Event"));
            items.extend(event.fields().into_iter().map(|(field, value)| {
                let at_least = Some(format!("{field} >= {}", quote(&value)));
                match (field, event.latency_us) {
                    (Field::Latency, Some(us)) => {
                        Item { filter: at_least, ..plain("latency", seconds(us as f64 / 1e6)) }
                    }
                    (Field::Time, _) => Item { filter: at_least, ..plain("time", format!("{:.3}", event.time)) },
                    (Field::Size | Field::Count | Field::Redeliveries, _) => {
                        Item { filter: at_least, ..filtering(field, &value) }
                    }
                    _ => filtering(field, &value),
                }
            }));
            items.extend(event.metadata.iter().map(|(name, value)| plain(name, value.clone())));
            items.extend(event.missed.iter().map(|(kind, count)| plain("missed", format!("{count} {kind}"))));
        }
        let Some((entry, _, message)) = self.opened() else { return items };
        items.push(heading("Entry"));
        items.extend(self.event.is_none().then(|| filtering(Field::Topic, entry.topic.short())));
        items.push(filtering(Field::Producer, &entry.producer));
        items.push(plain("compression", compression(entry)));
        items.push(plain("published", format!("{:.3}", entry.publish_time)));
        items.push(plain("sequence id", entry.sequence_id.to_string()));
        items.extend(entry.deliver_at.map(|time| plain("deliver at", time.to_string())));
        items.extend(entry.chunk.map(|(index, count)| plain("chunk", format!("{} of {count}", index + 1))));
        items.extend(
            entry
                .schema_type
                .zip(entry.schema_version)
                .map(|(kind, version)| plain("schema", format!("{kind:?}, version {version}"))),
        );
        items.extend(entry.sealed.clone().map(|why| plain("sealed", why)));
        items.push(heading("Message"));
        items.push(filtering(Field::Id, &message.id.to_string()));
        items.extend(message.key.as_ref().map(|key| filtering(Field::Key, key)));
        items.extend(
            message.ordering_key.as_ref().map(|key| plain("ordering key", String::from_utf8_lossy(&key.0).into())),
        );
        items.extend(message.event_time.map(|time| plain("event time", time.to_string())));
        items.extend(message.properties.iter().map(|(name, value)| plain(name, value.clone())));
        items
    }

    fn selected_item(&self) -> Option<Item> {
        self.items().into_iter().nth(self.field.index)
    }

    fn draw_payload(&self, canvas: &mut Canvas, area: Rect) {
        let focus = focus(self.payload_focused);
        let Some((entry, index, message)) = self.opened() else {
            let inside = canvas.panel(area, line(focus, "Payload"), Line::default());
            let why = self
                .entry
                .clone()
                .and_then(Result::err)
                .or(self.stored.is_none().then(|| "This event has no message.".into()));
            return canvas.centred(inside, why.into_iter().map(|why| line(Tone::Muted, why)).collect());
        };
        let form = match (&message.content, entry.schema_type.filter(|_| message.schema_error.is_none())) {
            (Content::Binary, _) => "hex".into(),
            _ if self.hex => "hex".into(),
            (_, Some(schema)) => format!("{schema:?}"),
            (Content::Json(_), None) => "JSON".into(),
            (Content::Text(_) | Content::Null, None) => "text".into(),
        };
        let title = line(focus, "Payload").and(Tone::Plain, format!(" {} of {}", index + 1, entry.messages.len()));
        let inside = canvas.panel(area, title, line(Tone::Muted, format!("{form}, {}", bytes(message.size as u64))));
        let draw = if self.hex { payload::hex_dump } else { payload::decoded };
        self.payload.draw(canvas, inside, draw(message, inside.width, PAYLOAD_LINES), 4);
    }
}

impl Screen for MessageScreen {
    fn title(&self) -> String {
        match (&self.stored, &self.event) {
            (Some((topic, id)), _) => format!("{} {}", topic.short(), id.whole_entry()),
            (None, event) => event.as_ref().map(|event| super::kind(event.kind).plain()).unwrap_or_default(),
        }
    }

    fn offers(&self) -> Vec<Offer> {
        let (closed, why) = (self.opened().is_none(), "There is no message here.");
        let unfiltered = self.selected_item().is_none_or(|item| item.filter.is_none());
        vec![
            Command::Right.offer("next message").unless(self.stored.is_none(), why),
            Command::Open.offer("filter by this").unless(unfiltered, "Traffic cannot be filtered by this field."),
            Command::Journey.offer("trace").unless(self.stored.is_none(), why),
            Command::Hex.offer("hex").unless(closed, why),
            Command::NextPane.offer("pane"),
            Command::Copy.offer("copy"),
        ]
    }

    fn refresh(&mut self, cx: &mut Context) {
        // An entry never changes, but one that is missing may yet be written.
        if let Some((topic, id)) = self.stored.clone().filter(|_| self.opened().is_none()) {
            cx.load(
                "entry",
                async move |control| Ok::<_, String>(control.entry(topic.to_string(), id.whole_entry()).await),
                move |screen: &mut Self, entry: crate::control::Result<_>, _| {
                    if screen.stored.as_ref().is_some_and(|(_, wanted)| *wanted == id) {
                        screen.entry = Some(entry.map_err(|error| error.reason));
                    }
                },
            );
        }
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match (command, &self.stored) {
            (Command::Left | Command::Right, _) => self.step(command == Command::Right, cx),
            (Command::NextPane | Command::PreviousPane, _) => self.payload_focused ^= true,
            (Command::Hex, _) => {
                (self.hex, self.payload_focused, self.payload) = (!self.hex, !self.hex, Pager::default())
            }
            (Command::Journey, Some((topic, id))) => {
                cx.open(JourneyScreen::new(
                    topic.clone(),
                    Target::Id(self.opened().map_or(*id, |(.., message)| message.id)),
                ));
            }
            (Command::Open, _) => {
                let term = self.selected_item().and_then(|item| item.filter).unwrap_or_default();
                let is_or = |word: &str| word.eq_ignore_ascii_case("or");
                let filter = match self.filter.trim() {
                    "" => term,
                    either if either.split(|it: char| !it.is_alphanumeric()).any(is_or) || either.contains("||") => {
                        format!("({either}) and {term}")
                    }
                    filter => format!("{filter} and {term}"),
                };
                cx.go(Command::Traffic, Some(filter));
            }
            _ if self.payload_focused => self.payload.update(command),
            _ => self.field.update(command, self.items().len()),
        }
    }

    fn click(&mut self, click: Click, _cx: &mut Context) {
        self.payload_focused = false;
        match click {
            Click::Tab(message) => self.message = Some(message),
            _ => self.field.click(click),
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        // A hex dump needs the whole of a narrow screen.
        if area.width < WIDE && self.hex && self.payload_focused {
            return self.draw_payload(canvas, area);
        }
        let fields_width = if area.width >= WIDE { 56 } else { 42 };
        let [fields, mut body] =
            area.layout(&Layout::horizontal([Constraint::Length(fields_width), Constraint::Fill(1)]));
        let inside = canvas.panel(fields, line(focus(!self.payload_focused), "Fields"), Line::default());
        let rows = self.items().into_iter().map(|item| match item.value {
            Some(value) => label(&format!(" {}", item.name), LABEL)
                .and(if item.filter.is_some() { Tone::Accent } else { Tone::Plain }, value),
            None => line(Tone::Strong, item.name),
        });
        canvas.pane(!self.payload_focused, |canvas| self.field.draw(canvas, inside, &rows.collect::<Vec<_>>()));
        if let Some((entry, index, _)) =
            self.opened().filter(|(entry, ..)| entry.messages.len() > 1 && area.height >= 27)
        {
            let rows = Constraint::Length(entry.messages.len().min(10) as u16 + 2);
            let [batch, rest] = body.layout(&Layout::vertical([rows, Constraint::Fill(1)]));
            let inside = canvas.panel(batch, line(Tone::Plain, "Batch"), entry_summary(entry));
            let first_click = canvas.clicks.len();
            self.batch.draw(canvas, inside, (Some(index), entry.messages.len()), |_, at| {
                line(Tone::Muted, format!("{at:>3}  ")).join(payload::preview(&entry.messages[at]))
            });
            canvas.remap_rows(first_click, Click::Tab);
            body = rest;
        }
        self.draw_payload(canvas, body);
    }

    fn copy(&self) -> Option<String> {
        if self.payload_focused {
            self.opened().map(|(.., message)| payload::as_text(message))
        } else {
            self.selected_item()?.value
        }
    }

    fn export(&self) -> serde_json::Value {
        json!({"event": self.event, "entry": self.opened().map(|(entry, ..)| entry)})
    }
}

/// The message of a batch that an event singles out, or else the first.
pub fn message_index(entry: &EntryDetail, event: &Event) -> usize {
    let is_meant = |it: &MessageDetail| Some(it.id) == event.message_id || (event.key.is_some() && it.key == event.key);
    entry.messages.iter().position(is_meant).unwrap_or(0)
}

pub fn entry_summary(entry: &EntryDetail) -> Line {
    let shape =
        entry.batch_size.map_or("not batched".into(), |size| format!("batch of {}", counted(size.into(), "message")));
    line(Tone::Muted, format!("{shape}, ")).and(Tone::Plain, compression(entry))
}

fn compression(entry: &EntryDetail) -> String {
    let (before, after) = (bytes(entry.uncompressed_size as u64), bytes(entry.compressed_size as u64));
    match entry.compression {
        CompressionType::None => format!("uncompressed, {after}"),
        codec => format!("{} {before} → {after}", codec.as_str_name()),
    }
}
