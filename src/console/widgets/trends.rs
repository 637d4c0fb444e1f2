//! Charts of a table's selected row, over the time that the table has been open.

use std::collections::VecDeque;

use jiff::Timestamp;
use ratatui::layout::{Constraint, Layout, Rect};
use rustc_hash::FxHashMap;

use super::chart::{Chart, Measure, side_by_side};
use super::grid::Row;
use super::table::Table;
use crate::console::canvas::Canvas;

/// In a longer table, only the selected row is remembered.
const MOST_ROWS: usize = 200;
const MOST_POINTS: usize = 300;
/// A list keeps all its room below this height.
const LEAST_HEIGHT: u16 = 18;

/// A row's value of each measure at one moment.
type Point = (Timestamp, Vec<Option<f64>>);

/// By the identity of a row.
#[derive(Default)]
pub struct Trends(FxHashMap<String, VecDeque<Point>>);

impl Trends {
    pub fn record<T: Row>(&mut self, table: &Table<T>, measures: &[Measure<T>], now: Timestamp) {
        let rows = if table.rows().len() <= MOST_ROWS {
            table.rows().iter().collect()
        } else {
            Vec::from_iter(table.selected())
        };
        let mut earlier = std::mem::take(&mut self.0);
        for row in rows {
            let mut points = earlier.remove(&row.identity()).unwrap_or_default();
            // While the screen was closed nothing was measured, and a chart must not pretend otherwise.
            if points.back().is_some_and(|(last, _)| now.duration_since(*last).as_secs() > 5) {
                points.clear();
            }
            points.push_back((now, measures.iter().map(|measure| (measure.value)(row)).collect()));
            points.drain(..points.len().saturating_sub(MOST_POINTS));
            self.0.insert(row.identity(), points);
        }
    }

    pub fn draw<T: Row>(&self, canvas: &mut Canvas, area: Rect, table: &Table<T>, measures: &[Measure<T>]) {
        let points = table.selected().and_then(|row| self.0.get(&row.identity()));
        for (index, (measure, spot)) in measures.iter().zip(side_by_side(area, measures.len())).enumerate() {
            let points = points.into_iter().flatten().map(|(time, values)| (*time, values[index])).collect();
            Chart { measure, points, marks: &[] }.draw(canvas, spot);
        }
    }
}

/// Takes room for charts from the bottom of a list, if the list can spare it.
pub fn room_for_charts(list: Rect) -> (Rect, Option<Rect>) {
    if list.height < LEAST_HEIGHT {
        return (list, None);
    }
    let [list, charts] =
        list.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length((list.height * 2 / 5).max(8))]));
    (list, Some(charts))
}
