//! Consumers, producers and connections.

use std::sync::Arc;

use itertools::Itertools;

use super::{Entity, Scope, watch};
use crate::console::canvas::Canvas;
use crate::console::command::Command;
use crate::console::screen::Context;
use crate::console::screens::{LABEL, fact};
use crate::console::text::{Line, label};
use crate::console::theme::Tone;
use crate::console::widgets::cell::{Cell, Value};
use crate::console::widgets::chart::Measure;
use crate::console::widgets::grid::{Column, Row, optional};
use crate::control::cluster::figures::{age, bytes, count, counted, short};
use crate::control::cluster::{Client, Connection, Consumer, Producer};
use crate::control::{self, Control};
use crate::events::filter::Field;

const WATCH: &[(Command, &str)] = &[(Command::Watch, "watch"), (Command::Copy, "copy")];

fn client_facts(client: &Client, canvas: &Canvas) -> Vec<Line> {
    let mut lines = vec![
        fact("Client", format!("{} at {}", client.version, client.address)),
        fact("Connected", format!("{}, {} ago", canvas.date(client.since), age(client.since, canvas.now))),
    ];
    if !client.metadata.is_empty() {
        lines.push(fact("Metadata", client.metadata.iter().map(|(key, value)| format!("{key}={value}")).join(" ")));
    }
    lines
}

impl Row for Consumer {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("CONSUMER", 13, 32, |it| Cell::text(short(&it.name))),
        Column::text("SUBSCRIPTION", 13, 32, |it| Cell::text(short(&it.subscription))),
        optional(2, Column::text("TOPIC", 14, 32, |it| Cell::text(it.topic.short()))),
        Column::text("STATE", 13, 13, |it| Cell::text(it.state.to_string()).toned(it.state.into())),
        Column::number("OUT/S", 6, |it| Cell::rate(it.dispatched)),
        Column::number("UNACKED", 7, |it| Cell::count(it.unacked)),
        Column::number("PERMITS", 7, |it| Cell::count(it.permits.max(0).unsigned_abs())),
        optional(1, Column::number("PRIO", 4, |it| Cell::maybe(it.priority.map(|it| Value::Integer(it.into()))))),
        optional(3, Column::number("IDS/ACK", 7, |it| Cell::maybe(it.acked.per(it.ack_commands).map(Value::Amount)))),
        optional(3, Column::number("LAST ACK", 8, |it| Cell::age(it.last_ack))),
    ];

    fn identity(&self) -> String {
        format!("{} {}", self.client.connection, self.id)
    }
}

impl Entity for Consumer {
    const SCREEN: Command = Command::Consumers;
    const WHEN_EMPTY: &str = "No consumer is connected.";
    const COMMANDS: &[(Command, &str)] = WATCH;
    const DETAIL_ROWS: usize = 5;
    const MEASURES: &[Measure<Self>] = &[
        Measure::rate("Out", Tone::Good, |it| it.dispatched.known_rate()),
        Measure::rate("Acked", Tone::Accent, |it| it.acked.known_rate()),
        Measure::pile("Unacked", |it| Some(it.unacked as f64)),
    ];

    async fn fetch(control: Arc<dyn Control>, scope: Scope) -> control::Result<Vec<Self>> {
        let subscriptions = control.subscriptions(scope.topic()).await?.into_iter();
        let wanted = subscriptions.filter(|it| !matches!(&scope, Scope::Subscription(_, name) if *name != it.name));
        Ok(wanted.flat_map(|subscription| subscription.consumers).collect())
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn act(&self, _watch: Command, cx: &mut Context) {
        watch(&[(Field::Topic, self.topic.short()), (Field::Consumer, &self.name)], cx);
    }

    fn detail(&self, canvas: &Canvas, _width: usize) -> Vec<Line> {
        let tone = if self.state.is_trouble() { Tone::Bad } else { Tone::Plain };
        let mut received = format!("{} from {}", counted(self.dispatched.total, "message"), self.topic.short());
        if let Some((acked, commands)) = self.acked.known_total().zip(self.ack_commands.known_total()) {
            received += &format!("; acked {} in {}", count(acked), counted(commands, "command"));
        }
        let own = vec![label("State", LABEL).and(tone, self.state.explanation()), fact("Received", received)];
        [own, client_facts(&self.client, canvas)].concat()
    }
}

impl Row for Producer {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("PRODUCER", 16, 44, |it| Cell::text(short(without_id(it)))),
        Column::text("TOPIC", 16, 44, |it| Cell::text(it.topic.short())),
        Column::number("IN/S", 6, |it| Cell::rate(it.messages)),
        Column::number("BYTES/S", 9, |it| Cell::byte_rate(it.bytes)),
        optional(2, Column::number("ENTRIES/S", 9, |it| Cell::rate(it.entries))),
        Column::number("PER ENTRY", 9, |it| Cell::maybe(it.messages.per(it.entries).map(Value::Amount))),
        optional(1, Column::number("SENT", 7, |it| Cell::total(it.messages))),
        optional(3, Column::text("ADDRESS", 21, 21, |it| Cell::text(&it.client.address))),
    ];

    fn identity(&self) -> String {
        format!("{} {}", self.client.connection, self.id)
    }
}

/// A function's producer is named after the function and, past a `#`, its id.
fn without_id(producer: &Producer) -> &str {
    let function =
        producer.client.metadata.get("id").filter(|function| producer.name.starts_with(&format!("{function}#")));
    function.unwrap_or(&producer.name)
}

impl Entity for Producer {
    const SCREEN: Command = Command::Producers;
    const WHEN_EMPTY: &str = "No producer is connected.";
    const COMMANDS: &[(Command, &str)] = WATCH;
    const DETAIL_ROWS: usize = 4;
    const MEASURES: &[Measure<Self>] = &[
        Measure::rate("In", Tone::Good, |it| it.messages.known_rate()),
        Measure::byte_rate("Written", |it| it.bytes.known_rate()),
    ];

    async fn fetch(control: Arc<dyn Control>, scope: Scope) -> control::Result<Vec<Self>> {
        let mut producers = control.producers().await?;
        if let Some(topic) = scope.topic() {
            producers.retain(|producer| producer.topic == topic);
        }
        Ok(producers)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn act(&self, _watch: Command, cx: &mut Context) {
        watch(&[(Field::Topic, self.topic.short()), (Field::Producer, &self.name)], cx);
    }

    fn detail(&self, canvas: &Canvas, _width: usize) -> Vec<Line> {
        let sent = self.messages.known_total().map(|messages| {
            let (messages, entries) = (counted(messages, "message"), counted(self.entries.total, "entry"));
            fact("Sent", format!("{messages} in {entries}, {}", bytes(self.bytes.total)))
        });
        sent.into_iter().chain(client_facts(&self.client, canvas)).collect()
    }
}

impl Row for Connection {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("ADDRESS", 21, 30, |it| Cell::text(&it.client.address)),
        Column::text("CLIENT", 18, 40, |it| Cell::text(&it.client.version)),
        Column::number("PRODUCERS", 9, |it| Cell::count(it.producers)),
        Column::number("CONSUMERS", 9, |it| Cell::count(it.consumers)),
        optional(1, Column::number("UNSENT", 8, |it| Cell::maybe(it.unsent_bytes.map(Value::Bytes)))),
        Column::number("AGE", 6, |it| Cell::age(Some(it.client.since))),
    ];

    fn identity(&self) -> String {
        self.client.connection.to_string()
    }
}

impl Entity for Connection {
    const SCREEN: Command = Command::Connections;
    const WHEN_EMPTY: &str = "No client is connected.";
    const COMMANDS: &[(Command, &str)] = WATCH;
    const DETAIL_ROWS: usize = 2;
    const MEASURES: &[Measure<Self>] = &[];

    async fn fetch(control: Arc<dyn Control>, _scope: Scope) -> control::Result<Vec<Self>> {
        control.connections().await
    }

    fn name(&self) -> &str {
        &self.client.address
    }

    fn act(&self, _watch: Command, cx: &mut Context) {
        watch(&[(Field::Connection, &self.client.address)], cx);
    }

    fn detail(&self, canvas: &Canvas, _width: usize) -> Vec<Line> {
        client_facts(&self.client, canvas)
    }
}
