//! Why is this stuck? Tables of topics, subscriptions, consumers, producers and connections, on one frame.

mod clients;
mod subscriptions;
mod topics;

use std::sync::Arc;

use itertools::Itertools;
use ratatui::layout::Rect;
use serde_json::Value;

use super::{LABEL, above_detail, next_tab};
use crate::console::canvas::{Canvas, Click};
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Fault, Screen};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::chart::Measure;
use crate::console::widgets::pager::wrap;
use crate::console::widgets::table::{Row, Table};
use crate::console::widgets::trends::{Trends, room_for_charts};
use crate::control::cluster::figures;
use crate::control::{self, Control};
use crate::events::filter::{Field, term};
use crate::wire::TopicName;

const TABS: [(Command, &str); 5] = [
    (Command::Topics, "Topics"),
    (Command::Subscriptions, "Subscriptions"),
    (Command::Consumers, "Consumers"),
    (Command::Producers, "Producers"),
    (Command::Connections, "Connections"),
];

/// The part of the cluster that a table shows.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub topic: Option<TopicName>,
    pub subscription: Option<String>,
}

pub trait Entity: Row {
    /// Its place in [`TABS`].
    const TAB: usize;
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
        Self::within(Scope::default())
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
        match (&self.scope.subscription, &self.scope.topic) {
            (Some(subscription), _) => figures::short(subscription).into(),
            (None, Some(topic)) => topic.short().into(),
            (None, None) => TABS[T::TAB].1.into(),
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
        if let Some(tab) = next_tab(command, T::TAB, TABS.len()).filter(|_| self.scope.topic.is_none()) {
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
        let inside = match self.scope.topic {
            None => canvas.tabbed(list, &TABS.map(|(_, name)| name), T::TAB, self.table.tally()),
            Some(_) => canvas.panel(list, line(Tone::Title, TABS[T::TAB].1), self.table.tally()),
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
