//! Draws a terminal's screen as SVG. Lines and blocks are shapes, so that they join up in any font.

use std::fmt::Write;

use itertools::Itertools;
use vt100::{Cell, Color, Screen};

const WIDTH: f64 = 9.0;
const HEIGHT: f64 = 19.0;
const MARGIN: f64 = 14.0;
const BACKGROUND: &str = "#1c1c1c";

pub fn svg(screen: &Screen) -> String {
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let (mut fills, mut strokes, mut text) = (String::new(), String::new(), String::new());
    for row in 0..rows {
        let cells = (0..columns).map(|column| (column, screen.cell(row, column).unwrap())).collect_vec();
        let y = f64::from(row) * HEIGHT;
        let extent = |run: &[(u16, &Cell)]| (f64::from(run[0].0) * WIDTH, run.len() as f64 * WIDTH);
        for run in cells.chunk_by(|a, b| a.1.bgcolor() == b.1.bgcolor()) {
            let ((x, width), fill) = (extent(run), colour(run[0].1.bgcolor(), BACKGROUND));
            if fill != BACKGROUND {
                write!(fills, r#"<rect x="{x}" y="{y}" width="{width}" height="{HEIGHT}" fill="{fill}"/>"#).unwrap();
            }
        }
        let is_word = |cell: &Cell| cell.contents().len() == 1 && cell.contents() != " ";
        let repeats = |a: &Cell, b: &Cell| a.contents() == b.contents() && "─█▇▆▅▄▃▂▁░".contains(a.contents());
        let alike = |a: &Cell, b: &Cell| (a.fgcolor(), a.bold()) == (b.fgcolor(), b.bold());
        for run in cells.chunk_by(|(_, a), (_, b)| alike(a, b) && (is_word(a) && is_word(b) || repeats(a, b))) {
            let ((x, width), cell) = (extent(run), run[0].1);
            let (ink, symbol) = (colour(cell.fgcolor(), "#d0d0d0"), cell.contents().trim());
            if let Some((width, height, opacity)) = block(symbol, width) {
                let y = y + HEIGHT - height;
                write!(fills, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{ink}"{opacity}/>"#)
                    .unwrap();
            } else if let Some(path) = lines(symbol, x, y, width) {
                write!(strokes, r#"<path d="{path}" stroke="{ink}"/>"#).unwrap();
            } else if !symbol.is_empty() {
                let word =
                    run.iter().map(|(_, cell)| cell.contents()).join("").replace('&', "&amp;").replace('<', "&lt;");
                let (y, bold) = (y + 14.5, if cell.bold() { r#" font-weight="bold""# } else { "" });
                let length = if run.len() > 1 { format!(r#" textLength="{width}""#) } else { String::new() };
                write!(text, r#"<text x="{x}" y="{y}" fill="{ink}"{bold}{length}>{word}</text>"#).unwrap();
            }
        }
        text.push('\n');
    }
    let (width, height) = (f64::from(columns) * WIDTH + 2.0 * MARGIN, f64::from(rows) * HEIGHT + 2.0 * MARGIN);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}">
<rect width="100%" height="100%" rx="10" fill="{BACKGROUND}"/><g transform="translate({MARGIN} {MARGIN})">
<g shape-rendering="crispEdges">{fills}</g>
<g fill="none">{strokes}</g>
<g font-family="'DejaVu Sans Mono', Menlo, Consolas, monospace" font-size="14.95">
{text}</g></g></svg>
"#
    )
}

fn block(symbol: &str, width: f64) -> Option<(f64, f64, &'static str)> {
    match symbol {
        "▌" => Some((WIDTH / 2.0, HEIGHT, "")),
        "░" => Some((width, HEIGHT, r#" opacity=".4""#)),
        _ => "▁▂▃▄▅▆▇█"
            .chars()
            .position(|it| symbol.starts_with(it))
            .map(|at| (width, (at + 1) as f64 * HEIGHT / 8.0, "")),
    }
}

fn lines(symbol: &str, left: f64, top: f64, width: f64) -> Option<String> {
    let (x, y, right, bottom) = (left + WIDTH / 2.0, top + HEIGHT / 2.0, left + width, top + HEIGHT);
    let corner =
        |side: f64, end: f64| format!("M{side} {y}Q{x} {y} {x} {}V{end}", y + (end - y).signum() * WIDTH / 2.0);
    Some(match symbol {
        "─" => format!("M{left} {y}H{right}"),
        "│" => format!("M{x} {top}V{bottom}"),
        "┃" => format!("M{} {top}V{bottom}h1V{top}h1V{bottom}", x - 1.0),
        "├" => format!("M{x} {top}V{bottom}M{x} {y}H{right}"),
        "└" => format!("M{x} {top}V{y}H{right}"),
        "╭" => corner(right, bottom),
        "╮" => corner(left, bottom),
        "╰" => corner(right, top),
        "╯" => corner(left, top),
        _ => return None,
    })
}

/// The themes use the 256-colour palette past its first 16, which is the same in every terminal.
fn colour(colour: Color, default: &str) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match colour {
        Color::Default | Color::Idx(..16) => return default.into(),
        Color::Idx(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Idx(cube) => [(cube - 16) / 36, (cube - 16) / 6 % 6, (cube - 16) % 6].map(level),
        Color::Rgb(red, green, blue) => [red, green, blue],
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}
