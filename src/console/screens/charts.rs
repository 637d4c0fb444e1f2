//! The whole cluster's charts, with rollouts marked on them.

use jiff::Timestamp;
use ratatui::layout::Rect;

use crate::console::canvas::Canvas;
use crate::console::theme::Tone;
use crate::console::widgets::chart::{Chart, Measure, side_by_side};
use crate::control::cluster::{Sample, figures};

pub const IN: Measure<Sample> = Measure::rate("In", Tone::Accent, |it| Some(it.messages_in));
pub const OUT: Measure<Sample> = Measure::rate("Out", Tone::Good, |it| Some(it.messages_out));
pub const WRITTEN: Measure<Sample> = Measure::byte_rate("Written", |it| Some(it.bytes_in));
pub const BACKLOG: Measure<Sample> = Measure::pile("Backlog", |it| Some(it.backlog as f64));
pub const SEND_LATENCY: Measure<Sample> = Measure::time("Send p99", |it| it.receipt_seconds);
pub const BACKLOG_SIZE: Measure<Sample> = Measure {
    format: |size| figures::bytes(size as u64),
    ..Measure::<Sample>::pile("Backlog size", |it| Some(it.backlog_bytes as f64))
};

pub fn draw(
    canvas: &mut Canvas,
    row: Rect,
    measures: &[Measure<Sample>],
    samples: &[Sample],
    marks: &[(Timestamp, String)],
) {
    for (measure, spot) in measures.iter().zip(side_by_side(row, measures.len())) {
        let points = samples.iter().map(|sample| (sample.time, (measure.value)(sample))).collect();
        Chart { measure, points, marks }.draw(canvas, spot);
    }
}
