//! Subscriptions, their ack holes, and moving their cursors.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ratatui::layout::{Constraint, Layout, Rect};

use super::{Entity, Listing, Scope, watch};
use crate::console::canvas::{Canvas, WIDE};
use crate::console::command::Command;
use crate::console::screen::Context;
use crate::console::screens::traffic::MessageScreen;
use crate::console::screens::{LABEL, fact};
use crate::console::text::{Line, label, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::chart::Measure;
use crate::console::widgets::grid::{Column, Grid, Row, optional};
use crate::control::cluster::figures::{age, amount, bytes, count, counted, short};
use crate::control::cluster::{AckMap, Consumer, ConsumerState, CursorMove, Subscription};
use crate::control::{self, Control};
use crate::events::filter::Field;
use crate::wire::{MessageId, TopicName};

const ACKED: (Tone, &str) = (Tone::Good, "▃");
const UNACKED: (Tone, &str) = (Tone::Bad, "▇");
const UNREAD: (Tone, &str) = (Tone::Muted, "░");

impl Row for Subscription {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("TOPIC", 14, 40, |it| Cell::text(it.topic.short())),
        Column::text("SUBSCRIPTION", 14, 40, |it| Cell::text(short(&it.name))),
        optional(
            2,
            Column::text("TYPE", 10, 10, |it| Cell::maybe(it.kind.map(|it| Value::Text(it.to_string().into())))),
        ),
        Column::number("BACKLOG", 7, |it| Cell::count(it.backlog())),
        optional(3, Column::number("ENTRIES", 7, |it| Cell::count(it.backlog_entries))),
        Column::number("OLDEST", 6, |it| Cell::age(it.oldest.as_ref().and_then(|it| it.published))),
        Column::number("OUT/S", 6, |it| Cell::rate(it.dispatched)),
        optional(4, Column::number("UNACKED", 7, |it| Cell::count(it.unacked()))),
        optional(4, Column::number("HOLES", 5, |it| Cell::maybe(it.acks.as_ref().map(|it| Value::Count(it.holes))))),
        optional(5, Column::number("IDS/ACK", 7, |it| Cell::maybe(it.acked.per(it.ack_commands).map(Value::Amount)))),
        Column::text("CONSUMERS", 17, 17, consumers),
    ];

    fn identity(&self) -> String {
        format!("{}\n{}", self.topic, self.name)
    }

    fn is(&self, identity: &str) -> bool {
        identity.split_once('\n') == Some((self.topic.as_str(), &self.name))
    }
}

fn consumers(subscription: &Subscription) -> Cell<'_> {
    let (words, state) = subscription.consumers_in_words();
    let unattended = if subscription.backlog_entries > 0 { Tone::Warning } else { Tone::Muted };
    Cell::text(words).toned(state.map_or(unattended, Tone::from))
}

impl From<ConsumerState> for Tone {
    fn from(state: ConsumerState) -> Self {
        match state {
            ConsumerState::Receiving => Self::Good,
            _ if state.is_trouble() => Self::Bad,
            _ => Self::Muted,
        }
    }
}

impl Entity for Subscription {
    const SCREEN: Command = Command::Subscriptions;
    const WHEN_EMPTY: &str = "No subscriptions. One is made when a consumer subscribes.";
    const COMMANDS: &[(Command, &str)] = &[
        (Command::Open, "consumers"),
        (Command::Peek, "peek"),
        (Command::Watch, "watch"),
        (Command::Skip, "skip"),
        (Command::ResetCursor, "reset"),
        (Command::ClearBacklog, "clear"),
        (Command::Delete, "delete"),
    ];
    const DETAIL_ROWS: usize = 6;
    const MEASURES: &[Measure<Self>] = &[
        Measure::pile("Backlog", |it| Some(it.backlog() as f64)),
        Measure::rate("Out", Tone::Good, |it| it.dispatched.known_rate()),
    ];

    async fn fetch(control: Arc<dyn Control>, scope: Scope) -> control::Result<Vec<Self>> {
        control.subscriptions(scope.topic()).await
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn detail(&self, canvas: &Canvas, width: usize) -> Vec<Line> {
        let kind = self.kind.map_or("No consumer yet".into(), |kind| kind.to_string());
        let per_ack = self
            .acked
            .per(self.ack_commands)
            .map_or(String::new(), |it| format!(", {} ids per ack command", amount(it)));
        let mut backlog = format!("{}, {}", self.backlog_in_full(), bytes(self.backlog_bytes));
        for (entries, why) in [(self.delayed, "delayed"), (self.waiting_for_key, "waiting for a key")] {
            backlog.extend((entries > 0).then(|| format!("; {} {why}", count(entries))));
        }
        let redelivered =
            self.redelivered.known_total().map_or(String::new(), |it| format!(", {} redelivered so far", count(it)));
        let mut lines = vec![
            fact("Type", format!("{kind}{}{per_ack}", if self.durable { "" } else { ", not durable" })),
            fact("Backlog", backlog),
            fact("Unacked", format!("{} with consumers{redelivered}", count(self.unacked()))),
        ];
        let Some(oldest) = &self.oldest else { return lines };
        let mut about = oldest.id.to_string();
        about.extend(oldest.key.as_ref().map(|key| format!(", key {key:?}")));
        about.extend(oldest.published.map(|time| format!(", {} old", age(time, canvas.now))));
        about.extend(self.consumers.iter().find(|it| it.holds_oldest).map(|it| format!(", held by {}", it.name)));
        lines.push(fact("Oldest", about).clipped(width + LABEL));
        if let Some(why) = &self.read_error {
            lines.push(label("Unreadable", LABEL).and(Tone::Bad, why));
            return lines;
        }
        let Some(acks) = &self.acks else { return lines };
        let legend = [(UNACKED, "unacked"), (ACKED, "acked"), (UNREAD, "not sent yet")]
            .into_iter()
            .fold(label("", LABEL), |legend, ((tone, mark), meaning)| {
                legend.and(tone, mark).and(Tone::Muted, format!(" {meaning}  "))
            });
        let span = format!("{} in {}", counted(acks.holes, "hole"), counted(acks.entries, "entry"));

        lines.push(label("Acks", LABEL).join(strip(acks, width)));
        lines.push(legend.and(Tone::Plain, span));
        lines
    }

    fn draw_related(&self, canvas: &mut Canvas, area: Rect) -> Rect {
        if area.width < WIDE {
            return area;
        }
        let [charts, list] = area.layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Length(74)]));
        let inside = canvas.panel(list, line(Tone::Title, "Consumers"), line(Tone::Muted, self.consumers.len()));
        let grid = Grid::new(inside.width);
        let rows = grid.header(canvas, inside, None);
        let worst_first = self.consumers.iter().sorted_by_key(|consumer| !consumer.state.is_trouble());
        let lines = worst_first.take(rows.height.into()).map(|consumer| grid.row(canvas, consumer)).collect_vec();
        canvas.lines(rows, lines);
        charts
    }

    fn act(&self, command: Command, cx: &mut Context) {
        let target = Target { topic: self.topic.clone(), subscription: self.name.clone() };
        let (place, lost) = (target.place(), format!("{} will never be delivered to it.", self.backlog_in_full()));
        match (command, &self.oldest) {
            (Command::Open, _) => {
                cx.open(Listing::<Consumer>::within(Scope::Subscription(target.topic, target.subscription)));
            }
            (Command::Watch, _) => watch(&[(Field::Topic, self.topic.short()), (Field::Subscription, &self.name)], cx),
            (Command::Peek, Some(oldest)) => cx.open(MessageScreen::stored(target.topic, oldest.id)),
            (Command::Peek, None) if self.backlog_entries > 0 => {
                cx.notice(Tone::Warning, "Its oldest message is not known yet.")
            }
            (Command::Peek | Command::Skip | Command::ClearBacklog, _) if self.backlog_entries == 0 => {
                cx.notice(Tone::Warning, format!("{place} has no backlog."));
            }
            (Command::Skip, _) => cx.ask(format!("Skip how many entries of {place}?"), 1, move |text, cx| {
                let entries = text.parse().ok().filter(|it| *it > 0).ok_or("give a whole number above 0")?;
                let effect =
                    format!("Its oldest {} will be acked without being processed.", counted(entries, "unacked entry"));
                target.clone().confirm_move("Skip on", effect, CursorMove::Skip(entries), cx);
                Ok(())
            }),
            (Command::ClearBacklog, _) => target.confirm_move("Clear the backlog of", lost, CursorMove::Clear, cx),
            (Command::ResetCursor, _) => {
                let question =
                    format!("Move {place} to earliest, latest, an id (3:17), an age (10m) or a time (RFC 3339)");
                cx.ask(question, "earliest", move |text, cx| {
                    let to = parse_position(text, cx.now)?;
                    let effect = format!("Delivery restarts at {text}. Earlier messages count as acked, and later ones are delivered again.");
                    target.clone().confirm_move("Move the cursor of", effect, to, cx);
                    Ok(())
                });
            }
            (Command::Delete, _) => {
                let consumers = counted(self.consumers.len() as u64, "consumer");
                let effect = vec![line(Tone::Bad, lost), line(Tone::Plain, format!("This disconnects {consumers}."))];
                cx.confirm(format!("Delete {place}?"), effect, move |cx| {
                    let Target { topic, subscription } = target;
                    cx.act(format!("Deleted {place}."), async |it| it.delete_subscription(topic, subscription).await);
                });
            }
            _ => {}
        }
    }
}

impl Subscription {
    fn backlog_in_full(&self) -> String {
        let entries = counted(self.backlog_entries, "entry");
        self.backlog_messages
            .map_or(entries.clone(), |messages| format!("{} in {entries}", counted(messages, "message")))
    }
}

#[derive(Clone)]
struct Target {
    topic: TopicName,
    subscription: String,
}

impl Target {
    fn place(&self) -> String {
        format!("{} › {}", self.topic.short(), short(&self.subscription))
    }

    fn confirm_move(self, verb: &str, effect: String, to: CursorMove, cx: &mut Context) {
        let effect = vec![line(Tone::Bad, effect), line(Tone::Plain, "Other subscriptions are not affected.")];
        cx.confirm(format!("{verb} {}?", self.place()), effect, move |cx| {
            let done = format!("Moved the cursor of {}.", self.place());
            cx.act(done, async move |control| control.move_cursor(self.topic, self.subscription, to).await);
        });
    }
}

fn parse_position(text: &str, now: Timestamp) -> Result<CursorMove, &'static str> {
    let ago = || now.checked_sub(SignedDuration::try_from(humantime::parse_duration(text).ok()?).ok()?).ok();
    match text.to_lowercase().as_str() {
        "earliest" => Ok(CursorMove::ToMessage(MessageId::EARLIEST)),
        "latest" => Ok(CursorMove::ToMessage(MessageId::LATEST)),
        _ => (text.parse().ok().map(CursorMove::ToMessage))
            .or_else(|| text.parse().ok().or_else(ago).map(CursorMove::ToTime))
            .ok_or("give earliest, latest, an id like 3:17, an age like 10m, or a time like 2027-01-02T03:04:05Z"),
    }
}

/// The entries from the oldest unacked one to the end of the topic. A hole shows however small it is.
fn strip(acks: &AckMap, width: usize) -> Line {
    let (entries, width) = (acks.entries.max(1), width as u64);
    // With too many ranges to list, nothing is known after the last listed one.
    let known = if acks.holes > acks.acked.len() as u64 { acks.acked.last().map_or(0, |it| it.1) } else { entries };
    (0..width).fold(Line::default(), |strip, column| {
        let start = column * entries / width;
        let end = ((column + 1) * entries / width).max(start + 1);
        let (tone, mark) = match start {
            _ if acks.acked.iter().any(|(from, to)| *from <= start && end <= *to) => ACKED,
            _ if start >= acks.read => UNREAD,
            _ if start >= known => (Tone::Muted, "·"),
            _ => UNACKED,
        };
        strip.and(tone, mark)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_unacked_entry_among_many_shows_in_the_strip() {
        let acks = AckMap { holes: 2, entries: 1000, read: 800, acked: vec![(1, 450), (451, 700)] };
        assert_eq!(strip(&acks, 10).plain(), "▇▃▃▃▇▃▃▇░░");
    }

    #[test]
    fn positions_are_read_in_every_form() {
        let now: Timestamp = "2027-01-02T03:10:00Z".parse().unwrap();
        let then = CursorMove::ToTime("2027-01-02T03:00:00Z".parse().unwrap());
        assert_eq!(parse_position("10m", now), Ok(then));
        assert_eq!(parse_position("2027-01-02T04:00:00+01:00", now), Ok(then));
        assert_eq!(parse_position("3:17", now), Ok(CursorMove::ToMessage(MessageId::new(3, 17))));
        assert_eq!(parse_position("Latest", now), Ok(CursorMove::ToMessage(MessageId::LATEST)));
        assert!(parse_position("10", now).is_err());
    }
}
