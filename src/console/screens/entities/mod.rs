//! Why is this stuck? Tables of namespaces, topics, subscriptions and clients, on one frame.

mod clients;
mod namespaces;
mod subscriptions;
mod topics;

use std::sync::Arc;

use itertools::Itertools;
use ratatui::layout::Rect;
use serde_json::Value;

pub use self::namespaces::Namespace;
use super::{LABEL, above_detail, next_tab};
use crate::console::canvas::{Canvas, Click};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::chart::Measure;
use crate::console::widgets::grid::Row;
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::Table;
use crate::console::widgets::trends::{Trends, room_for_charts};
use crate::control::cluster::figures;
use crate::control::{self, Control};
use crate::events::filter::{Field, term};
use crate::wire::TopicName;

const TABS: [(Command, &str); 6] = [
    (Command::Namespaces, "Namespaces"),
    (Command::Topics, "Topics"),
    (Command::Subscriptions, "Subscriptions"),
    (Command::Consumers, "Consumers"),
    (Command::Producers, "Producers"),
    (Command::Connections, "Connections"),
];

/// Whether `command` opens one of these tables.
pub fn is_listing(command: Command) -> bool {
    TABS.iter().any(|(tab, _)| *tab == command)
}

/// The part of the cluster that a table shows.
#[derive(Debug, Clone, PartialEq)]
pub enum Scope {
    Cluster,
    /// `tenant/namespace`, or a whole `tenant`.
    Namespace(String),
    Topic(TopicName),
    Subscription(TopicName, String),
}

impl Scope {
    fn topic(&self) -> Option<TopicName> {
        match self {
            Self::Topic(topic) | Self::Subscription(topic, _) => Some(topic.clone()),
            Self::Cluster | Self::Namespace(_) => None,
        }
    }
}

pub trait Entity: Row {
    /// Its entry in [`TABS`].
    const SCREEN: Command;
    const WHEN_EMPTY: &str;
    const COMMANDS: &[(Command, &str)];
    /// The rows that its detail pane usually needs.
    const DETAIL_ROWS: usize;
    /// What is charted about the selected one, on a tall screen.
    const MEASURES: &[Measure<Self>];

    fn fetch(control: Arc<dyn Control>, scope: Scope) -> impl Future<Output = control::Result<Vec<Self>>> + Send;

    fn name(&self) -> &str;

    fn detail(&self, canvas: &Canvas, width: usize) -> Vec<Line>;

    /// Draws what belongs to it on a tall screen, and returns the room left for charts.
    fn draw_related(&self, _canvas: &mut Canvas, area: Rect) -> Rect {
        area
    }

    /// Carries out one of [`Self::COMMANDS`].
    fn act(&self, command: Command, cx: &mut Context);
}

/// Opens the traffic that has all these fields.
fn watch(fields: &[(Field, &str)], cx: &mut Context) {
    cx.go(Command::Traffic, Some(fields.iter().map(|(field, value)| term(*field, value)).join(" and ")));
}

pub struct Listing<T> {
    scope: Scope,
    table: Table<T>,
    trends: Trends,
    /// The name to select once the rows are there.
    wanted: Option<String>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self::within(Scope::Cluster)
    }
}

impl<T> Listing<T> {
    pub fn within(scope: Scope) -> Self {
        Self { scope, table: Table::default(), trends: Trends::default(), wanted: None }
    }

    pub fn selecting(self, name: &str) -> Self {
        Self { wanted: Some(name.to_owned()), ..self }
    }
}

impl<T: Entity> Listing<T> {
    fn tab() -> usize {
        TABS.iter().position(|(command, _)| *command == T::SCREEN).expect("every entity has a tab")
    }

    fn show(&mut self, rows: Vec<T>, cx: &mut Context) {
        let wanted = self.wanted.take().map(|name| rows.iter().find(|row| row.name() == name).map(T::identity));
        self.table.set_rows(rows);
        if let Some(identity) = wanted {
            self.table.select(identity.unwrap_or_default());
        }
        self.trends.record(&self.table, T::MEASURES, cx.now);
    }
}

impl<T: Entity> Screen for Listing<T> {
    fn title(&self) -> String {
        match &self.scope {
            Scope::Cluster => TABS[Self::tab()].1.into(),
            Scope::Namespace(name) => name.clone(),
            Scope::Topic(topic) => topic.short().into(),
            Scope::Subscription(_, name) => figures::short(name).into(),
        }
    }

    fn offers(&self) -> Vec<Offer> {
        let on_selection = T::COMMANDS.iter().map(|(command, label)| {
            // A first message makes the first topic.
            let needs_row = *command != Command::Publish || !self.table.is_loaded();
            command.offer(label).unless(needs_row && self.table.selected().is_none(), "Nothing is selected.")
        });
        on_selection.chain([Command::Sort.offer("sort"), Command::Reverse.offer("reverse")]).collect()
    }

    fn refresh(&mut self, cx: &mut Context) {
        let scope = self.scope.clone();
        cx.load("rows", |control| T::fetch(control, scope), Self::show);
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        if let Some(tab) = next_tab(command, Self::tab(), TABS.len()).filter(|_| self.scope == Scope::Cluster) {
            return cx.go(TABS[tab].0, None);
        }
        match self.table.selected() {
            Some(row) if T::COMMANDS.iter().any(|(own, _)| *own == command) => row.act(command, cx),
            None if command == Command::Publish => topics::publish_to_new(cx),
            _ => self.table.update(command),
        }
    }

    fn click(&mut self, click: Click, cx: &mut Context) {
        match click {
            Click::Tab(tab) => cx.go(TABS[tab].0, None),
            _ => self.table.click(click),
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let [list, pane] = above_detail(area, T::DETAIL_ROWS);
        let (list, room) = if T::MEASURES.is_empty() { (list, None) } else { room_for_charts(list) };
        if let Some(room) = room {
            let room = self.table.selected().map_or(room, |row| row.draw_related(canvas, room));
            self.trends.draw(canvas, room, &self.table, T::MEASURES);
        }
        let inside = match self.scope {
            Scope::Cluster => canvas.tabbed(list, &TABS.map(|(_, name)| name), Self::tab(), self.table.tally()),
            _ => canvas.panel(list, line(Tone::Title, TABS[Self::tab()].1), self.table.tally()),
        };
        self.table.draw(canvas, inside, T::WHEN_EMPTY);
        let selected = self.table.selected();
        let inside = canvas.panel(
            pane,
            selected.map_or_else(Line::default, |row| line(Tone::Strong, row.name())),
            Line::default(),
        );
        if let Some(row) = selected {
            let detail = row.detail(canvas, usize::from(inside.width).saturating_sub(LABEL));
            canvas.lines(inside, wrap(detail, inside, LABEL));
        }
    }

    fn filter(&self) -> Option<&str> {
        Some(self.table.filter())
    }

    fn set_filter(&mut self, text: &str, _cx: &mut Context) -> Result<(), Fault> {
        self.table.set_filter(text);
        Ok(())
    }

    fn copy(&self) -> Option<String> {
        self.table.selected().map(|row| row.name().to_owned())
    }

    fn export(&self) -> Value {
        self.table.export()
    }
}
