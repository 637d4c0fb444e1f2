//! Text that scrolls.

use std::cell::Cell;

use ratatui::layout::Rect;

use super::cursor::Window;
use crate::console::canvas::Canvas;
use crate::console::command::Command;
use crate::console::text::Line;

#[derive(Debug, Default)]
pub struct Pager {
    first: usize,
    /// How many rows can be the first one.
    stops: Cell<usize>,
    window: Window,
}

impl Pager {
    /// A pager that shows the end of its text, as it grows too, until it is scrolled.
    pub fn at_end() -> Self {
        Self { first: usize::MAX, ..Self::default() }
    }

    pub fn update(&mut self, command: Command) {
        let stops = self.stops.get();
        let from = self.first.min(stops.saturating_sub(1));
        self.first = match command {
            Command::Bottom => usize::MAX,
            _ => self.window.step(command, from, stops).unwrap_or(self.first),
        };
    }

    /// Draws inside a panel, wrapping long lines after `indent` columns.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, lines: Vec<Line>, indent: usize) {
        let rows = wrap(lines, area, indent);
        let last_stop = rows.len().saturating_sub(area.height.into());
        let first = self.first.min(last_stop);
        self.stops.set(last_stop + 1);
        self.window.frame(None, rows.len(), area.height.into());
        canvas.scrollbar(area, first, rows.len());
        canvas.lines(area, rows.into_iter().skip(first));
    }
}

pub fn wrap(lines: Vec<Line>, area: Rect, indent: usize) -> Vec<Line> {
    lines.into_iter().flat_map(|line| line.wrapped(area.width.into(), indent)).collect()
}
