//! Tenants and their namespaces, each with the sums of its topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Entity, Listing, Scope};
use crate::console::canvas::Canvas;
use crate::console::command::Command;
use crate::console::screen::Context;
use crate::console::screens::fact;
use crate::console::text::Line;
use crate::console::theme::Tone;
use crate::console::widgets::cell::Cell;
use crate::console::widgets::chart::Measure;
use crate::console::widgets::grid::{Column, Row, optional};
use crate::control::cluster::figures::{count, counted};
use crate::control::cluster::{Tenants, Topic};
use crate::control::{self, Control};

/// A namespace, or all those of a tenant together.
#[derive(Debug, Default, Serialize)]
pub struct Namespace {
    /// `tenant/namespace`, or `tenant`.
    name: String,
    topics: u64,
    /// The figures below leave these topics out.
    unloaded: u64,
    messages_in: f64,
    messages_out: f64,
    bytes_in: f64,
    backlog: u64,
    stored_bytes: u64,
    producers: u64,
    subscriptions: u64,
    /// The topic with the largest backlog, and that backlog.
    most_behind: Option<(String, u64)>,
}

impl Namespace {
    fn is_tenant(&self) -> bool {
        !self.name.contains('/')
    }

    fn is_known(&self) -> bool {
        self.unloaded == 0 || self.unloaded < self.topics
    }

    fn add(&mut self, topic: &Topic) {
        self.topics += 1;
        self.unloaded += u64::from(!topic.loaded);
        self.messages_in += topic.messages_in.rate;
        self.messages_out += topic.messages_out.rate;
        self.bytes_in += topic.bytes_in.rate;
        self.backlog += topic.backlog;
        self.stored_bytes += topic.stored_bytes;
        self.producers += topic.producers;
        self.subscriptions += topic.subscriptions;
        if topic.backlog > self.most_behind.as_ref().map_or(0, |(_, backlog)| *backlog) {
            self.most_behind = Some((topic.name.short().to_owned(), topic.backlog));
        }
    }
}

/// Each tenant, followed by its namespaces.
fn sum_up(tenants: &Tenants, topics: &[Topic]) -> Vec<Namespace> {
    let mut rows = BTreeMap::new();
    for (tenant, namespaces) in tenants {
        let names = namespaces.iter().chain([tenant]);
        rows.extend(names.map(|name| ((tenant.as_str(), name.as_str()), Namespace::default())));
    }
    for topic in topics {
        let tenant = topic.name.tenant();
        for name in [tenant, topic.name.namespace()] {
            rows.entry((tenant, name)).or_default().add(topic);
        }
    }
    rows.into_iter().map(|((_, name), sums)| Namespace { name: name.to_owned(), ..sums }).collect()
}

impl Row for Namespace {
    const COLUMNS: &'static [Column<Self>] = &[
        Column::text("TENANT/NAMESPACE", 20, 60, |it| Cell::text(&it.name).toned_if(it.is_tenant(), Tone::Title)),
        Column::number("TOPICS", 6, |it| Cell::count(it.topics)),
        Column::number("IN/S", 6, |it| Cell::amount(it.messages_in).only_if(it.is_known())),
        Column::number("OUT/S", 6, |it| Cell::amount(it.messages_out).only_if(it.is_known())),
        optional(2, Column::number("BYTES/S", 9, |it| Cell::bytes(it.bytes_in as u64).only_if(it.is_known()))),
        Column::number("BACKLOG", 7, |it| Cell::count(it.backlog).only_if(it.is_known())),
        Column::number("STORED", 9, |it| Cell::bytes(it.stored_bytes).only_if(it.is_known())),
        optional(1, Column::number("SUBS", 6, |it| Cell::count(it.subscriptions).only_if(it.is_known()))),
        optional(3, Column::number("PRODUCERS", 9, |it| Cell::count(it.producers).only_if(it.is_known()))),
    ];

    fn identity(&self) -> String {
        self.name.clone()
    }
}

impl Entity for Namespace {
    const SCREEN: Command = Command::Namespaces;
    const WHEN_EMPTY: &str = "No tenants. Make one through the admin API.";
    const COMMANDS: &[(Command, &str)] = &[(Command::Open, "topics"), (Command::Copy, "copy")];
    const DETAIL_ROWS: usize = 3;
    const MEASURES: &[Measure<Self>] = &[
        Measure::rate("In", Tone::Accent, |it| it.is_known().then_some(it.messages_in)),
        Measure::rate("Out", Tone::Good, |it| it.is_known().then_some(it.messages_out)),
        Measure::pile("Backlog", |it| it.is_known().then_some(it.backlog as f64)),
    ];

    async fn fetch(control: Arc<dyn Control>, _scope: Scope) -> control::Result<Vec<Self>> {
        let (tenants, topics) = tokio::try_join!(control.tenants(), control.topics())?;
        Ok(sum_up(&tenants, &topics))
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn detail(&self, _canvas: &Canvas, _width: usize) -> Vec<Line> {
        let mut topics = counted(self.topics, "topic");
        topics.extend((self.unloaded > 0).then(|| format!("; {} not loaded, so not counted", count(self.unloaded))));
        let mut lines = vec![fact(if self.is_tenant() { "Tenant of" } else { "Namespace of" }, topics)];
        let (producers, subscriptions) =
            (counted(self.producers, "producer"), counted(self.subscriptions, "subscription"));
        lines.push(fact("Used by", format!("{producers} and {subscriptions}")));
        let behind = self.most_behind.as_ref();
        lines.extend(behind.map(|(topic, backlog)| fact("Most backlog", format!("{} on {topic}", count(*backlog)))));
        lines
    }

    fn act(&self, _open: Command, cx: &mut Context) {
        cx.open(Listing::<Topic>::within(Scope::Namespace(self.name.clone())));
    }
}
