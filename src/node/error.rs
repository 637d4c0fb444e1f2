//! Why a node did not start.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::config;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another {holder} is using {}; run `parkes` to attach to it, or choose another --data-dir", path.display())]
    FolderInUse { path: PathBuf, holder: String },
    #[error("{address} is already in use; stop what listens there, or choose another port with {flag} (0 picks one)")]
    PortInUse { address: SocketAddr, flag: &'static str },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "listening on {0} would let anyone who can reach it use every topic; bind to 127.0.0.1, turn on \
         authentication in broker.conf, or add --allow-anonymous to accept that"
    )]
    OpenToAnyone(IpAddr),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot start {part}: {cause}")]
    Part { part: &'static str, cause: String },
}

impl StartError {
    pub(super) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// For `map_err`, where `part` is such as "the broker".
    pub fn part<E: ToString>(part: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Part { part, cause: cause.to_string() }
    }
}
