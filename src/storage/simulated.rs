//! A disk in memory that can lose power, and fail at a chosen operation.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use parking_lot::Mutex;

use super::{Access, Disk, File};

/// The unit that a disk writes whole or not at all.
const SECTOR: usize = 512;

type Names = BTreeMap<String, Arc<SimulatedFile>>;

/// The seeds of a simulation. `PARKES_SEEDS` sets how many.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PARKES_SEEDS").map_or(25, |count| count.parse().unwrap())
}

#[derive(Debug, Default)]
pub struct SimulatedDisk {
    /// The folder as last synced, and then after each change since.
    folders: Mutex<Vec<Names>>,
    faults: Arc<Faults>,
}

#[derive(Debug, Default)]
struct Faults {
    /// Counts down when positive; the change that takes it to zero fails, and so does every later one.
    fuse: AtomicI64,
    blown: AtomicBool,
    ignores_syncs: AtomicBool,
    ignores_database_syncs: AtomicBool,
}

impl Faults {
    fn change(&self) -> io::Result<()> {
        if self.fuse.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.blown.store(true, Ordering::Relaxed);
        }
        if self.blown.load(Ordering::Relaxed) { Err(io::Error::other("simulated failure")) } else { Ok(()) }
    }
}

#[derive(Debug)]
struct SimulatedFile {
    contents: Mutex<Contents>,
    faults: Arc<Faults>,
}

#[derive(Debug, Default)]
struct Contents {
    current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    if file.len() < end {
        file.extend_from_slice(&vec![0; end - file.len()]);
    }
    file[offset..end].copy_from_slice(bytes);
}

impl SimulatedDisk {
    /// Fails the `operations`th write, sync or rename from now, and all after it.
    pub fn fail_after(&self, operations: i64) {
        self.faults.fuse.store(operations, Ordering::Relaxed);
    }

    /// Reports syncs of the log as done without doing them, to show that a checker notices.
    pub fn ignore_syncs(&self) {
        self.faults.ignores_syncs.store(true, Ordering::Relaxed);
    }

    /// The same for databases.
    pub fn ignore_database_syncs(&self) {
        self.faults.ignores_database_syncs.store(true, Ordering::Relaxed);
    }

    /// What is found after a power cut: unsynced sectors land in any order or not at all.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let folder = random.choice(self.folders.lock().clone()).unwrap_or_default();
        let after = Self::default();
        let survival = random.choice([0.0, 0.5, 0.95, 1.0]).unwrap();
        let files = folder.into_iter().map(|(name, file)| {
            let contents = file.contents.lock();
            let mut bytes = contents.durable.clone();
            if random.bool() && bytes.len() < contents.current.len() {
                overwrite(&mut bytes, contents.current.len(), &[]);
            }
            for (offset, written) in &contents.unsynced {
                let (head, tail) = written.split_at((offset.wrapping_neg() % SECTOR).min(written.len()));
                let mut offset = *offset;
                for sector in [head].into_iter().chain(tail.chunks(SECTOR)) {
                    if random.f64() < survival {
                        overwrite(&mut bytes, offset, sector);
                    }
                    offset += sector.len();
                }
            }
            let contents = Contents { current: bytes.clone(), durable: bytes, unsynced: Vec::new() };
            (name, Arc::new(SimulatedFile { contents: Mutex::new(contents), faults: after.faults.clone() }))
        });
        *after.folders.lock() = vec![files.collect()];
        after
    }

    /// A failure has happened or is still to come.
    pub fn is_failing(&self) -> bool {
        self.faults.blown.load(Ordering::Relaxed) || self.faults.fuse.load(Ordering::Relaxed) > 0
    }

    pub fn segment_bytes(&self) -> usize {
        let segments = self.current().into_iter().filter(|(name, _)| !name.ends_with(".redb"));
        segments.map(|(_, file)| file.contents.lock().current.len()).sum()
    }

    fn current(&self) -> Names {
        self.folders.lock().last().cloned().unwrap_or_default()
    }

    fn change_folder(&self, change: impl FnOnce(&mut Names) -> Option<()>) -> io::Result<()> {
        self.faults.change()?;
        let mut folder = self.current();
        change(&mut folder).ok_or(io::ErrorKind::NotFound)?;
        let mut folders = self.folders.lock();
        if folders.is_empty() {
            folders.push(Names::new());
        }
        folders.push(folder);
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        if access != Access::Read && !self.current().contains_key(name) {
            let file = Arc::new(SimulatedFile { contents: Mutex::default(), faults: self.faults.clone() });
            self.change_folder(|folder| {
                folder.insert(name.into(), file);
                Some(())
            })?;
        }
        let file = self.current().remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Arc::new(Handle { file, is_log: access == Access::Blocks }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.current().into_keys().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_folder(|folder| folder.remove(from).map(|file| drop(folder.insert(to.into(), file))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_folder(|folder| folder.remove(name).map(drop))
    }

    fn sync(&self) -> io::Result<()> {
        self.faults.change()?;
        let current = self.current();
        *self.folders.lock() = vec![current];
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX / 2)
    }
}

#[derive(Debug)]
struct Handle {
    file: Arc<SimulatedFile>,
    is_log: bool,
}

impl File for Handle {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let contents = self.file.contents.lock();
        let place = offset as usize..offset as usize + out.len();
        out.copy_from_slice(contents.current.get(place).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.faults.change()?;
        let mut contents = self.file.contents.lock();
        overwrite(&mut contents.current, offset as usize, bytes);
        contents.unsynced.push((offset as usize, bytes.to_vec()));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.contents.lock().current.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.faults.change()?;
        let current = &mut self.file.contents.lock().current;
        current.truncate(size as usize);
        overwrite(current, size as usize, &[]);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.faults.change()?;
        if !self.is_log && self.file.faults.ignores_database_syncs.load(Ordering::Relaxed) {
            return Ok(());
        }
        let contents = &mut *self.file.contents.lock();
        // A lying disk still keeps a segment's header, so that the log opens and the loss itself shows.
        let lies = self.is_log && self.file.faults.ignores_syncs.load(Ordering::Relaxed);
        if !lies || contents.unsynced.iter().all(|(offset, _)| *offset == 0) {
            contents.durable.clone_from(&contents.current);
            contents.unsynced.clear();
        }
        Ok(())
    }
}
