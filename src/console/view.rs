//! The frame around every screen: tabs, breadcrumbs, the key bar, and whatever is laid on top.

use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Margin, Position, Rect};
use unicode_width::UnicodeWidthChar;

use super::app::{App, Confirmation, Overlay};
use super::canvas::{Canvas, Click, WIDE, middle};
use super::command::Command;
use super::prompt::{Prompt, Purpose};
use super::screens;
use super::text::{Line, label, line};
use super::theme::Tone;
use super::widgets::pager::wrap;
use crate::control::cluster::{Severity, figures};

const SMALLEST: (u16, u16) = (50, 14);
const SUGGESTIONS_SHOWN: usize = 8;
const TABS: [(Command, &str); 6] = [
    (Command::Overview, "Overview"),
    (Command::Traffic, "Traffic"),
    (Command::Topics, "Topics"),
    (Command::Functions, "Functions"),
    (Command::Defaults, "Defaults"),
    (Command::History, "History"),
];

impl App {
    pub fn view(&self, canvas: &mut Canvas, area: Rect) {
        canvas.paint(area, Tone::Plain);
        if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
            let (columns, rows) = SMALLEST;
            return canvas.centred(area, vec![line(Tone::Plain, format!("Parkes needs {columns}x{rows} or more."))]);
        }
        let problem = self.problem().map_or_else(Vec::new, |text| wrap(vec![line(Tone::Plain, text)], inset(area), 0));
        let rows = [1, 1, problem.len().min(3) as u16].map(Constraint::Length);
        let [tabs, crumbs, banner, body, foot] =
            area.layout(&Layout::vertical(rows.into_iter().chain([Constraint::Fill(1), Constraint::Length(1)])));
        let is_placed = self.tabs(canvas, tabs);
        self.crumbs(canvas, inset(crumbs), is_placed);
        canvas.paint(banner, Tone::Alarm);
        canvas.lines(inset(banner), problem);
        self.page().screen.view(canvas, body);
        canvas.paint(foot, Tone::Bar);
        match &self.overlay {
            Some(Overlay::Prompt(prompt)) => draw_prompt(canvas, body, foot, prompt),
            Some(Overlay::Confirm(confirmation)) => draw_confirmation(canvas, body, confirmation),
            None => self.key_bar(canvas, inset(foot)),
        }
        if let Some(notice) = self.notice.as_ref().filter(|_| self.overlay.is_none()) {
            above_foot(canvas, body, wrap(vec![line(notice.tone, &notice.text)], inset(body), 0));
        }
        if self.options.preferences.ascii {
            canvas.reduce_to_ascii();
        }
    }

    /// Why the screen may be out of date.
    fn problem(&self) -> Option<String> {
        let page = self.page();
        let why = page.errors.values().min().map(String::as_str).or(self.summary.as_ref().and(self.silence()))?;
        let age = page.answered.map(|time| format!("Data is {} old; retrying. ", figures::age(time, self.now)));
        Some(format!("{}{why}", age.unwrap_or_default()))
    }

    /// Returns whether there was room to name the cluster too.
    fn tabs(&self, canvas: &mut Canvas, mut area: Rect) -> bool {
        canvas.paint(area, Tone::Bar);
        let current = match self.tab {
            tab if screens::is_listing(tab) => Command::Topics,
            Command::Rollout => Command::History,
            tab => tab,
        };
        advance(canvas, &mut area, line(Tone::Title, " parkes "));
        for (command, name) in TABS {
            let (key, tone) = if command == current { (Tone::Badge, Tone::Badge) } else { (Tone::Key, Tone::Plain) };
            let tab = line(key, format!(" {}", canvas.key(command))).and(tone, format!(" {name} "));
            let spot = advance(canvas, &mut area, tab);
            canvas.clicks.push((spot, Click::Run(command)));
        }
        let place = line(Tone::Muted, &self.options.place).and(Tone::Plain, " ");
        (place.width() < area.width.into()).then(|| canvas.line_right(area, place)).is_some()
    }

    fn crumbs(&self, canvas: &mut Canvas, area: Rect, is_placed: bool) {
        let mut status = Line::default();
        if self.options.read_only {
            status = status.and(Tone::Warning, "read-only  ");
        }
        if let Some(summary) = &self.summary {
            let rate = |rate| format!("{}/s  ", figures::amount(rate));
            status = status.and(Tone::Muted, "in ").and(Tone::Plain, rate(summary.messages_in));
            status = status.and(Tone::Muted, "out ").and(Tone::Plain, rate(summary.messages_out));
            let findings = format!("▲ {}", figures::counted(summary.findings, "finding"));
            status = match summary.worst {
                _ if self.silence().is_some() => status.and(Tone::Bad, "○ offline"),
                Some(severity) => status.and(severity.into(), findings),
                None => status.and(Tone::Good, "● healthy"),
            };
        }
        let spot = canvas.line_right(area, status);
        canvas.clicks.push((spot, Click::Run(Command::Overview)));

        let (last, earlier) = self.pages.split_last().expect("the main screen is never closed");
        let mut here = line(Tone::Strong, last.screen.title());
        if let Some(filter) = last.screen.filter().filter(|filter| !filter.is_empty()) {
            here = here.and(Tone::Key, "  /").and(Tone::Accent, filter);
        }
        if last.is_loading && last.answered.is_none() && self.now.duration_since(last.opened).as_secs() >= 2 {
            here = here.and(Tone::Muted, "  loading…");
        }
        let mut room = Rect { width: area.width.saturating_sub(spot.width + 2), ..area };
        let trail = line(Tone::Muted, earlier.iter().map(|page| format!("{} › ", page.screen.title())).join(""));
        let is_long = !earlier.is_empty() && trail.width() + here.width() > room.width.into();
        advance(canvas, &mut room, if is_long { line(Tone::Muted, "… › ") } else { trail }.join(here));
        if !is_placed && room.width >= 12 {
            // Its end, the host or port, is what tells clusters apart.
            let place = line(Tone::Muted, self.options.place.replace("pulsar://", "").replace("http://", ""));
            canvas.line_right(room, place.abridged(usize::from(room.width) - 2));
        }
    }

    fn key_bar(&self, canvas: &mut Canvas, area: Rect) {
        let mut offers = self.offers();
        offers.extend(self.page().screen.filter().map(|_| Command::Filter.offer("filter")));
        if self.pages.len() > 1 {
            offers.push(Command::Back.offer("back"));
        }
        if area.width >= WIDE {
            offers.extend([Command::Command.offer("command"), Command::Quit.offer("quit")]);
        }
        let help = line(Tone::Key, canvas.key(Command::Help)).and(Tone::Plain, " help");
        let spot = canvas.line_right(area, help);
        canvas.clicks.push((spot, Click::Run(Command::Help)));
        let mut area = Rect { width: area.width - spot.width, ..area };
        for offer in offers.into_iter().unique_by(|offer| offer.command) {
            let (key, tone) =
                if offer.obstacle.is_some() { (Tone::Muted, Tone::Muted) } else { (Tone::Key, Tone::Plain) };
            let keys = match canvas.key(offer.command).as_str() {
                "right" => "←→".into(),
                "down" => "↑↓".into(),
                key => key.to_owned(),
            };
            let hint = line(key, keys).and(tone, format!(" {}  ", offer.label));
            if hint.width() > area.width.into() {
                break;
            }
            let spot = advance(canvas, &mut area, hint);
            canvas.clicks.push((spot, Click::Run(offer.command)));
        }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Bad,
            Severity::Warning => Self::Warning,
            Severity::Advice => Self::Accent,
        }
    }
}

fn inset(area: Rect) -> Rect {
    area.inner(Margin::new(1, 0))
}

/// Draws at the left of `area`, and takes that part off it.
fn advance(canvas: &mut Canvas, area: &mut Rect, text: Line) -> Rect {
    let spot = canvas.line(*area, text);
    (area.x, area.width) = (area.x + spot.width, area.width - spot.width);
    spot
}

/// Lays rows over the bottom of the body, and returns where their text is.
fn above_foot(canvas: &mut Canvas, body: Rect, rows: Vec<Line>) -> Rect {
    let height = rows.len().min(body.height.into()) as u16;
    let area = Rect { y: body.bottom() - height, height, ..body };
    canvas.clear(area);
    canvas.paint(area, Tone::Bar);
    canvas.lines(inset(area), rows);
    inset(area)
}

fn draw_prompt(canvas: &mut Canvas, body: Rect, foot: Rect, prompt: &Prompt) {
    let first = (prompt.highlighted + 1).saturating_sub(SUGGESTIONS_SHOWN);
    let shown = prompt.suggestions.iter().skip(first).take(SUGGESTIONS_SHOWN);
    let width = shown.clone().map(|it| it.label.len()).max().unwrap_or(0).max(16);
    let mut rows =
        shown.map(|it| line(Tone::Accent, &it.label).padded(width + 2).and(Tone::Muted, &it.help)).collect_vec();
    let suggested = rows.len();
    let is_question = matches!(prompt.purpose, Purpose::Answer { .. });
    if is_question {
        rows.extend(wrap(vec![line(Tone::Strong, &prompt.question)], inset(body), 0));
    }
    if let Some(fault) = &prompt.fault {
        rows.extend(wrap(vec![line(Tone::Bad, format!("✗ {}", fault.message))], inset(body), 2));
    }
    let list = above_foot(canvas, body, rows);
    if let Some(row) = list.rows().take(suggested).nth(prompt.highlighted - first) {
        canvas.select(row);
    }

    let mut area = inset(foot);
    advance(canvas, &mut area, line(Tone::Key, if is_question { "› " } else { &prompt.question }));
    let scroll = prompt.input.visual_scroll(usize::from(area.width) - 1);
    let sound = prompt.fault.as_ref().map_or(usize::MAX, |fault| fault.column);
    let tone = |at| {
        if at >= sound {
            Tone::Bad
        } else if prompt.untouched {
            Tone::Accent
        } else {
            Tone::Strong
        }
    };
    // The scroll is in columns, of which a character may take two.
    let mut column = 0;
    let is_out_of_view = |(_, character): &(usize, char)| {
        column += character.width().unwrap_or(0);
        column <= scroll
    };
    let typed = prompt.input.value().chars().enumerate().skip_while(is_out_of_view).take(area.width.into());
    canvas.line(area, typed.fold(Line::default(), |text, (at, character)| text.and(tone(at), character)));
    let cursor = prompt.input.visual_cursor().saturating_sub(scroll) as u16;
    canvas.cursor = Some(Position::new(area.x + cursor, area.y));
}

fn draw_confirmation(canvas: &mut Canvas, body: Rect, confirmation: &Confirmation) {
    let width = usize::from(body.width - 6).min(70);
    // A long name is spelled out, because the part that was cut may be what tells it from another.
    let question = line(Tone::Warning, &confirmation.title);
    let (title, question) =
        if question.width() + 4 <= width { (question, None) } else { (line(Tone::Warning, "Confirm"), Some(question)) };
    let text = question.iter().chain(&confirmation.effect);
    let mut rows: Vec<_> = text.flat_map(|it| it.clone().wrapped(width - 4, 0)).collect();
    rows.truncate(usize::from(body.height).saturating_sub(5));
    rows.insert(0, Line::default());
    rows.push(Line::default());
    rows.push(
        line(Tone::Key, canvas.key(Command::Confirm))
            .and(Tone::Plain, " go ahead   ")
            .join(label("any other key cancels", 0)),
    );
    let area = middle(body, width, rows.len() + 2);
    canvas.paint(body, Tone::Border);
    canvas.clear(area);
    let inside = canvas.panel(area, title, Line::default());
    canvas.lines(inside, rows);
}
