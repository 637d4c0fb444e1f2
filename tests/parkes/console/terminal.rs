//! The real binary in a pseudo-terminal.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PATIENCE, Parkes, binary, eventually};

pub const SMALL: (u16, u16) = (80, 24);
pub const LARGE: (u16, u16) = (160, 45);
pub const ANY_PORTS: [&str; 4] = ["--port", "0", "--http-port", "0"];

const FRAME_BEGINS: &[u8] = b"\x1b[?2026h";
const FRAME_ENDS: &[u8] = b"\x1b[?2026l";

struct Display {
    parser: vt100::Parser,
    /// Everything that the program has written, and how much of that is on screen.
    output: Vec<u8>,
    shown: usize,
    last_arrival: Instant,
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    display: Arc<(Mutex<Display>, Condvar)>,
    pty: Box<dyn MasterPty + Send>,
}

/// `parkes ARGUMENTS` on the data folder of `parkes`, with none of the user's own preferences.
pub fn command(parkes: &Parkes, arguments: &[&str]) -> CommandBuilder {
    let mut command = CommandBuilder::new(binary());
    command.args(arguments);
    command.arg("--data-dir");
    command.arg(parkes.data_dir());
    command.cwd(parkes.scratch());
    command.env("XDG_CONFIG_HOME", parkes.scratch());
    command.env_remove("NO_COLOR");
    for (name, value) in [("TERM", "xterm-256color"), ("LC_ALL", "C.UTF-8"), ("TZ", "UTC"), ("USER", "operator")] {
        command.env(name, value);
    }
    command
}

impl Terminal {
    pub fn open(parkes: &Parkes, arguments: &[&str]) -> Self {
        Self::run(command(parkes, arguments), SMALL)
    }

    pub fn run(command: CommandBuilder, (cols, rows): (u16, u16)) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let child = pair.slave.spawn_command(command).unwrap();
        let parser = vt100::Parser::new(NonZeroU16::new(rows).unwrap(), NonZeroU16::new(cols).unwrap(), 0);
        let display = Arc::new((
            Mutex::new(Display { parser, output: Vec::new(), shown: 0, last_arrival: Instant::now() }),
            Condvar::new(),
        ));
        let (mut output, shared) = (pair.master.try_clone_reader().unwrap(), display.clone());
        std::thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shared.0.lock().take(&chunk[..length]);
                shared.1.notify_all();
            }
        });
        Self { child, keyboard: pair.master.take_writer().unwrap(), display, pty: pair.master }
    }

    /// Presses each word of `keys` that names a key, and types the others.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.split_whitespace() {
            self.write(match key {
                "enter" => "\r",
                "tab" => "\t",
                "space" => " ",
                // The form that cannot be taken for the start of another key.
                "esc" => "\x1b[27u",
                "up" => "\x1b[A",
                "down" => "\x1b[B",
                "right" => "\x1b[C",
                "left" => "\x1b[D",
                "ctrl-u" => "\x15",
                "ctrl-z" => "\x1a",
                text => text,
            });
        }
        self
    }

    pub fn write(&mut self, text: &str) -> &mut Self {
        self.keyboard.write_all(text.as_bytes()).unwrap();
        self
    }

    /// Clicks on the first place that shows `text`.
    pub fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.expect(text).text();
        let place =
            screen.lines().enumerate().find_map(|(row, line)| Some((row, line[..line.find(text)?].chars().count())));
        let (row, column) = place.unwrap();
        self.write(&format!("\x1b[<0;{};{}M", column + 1, row + 1))
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// Waits for one row that has all the `words`, in order.
    #[track_caller]
    pub fn expect_row(&mut self, words: &[&str]) -> &mut Self {
        let has_all = |row: &str| words.iter().try_fold(row, |rest, word| Some(rest.split_once(word)?.1)).is_some();
        self.wait_until(&words.join(" … "), |screen| screen.lines().any(has_all))
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, check: impl Fn(&str) -> bool) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        let mut display = self.display.0.lock();
        while !check(&display.text()) {
            let timed_out = self.display.1.wait_until(&mut display, deadline).timed_out();
            assert!(!timed_out, "the screen never showed {what:?}:\n{}", display.text());
        }
        drop(display);
        self
    }

    /// The time from pressing `keys` to the last byte of a frame that shows `text`.
    pub fn response_time(&mut self, keys: &str, text: &str) -> Duration {
        assert!(!self.text().contains(text), "{text:?} is there already");
        let pressed = Instant::now();
        self.press(keys).expect(text).display.0.lock().last_arrival - pressed
    }

    pub fn text(&self) -> String {
        self.display.0.lock().text()
    }

    pub fn screen(&self) -> vt100::Screen {
        self.display.0.lock().parser.screen().clone()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.display.0.lock().output).into()
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Whether the terminal is as a shell needs it.
    pub fn is_restored(&self) -> bool {
        let screen = self.screen();
        let echoes = self.pty.get_termios().unwrap().local_flags.bits() & libc::ECHO != 0;
        let reports_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
        echoes && !(screen.alternate_screen() || screen.hide_cursor() || reports_mouse)
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        eventually("the console has ended", || self.child.try_wait().unwrap()).exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}

impl Display {
    /// Shows whole frames only, as a terminal with synchronised output does.
    fn take(&mut self, bytes: &[u8]) {
        self.last_arrival = Instant::now();
        self.output.extend(bytes);
        let pending = &self.output[self.shown..];
        let last = |mark| memchr::memmem::rfind(pending, mark);
        let ready = last(FRAME_BEGINS).filter(|begins| Some(*begins) > last(FRAME_ENDS)).unwrap_or(pending.len());
        self.parser.process(&pending[..ready]);
        self.shown += ready;
    }

    fn text(&self) -> String {
        self.parser.screen().rows(0, u16::MAX).map(|row| row + "\n").collect()
    }
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}
