//! Keeps a data directory usable by its service after root has run an offline call on it.

use std::{
    fs,
    os::unix::fs::{MetadataExt, lchown},
    path::Path,
};

use super::directory::{IDENTITY, LOG};

pub(super) fn this_user() -> u32 {
    // SAFETY: the call takes no arguments, and cannot fail.
    unsafe { libc::geteuid() }
}

/// The user and group of a node's files, if this process is root and they are another's.
pub(crate) struct Owner(Option<(u32, u32)>);

impl Owner {
    pub fn of(root: &Path) -> Self {
        let is_root = this_user() == 0;
        // A mount point often belongs to root, whoever uses it.
        let metadata = root.join(IDENTITY).metadata().or_else(|_| root.metadata()).ok();
        Self(
            metadata
                .map(|found| (found.uid(), found.gid()))
                .filter(|(uid, _)| is_root && *uid != 0),
        )
    }

    /// Hands over the files that opening the log has made.
    pub fn give_log(&self, root: &Path) {
        self.give(&root.join(LOG));
    }

    /// Hands over a file or a tree. Some file systems fix every owner, so failure is no error.
    pub(super) fn give(&self, path: &Path) {
        let Some((user, group)) = self.0 else { return };
        let Ok(found) = path.symlink_metadata() else { return };
        if found.is_dir() {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.for_each(|entry| self.give(&entry.path()));
        }
        // A file with another name as well was not made here.
        if found.is_dir() || found.nlink() == 1 {
            let _ = lchown(path, Some(user), Some(group));
        }
    }
}
