//! Notices that a running node's files have been deleted, moved or replaced.
//!
//! Writes to an open file succeed after it has lost its name, and the next start finds none of them.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use raftwright_core::{Error, ErrorCode};

use super::{Log, database, failed};

pub(super) struct Presence {
    /// While a file is open, no other can take its inode number.
    held: Vec<(PathBuf, File)>,
    newest_wal: u64,
}

impl Presence {
    pub fn new(log: &Log) -> Result<Self, Error> {
        let hold = |path: &Path| match File::open(path) {
            Ok(file) => Ok((path.into(), file)),
            Err(error) => Err(failed("open", path, error)),
        };
        let held = log.directory().parts().into_iter().map(hold).collect::<Result<_, _>>()?;
        let mut presence = Self { held, newest_wal: 0 };
        presence.check(log).map(|()| presence)
    }

    /// Only a name that is gone fails the check. Other errors, such as a lack of descriptors, are
    /// for the reads and writes to report.
    pub fn check(&mut self, log: &Log) -> Result<(), Error> {
        if let Some((path, _)) = self.held.iter().find(|(path, file)| !is_named(file, path)) {
            return Err(gone(path, "was deleted, moved or replaced"));
        }
        // A compaction may delete a file at any time, but only once the log no longer needs it.
        let mut missing = log.needed_files();
        missing.retain(|path| path.metadata().is_err_and(|error| is_gone(&error)));
        if let Some(path) = missing.iter().find(|path| log.needed_files().contains(path)) {
            return Err(gone(path, "was deleted"));
        }
        if let Ok(wals) = database::wals(log.path()) {
            // RocksDB makes the next write-ahead file before it deletes the last.
            let newest = wals.into_keys().next_back().filter(|&it| it >= self.newest_wal);
            self.newest_wal =
                newest.ok_or_else(|| gone(log.path(), "lost its write-ahead file"))?;
        }
        Ok(())
    }
}

fn is_named(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(held), Ok(named)) => (held.dev(), held.ino()) == (named.dev(), named.ino()),
        (Err(error), _) | (_, Err(error)) => !is_gone(&error),
    }
}

fn is_gone(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
}

/// `finding` completes a sentence whose subject is the path.
fn gone(path: &Path, finding: &str) -> Error {
    let message = format!(
        "{path:?} {finding} while the node ran, so it cannot keep what it writes. If the data \
         directory was moved, start the node on it again. Otherwise run `raftwright reset` on what \
         is left of it, and the node rejoins if the other members have a quorum"
    );
    Error::new(ErrorCode::Storage, message)
}
