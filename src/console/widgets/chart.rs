//! Charts drawn with block characters, which every monospaced font has.

use jiff::Timestamp;
use ratatui::layout::{Constraint, Flex, Layout, Rect};

use crate::console::canvas::Canvas;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::cluster::figures;

const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// The seconds that one column may stand for.
const STEPS: [i64; 6] = [1, 2, 5, 10, 20, 30];

/// Something that can be charted about a `T`.
pub struct Measure<T> {
    pub title: &'static str,
    pub tone: Tone,
    pub format: fn(f64) -> String,
    pub value: fn(&T) -> Option<f64>,
}

impl<T> Measure<T> {
    pub const fn rate(title: &'static str, tone: Tone, value: fn(&T) -> Option<f64>) -> Self {
        Self { title, tone, value, format: |rate| format!("{}/s", figures::amount(rate)) }
    }

    pub const fn byte_rate(title: &'static str, value: fn(&T) -> Option<f64>) -> Self {
        Self { title, tone: Tone::Accent, value, format: |rate| format!("{}/s", figures::bytes(rate as u64)) }
    }

    pub const fn pile(title: &'static str, value: fn(&T) -> Option<f64>) -> Self {
        Self { title, tone: Tone::Warning, value, format: figures::amount }
    }

    pub const fn time(title: &'static str, value: fn(&T) -> Option<f64>) -> Self {
        Self { title, tone: Tone::Second, value, format: figures::seconds }
    }
}

pub struct Chart<'a, T> {
    pub measure: &'a Measure<T>,
    /// Oldest first.
    pub points: Vec<(Timestamp, Option<f64>)>,
    /// Moments to mark, such as rollouts.
    pub marks: &'a [(Timestamp, String)],
}

/// Equally wide, so that charts in a row cover the same time.
pub fn side_by_side(area: Rect, count: usize) -> Vec<Rect> {
    let widths = vec![Constraint::Length(area.width / count.max(1) as u16); count];
    Layout::horizontal(widths).flex(Flex::SpaceBetween).split(area).to_vec()
}

impl<T> Chart<'_, T> {
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let Measure { title, tone, format, .. } = *self.measure;
        if self.points.iter().all(|(_, value)| value.is_none()) {
            return canvas.placeholder(area, title, if self.points.is_empty() { "" } else { "not measured" });
        }
        let latest = self.points.last().and_then(|(_, value)| value.map(format)).unwrap_or_default();
        let inside = canvas.panel(area, line(Tone::Title, title), line(Tone::Strong, latest));
        let (Some((first, _)), Some((last, _))) = (self.points.first(), self.points.last()) else { return };
        let width = i64::from(inside.width);
        let span = last.as_second() - first.as_second();
        // Zoom out as history builds up, but only once it would fill most of the wider view.
        let step = STEPS.into_iter().rfind(|step| step * width <= span * 4 / 3).unwrap_or(1);
        let column =
            |time: &Timestamp| usize::try_from(width - 1 - (last.as_second() / step - time.as_second() / step)).ok();

        let mut peaks = vec![None; inside.width.into()];
        for (time, value) in &self.points {
            if let Some(peak) = column(time).and_then(|column| peaks.get_mut(column)) {
                *peak = Some(value.unwrap_or(0.0).max(peak.unwrap_or(0.0)));
            }
        }
        for column in 1..peaks.len() {
            peaks[column] = peaks[column].or(peaks[column - 1]);
        }
        let peak = peaks.iter().flatten().copied().fold(0.0, f64::max);
        let eighths = f64::from(inside.height) * 8.0 / (peak * 1.25).max(f64::MIN_POSITIVE);
        let heights: Vec<usize> =
            peaks.iter().map(|it| it.filter(|it| *it > 0.0).map_or(0, |it| (it * eighths).ceil() as usize)).collect();
        let marks: Vec<_> =
            self.marks.iter().filter_map(|(time, name)| Some((column(time.min(last))?, name))).collect();

        for (level, row) in inside.rows().rev().enumerate() {
            let bars: String = heights.iter().map(|height| EIGHTHS[height.saturating_sub(level * 8).min(8)]).collect();
            canvas.line(row, line(tone, bars));
        }
        let mut free_from = 0;
        for (column, name) in marks {
            let x = inside.x + column as u16;
            let above_bar = usize::from(inside.height).saturating_sub(heights[column].div_ceil(8)).max(1);
            canvas.lines(Rect { x, width: 1, ..inside }, vec![line(Tone::Key, "┊"); above_bar]);
            // A name goes on the left of its mark, where it would not cover the one before.
            if column >= free_from + name.len() {
                canvas.line_right(Rect { width: x - inside.x, ..inside }, line(Tone::Key, name));
            } else if free_from == 0 {
                canvas.line(Rect { x: x + 1, width: inside.right() - x - 1, ..inside }, line(Tone::Key, name));
            }
            free_from = column + 1;
        }
        let foot =
            Rect { x: area.x + 1, y: area.bottom().saturating_sub(1), width: area.width.saturating_sub(2), height: 1 };
        canvas.line(foot, line(Tone::Muted, format!(" {} ", figures::seconds((step * width) as f64))));
        canvas.line_right(foot, line(Tone::Muted, format!(" peak {} ", format(peak))));
    }
}

/// A bar of `width` columns, filled to `share`.
pub fn gauge(share: f64, width: usize, tone: Tone) -> Line {
    let filled = ((share * width as f64).ceil() as usize).min(width);
    line(tone, "█".repeat(filled)).and(Tone::Border, "░".repeat(width - filled))
}
