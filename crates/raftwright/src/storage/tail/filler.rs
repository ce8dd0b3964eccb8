//! Filler, which stands in a write-ahead file where the next writes will go.
//!
//! To sync a file that has grown, a file system must also commit its new length, which takes about
//! as long as a small write itself. So while writes are small, the file is lengthened ahead of them.
//!
//! Filler is not zeros, and is synced before anything is written over it. So a power cut leaves
//! filler in a sector that it did not write, and where filler begins stands for the file's length.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Write},
    path::Path,
};

use super::records::HEADER;
use crate::storage::database;

/// No record has this kind, and no disk reads so where it was never written.
pub const BYTE: u8 = 0xa5;
/// How much is added at a time, at most.
const STEP: usize = 256 << 10;
const PAGE: usize = 4096;
/// For a larger write, to write its place twice costs more than it saves.
const MAX_SMALL_WRITE: usize = 16 << 10;

/// `bytes` without the filler at their end.
pub fn trim(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != BYTE).map_or(0, |last| last + 1)]
}

/// Keeps count of the filler in one open log.
#[derive(Default)]
pub struct Filler {
    /// About how much is left. When RocksDB begins a new file, that has none until this is used up.
    left: Cell<usize>,
    /// The size of recent synced writes.
    typical: Cell<usize>,
}

impl Filler {
    /// Notes that a batch of this size has been written.
    pub fn written(&self, bytes: usize, synced: bool) {
        self.left.set(self.left.get().saturating_sub(bytes + HEADER));
        if synced {
            self.typical.set((3 * self.typical.get() + bytes) / 4);
        }
    }

    /// Adds filler to the newest file in `log`, if the next write would gain by it.
    pub fn top_up(&self, log: &Path) -> io::Result<()> {
        // A log that was opened again for lack of room has had no write yet, and so does without.
        let typical = self.typical.get();
        if !(1..=MAX_SMALL_WRITE).contains(&typical) || self.left.get() > typical {
            return Ok(());
        }
        self.left.set(self.left.get() + STEP);
        // Without a descriptor to spare, the log works as well and only more slowly.
        let Some(mut file) = open_newest(log) else { return Ok(()) };
        // It ends with a page, so that no sector is part filler and part unwritten.
        let added = STEP - file.metadata()?.len() as usize % PAGE;
        file.write_all(&vec![BYTE; added])?;
        file.sync_data().map_err(super::failed_sync)
    }
}

/// RocksDB writes at an offset of its own, and appending cannot harm what it has written.
fn open_newest(log: &Path) -> Option<File> {
    let (_, newest) = database::wals(log).ok()?.pop_last()?;
    File::options().append(true).open(newest).ok()
}
