//! Taking the terminal over, and always giving it back.

use std::io::{self, BufWriter, Stdout, stdout};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::cursor::Show;
use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture};
use crossterm::terminal::{
    BeginSynchronizedUpdate, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode,
    enable_raw_mode,
};
use crossterm::{execute, queue};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use rustix::process::{Signal, getpid, kill_process};

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Large enough that a frame reaches the terminal in one write.
const FRAME_BYTES: usize = 256 * 1024;

static TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal in full-screen mode, until this is dropped.
pub struct FullScreen(Terminal);

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        let (report, console_thread) = (std::panic::take_hook(), std::thread::current().id());
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == console_thread {
                give_back();
            }
            // Other threads' panics are caught where they happen, and the console goes on.
            if TAKEN.load(Ordering::SeqCst) { tracing::error!("{panic}") } else { report(panic) }
        }));
        let screen = Self(blank()?);
        take()?;
        Ok(screen)
    }

    /// Draws a frame, which terminals that can do so show all at once.
    pub fn draw(&mut self, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        queue!(self.0.backend_mut(), BeginSynchronizedUpdate)?;
        self.0.draw(view)?;
        execute!(self.0.backend_mut(), EndSynchronizedUpdate)
    }

    /// Stops the process as Ctrl-Z does, and takes the terminal again when the shell resumes it.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        // The console handles SIGTSTP itself, so that one would not stop it.
        kill_process(getpid(), Signal::STOP)?;
        self.0 = blank()?;
        take()
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // A panic while drawing leaves a frame begun, and a terminal shows nothing more until it ends.
        let _ = execute!(self.0.backend_mut(), EndSynchronizedUpdate);
        give_back();
    }
}

fn blank() -> io::Result<Terminal> {
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(FRAME_BYTES, stdout())))
}

fn take() -> io::Result<()> {
    TAKEN.store(true, Ordering::SeqCst);
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, EnableMouseCapture, EnableBracketedPaste)
}

fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // After a hang-up there is no terminal left to restore.
        let _ = execute!(stdout(), DisableBracketedPaste, DisableMouseCapture, LeaveAlternateScreen, Show);
        let _ = disable_raw_mode();
    }
}
