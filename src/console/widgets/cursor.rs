//! Moving through a list that is longer than its pane.

use std::cell::Cell;
use std::ops::Range;

use ratatui::layout::Rect;

use crate::console::canvas::{Canvas, Click};
use crate::console::command::Command;
use crate::console::text::Line;

/// Which rows are in view. Only drawing knows the pane's height, so drawing keeps this up to date.
#[derive(Debug, Default)]
pub struct Window {
    first: Cell<usize>,
    height: Cell<usize>,
}

impl Window {
    /// Where `command` leads from row `from` of `total`, if it is a movement.
    pub fn step(&self, command: Command, from: usize, total: usize) -> Option<usize> {
        let page = self.height.get().max(1);
        let to = match command {
            Command::Up => from.saturating_sub(1),
            Command::Down => from + 1,
            Command::PageUp => from.saturating_sub(page),
            Command::PageDown => from + page,
            Command::Top => 0,
            Command::Bottom => total,
            _ => return None,
        };
        Some(to.min(total.checked_sub(1)?))
    }

    /// Scrolls as little as possible to keep `selected` in view.
    pub fn frame(&self, selected: Option<usize>, total: usize, height: usize) -> Range<usize> {
        let mut first = self.first.get().min(total.saturating_sub(height));
        if let Some(selected) = selected {
            first = first.max((selected + 1).saturating_sub(height)).min(selected);
        }
        self.first.set(first);
        self.height.set(height);
        first..total.min(first + height)
    }

    /// Keeps the same rows in view after `count` were put before them.
    pub fn shift(&self, count: usize) {
        self.first.set(self.first.get() + count);
    }

    /// Draws the rows in view inside a panel, asking `row` for those alone.
    pub fn draw(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        (selected, total): (Option<usize>, usize),
        row: impl Fn(&Canvas, usize) -> Line,
    ) {
        let shown = self.frame(selected, total, area.height.into());
        canvas.scrollbar(area, shown.start, total);
        for (index, spot) in shown.zip(area.rows()) {
            canvas.line(spot, row(canvas, index));
            canvas.clicks.push((spot, Click::Row(index)));
            if selected == Some(index) {
                canvas.select(spot);
            }
        }
    }
}

/// A selection by position, for lists whose rows stay where they are.
#[derive(Debug, Default)]
pub struct Cursor {
    pub index: usize,
    window: Window,
}

impl Cursor {
    pub fn at(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    pub fn update(&mut self, command: Command, total: usize) {
        self.index = self.window.step(command, self.index, total).unwrap_or(self.index);
    }

    pub fn click(&mut self, click: Click) {
        if let Click::Row(index) = click {
            self.index = index;
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, lines: &[Line]) {
        let selected = (self.index < lines.len()).then_some(self.index);
        self.window.draw(canvas, area, (selected, lines.len()), |_, index| lines[index].clone());
    }
}
