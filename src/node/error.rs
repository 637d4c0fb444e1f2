//! Why a node did not start.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::config;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another {holder} is using {0}; attach with `parkes --data-dir {0}`, or choose another folder", path.display())]
    FolderInUse { path: PathBuf, holder: String },
    #[error("{address} is already in use; stop what listens there, or choose another port with {flag} (0 picks one)")]
    PortInUse { address: SocketAddr, flag: &'static str },
    #[error(
        "cannot listen on {address}: {cause}; --bind takes an address of this host, and a port under 1024 needs privileges"
    )]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "listening on {0} would let anyone who can reach it use every topic; bind to 127.0.0.1, turn on \
         authentication in broker.conf, or add --allow-anonymous to accept that"
    )]
    OpenToAnyone(IpAddr),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot keep data in {}: {cause}; give --data-dir a folder that this user can write to", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}; give {flag} a file, or leave it out for the one in the data folder", path.display())]
    NamedConf { path: PathBuf, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot start {part}: {cause}")]
    Part { part: &'static str, cause: String },
}

impl StartError {
    pub(super) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    pub fn folder(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Folder { path: path.to_owned(), cause }
    }

    /// For `map_err`, where `part` is such as "the broker".
    pub fn part<E: ToString>(part: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Part { part, cause: cause.to_string() }
    }
}
