//! The ends of RocksDB's files after a power cut.
//!
//! RocksDB forgives a file that is cut short. It refuses a record of full length whose sectors were
//! not all written, and after a header of zeros it skips the rest of a block in silence. So the
//! manifest and the write-ahead files are scanned before RocksDB sees them. A torn end is cut off
//! and kept beside them, as `torn-FILE-at-OFFSET`. [Filler](filler) is only cut off. Other damage is
//! `corrupt`.

pub(crate) mod filler;
pub(crate) mod manifest;
pub(crate) mod records;
pub(crate) mod stamp;
#[cfg(test)]
mod tests;
pub(crate) mod wal;

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use raftwright_core::Error;
use tempfile::TempDir;

use super::{
    corrupt,
    database::{self, Access},
    failed, snapshot, sync_parent,
};

/// Damage that no power cut explains.
#[derive(Debug)]
pub(crate) struct Damage {
    /// Its file's place among those that were scanned.
    file: usize,
    at: usize,
    finding: &'static str,
}

impl Damage {
    fn wrong_byte(file: usize, at: usize) -> Self {
        Self { file, at, finding: "which has changed since it was written" }
    }

    fn explain(&self, paths: &[PathBuf]) -> Error {
        let Self { file, at, finding } = self;
        corrupt(&paths[*file], format_args!("is damaged at byte {at}, {finding}"))
    }
}

struct TornFile {
    path: PathBuf,
    bytes: Vec<u8>,
    sound: usize,
}

impl TornFile {
    /// What follows the sound part, without filler.
    fn end(&self) -> &[u8] {
        filler::trim(&self.bytes[self.sound..])
    }

    /// Gives the file that now holds the end, unless that was only filler.
    fn cut(&self) -> io::Result<Option<PathBuf>> {
        let end = self.end();
        let kept = (!end.is_empty()).then(|| self.keep(end)).transpose()?;
        let file = File::options().write(true).open(&self.path)?;
        file.set_len(self.sound as u64)?;
        file.sync_all().map(|()| kept).map_err(failed_sync)
    }

    fn keep(&self, end: &[u8]) -> io::Result<PathBuf> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let kept = self.path.with_file_name(format!("torn-{name}-at-{}", self.sound));
        let mut options = File::options();
        let mut copy = options.write(true).create(true).truncate(true).mode(0o600).open(&kept)?;
        copy.write_all(end)?;
        copy.sync_all()?;
        sync_parent(&kept).map(|()| kept)
    }
}

/// In RocksDB's words, so that it is never taken for a shortage and tried again.
fn failed_sync(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("While fsync: {error}"))
}

/// The files of one database that a crash has left with a torn end, or with filler.
pub(super) struct Torn {
    log: PathBuf,
    access: Access,
    files: Vec<TornFile>,
}

impl Torn {
    /// Scans the database in `log`, and writes nothing.
    pub fn find(log: &Path, access: Access) -> Result<Self, Error> {
        let read = |path: &PathBuf| fs::read(path).map_err(|it| snapshot::unreadable(path, &it));
        let named = database::manifest(log).map_err(|error| failed("read", log, error))?;
        let mut paths = vec![named.ok_or_else(|| corrupt(&log.join("CURRENT"), "is damaged"))?];
        let mut contents = vec![read(&paths[0])?];
        let manifest = manifest::scan(&contents[0]).map_err(|damage| damage.explain(&paths))?;

        let mut wals = database::wals(log).map_err(|error| failed("read", log, error))?;
        // A power cut can bring back a file that was deleted. RocksDB ignores it too.
        wals.retain(|&number, _| number >= manifest.oldest_wal.start);
        // RocksDB would open without that file, as of the flush before it.
        if access != Access::Create && !wals.keys().any(|it| manifest.oldest_wal.contains(it)) {
            let finding = "is damaged, or a write-ahead file that it needs is missing";
            return Err(corrupt(&paths[0], finding));
        }
        for path in wals.into_values() {
            contents.push(read(&path)?);
            paths.push(path);
        }
        let mut lengths = vec![manifest.len];
        lengths.extend(wal::scan(&contents[1..]).map_err(|damage| damage.explain(&paths[1..]))?);

        let all = paths.into_iter().zip(contents).zip(lengths);
        let all = all.map(|((path, bytes), sound)| TornFile { path, bytes, sound });
        let files = all.filter(|file| file.sound < file.bytes.len()).collect();
        Ok(Self { log: log.into(), access, files })
    }

    /// If a file is torn, a directory that shows the database as [`cut`](Self::cut) would leave
    /// it, to be opened for reading. It has links to the sound files, and copies of the others.
    pub fn preview(&self) -> Result<Option<TempDir>, Error> {
        // Filler is simply cut off, which needs no room and loses nothing.
        if self.files.iter().all(|file| self.access != Access::Read && file.end().is_empty()) {
            return Ok(None);
        }
        let preview = match self.access {
            // The disk may be read-only, and so may a container's temporary directory.
            Access::Read => self.preview_in(&env::temp_dir()).or_else(|error| {
                self.preview_in(Path::new("/dev/shm")).map_err(|_| (env::temp_dir(), error))
            }),
            _ => self.preview_in(&self.log).map_err(|error| (self.log.clone(), error)),
        };
        preview.map(Some).map_err(|(place, error)| failed("write to", &place, error))
    }

    fn preview_in(&self, place: &Path) -> io::Result<TempDir> {
        let entries = fs::read_dir(&self.log)?.collect::<io::Result<Vec<_>>>()?;
        let private = Permissions::from_mode(0o700);
        let preview = tempfile::Builder::new().permissions(private).tempdir_in(place)?;
        for entry in entries {
            let (path, shown) = (entry.path(), preview.path().join(entry.file_name()));
            match self.files.iter().find(|file| file.path == path) {
                Some(file) => fs::write(shown, &file.bytes[..file.sound])?,
                None => symlink(path, shown)?,
            }
        }
        Ok(preview)
    }

    /// Cuts the torn ends off, and gives the files that now hold them.
    pub fn cut(&self) -> Result<Vec<PathBuf>, Error> {
        let cut = |file: &TornFile| file.cut().map_err(|error| failed("repair", &file.path, error));
        // Newest first, so that a crash in between leaves no gap in the log.
        self.files.iter().rev().map(cut).filter_map(Result::transpose).collect()
    }
}
