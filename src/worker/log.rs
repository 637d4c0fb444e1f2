//! A function's log: what it printed and logged, and what went wrong.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::function::SECRET_MASK;

const KEPT_LINES: usize = 500;
const MAX_FILE_BYTES: u64 = 8 << 20;
/// Masking a shorter secret would garble ordinary text.
const MIN_MASKED_BYTES: usize = 4;

/// Where the lines of logs go, besides memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LogTo {
    /// `logs/` in the worker's folder.
    #[default]
    File,
    StandardError,
    Nowhere,
}

pub struct Log {
    path: PathBuf,
    to: LogTo,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    lines: VecDeque<String>,
    file: Option<(File, u64)>,
    secrets: Vec<String>,
}

impl Log {
    pub fn new(path: PathBuf, to: LogTo) -> Self {
        Self { path, to, inner: Mutex::default() }
    }

    pub fn in_memory(secrets: Option<&Map<String, Value>>) -> Self {
        let log = Self::new(PathBuf::new(), LogTo::Nowhere);
        log.hide(secrets);
        log
    }

    pub fn hide(&self, secrets: Option<&Map<String, Value>>) {
        let texts = secrets.into_iter().flat_map(Map::values).map(super::secret_text);
        // Output arrives a line at a time.
        let lines = texts.flat_map(|text| text.lines().map(String::from).collect::<Vec<_>>());
        self.inner.lock().secrets = lines.filter(|line| line.len() >= MIN_MASKED_BYTES).collect();
    }

    /// `text` without the function's secrets.
    pub fn masked(&self, text: &str) -> String {
        self.inner.lock().secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, SECRET_MASK))
    }

    pub fn write(&self, instance: u32, text: &str) {
        let text = self.masked(text);
        let time = jiff::Timestamp::now();
        let lines: Vec<String> = text.lines().map(|line| format!("{time:.3} [{instance}] {line}")).collect();
        let bytes: Vec<u8> = lines.iter().flat_map(|line| line.bytes().chain([b'\n'])).collect();
        let mut inner = self.inner.lock();
        inner.lines.extend(lines);
        let excess = inner.lines.len().saturating_sub(KEPT_LINES);
        inner.lines.drain(..excess);
        // A full disk or a closed terminal must not stop the function.
        let _ = match self.to {
            LogTo::File => self.append(&mut inner.file, &bytes),
            LogTo::StandardError => io::stderr().write_all(&bytes),
            LogTo::Nowhere => Ok(()),
        };
    }

    pub fn lines(&self) -> Vec<String> {
        self.inner.lock().lines.iter().cloned().collect()
    }

    pub fn remove(&self) {
        for path in [&self.path, &self.path.with_added_extension("1")] {
            let _ = fs::remove_file(path);
        }
    }

    fn append(&self, open: &mut Option<(File, u64)>, bytes: &[u8]) -> io::Result<()> {
        let (mut file, size) = match open.take() {
            Some(open) => open,
            None => {
                fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
                let file = File::options().create(true).append(true).open(&self.path)?;
                let size = file.metadata()?.len();
                (file, size)
            }
        };
        file.write_all(bytes)?;
        if size > MAX_FILE_BYTES {
            return fs::rename(&self.path, self.path.with_added_extension("1"));
        }
        *open = Some((file, size + bytes.len() as u64));
        Ok(())
    }
}
