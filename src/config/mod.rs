//! Reading and saving the config files.

pub mod broker_conf;
mod worker_conf;
mod yaml;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use worker_conf::WorkerConf;
pub use yaml::parse_yaml;

/// Pulsar's own config files are under 100 KiB.
const MAX_FILE_BYTES: u64 = 4 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// What is wrong with a config file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: String,
}

impl Error {
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// A UTF-8 file's text, without its byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(read_whole(path)?.trim_start_matches(BYTE_ORDER_MARK).to_owned())
}

fn read_whole(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(&mut file);
    if file.limit() == 0 {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    text
}

/// Parses a stored JSON object, whose `version` is checked first because another may have any shape.
pub fn parse_versioned<T: DeserializeOwned>(text: &str, readable: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_str(text)?;
    if version != readable {
        let cause = format!("it has format {version}, and this Parkes reads {readable}; use a newer one");
        return Err(io::Error::other(cause));
    }
    Ok(serde_json::from_str(text)?)
}

/// Writes `template` to `path` unless something is already there.
pub fn write_if_missing(path: &Path, template: &str) -> Result<(), Error> {
    let write = || match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            replace(path, template, None)
        }
        found => found.map(drop),
    };
    write().map_err(|error| Error::new(path, error))
}

/// Replaces a file so that a crash leaves the old text or the new. It has the permissions of `like`, or else 0600.
pub fn replace(path: &Path, text: &str, like: Option<fs::Metadata>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    if let Some(metadata) = like {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
