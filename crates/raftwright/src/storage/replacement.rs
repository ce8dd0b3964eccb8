//! Replaces a node's files with new ones and sets the old aside, as one step whenever it is killed.
//!
//! The data directory may be a mount point, so everything happens inside it:
//!
//! 1. `raftwright-staged/` gets a whole new data directory and, if there are old files, a
//!    `set-aside-DATE/` for them. A crash leaves the old files in use, and this to be deleted.
//! 2. It is renamed to `raftwright-committed/`. That is the commit.
//! 3. One by one, each old part moves into `set-aside-DATE/`, and the new part takes its place. A
//!    part that is still in `raftwright-committed/` is the current one, so readers need not wait
//!    for this, and the next writer finishes it.
//! 4. `set-aside-DATE/` moves up into the data directory, whole.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use raftwright_core::{Error, ErrorCode};

use super::{
    DataDir, DirLock, Owner,
    directory::{IDENTITY, LOG, SNAPSHOTS, create_private, make_private_if_empty},
    failed, sync_parent,
};

const STAGED: &str = "raftwright-staged";
const COMMITTED: &str = "raftwright-committed";
pub(super) const SET_ASIDE_PREFIX: &str = "set-aside-";

/// Where a part of the data directory is at present.
pub(super) fn locate(root: &Path, part: &str) -> PathBuf {
    let committed = root.join(COMMITTED).join(part);
    if committed.exists() { committed } else { root.join(part) }
}

/// Replaces the node's files with a new node's, as `fill` leaves those. Gives the place of the old
/// ones, if there were any. The directory must be [settled](settle), and its log closed.
pub(crate) fn replace(
    lock: &Arc<DirLock>,
    fill: impl FnOnce(&Arc<DataDir>) -> Result<(), Error>,
) -> Result<Option<PathBuf>, Error> {
    let root = lock.path();
    if lock.is_unfinished() {
        DataDir::open_or_create(lock.clone())?;
    }
    let has_old = lock.holds_a_node();
    if !has_old {
        lock.check_vacant()?;
        make_private_if_empty(root)?;
    }
    check_movable(root)?;
    let staged = root.join(STAGED);
    if let Err(error) = stage(root, &staged, has_old, fill) {
        // On a full disk, the node needs the space back.
        let _ = fs::remove_dir_all(&staged);
        return Err(error);
    }
    rename(&staged, &root.join(COMMITTED)).map_err(|error| failed("rename", &staged, error))?;
    settle(lock)
}

/// Once committed, a replacement that cannot be finished would keep the node from starting.
fn check_movable(root: &Path) -> Result<(), Error> {
    let device = root.metadata().map_err(|error| failed("read", root, error))?.dev();
    for path in [LOG, SNAPSHOTS].map(|part| root.join(part)) {
        if path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.dev() != device) {
            let message = format!(
                "{path:?} is a file system of its own, so it cannot be set aside. Nothing was \
                 changed. Copy the whole data directory to one file system, and use that"
            );
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
    }
    Ok(())
}

fn stage(
    root: &Path,
    staged: &Path,
    has_old: bool,
    fill: impl FnOnce(&Arc<DataDir>) -> Result<(), Error>,
) -> Result<(), Error> {
    let cannot_write = |error| failed("write", staged, error);
    create_private(staged).map_err(cannot_write)?;
    step();
    let directory = Arc::new(DataDir::open_or_create(DirLock::create(staged)?.into())?);
    step();
    fill(&directory)?;
    step();
    if has_old {
        prepare_set_aside(root, staged).map_err(cannot_write)?;
    }
    Owner::of(root).give(staged);
    Ok(())
}

/// The old files get a copy of their identity file, never the file itself. So whoever starts them,
/// in any place, starts in doubt, and cannot vote beside the node that has taken over.
fn prepare_set_aside(root: &Path, staged: &Path) -> io::Result<()> {
    let date = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
    let (mut name, mut number) = (format!("{SET_ASIDE_PREFIX}{date}"), 1);
    while is_there(&root.join(&name))? {
        number += 1;
        name = format!("{SET_ASIDE_PREFIX}{date}-{number}");
    }
    let (identity, copy) = (root.join(IDENTITY), staged.join(&name).join(IDENTITY));
    create_private(&staged.join(name))?;
    step();
    if identity.is_file() {
        fs::copy(identity, &copy)?;
        File::open(&copy)?.sync_all()?;
        sync_parent(&copy)?;
        step();
    }
    Ok(())
}

/// Undoes a replacement that was cut short before its commit, and finishes any other. Gives the
/// place of the old files if this call put them there.
pub(crate) fn settle(lock: &DirLock) -> Result<Option<PathBuf>, Error> {
    let root = lock.path();
    let (staged, committed) = (root.join(STAGED), root.join(COMMITTED));
    if staged.exists() {
        fs::remove_dir_all(&staged).map_err(|error| failed("delete", &staged, error))?;
        step();
    }
    if !committed.exists() {
        return Ok(None);
    }
    roll_forward(root, &committed).map_err(|error| failed("move the files in", &committed, error))
}

fn roll_forward(root: &Path, committed: &Path) -> io::Result<Option<PathBuf>> {
    // The process that made the commit may have been killed before it was durable.
    sync_parent(committed)?;
    let names = fs::read_dir(committed)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let aside = names.iter().find(|name| name.to_string_lossy().starts_with(SET_ASIDE_PREFIX));
    for part in [LOG, SNAPSHOTS, IDENTITY] {
        let (new, current) = (committed.join(part), root.join(part));
        if !is_there(&new)? {
            continue;
        }
        let is_copied = part == IDENTITY && current.is_file();
        if let Some(aside) = aside.filter(|_| !is_copied)
            && is_there(&current)?
        {
            move_aside(&current, &committed.join(aside).join(part))?;
        }
        rename(&new, &current)?;
    }
    if let Some(aside) = aside {
        rename(&committed.join(aside), &root.join(aside))?;
    }
    fs::remove_dir(committed)?;
    sync_parent(committed)?;
    step();
    Ok(aside.map(|aside| root.join(aside)))
}

fn move_aside(from: &Path, to: &Path) -> io::Result<()> {
    use ErrorKind::{CrossesDevices, DirectoryNotEmpty};
    match rename(from, to) {
        // An overlay cannot rename a directory that came with a container's image, but it can
        // rename the files in it. After a crash, some of them have moved already.
        Err(error) if matches!(error.kind(), CrossesDevices | DirectoryNotEmpty) => {
            create_private(to)?;
            for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
                rename(&entry.path(), &to.join(entry.file_name()))?;
            }
            fs::remove_dir(from)
        }
        renamed => renamed,
    }
}

fn is_there(path: &Path) -> io::Result<bool> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}

/// Each rename is durable before the next, so a power loss leaves no state that a kill could not.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)?;
    sync_parent(from)?;
    step();
    Ok(())
}

/// Marks a state of the disk that a kill could leave. Tests end the call at each in turn.
pub(crate) fn step() {
    #[cfg(test)]
    crate::offline::tests::end_if_due();
}
