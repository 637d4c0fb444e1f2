//! The surface that views draw on. It applies the theme, and remembers what a click on each spot means.

use jiff::Timestamp;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::command::Command;
use super::preferences::Preferences;
use super::text::{Line, line};
use super::theme::Tone;

/// From this many columns on, panes sit side by side instead of above each other.
pub const WIDE: u16 = 130;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Click {
    Run(Command),
    Row(usize),
    Column(usize),
    Tab(usize),
}

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    preferences: &'a Preferences,
    focused: bool,
    pub now: Timestamp,
    pub clicks: Vec<(Rect, Click)>,
    pub cursor: Option<Position>,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, preferences: &'a Preferences, now: Timestamp) -> Self {
        Self { buffer, preferences, focused: true, now, clicks: Vec::new(), cursor: None }
    }

    pub fn paint(&mut self, area: Rect, tone: Tone) {
        self.buffer.set_style(area, self.preferences.theme.style(tone));
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.paint(area, Tone::Plain);
    }

    /// Draws on the first row of `area`, and returns the part of it that the text took.
    pub fn line(&mut self, area: Rect, line: Line) -> Rect {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return area;
        }
        let mut x = area.x;
        for (tone, text) in line.clipped(area.width.into()).spans() {
            // Plain text takes on whatever it is drawn over.
            let style = if tone == Tone::Plain { Default::default() } else { self.preferences.theme.style(tone) };
            x = self.buffer.set_stringn(x, area.y, text, (area.right() - x).into(), style).0;
        }
        Rect::new(area.x, area.y, x - area.x, 1)
    }

    pub fn line_right(&mut self, area: Rect, line: Line) -> Rect {
        let width = line.width().min(area.width.into()) as u16;
        self.line(Rect { x: area.right() - width, width, ..area }, line)
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line>) {
        for (row, line) in area.rows().zip(lines) {
            self.line(row, line);
        }
    }

    /// Draws a block of lines in the middle of `area`.
    pub fn centred(&mut self, area: Rect, lines: Vec<Line>) {
        let lines: Vec<_> = lines.into_iter().flat_map(|line| line.wrapped(area.width.into(), 0)).collect();
        let width = lines.iter().map(Line::width).max().unwrap_or(0);
        self.lines(middle(area, width, lines.len()), lines);
    }

    /// Draws a titled frame, with a `note` at the right if there is room, and returns the area inside.
    pub fn panel(&mut self, area: Rect, title: Line, note: Line) -> Rect {
        let border = self.preferences.theme.style(Tone::Border);
        Block::bordered().border_type(BorderType::Rounded).border_style(border).render(area, self.buffer);
        let top = area.inner(Margin::new(1, 0));
        let taken = if title.width() > 0 { self.caption(top, spaced(title)).width } else { 0 };
        self.note(Rect { x: top.x + taken, width: top.width - taken, ..top }, note);
        inside_panel(area)
    }

    /// Writes at the right of a stretch of border, if it fits there.
    fn note(&mut self, border: Rect, note: Line) {
        if note.width() > 0 && note.width() + 2 <= border.width.into() {
            let width = note.width() as u16 + 2;
            self.caption(Rect { x: border.right() - width, width, ..border }, spaced(note));
        }
    }

    /// Writes over a border, without taking on its style.
    fn caption(&mut self, area: Rect, text: Line) -> Rect {
        let width = text.width().min(area.width.into()) as u16;
        self.clear(Rect { width, height: area.height.min(1), ..area });
        self.line(area, text)
    }

    /// Draws a pane that may not have the keys, in which case its selection is only marked.
    pub fn pane(&mut self, focused: bool, draw: impl FnOnce(&mut Self)) {
        self.focused = focused;
        draw(self);
        self.focused = true;
    }

    /// A panel with a plain title.
    pub fn titled(&mut self, area: Rect, title: &str) -> Rect {
        self.panel(area, line(Tone::Title, title), Line::default())
    }

    /// A panel with nothing to show but, perhaps, why.
    pub fn placeholder(&mut self, area: Rect, title: &str, why: &str) {
        let inside = self.titled(area, title);
        self.centred(inside, vec![line(Tone::Muted, why)]);
    }

    /// A panel whose title is a row of tabs.
    pub fn tabbed(&mut self, area: Rect, tabs: &[&str], current: usize, note: Line) -> Rect {
        let mut title = Line::default();
        for (index, tab) in tabs.iter().enumerate() {
            if index > 0 {
                title = title.and(Tone::Border, " │ ");
            }
            let spot = Rect::new(area.x + 2 + title.width() as u16, area.y, tab.len() as u16, 1);
            self.clicks.push((spot, Click::Tab(index)));
            title = title.and(if index == current { Tone::Title } else { Tone::Muted }, tab);
        }
        // The tabs may leave the note no room beside them.
        if title.width() + note.width() + 6 <= area.width.into() || note.width() == 0 {
            return self.panel(area, title, note);
        }
        let inside = self.panel(area, title, Line::default());
        self.note(Rect { y: inside.bottom(), height: 1, ..area.inner(Margin::new(1, 0)) }, note);
        inside
    }

    /// Marks a row of a panel as selected, in a way that shows without colour too.
    pub fn select(&mut self, row: Rect) {
        let row = Rect { x: row.x.saturating_sub(1), width: row.width + 2, ..row };
        self.line(row, line(if self.focused { Tone::Accent } else { Tone::Muted }, "▌"));
        if self.focused {
            self.paint(row, Tone::Selected);
        }
    }

    /// Shows on the right border of the panel around `area` which of `total` rows are in view.
    pub fn scrollbar(&mut self, area: Rect, first: usize, total: usize) {
        let height = usize::from(area.height);
        if total > height && height > 0 {
            let length = (height * height / total).max(1);
            let start = (first * (height - length)).div_ceil(total - height).min(height - length);
            let thumb = Rect::new(area.right() + 1, area.y + start as u16, 1, length as u16);
            self.lines(thumb, vec![line(Tone::Muted, "┃"); length]);
        }
    }

    /// Gives another meaning to the rows that have been made clickable since there were `first` clicks.
    pub fn remap_rows(&mut self, first: usize, meaning: impl Fn(usize) -> Click) {
        for (_, click) in &mut self.clicks[first..] {
            if let Click::Row(row) = *click {
                *click = meaning(row);
            }
        }
    }

    pub fn key(&self, command: Command) -> String {
        self.preferences.keymap.hint(command)
    }

    pub fn preferences(&self) -> &Preferences {
        self.preferences
    }

    /// The time of day, in the operator's zone.
    pub fn time(&self, time: Timestamp) -> String {
        self.preferences.zone.to_datetime(time).strftime("%H:%M:%S").to_string()
    }

    pub fn precise_time(&self, time: Timestamp) -> String {
        format!("{}.{:03}", self.time(time), time.subsec_millisecond())
    }

    pub fn date(&self, time: Timestamp) -> String {
        self.preferences.zone.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// Swaps every character that an ASCII terminal lacks for the nearest one it has.
    pub fn reduce_to_ascii(&mut self) {
        for cell in self.buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
            cell.set_char(match cell.symbol() {
                "─" | "–" | "−" => '-',
                "│" => '|',
                "╭" | "╮" | "╰" | "╯" | "├" | "└" | "┬" | "✓" => '+',
                "┃" | "█" | "▇" | "▆" | "▅" | "■" => '#',
                "▄" | "▃" | "▂" | "▁" => '_',
                "░" | "·" | "…" => '.',
                "┊" => ':',
                "▌" | "▸" | "▶" | "›" | "→" => '>',
                "‹" | "←" => '<',
                "▲" | "↑" => '^',
                "▼" | "▾" | "↓" => 'v',
                "●" | "◆" => '*',
                "○" => 'o',
                "✗" | "×" => 'x',
                "µ" => 'u',
                _ => '?',
            });
        }
    }
}

/// The room that a panel on `area` has for text, for wrapping that before the panel is drawn.
pub fn inside_panel(area: Rect) -> Rect {
    area.inner(Margin::new(2, 1))
}

fn spaced(text: Line) -> Line {
    line(Tone::Plain, " ").join(text).and(Tone::Plain, " ")
}

/// The tone of the title of a pane that can have the keys.
pub fn focus(focused: bool) -> Tone {
    if focused { Tone::Title } else { Tone::Plain }
}

/// A box of at most this size in the middle of `area`.
pub fn middle(area: Rect, width: usize, height: usize) -> Rect {
    let (width, height) = (width.min(area.width.into()) as u16, height.min(area.height.into()) as u16);
    Rect::new(area.x + (area.width - width) / 2, area.y + (area.height - height) / 2, width, height)
}
