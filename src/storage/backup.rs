//! Copies a data folder as it is at one instant, whether or not a process is writing to it.
//!
//! Every write holds a shared lock on its folder. A backup takes those locks exclusively for as long as it
//! needs to copy the files that change in place and to open the rest, which it then copies at leisure.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::disk::naming;
use super::segments::{self, SegmentId};
use super::{Disk, Folder};

const DATABASE: &str = ".redb";

/// Copies `source` to `target`, which must not exist, and returns how many bytes that was.
/// The copy is what a `kill -9` would have left. It gets its name only once it is whole and durable.
pub fn backup(source: &Path, target: &Path, leave_out: impl Fn(&Path) -> bool) -> io::Result<u64> {
    let (source, target) = (source.canonicalize().map_err(naming(source))?, std::path::absolute(target)?);
    let parent = target.parent().unwrap_or(&target);
    if fs::exists(&target)? || parent.canonicalize().map_err(naming(parent))?.starts_with(&source) {
        return Err(naming(&target)(io::Error::other("name a new folder outside the data folder")));
    }
    let draft = tempfile::Builder::new().prefix("unfinished-backup-").tempdir_in(parent).map_err(naming(parent))?;
    let in_draft = |path: &Path| draft.path().join(path.strip_prefix(&source).unwrap_or(path));

    let mut locks = Vec::new();
    for folder in folders(&source)? {
        if Folder::create(&folder)?.list()?.iter().any(|name| name.ends_with(DATABASE)) {
            locks.push(File::open(&folder).and_then(|folder| folder.lock().map(|()| folder))?);
        }
    }
    let (mut bytes, mut held, mut copies) = (0, Vec::new(), Vec::new());
    let folders = folders(&source)?;
    for folder in &folders {
        fs::create_dir_all(in_draft(folder))?;
        let names = Folder::create(folder)?.list()?;
        let head = names.iter().filter_map(|name| SegmentId::parse(name)).filter(|id| id.is_log()).max();
        for name in names.iter().filter(|name| !segments::is_scratch(name)) {
            let path = folder.join(name);
            if path.is_file() && !leave_out(&path) {
                let file = File::open(&path).map_err(naming(&path))?;
                if name.ends_with(DATABASE) || (head.is_some() && SegmentId::parse(name) == head) {
                    bytes += copy(file, &in_draft(&path))?;
                } else {
                    // The lock keeps a segment from being reused. If it is deleted instead, this handle keeps it.
                    file.lock_shared()?;
                    held.push((file, in_draft(&path)));
                }
                copies.push(in_draft(&path));
            }
        }
    }
    drop(locks);

    for (file, path) in held {
        bytes += copy(file, &path)?;
    }
    copies
        .into_iter()
        .chain(folders.iter().map(|folder| in_draft(folder)))
        .try_for_each(|path| File::open(path)?.sync_all())?;
    fs::set_permissions(draft.path(), fs::Permissions::from_mode(0o700))?;
    fs::rename(draft.keep(), &target)?;
    File::open(parent)?.sync_all()?;
    Ok(bytes)
}

/// `root` and all below it, parents first. Links are followed, as the log may well be on another disk.
fn folders(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = vec![root.to_owned()];
    for child in fs::read_dir(root).map_err(naming(root))? {
        let child = child?.path();
        if child.is_dir() {
            found.extend(folders(&child)?);
        }
    }
    Ok(found)
}

fn copy(mut file: File, to: &Path) -> io::Result<u64> {
    let mode = file.metadata()?.permissions().mode();
    io::copy(&mut file, &mut File::options().write(true).create_new(true).mode(mode).open(to)?).map_err(naming(to))
}
