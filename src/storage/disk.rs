//! Every file operation, behind a trait, so that tests can cut the power.

use std::fmt::Debug;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

/// What [`Access::Blocks`] aligns to.
pub const BLOCK: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Reads and writes. Creates a missing file.
    Write,
    /// As `Write`, with offsets, lengths and buffers aligned to [`BLOCK`], so that writes can skip the page cache.
    Blocks,
}

/// One folder of files.
pub trait Disk: Debug + Send + Sync {
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
}

pub trait File: Debug + Send + Sync {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and size durable.
    fn sync(&self) -> io::Result<()>;
    /// Takes `size` bytes of the disk, without writing them.
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.resize(size)
    }
    /// A backup has yet to copy it, so it must not be overwritten.
    fn is_pinned(&self) -> bool {
        false
    }
}

/// A folder of the real file system.
#[derive(Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// Opens the folder, first creating it durably and for its owner alone if it is missing.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(naming(&path))?;
        for parent in path.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        Ok(Self(path))
    }

    fn gate(&self) -> io::Result<Gate> {
        fs::File::open(&self.0).map(Gate)
    }
}

/// A handle on a folder. Changes take a shared lock on it, so that a backup can hold them all up for a moment.
#[derive(Debug)]
struct Gate(fs::File);

impl Gate {
    fn pass<T>(&self, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.0.lock_shared()?;
        let outcome = change();
        self.0.unlock()?;
        outcome
    }
}

#[derive(Debug)]
struct FolderFile {
    file: fs::File,
    /// Present if the file is open for writing.
    gate: Option<Gate>,
}

impl FolderFile {
    fn change(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.gate.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.pass(change)
    }
}

pub(super) fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Disk for Folder {
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let path = self.0.join(name);
        let writes = access != Access::Read;
        let file = fs::File::options().read(true).write(writes).create(writes).mode(0o600).open(&path);
        let file = file.map_err(naming(&path))?;
        #[cfg(target_os = "linux")]
        if access == Access::Blocks {
            // Only a matter of speed: a file system that refuses keeps using the page cache.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Arc::new(FolderFile { file, gate: writes.then(|| self.gate()).transpose()? }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|file| Ok(file?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.gate()?.pass(|| fs::rename(self.0.join(from), self.0.join(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.gate()?.pass(|| fs::remove_file(self.0.join(name)))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::statvfs(&self.0)?;
        Ok(space.f_bavail * space.f_frsize)
    }
}

impl File for FolderFile {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|| self.file.write_all_at(bytes, offset))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.change(|| self.file.set_len(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.change(|| Ok(rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size)?))
    }

    fn is_pinned(&self) -> bool {
        self.file.try_lock().is_err() || self.file.unlock().is_err()
    }
}

/// A growing buffer whose first byte is aligned to [`BLOCK`].
#[derive(Default)]
pub(super) struct BlockBuffer(Vec<u8>);

impl BlockBuffer {
    /// The first `size` bytes, rounded up to whole blocks. Growing keeps the first block's contents.
    pub fn blocks(&mut self, size: usize) -> &mut [u8] {
        let size = size.next_multiple_of(BLOCK);
        if self.0.len() < size + BLOCK {
            let mut grown = Self(vec![0; size.next_power_of_two() + BLOCK]);
            if !self.0.is_empty() {
                grown.blocks(BLOCK).copy_from_slice(self.blocks(BLOCK));
            }
            *self = grown;
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK;
        &mut self.0[start..start + size]
    }
}
