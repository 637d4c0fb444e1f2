//! Topics, and what can be done to one.

use std::sync::Arc;

use super::{Entity, Listing, Scope, watch};
use crate::console::canvas::Canvas;
use crate::console::command::Command;
use crate::console::screen::Context;
use crate::console::screens::fact;
use crate::console::screens::traffic::{MessageScreen, ask_what_to_trace};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::cell::Cell;
use crate::console::widgets::chart::Measure;
use crate::console::widgets::grid::{Column, Row, optional};
use crate::control::cluster::figures::{age, bytes, counted};
use crate::control::cluster::{Subscription, Topic};
use crate::control::{self, Control};
use crate::events::filter::Field;
use crate::wire::TopicName;

impl Row for Topic {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("TOPIC", 20, 60, |it| Cell::text(it.name.short())),
        Column::number("IN/S", 6, |it| Cell::rate(it.messages_in).only_if(it.loaded)),
        Column::number("OUT/S", 6, |it| Cell::rate(it.messages_out).only_if(it.loaded)),
        optional(2, Column::number("BYTES/S", 9, |it| Cell::byte_rate(it.bytes_in).only_if(it.loaded))),
        Column::number("BACKLOG", 7, |it| Cell::count(it.backlog).only_if(it.loaded)),
        Column::number("STORED", 9, |it| Cell::bytes(it.stored_bytes).only_if(it.loaded)),
        Column::number("SUBS", 4, |it| Cell::count(it.subscriptions).only_if(it.loaded)),
        optional(1, Column::number("PRODUCERS", 9, |it| Cell::count(it.producers).only_if(it.loaded))),
        optional(4, Column::number("MESSAGES", 8, |it| Cell::total(it.messages_in).only_if(it.loaded))),
        optional(3, Column::number("LAST SEND", 9, |it| Cell::age(it.last_publish).only_if(it.loaded))),
    ];

    fn identity(&self) -> String {
        self.name.to_string()
    }

    fn is(&self, identity: &str) -> bool {
        self.name.as_str() == identity
    }
}

impl Entity for Topic {
    const SCREEN: Command = Command::Topics;
    const WHEN_EMPTY: &str = "No topics yet. One is made when a client first uses it.";
    const COMMANDS: &[(Command, &str)] = &[
        (Command::Open, "subscriptions"),
        (Command::Watch, "watch"),
        (Command::Peek, "peek"),
        (Command::Find, "find a key"),
        (Command::Publish, "publish"),
        (Command::Unload, "unload"),
        (Command::Delete, "delete"),
    ];
    const DETAIL_ROWS: usize = 3;
    const MEASURES: &[Measure<Self>] = &[
        Measure::rate("In", Tone::Accent, |it| it.messages_in.known_rate()),
        Measure::rate("Out", Tone::Good, |it| it.messages_out.known_rate()),
        Measure::pile("Backlog", |it| it.loaded.then_some(it.backlog as f64)),
    ];

    async fn fetch(control: Arc<dyn Control>, scope: Scope) -> control::Result<Vec<Self>> {
        let mut topics = control.topics().await?;
        if let Scope::Namespace(name) = scope {
            topics.retain(|topic| topic.is_within(&name));
        }
        Ok(topics)
    }

    fn name(&self) -> &str {
        self.name.as_str()
    }

    fn detail(&self, canvas: &Canvas, _width: usize) -> Vec<Line> {
        if !self.loaded {
            return vec![line(Tone::Muted, "Not loaded by any broker, so its figures are not known.")];
        }
        let (messages, size) = (counted(self.messages_in.total, "message"), bytes(self.bytes_in.total));
        let published = self.last_publish.map_or(String::new(), |time| format!(", {} ago", age(time, canvas.now)));
        vec![
            fact("Since start", format!("{messages} ({size}) in, {} out", counted(self.messages_out.total, "message"))),
            fact("Last entry", self.last_entry.map_or("none".into(), |id| format!("{id}{published}"))),
            fact("Used by", self.users()),
        ]
    }

    fn act(&self, command: Command, cx: &mut Context) {
        let (topic, short) = (self.name.clone(), self.name.short());
        match (command, self.last_entry) {
            (Command::Open | Command::Peek | Command::Find | Command::Watch, _) if !self.loaded => {
                let risk = "Pulsar deletes a loaded topic that has no subscription, producer or retention in about a minute, messages and all.";
                let done = format!("Loaded {short}.");
                cx.confirm(format!("Load {short}?"), vec![line(Tone::Bad, risk)], |cx| {
                    cx.act(done, async |it| it.load_topic(topic).await)
                });
            }
            (Command::Watch, _) => watch(&[(Field::Topic, short)], cx),
            (Command::Open, _) => cx.open(Listing::<Subscription>::within(Scope::Topic(topic))),
            (Command::Peek, Some(id)) => cx.open(MessageScreen::stored(topic, id)),
            (Command::Peek, None) => cx.notice(Tone::Warning, format!("{short} holds no messages.")),
            (Command::Find, _) => ask_what_to_trace(Some(&topic), cx),
            (Command::Publish, _) => publish(topic, cx),
            (Command::Unload, _) => {
                let effect = vec![
                    line(Tone::Plain, format!("Its clients are disconnected and reconnect: {}.", self.users())),
                    line(Tone::Plain, "Unacked messages are delivered again. Nothing is lost."),
                ];
                let done = format!("Unloaded {short}.");
                cx.confirm(format!("Unload {short}?"), effect, |cx| {
                    cx.act(done, async |it| it.unload_topic(topic).await)
                });
            }
            (Command::Delete, _) => {
                let done = format!("Deleted {short}.");
                cx.confirm(format!("Delete {short}?"), self.deleting(), |cx| {
                    cx.act(done, async |it| it.delete_topic(topic).await)
                });
            }
            _ => {}
        }
    }
}

impl Topic {
    /// What deleting it does.
    fn deleting(&self) -> Vec<Line> {
        let (stored, backlog) = (bytes(self.stored_bytes), counted(self.backlog, "unacked message"));
        let loss = match self.loaded {
            true => format!("Its {stored} of messages are deleted for good, with {backlog}."),
            false => "Its messages are deleted for good.".into(),
        };
        let clients = format!("It has {}. A client that reconnects makes it anew, empty.", self.users());
        let mut effect = vec![line(Tone::Bad, loss), line(Tone::Plain, clients)];
        effect.extend(self.name.partition_index().map(|_| {
            line(Tone::Warning, format!("It is one partition of {}. The others stay.", self.name.base().short()))
        }));
        effect
    }

    fn users(&self) -> String {
        if !self.loaded {
            return "no clients".into();
        }
        format!("{} and {}", counted(self.producers, "producer"), counted(self.subscriptions, "subscription"))
    }
}

pub fn publish_to_new(cx: &mut Context) {
    cx.ask("Publish to which topic?", "", |name, cx| {
        publish(TopicName::parse(name).map_err(|error| error.to_string())?, cx);
        Ok(())
    });
}

fn publish(topic: TopicName, cx: &mut Context) {
    cx.ask(format!("Message to publish to {}", topic.short()), "", move |payload, cx| {
        let (topic, payload) = (topic.clone(), payload.to_owned());
        cx.ask("Its key, or nothing for none", "", move |key, cx| {
            let (topic, key, payload) =
                (topic.clone(), Some(key.to_owned()).filter(|it| !it.is_empty()), payload.clone());
            cx.request(
                async |control| control.publish(topic, key, payload).await,
                |id, cx| {
                    cx.notice(Tone::Good, format!("Published as {id}."));
                    cx.refresh();
                },
            );
            Ok(())
        });
        Ok(())
    });
}
