//! The screens. Each holds its own state, takes commands and draws itself.

mod changes;
mod charts;
mod entities;
mod functions;
mod help;
mod overview;
mod traffic;

use ratatui::layout::{Constraint, Layout, Rect};

pub use self::entities::is_listing;
pub use self::help::Help;
use super::canvas::WIDE;
use super::command::Command;
use super::screen::Screen;
use super::text::{Line, label};
use super::theme::Tone;
use crate::control::cluster::{Connection, Consumer, Producer, Subscription, Topic};

/// The width of the labels in a detail pane.
const LABEL: usize = 14;

/// A fresh screen for a command that opens one.
pub fn main_screen(command: Command) -> Option<Box<dyn Screen>> {
    Some(match command {
        Command::Overview => Box::<overview::OverviewScreen>::default(),
        Command::Traffic => Box::<traffic::TrafficScreen>::default(),
        Command::Namespaces => Box::<entities::Listing<entities::Namespace>>::default(),
        Command::Topics => Box::<entities::Listing<Topic>>::default(),
        Command::Subscriptions => Box::<entities::Listing<Subscription>>::default(),
        Command::Consumers => Box::<entities::Listing<Consumer>>::default(),
        Command::Producers => Box::<entities::Listing<Producer>>::default(),
        Command::Connections => Box::<entities::Listing<Connection>>::default(),
        Command::Functions => Box::<functions::GraphScreen>::default(),
        Command::Defaults => Box::<changes::DefaultsScreen>::default(),
        Command::History => Box::<changes::HistoryScreen>::default(),
        Command::Rollout => Box::<changes::RolloutScreen>::default(),
        _ => return None,
    })
}

/// A labelled value of a detail pane.
fn fact(name: &str, value: impl std::fmt::Display) -> Line {
    label(name, LABEL).and(Tone::Plain, value)
}

/// A list, and under it a pane with room for `rows` of detail.
fn above_detail(area: Rect, rows: usize) -> [Rect; 2] {
    area.layout(&Layout::vertical([
        Constraint::Fill(1),
        Constraint::Length((rows as u16 + 2).min(area.height * 3 / 5)),
    ]))
}

/// Two panes: side by side on a wide screen, where the first takes `percent`; otherwise the first takes `rows`.
fn two_panes(area: Rect, percent: u16, rows: u16) -> [Rect; 2] {
    if area.width >= WIDE {
        area.layout(&Layout::horizontal([Constraint::Percentage(percent), Constraint::Fill(1)]))
    } else {
        area.layout(&Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]))
    }
}

/// The tab that `command` leads to from `current`, if it changes tab.
fn next_tab(command: Command, current: usize, tabs: usize) -> Option<usize> {
    match command {
        Command::NextPane | Command::Right => Some((current + 1) % tabs),
        Command::PreviousPane | Command::Left => Some((current + tabs - 1) % tabs),
        _ => None,
    }
}
