//! What keys and clicks do.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use itertools::Itertools;
use ratatui::layout::{Position, Rect};
use strum::IntoEnumIterator;

use super::app::{App, Overlay, Request};
use super::canvas::Click;
use super::command::{Command, Group};
use super::prompt::{Prompt, Purpose, suggest_commands};
use super::screen::{Answer, Fault};
use super::screens::Help;
use super::theme::{Theme, Tone};

const LINE_FEED: KeyEvent = KeyEvent::new(KeyCode::Char('j'), KeyModifiers::CONTROL);

impl App {
    /// Takes one event from the terminal. `clicks` are the live spots of the frame on screen.
    pub fn input(&mut self, event: Event, clicks: &[(Rect, Click)]) {
        match event {
            Event::Key(KeyEvent { kind: KeyEventKind::Release, .. }) => {}
            // The terminal turns an Enter that is typed before the console starts into this.
            Event::Key(key) if key == LINE_FEED && self.command_of(key).is_none() => {
                self.type_ahead(Event::Key(KeyCode::Enter.into()));
            }
            Event::Key(key) if self.is_after_escape(key) => {
                self.type_ahead(Event::Key(KeyCode::Esc.into()));
                self.type_ahead(Event::Key(KeyEvent::new(key.code, key.modifiers - KeyModifiers::ALT)));
            }
            Event::Key(_) | Event::Paste(_) => self.type_ahead(event),
            Event::Mouse(mouse) if self.overlay.is_none() => self.mouse(mouse, clicks),
            Event::Resize(..) => self.changed = true,
            _ => {}
        }
    }

    /// Esc and a quick next key arrive as one, which is that key with Alt.
    fn is_after_escape(&self, key: KeyEvent) -> bool {
        key.modifiers.contains(KeyModifiers::ALT) && self.overlay.is_none() && self.command_of(key).is_none()
    }

    pub(super) fn command_of(&self, key: KeyEvent) -> Option<Command> {
        self.options.preferences.keymap.resolve(key.into(), self.available())
    }

    pub(super) fn typed(&mut self, event: Event) {
        match (event, &mut self.overlay) {
            (Event::Key(key), _) => self.key(key),
            (Event::Paste(text), Some(Overlay::Prompt(prompt))) => match prompt.paste(&text) {
                Ok(()) => self.prompt_changed(),
                Err(fault) => prompt.fault = Some(fault),
            },
            _ => {}
        }
        self.changed = true;
    }

    fn key(&mut self, key: KeyEvent) {
        self.notice = None;
        let command = self.command_of(key);
        match self.overlay.take() {
            Some(Overlay::Prompt(prompt)) => self.type_in(prompt, key),
            Some(Overlay::Confirm(confirmation)) if command == Some(Command::Confirm) => {
                self.with_screen(confirmation.then)
            }
            Some(Overlay::Confirm(_)) => self.notify(Tone::Muted, "Cancelled."),
            None => command.into_iter().for_each(|command| self.run(command, "")),
        }
    }

    fn mouse(&mut self, mouse: MouseEvent, clicks: &[(Rect, Click)]) {
        let under = clicks.iter().rfind(|(area, _)| area.contains(Position::new(mouse.column, mouse.row)));
        match (mouse.kind, under) {
            (MouseEventKind::ScrollUp, _) => self.run(Command::Up, ""),
            (MouseEventKind::ScrollDown, _) => self.run(Command::Down, ""),
            (MouseEventKind::Down(MouseButton::Left), Some((_, Click::Run(command)))) => self.run(*command, ""),
            (MouseEventKind::Down(MouseButton::Left), Some((_, click))) => {
                self.with_screen(|screen, cx| screen.click(*click, cx));
            }
            _ => return,
        }
        self.changed = true;
    }

    /// The screen's own commands, then those that work everywhere.
    fn available(&self) -> Vec<Command> {
        let offered = self.offers().into_iter().map(|offer| offer.command).filter(|command| !command.is_global());
        offered.chain(Command::iter().filter(|command| command.is_global())).collect()
    }

    fn run(&mut self, command: Command, argument: &str) {
        if let Some(obstacle) = self.offers().iter().find(|it| it.command == command).and_then(|it| it.obstacle) {
            return self.notify(Tone::Warning, obstacle);
        }
        let filter = self.page().screen.filter().map(str::to_owned);
        match command {
            Command::Tenants => self.run(Command::Namespaces, argument),
            _ if command.group() == Group::Screens => self.go(command, Some(argument).filter(|it| !it.is_empty())),
            Command::Back if filter.as_ref().is_some_and(|filter| !filter.is_empty()) => drop(self.set_filter("")),
            Command::Back => self.back(),
            Command::Command => self.prompt(":", String::new(), Purpose::Command),
            Command::Filter => match filter {
                Some(before) => self.prompt("/", before.clone(), Purpose::Filter { before }),
                None => self.notify(Tone::Warning, "This screen has nothing to filter."),
            },
            Command::Help if self.page().screen.title() == Help::TITLE => self.back(),
            Command::Help => self.open(Box::new(Help::new(self.page().screen.title(), self.offers()))),
            Command::Copy => self.copy(),
            Command::Export => self.export(argument),
            Command::Theme if argument.is_empty() => self.prompt(":", "theme ".into(), Purpose::Command),
            Command::Theme => match Theme::load(
                &from_home(argument).to_string_lossy(),
                self.options.preferences.themes_folder.as_deref(),
            ) {
                Ok(theme) => self.options.preferences.theme = theme,
                Err(error) => self.notify(Tone::Bad, error.to_string()),
            },
            Command::Suspend => self.leave(Request::Suspend),
            Command::Quit => self.leave(Request::Quit),
            _ => self.with_screen(|screen, cx| screen.update(command, cx)),
        }
    }

    fn prompt(&mut self, question: &str, text: String, purpose: Purpose) {
        self.overlay = Some(Overlay::Prompt(Prompt::new(question.into(), text, purpose)));
        self.prompt_changed();
    }

    fn type_in(&mut self, mut prompt: Prompt, key: KeyEvent) {
        let before = prompt.input.value().to_owned();
        match (key.code, key.modifiers) {
            (KeyCode::Enter, _) => return self.submit(prompt),
            (KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL) => {
                return match &prompt.purpose {
                    Purpose::Filter { before } => drop(self.set_filter(before)),
                    Purpose::Answer { answer, before: Some(before) } => drop(self.answer(answer, before)),
                    Purpose::Answer { before: None, .. } | Purpose::Command => {}
                };
            }
            (KeyCode::Tab, _) => prompt.take_suggestion(),
            (KeyCode::Down, _) | (KeyCode::Char('n'), KeyModifiers::CONTROL) => prompt.highlight(1),
            (KeyCode::Up | KeyCode::BackTab, _) | (KeyCode::Char('p'), KeyModifiers::CONTROL) => prompt.highlight(-1),
            _ => prompt.edit(key),
        }
        let edited = prompt.input.value() != before;
        self.overlay = Some(Overlay::Prompt(prompt));
        if edited {
            self.prompt_changed();
        }
    }

    fn prompt_changed(&mut self) {
        let Some(Overlay::Prompt(mut prompt)) = self.overlay.take() else { return };
        let text = prompt.input.value();
        (prompt.suggestions, prompt.fault) = match &prompt.purpose {
            Purpose::Command => {
                let named = self.available().into_iter().filter(|it| it.group() != Group::Moving);
                let named = named.filter(|it| !matches!(it, Command::Command | Command::Confirm));
                let named = named.sorted_by_key(|it| it.group() != Group::Screens).collect_vec();
                (suggest_commands(text, &named, self.options.preferences.themes_folder.as_deref()), None)
            }
            Purpose::Filter { .. } => {
                let suggestions = self.page().screen.complete(text);
                let fault = if self.page().screen.is_unfinished(text) { None } else { self.set_filter(text).err() };
                // What can still be completed is not yet a mistake.
                let is_at_end = |fault: &Fault| !text.chars().skip(fault.column).contains(&' ');
                let fault = fault.filter(|fault| suggestions.is_empty() || !is_at_end(fault));
                (suggestions, fault)
            }
            Purpose::Answer { answer, before } => {
                (Vec::new(), before.as_ref().and_then(|_| self.answer(answer, text).err()))
            }
        };
        prompt.highlighted = 0;
        self.overlay = Some(Overlay::Prompt(prompt));
    }

    fn submit(&mut self, mut prompt: Prompt) {
        match &prompt.purpose {
            Purpose::Command => {
                let chosen = prompt.suggestions.get(prompt.highlighted).and_then(|it| it.text.split_once(' '));
                match chosen.and_then(|(name, argument)| Some((name.parse().ok()?, argument.trim()))) {
                    Some((command, argument)) => self.run(command, argument),
                    None => prompt.fault = Some(Fault { column: 0, message: "this screen has no such command".into() }),
                }
            }
            Purpose::Filter { .. } => prompt.fault = self.set_filter(prompt.input.value()).err(),
            Purpose::Answer { answer, .. } => prompt.fault = self.answer(answer, prompt.input.value()).err(),
        }
        if prompt.fault.is_some() {
            self.overlay = Some(Overlay::Prompt(prompt));
        }
    }

    fn answer(&mut self, answer: &Answer, text: &str) -> Result<(), Fault> {
        self.with_screen(|screen, cx| answer(screen, text.trim(), cx)).map_err(|message| Fault { column: 0, message })
    }

    fn set_filter(&mut self, text: &str) -> Result<(), Fault> {
        self.with_screen(|screen, cx| screen.set_filter(text, cx))
    }

    fn copy(&mut self) {
        match self.page().screen.copy() {
            Some(text) => {
                self.notify(Tone::Good, format!("Copied {}", text.lines().next().unwrap_or_default()));
                self.requests.push(Request::Copy(text));
            }
            None => self.notify(Tone::Warning, "Nothing is selected."),
        }
    }

    fn export(&mut self, path: &str) {
        let named = format!("parkes-{}-{}.json", self.tab.name(), self.now.strftime("%Y%m%d-%H%M%S"));
        let path = if path.is_empty() { &named } else { path };
        let written = File::create_new(from_home(path)).map(BufWriter::new).and_then(|mut file| {
            serde_json::to_writer_pretty(&mut file, &self.page().screen.export())?;
            file.flush()
        });
        match written {
            Ok(()) => self.notify(Tone::Good, format!("Saved {path}")),
            Err(error) => self.notify(Tone::Bad, format!("Cannot write {path}: {error}. Try :export PATH")),
        }
    }
}

/// No shell has been over a path that is typed here.
fn from_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or_else(|| path.into())
}
