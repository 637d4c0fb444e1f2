//! Charts drawn with block characters, which every monospaced font has.

use jiff::Timestamp;
use ratatui::layout::Rect;

use crate::console::canvas::Canvas;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::cluster::figures;

const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// The seconds that one column may stand for.
const STEPS: [i64; 6] = [1, 2, 5, 10, 20, 30];

pub struct Chart<'a> {
    pub title: &'a str,
    pub tone: Tone,
    pub format: fn(f64) -> String,
    /// Oldest first.
    pub points: Vec<(Timestamp, f64)>,
    /// Whether any point is a measurement, and not only a filler.
    pub measured: bool,
    /// Moments to mark, such as rollouts.
    pub marks: &'a [(Timestamp, String)],
}

impl Chart<'_> {
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        if !self.measured {
            return canvas.placeholder(area, self.title, "not measured");
        }
        let latest = self.points.last().map_or_else(String::new, |(_, value)| (self.format)(*value));
        let inside = canvas.panel(area, line(Tone::Title, self.title), line(Tone::Strong, latest));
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
                *peak = Some(value.max(peak.unwrap_or(0.0)));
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
            canvas.line(row, line(self.tone, bars));
        }
        for (column, name) in marks {
            let x = inside.x + column as u16;
            canvas.lines(Rect { x, width: 1, ..inside }, vec![line(Tone::Key, "┊"); inside.height.into()]);
            canvas.line_right(Rect { width: x - inside.x, ..inside }, line(Tone::Key, name));
        }
        let foot =
            Rect { x: area.x + 1, y: area.bottom().saturating_sub(1), width: area.width.saturating_sub(2), height: 1 };
        canvas.line(foot, line(Tone::Muted, format!(" {} ", figures::seconds((step * width) as f64))));
        canvas.line_right(foot, line(Tone::Muted, format!(" peak {} ", (self.format)(peak))));
    }
}

/// A bar of `width` columns, filled to `share`.
pub fn gauge(share: f64, width: usize, tone: Tone) -> Line {
    let filled = ((share * width as f64).ceil() as usize).min(width);
    line(tone, "█".repeat(filled)).and(Tone::Border, "░".repeat(width - filled))
}
