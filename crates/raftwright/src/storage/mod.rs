//! What a node keeps on disk.
//!
//! ```text
//! identity      the directory's format number; its inode and birth time tell it from a copy
//! log/          RocksDB: the core's record, its hard state and the entries
//! snapshots/    one checksummed file for each snapshot
//! ```
//!
//! [`DataDir`], [`Log`] and [`snapshot`] need no running node. [`disk`] and [`files`] are the
//! threads through which one uses them.

mod directory;
pub(crate) mod disk;
mod exit;
pub(crate) mod files;
mod log;
pub(crate) mod snapshot;

use std::{fmt::Display, fs::File, io, path::Path};

pub(crate) use directory::{DataDir, DirLock};
pub(crate) use log::Log;
use raftwright_core::{Error, ErrorCode};

/// `action` completes "cannot ...".
fn failed(action: &str, path: &Path, why: impl Display) -> Error {
    let message = format!(
        "cannot {action} {path:?}: {why}. Check the disk's space, health and permissions, then \
         start the node again"
    );
    Error::new(ErrorCode::Storage, message)
}

/// `finding` completes a sentence whose subject is the path.
fn corrupt(path: &Path, finding: impl Display) -> Error {
    let message = format!(
        "{path:?} {finding}. Keep this data directory aside; if the other members have a quorum, \
         start the node with an empty one"
    );
    Error::new(ErrorCode::Corrupt, message)
}

fn too_new(path: &Path, found: u32, known: u32) -> Error {
    let message = format!(
        "{path:?} has format {found}, and this build reads up to format {known}; use the release \
         of Raftwright that wrote it, or a later one"
    );
    Error::new(ErrorCode::IncompatibleVersion, message)
}

/// Makes the name of a new file or directory durable, which syncing the file does not.
fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
