//! A sortable, filterable table whose selection follows a row's identity. Only the rows in view are formatted.

use itertools::Itertools;
use ratatui::layout::Rect;
use serde::Serialize;

use super::cell::Cell;
use super::cursor::Window;
use crate::console::canvas::{Canvas, Click};
use crate::console::command::Command;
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
    numeric: bool,
    rank: u8,
    cell: fn(&T) -> Cell<'_>,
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
    column: usize,
    descending: bool,
}

pub struct Table<T> {
    rows: Vec<T>,
    /// Indexes of the rows that pass the filter, in order.
    shown: Vec<usize>,
    /// Without an order, rows stay as they were given.
    order: Option<Order>,
    filter: String,
    selected: Option<String>,
    /// Where the selected row is in `shown`. When it has gone, nothing is selected until the operator moves.
    position: Option<usize>,
    last_position: usize,
    loaded: bool,
    window: Window,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            shown: Vec::new(),
            order: None,
            filter: String::new(),
            selected: None,
            position: None,
            last_position: 0,
            loaded: false,
            window: Window::default(),
        }
    }
}

impl<T: Row> Table<T> {
    pub fn set_rows(&mut self, rows: Vec<T>) {
        self.rows = rows;
        self.loaded = true;
        self.arrange();
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded
    }

    pub fn selected(&self) -> Option<&T> {
        self.position.map(|position| &self.rows[self.shown[position]])
    }

    pub fn select(&mut self, identity: String) {
        self.selected = Some(identity);
        self.locate();
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn set_filter(&mut self, filter: &str) {
        filter.clone_into(&mut self.filter);
        self.arrange();
        if self.position.is_none() {
            self.move_to(0);
        }
    }

    pub fn update(&mut self, command: Command) {
        match command {
            Command::Sort => self.sort_by(self.order.map_or(0, |order| (order.column + 1) % T::COLUMNS.len())),
            Command::Reverse => self.sort_by(self.order.map_or(0, |order| order.column)),
            _ => {
                if let Some(position) = self.window.step(command, self.last_position, self.shown.len()) {
                    self.move_to(position);
                }
            }
        }
    }

    pub fn click(&mut self, click: Click) {
        match click {
            Click::Row(position) => self.move_to(position),
            Click::Column(column) => self.sort_by(column),
            Click::Run(_) | Click::Tab(_) => {}
        }
    }

    pub fn export(&self) -> serde_json::Value {
        serde_json::json!(self.shown.iter().map(|index| &self.rows[*index]).collect_vec())
    }

    /// How many rows there are, for a panel's corner.
    pub fn tally(&self) -> Line {
        match self.filter.as_str() {
            "" => line(Tone::Muted, self.rows.len()),
            _ => line(Tone::Accent, self.shown.len()).and(Tone::Muted, format!(" of {}", self.rows.len())),
        }
    }

    /// Draws inside a panel, or says `when_empty`.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, when_empty: &str) {
        let grid = Grid::new(area.width);
        let area = grid.header(canvas, area, self.order);
        self.window.draw(canvas, area, (self.position, self.shown.len()), |canvas, position| {
            grid.row(canvas, &self.rows[self.shown[position]])
        });
        if self.shown.is_empty() && self.loaded {
            let message = if self.rows.is_empty() { when_empty } else { "Nothing matches the filter." };
            canvas.centred(area, vec![line(Tone::Muted, message)]);
        }
    }

    /// Sorts by a column, or the other way if it is the sorted one. Numbers start with the largest.
    fn sort_by(&mut self, column: usize) {
        let again = self.order.filter(|order| order.column == column);
        let descending = again.map_or(T::COLUMNS[column].numeric, |order| !order.descending);
        self.order = Some(Order { column, descending });
        self.arrange();
    }

    fn move_to(&mut self, position: usize) {
        if let Some(index) = self.shown.get(position) {
            self.selected = Some(self.rows[*index].identity());
            (self.position, self.last_position) = (Some(position), position);
        }
    }

    fn arrange(&mut self) {
        let words = self.filter.split_whitespace().map(str::to_lowercase).collect_vec();
        let has = |row: &T, word: &str| {
            let mut cells = T::COLUMNS.iter().filter(|column| !column.numeric).map(|column| (column.cell)(row));
            cells.any(|cell| cell.as_text().is_some_and(|text| text.to_lowercase().contains(word)))
        };
        self.shown = self.rows.iter().positions(|row| words.iter().all(|word| has(row, word))).collect();
        if let Some(Order { column, descending }) = self.order {
            let cells = self.rows.iter().map(T::COLUMNS[column].cell).collect_vec();
            self.shown
                .sort_by(|a, b| if descending { cells[*b].compare(&cells[*a]) } else { cells[*a].compare(&cells[*b]) });
        }
        self.locate();
    }

    fn locate(&mut self) {
        let Some(identity) = &self.selected else { return self.move_to(0) };
        self.position = self.shown.iter().position(|index| self.rows[*index].is(identity));
        self.last_position = self.position.unwrap_or(self.last_position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Row for (&'static str, u64) {
        const COLUMNS: &'static [Column<Self>] =
            &[Column::text("NAME", 8, 20, |row| Cell::text(row.0)), Column::number("N", 4, |row| Cell::count(row.1))];

        fn identity(&self) -> String {
            self.0.into()
        }
    }

    fn table_on_b() -> Table<(&'static str, u64)> {
        let mut table = Table::default();
        table.set_rows(vec![("a", 1), ("b", 3), ("c", 2)]);
        table.update(Command::Down);
        table
    }

    #[test]
    fn the_selection_follows_its_row_through_sorting_and_refreshing() {
        let mut table = table_on_b();
        table.click(Click::Column(1));
        assert_eq!((table.selected(), table.position), (Some(&("b", 3)), Some(0)));
        table.set_rows(vec![("a", 9), ("b", 3), ("c", 8)]);
        assert_eq!((table.selected(), table.position), (Some(&("b", 3)), Some(2)));
    }

    #[test]
    fn the_selection_never_slides_to_a_neighbour() {
        let mut table = table_on_b();
        table.set_rows(vec![("a", 1), ("c", 2)]);
        assert_eq!(table.selected(), None);
        table.update(Command::Up);
        assert_eq!(table.selected(), Some(&("a", 1)));
    }

    #[test]
    fn filters_ignore_case() {
        let mut table = table_on_b();
        table.set_filter("C");
        assert_eq!(table.export(), serde_json::json!([["c", 2]]));
    }
}
