//! Folders that are built once: hosts, their libraries, and unpacked packages.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ring::digest;

use crate::worker::{Error, Result};

const MAX_UNPACKED_BYTES: u128 = 2 << 30;

/// Files that travel inside the binary, by their paths.
pub type Sources = [(&'static str, &'static str)];

macro_rules! sources {
    ($host:literal: $($path:literal),*) => {
        [$(($path, include_str!(concat!("../hosts/", $host, "/", $path)))),*]
    };
}
pub(super) use sources;

/// A folder name that changes with `sources`.
pub fn versioned(name: &str, sources: &Sources) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    sources.iter().for_each(|(_, text)| hash.update(text.as_bytes()));
    format!("{name}-{}", hex::encode(&hash.finish().as_ref()[..6]))
}

pub fn write_sources(folder: &Path, sources: &Sources) -> Result<()> {
    for (name, text) in sources {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}

/// Makes `folder` unless it is there. It appears whole or not at all, whatever crashes or runs alongside.
pub fn build_once(folder: PathBuf, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if folder.exists() {
        return Ok(folder);
    }
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent)?;
    let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(parent)?;
    build(draft.path())?;
    sync_tree(draft.path())?;
    fs::rename(draft.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    File::open(parent)?.sync_all()?;
    Ok(folder)
}

fn sync_tree(path: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    if kind.is_symlink() { Ok(()) } else { File::open(path)?.sync_all() }
}

pub fn open_zip(archive: &Path) -> Result<zip::ZipArchive<io::BufReader<File>>> {
    zip::ZipArchive::new(io::BufReader::new(File::open(archive)?)).map_err(|error| damaged(archive, error))
}

pub fn unzip(archive: &Path, into: &Path) -> Result<()> {
    let mut zip = open_zip(archive)?;
    let sizes = (0..zip.len()).map(|index| zip.by_index_raw(index).map_or(0, |file| u128::from(file.size())));
    if sizes.sum::<u128>() > MAX_UNPACKED_BYTES {
        return Err(damaged(archive, "it holds more than 2 GiB"));
    }
    zip.extract(into).map_err(|error| damaged(archive, error))
}

fn damaged(archive: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot unpack {}: {why}", archive.file_name().unwrap_or_default().display()))
}

/// What is in `folder`, in order; nothing if it does not exist.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}
