//! The columns of a kind of row, and which of them fit in a width.

use itertools::Itertools;
use ratatui::layout::Rect;
use serde::Serialize;

use super::cell::Cell;
use crate::console::canvas::{Canvas, Click};
use crate::console::text::{Line, line};
use crate::console::theme::Tone;

const GAP: usize = 2;

pub trait Row: Serialize + Send + Sized + 'static {
    const COLUMNS: &'static [Column<Self>];

    /// What stays the same about a row from one refresh to the next.
    fn identity(&self) -> String;

    /// Whether the row has that identity. Long tables answer this without building a string for each row.
    fn is(&self, identity: &str) -> bool {
        self.identity() == identity
    }
}

pub struct Column<T> {
    title: &'static str,
    width: usize,
    /// Text columns widen up to this when there is room.
    widest: usize,
    pub(super) numeric: bool,
    rank: u8,
    pub(super) cell: fn(&T) -> Cell<'_>,
}

impl<T> Column<T> {
    pub const fn text(title: &'static str, width: usize, widest: usize, cell: fn(&T) -> Cell<'_>) -> Self {
        Self { title, width, widest, numeric: false, rank: 0, cell }
    }

    pub const fn number(title: &'static str, width: usize, cell: fn(&T) -> Cell<'_>) -> Self {
        Self { title, width, widest: width, numeric: true, rank: 0, cell }
    }

    fn fit(&self, text: Line, width: usize) -> Line {
        // A column of prose is cut at its end, and one of names in the middle.
        let text = if self.widest > 60 { text.clipped(width) } else { text.abridged(width) };
        if self.numeric { text.right_aligned(width) } else { text.padded(width) }
    }
}

/// A column that a narrow screen does without. The higher the rank, the sooner it goes.
pub const fn optional<T>(rank: u8, column: Column<T>) -> Column<T> {
    Column { rank, ..column }
}

/// The columns that fit in a width, with the room that each gets.
pub struct Grid<T: 'static>(Vec<(usize, &'static Column<T>, usize)>);

impl<T: Row> Grid<T> {
    pub fn new(width: u16) -> Self {
        let mut columns: Vec<_> = T::COLUMNS.iter().enumerate().map(|(at, it)| (at, it, it.width)).collect();
        let used = |columns: &[(usize, &Column<T>, usize)]| columns.iter().map(|it| it.2 + GAP).sum::<usize>() - GAP;
        while used(&columns) > width.into() {
            let Some(least) = columns.iter().position_max_by_key(|it| it.1.rank).filter(|at| columns[*at].1.rank > 0)
            else {
                break;
            };
            columns.remove(least);
        }
        for _ in used(&columns)..width.into() {
            let narrowest = columns.iter_mut().filter(|it| it.2 < it.1.widest).min_by_key(|it| it.2 * 100 / it.1.width);
            let Some(column) = narrowest else { break };
            column.2 += 1;
        }
        Self(columns)
    }

    /// The places in [`Row::COLUMNS`] of those that fit.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(index, ..)| *index)
    }

    pub fn row(&self, canvas: &Canvas, row: &T) -> Line {
        let cells = self.0.iter().map(|(_, column, width)| column.fit((column.cell)(row).into_line(canvas), *width));
        cells.reduce(|left, right| left.and(Tone::Plain, " ".repeat(GAP)).join(right)).unwrap_or_default()
    }

    /// Draws the titles, and returns the area below them.
    pub fn header(&self, canvas: &mut Canvas, area: Rect, order: Option<Order>) -> Rect {
        let mut x = area.x;
        for (index, column, width) in &self.0 {
            let spot = Rect::new(x, area.y, *width as u16, 1).intersection(area);
            let order = order.filter(|order| order.column == *index);
            let tone = if order.is_some() { Tone::Strong } else { Tone::Muted };
            let title = line(tone, column.title);
            let drawn = if column.numeric { canvas.line_right(spot, title) } else { canvas.line(spot, title) };
            if let Some(order) = order {
                let arrow = line(Tone::Accent, if order.descending { "↓" } else { "↑" });
                canvas.line(Rect { x: drawn.right(), width: 1, ..drawn }, arrow);
            }
            canvas.clicks.push((spot, Click::Column(*index)));
            x += (width + GAP) as u16;
        }
        Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub(super) column: usize,
    pub(super) descending: bool,
}
