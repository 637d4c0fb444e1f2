//! The terminal console.
//!
//! State is in `app` and each screen's own fields; `update` changes it, and `view` draws it. Screens ask for slow
//! work through effects, which `session` runs against any [`Control`], and `typeahead` holds the keys that wait for
//! it. Only this file and `terminal` do I/O on the terminal.

mod app;
mod canvas;
mod command;
mod jobs;
mod keymap;
mod leaving;
mod preferences;
mod prompt;
mod screen;
mod screens;
mod session;
mod terminal;
mod text;
mod theme;
mod typeahead;
mod update;
mod view;
mod widgets;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{Event, EventStream};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

pub use self::app::Request;
pub use self::command::Command;
pub use self::keymap::Key;
pub use self::preferences::{PreferenceError, Preferences};
pub use self::session::Session;
use self::terminal::FullScreen;
use crate::control::Control;

#[derive(Debug, Clone)]
pub struct Options {
    /// The screen to open on.
    pub screen: Command,
    /// Names the cluster in the corner of every screen.
    pub place: String,
    /// Shows changes as disabled. Refusing them is the `Control`'s job.
    pub read_only: bool,
    /// Quitting stops a broker, so ask first when it has clients.
    pub embeds_broker: bool,
    /// Shown for a while at the start, or until the first key.
    pub greeting: Option<String>,
    pub preferences: Preferences,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            screen: Command::Overview,
            place: String::new(),
            read_only: false,
            embeds_broker: false,
            greeting: None,
            preferences: Preferences::default(),
        }
    }
}

/// Fails, saying what to run instead, unless there is a terminal to run in.
pub fn require_terminal() -> io::Result<()> {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        return Ok(());
    }
    Err(io::Error::other(
        "the console needs a terminal; to run the broker without one use `parkes serve`, and see `parkes --help` for \
         commands that print text or JSON",
    ))
}

/// Runs the console until the operator quits or a signal ends it.
pub async fn run(control: Arc<dyn Control>, options: Options) -> io::Result<()> {
    require_terminal()?;
    let ending = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()];
    let mut ending = stream::select_all(ending.map(signals).into_iter().collect::<io::Result<Vec<_>>>()?);
    let mut stopping = signals(SignalKind::from_raw(libc::SIGTSTP))?;
    let mut screen = FullScreen::enter()?;
    // Keys that arrive together share a frame.
    let mut events = EventStream::new().ready_chunks(256);
    let mut session = Session::new(control, options, Timestamp::now());
    loop {
        let wait = session.tick(Timestamp::now());
        for request in session.take_requests() {
            match request {
                Request::Quit => return Ok(()),
                Request::Suspend => suspend(&mut screen, &mut session)?,
                Request::Copy(text) => crossterm::execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))?,
            }
        }
        if session.needs_drawing() {
            screen.draw(|frame| session.draw(frame))?;
        }
        tokio::select! {
            biased;
            _ = ending.next() => return Ok(()),
            _ = stopping.next() => suspend(&mut screen, &mut session)?,
            events = events.next() => {
                let Some(events) = events else { return Ok(()) };
                for event in events {
                    session.input(event?);
                }
            }
            Some(()) = session.receive() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}

fn suspend(screen: &mut FullScreen, session: &mut Session) -> io::Result<()> {
    screen.suspend()?;
    let (columns, rows) = crossterm::terminal::size()?;
    session.input(Event::Resize(columns, rows));
    Ok(())
}

fn signals(kind: SignalKind) -> io::Result<impl stream::Stream<Item = ()> + Unpin> {
    let mut signal = signal(kind)?;
    Ok(stream::poll_fn(move |cx| signal.poll_recv(cx)))
}
