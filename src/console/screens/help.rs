//! The keys, as they are bound now.

use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Rect};
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::console::canvas::{Canvas, WIDE};
use crate::console::command::{Command, Group, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::pager::Pager;

const KEYS: usize = 17;
const NAME: usize = 15;

pub struct Help {
    screen: String,
    offers: Vec<Offer>,
    pager: Pager,
}

impl Help {
    pub const TITLE: &str = "Help";

    pub fn new(screen: String, offers: Vec<Offer>) -> Self {
        Self { screen, offers, pager: Pager::default() }
    }
}

impl Screen for Help {
    fn title(&self) -> String {
        Self::TITLE.into()
    }

    fn offers(&self) -> Vec<Offer> {
        vec![Command::Down.offer("scroll")]
    }

    fn update(&mut self, command: Command, _cx: &mut Context) {
        self.pager.update(command);
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let own = self.offers.iter().filter(|it| !matches!(it.command.group(), Group::Screens | Group::General)).map(
            |offer| {
                let does = if is_worded_by_screen(offer.command) {
                    sentence(offer.label)
                } else {
                    offer.command.help().into()
                };
                entry(canvas, offer.command, &does)
                    .and(Tone::Muted, offer.obstacle.map_or(String::new(), |it| format!(". {it}")))
            },
        );
        let group = |title, group| {
            section(title, Command::iter().filter(|it| it.group() == group).map(|it| entry(canvas, it, it.help())))
        };
        let left = [section(&self.screen, own), group("Screens", Group::Screens)].concat();
        let right = [group("Everywhere", Group::General), group("Moving", Group::Moving)].concat();
        let inside =
            canvas.panel(area, line(Tone::Title, "Keys"), line(Tone::Muted, "rebind them by name in keys.yml"));
        if area.width >= WIDE && left.len().max(right.len()) <= inside.height.into() {
            let [first, second] = inside.layout(&Layout::horizontal([Constraint::Fill(1); 2]).spacing(2));
            Pager::default().draw(canvas, first, left, KEYS + NAME);
            Pager::default().draw(canvas, second, right, KEYS + NAME);
        } else {
            self.pager.draw(canvas, inside, [left, right].concat(), KEYS + NAME);
        }
    }

    fn export(&self) -> Value {
        Command::iter().map(|command| (command.name().to_owned(), command.help())).collect()
    }
}

fn section(title: &str, entries: impl Iterator<Item = Line>) -> Vec<Line> {
    [line(Tone::Title, title)].into_iter().chain(entries).chain([Line::default()]).collect()
}

fn entry(canvas: &Canvas, command: Command, does: &str) -> Line {
    let keys = canvas.preferences().keymap.keys(command).iter().join(" ");
    line(Tone::Key, keys).padded(KEYS).and(Tone::Accent, command.name()).padded(KEYS + NAME).and(Tone::Plain, does)
}

/// What Enter or an arrow does differs from screen to screen.
fn is_worded_by_screen(command: Command) -> bool {
    command.is_global() && command != Command::NextPane
}

fn sentence(label: &str) -> String {
    label[..1].to_uppercase() + &label[1..]
}
