//! The line where the operator types: commands, filters and answers.

use std::path::Path;

use crossterm::event::{Event, KeyEvent};
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher};
use tui_input::backend::crossterm::to_input_request;
use tui_input::{Input, InputRequest};

use super::command::Command;
use super::screen::{Answer, Fault, Suggestion};
use super::theme::Theme;

/// Longer text is not taken: nothing typed here needs it, and every keystroke re-reads the whole line.
const LONGEST: usize = 4096;

pub enum Purpose {
    Command,
    /// Esc goes back to the filter that was in force.
    Filter {
        before: String,
    },
    /// With `before`, the answer is given as it is typed, and Esc goes back to that one.
    Answer {
        answer: Answer,
        before: Option<String>,
    },
}

pub struct Prompt {
    pub question: String,
    pub input: Input,
    pub purpose: Purpose,
    pub suggestions: Vec<Suggestion>,
    pub highlighted: usize,
    pub fault: Option<Fault>,
    /// A suggested answer gives way to the first character typed.
    pub untouched: bool,
}

impl Prompt {
    pub fn new(question: String, text: String, purpose: Purpose) -> Self {
        let untouched = matches!(purpose, Purpose::Answer { .. });
        Self {
            question,
            input: Input::new(text),
            purpose,
            suggestions: Vec::new(),
            highlighted: 0,
            fault: None,
            untouched,
        }
    }

    pub fn edit(&mut self, key: KeyEvent) {
        if let Some(request) = to_input_request(&Event::Key(key)) {
            self.handle(request);
        }
    }

    /// Takes all of `text` or none, since half a message could be published unnoticed.
    pub fn paste(&mut self, text: &str) -> Result<(), Fault> {
        let text = text.trim().replace("\r\n", "\n");
        if self.input.value().len() + text.len() > LONGEST {
            let message = format!("nothing was pasted: this line holds {LONGEST} bytes; `parkes produce` sends more");
            return Err(Fault { column: usize::MAX, message });
        }
        for character in text.chars() {
            self.handle(InputRequest::InsertChar(if character.is_control() { ' ' } else { character }));
        }
        Ok(())
    }

    pub fn highlight(&mut self, step: isize) {
        let count = self.suggestions.len().max(1) as isize;
        self.highlighted = (self.highlighted as isize + step).rem_euclid(count) as usize;
    }

    pub fn take_suggestion(&mut self) {
        if let Some(suggestion) = self.suggestions.get(self.highlighted) {
            self.input = Input::new(suggestion.text.clone());
        }
    }

    fn handle(&mut self, request: InputRequest) {
        let inserts = matches!(request, InputRequest::InsertChar(_));
        if std::mem::take(&mut self.untouched) && inserts {
            self.input.reset();
        }
        if !inserts || self.input.value().len() < LONGEST {
            self.input.handle(request);
        }
    }
}

/// The commands that match the first word of `typed`, best first, each keeping the rest as its argument.
pub fn suggest_commands(typed: &str, commands: &[Command], themes_folder: Option<&Path>) -> Vec<Suggestion> {
    let (word, argument) = typed.trim_start().split_once(' ').unwrap_or((typed.trim(), ""));
    if word == Command::Theme.name() && typed.ends_with(' ') && argument.trim().is_empty() {
        let theme = |name| Suggestion { text: format!("{word} {name}"), label: name, help: String::new() };
        return Theme::names(themes_folder).map(theme).collect();
    }
    // As k9s and kubectl have it.
    let word = if word == "ns" { Command::Namespaces.name() } else { word };
    let pattern = Pattern::new(word, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut names =
        pattern.match_list(commands.iter().map(|command| command.name()), &mut Matcher::new(Config::DEFAULT));
    // A prefix beats a better score elsewhere, so that `:q` and `:top` go where they are expected to.
    names.sort_by_key(|(name, _)| (*name != word, !name.starts_with(word)));
    let suggest = |command: Command| Suggestion {
        text: format!("{} {argument}", command.name()),
        label: command.name().into(),
        help: command.help().into(),
    };
    names.into_iter().filter_map(|(name, _)| name.parse().ok().map(suggest)).collect()
}
