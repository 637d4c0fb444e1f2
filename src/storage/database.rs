//! An embedded database whose file operations go through [`Disk`].

use std::io;
use std::path::Path;
use std::sync::Arc;

use redb::{BackendError, Database};

use super::{Access, Disk, Error, File, Folder};

const CACHE_BYTES: usize = 4 * 1024 * 1024;

/// Opens or creates the database at `path`. The caller makes sure that no other process has it open.
pub fn open_database(path: &Path) -> Result<Database, Error> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::from(io::ErrorKind::InvalidFilename).into());
    };
    open_database_on(&Folder::create(folder)?, &name.to_string_lossy())
}

/// As [`open_database`], on any disk.
pub fn open_database_on(disk: &dyn Disk, name: &str) -> Result<Database, Error> {
    // Reads do not check a page against its checksum, so all are checked here, once.
    let open = |file| {
        Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(Backend(file))
    };
    if disk.list()?.iter().any(|file| file == name) {
        let file = disk.open(name, Access::Write)?;
        if file.size()? == 0 {
            return Err(Error::damaged(name, "it is empty"));
        }
        return open(file).map_err(|error| match error {
            redb::DatabaseError::Storage(redb::StorageError::Corrupted(what)) => Error::damaged(name, what),
            redb::DatabaseError::Storage(redb::StorageError::Io(error)) if is_unreadable(&error) => {
                Error::damaged(name, error)
            }
            error => error.into(),
        });
    }
    // Made under another name, so that a crash never leaves half a database under the real one.
    let draft = format!("{name}.new");
    let file = disk.open(&draft, Access::Write)?;
    file.resize(0)?;
    let database = open(file)?;
    disk.rename(&draft, name)?;
    disk.sync()?;
    Ok(database)
}

fn is_unreadable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

#[derive(Debug)]
struct Backend(Arc<dyn File>);

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(offset, out)?)
    }

    fn set_len(&self, size: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(size)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(offset, bytes)?)
    }
}
