//! Keys that come before the data that they are meant for wait for it, so that `3 enter` works on a slow link too.

use crossterm::event::Event;
use jiff::SignedDuration;

use super::app::{App, Overlay};
use super::command::{Command, Group};

/// How long after a screen opens its keys may wait. A cluster that is silent must not take the keyboard with it.
const PATIENCE: SignedDuration = SignedDuration::from_secs(3);
const MOST_HELD: usize = 8192;

impl App {
    /// Takes a key or a paste, now or when its turn comes.
    pub(super) fn type_ahead(&mut self, event: Event) {
        if self.held.is_empty() && !self.must_wait(&event) {
            self.typed(event);
        } else if self.held.len() < MOST_HELD {
            self.held.push_back(event);
        }
    }

    /// Takes the held keys that need wait no longer.
    pub(super) fn catch_up(&mut self) {
        while self.held.front().is_some_and(|event| !self.must_wait(event)) {
            let Some(event) = self.held.pop_front() else { return };
            let changes = self.meaning(&event).is_some_and(|command| command.group() == Group::Changing);
            self.typed(event);
            // Its question names a row that the operator had not seen, so the answer has to be typed again.
            if changes || matches!(self.overlay, Some(Overlay::Confirm(_))) {
                self.held.clear();
            }
        }
    }

    fn must_wait(&self, event: &Event) -> bool {
        let is_new = self.now.duration_since(self.page().opened).abs() < PATIENCE;
        let needs_no_data = |command: Command| match command.group() {
            Group::Screens => true,
            Group::General => !matches!(command, Command::Copy | Command::Export),
            _ => command == Command::Back,
        };
        // What a screen offers depends on its data, so a key that means nothing yet may be about to.
        let needs_data = || self.overlay.is_none() && !self.meaning(event).is_some_and(needs_no_data);
        self.jobs.is_counting_clients() || (self.page().is_loading && is_new && needs_data())
    }

    fn meaning(&self, event: &Event) -> Option<Command> {
        self.command_of(event.as_key_event().filter(|_| self.overlay.is_none())?)
    }
}
