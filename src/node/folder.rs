//! The data folder: its layout, the lock that gives it one owner, and how commands find that owner.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::StartError;
use crate::config;

/// A command that looks for the owner holds the lock for a moment, so one refusal does not prove that there is one.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY: Duration = Duration::from_millis(25);
const TOKEN_BYTES: usize = 32;

#[derive(Debug, Clone)]
pub struct DataFolder(PathBuf);

/// Where the owner of a folder listens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub pid: u32,
    pub service_url: String,
    pub http_url: String,
    pub service_url_tls: Option<String>,
    pub http_url_tls: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    /// A process holds the folder, but is starting or stopping.
    NotListening,
    Listening(Address),
}

/// Ownership of a folder. The system releases it however the process ends.
#[derive(Debug)]
pub struct FolderLock(File);

impl DataFolder {
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// The platform's place for Parkes's data, if the user has a home.
    pub fn default_path() -> Option<PathBuf> {
        directories::ProjectDirs::from("", "", "parkes").map(|dirs| dirs.data_dir().to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn broker_dir(&self) -> PathBuf {
        self.0.join("broker")
    }

    pub fn functions_dir(&self) -> PathBuf {
        self.0.join("functions")
    }

    pub fn history_file(&self) -> PathBuf {
        self.0.join("history.redb")
    }

    pub fn broker_conf(&self) -> PathBuf {
        self.0.join("conf/broker.conf")
    }

    pub fn worker_conf(&self) -> PathBuf {
        self.0.join("conf/functions_worker.yml")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("admin.token")
    }

    pub fn log_file(&self) -> PathBuf {
        self.0.join("parkes.log")
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("parkes.lock")
    }

    /// Creates the folder, for its owner alone, if it is missing.
    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// Creates the folder if need be, and takes it.
    pub async fn lock(&self) -> Result<FolderLock, StartError> {
        let unusable = StartError::folder(&self.0);
        self.create().map_err(&unusable)?;
        let file = File::options().create(true).append(true).open(self.lock_file()).map_err(&unusable)?;
        for _ in 0..LOCK_ATTEMPTS {
            match file.try_lock() {
                Ok(()) => {
                    let lock = FolderLock(file);
                    lock.withdraw().map_err(&unusable)?;
                    return Ok(lock);
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_RETRY).await,
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
            }
        }
        let holder = match self.owner() {
            Ok(Owner::Listening(address)) => format!("Parkes (process {}, at {})", address.pid, address.http_url),
            _ => "Parkes".to_owned(),
        };
        Err(StartError::FolderInUse { path: self.0.clone(), holder })
    }

    pub fn owner(&self) -> io::Result<Owner> {
        let file = match File::open(self.lock_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Owner::Nobody),
            opened => opened?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(Owner::Nobody),
            Err(TryLockError::WouldBlock) => {
                Ok(serde_json::from_str(&io::read_to_string(file)?).map_or(Owner::NotListening, Owner::Listening))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The admin token, which is made at the first start.
    pub(super) fn admin_token(&self) -> Result<String, StartError> {
        let path = self.token_file();
        let unusable = StartError::file(&path);
        if fs::exists(&path).map_err(&unusable)? {
            let token = read_token(&path).map_err(&unusable)?;
            if !token.is_empty() {
                return Ok(token);
            }
        }
        let random = ring::rand::generate::<[u8; TOKEN_BYTES]>(&ring::rand::SystemRandom::new());
        let token = hex::encode(random.map_err(|_| unusable(io::Error::other("no source of randomness")))?.expose());
        config::replace(&path, &format!("{token}\n"), None).map_err(&unusable)?;
        Ok(token)
    }
}

pub fn read_token(path: &Path) -> io::Result<String> {
    Ok(config::read_text(path)?.trim().to_owned())
}

impl FolderLock {
    /// Tells commands where to find this process.
    pub fn announce(&self, address: &Address) -> io::Result<()> {
        (&self.0).write_all(&serde_json::to_vec(address)?)
    }

    pub fn withdraw(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}
