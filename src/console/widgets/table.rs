//! A sortable, filterable table whose selection follows a row's identity. Only the rows in view are formatted.

use std::cell::Cell;

use itertools::Itertools;
use ratatui::layout::Rect;

use super::cursor::Window;
use super::grid::{Grid, Order, Row};
use crate::console::canvas::{Canvas, Click};
use crate::console::command::Command;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::cluster::figures::short;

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
    /// The selection is where the table put it, so a new order may put it on the new first row.
    untouched: bool,
    /// The width at which it was last drawn, which decides the columns in view.
    width: Cell<u16>,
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
            untouched: true,
            width: u16::MAX.into(),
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
        (self.selected, self.untouched) = (Some(identity), false);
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
            Command::Sort => {
                let in_view = Grid::<T>::new(self.width.get());
                let next = self.order.and_then(|order| in_view.columns().find(|it| *it > order.column));
                self.sort_by(next.unwrap_or(0));
            }
            Command::Reverse => self.sort_by(self.order.map_or(0, |order| order.column)),
            _ => {
                if let Some(position) = self.window.step(command, self.last_position, self.shown.len()) {
                    self.choose(position);
                }
            }
        }
    }

    pub fn click(&mut self, click: Click) {
        match click {
            Click::Row(position) => self.choose(position),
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
        self.width.set(area.width);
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
        if self.untouched {
            self.move_to(0);
        }
    }

    fn choose(&mut self, position: usize) {
        self.untouched = false;
        self.move_to(position);
    }

    fn move_to(&mut self, position: usize) {
        if let Some(index) = self.shown.get(position) {
            self.selected = Some(self.rows[*index].identity());
            (self.position, self.last_position) = (Some(position), position);
        }
    }

    fn arrange(&mut self) {
        // Rows show short names, and what is pasted is often a full one.
        let words = self.filter.split_whitespace().map(|word| short(word).to_lowercase()).collect_vec();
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
    use crate::console::widgets::cell::Cell;
    use crate::console::widgets::grid::Column;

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
    fn sorting_before_any_row_is_chosen_shows_the_top() {
        let mut table = Table::<(&str, u64)>::default();
        table.set_rows(vec![("a", 1), ("b", 3), ("c", 2)]);
        table.click(Click::Column(1));
        assert_eq!(table.selected(), Some(&("b", 3)));
    }

    #[test]
    fn filters_ignore_case_and_take_full_names() {
        let mut table = table_on_b();
        for filter in ["C", "persistent://public/default/c"] {
            table.set_filter(filter);
            assert_eq!(table.export(), serde_json::json!([["c", 2]]));
        }
    }
}
