//! What each write says about the ones before it, so that a scan can tell which had been synced.
//!
//! A stamp is the first item of a write batch, as *log data*. RocksDB puts that in the write-ahead
//! file and nowhere else, and skips it at a replay.

use std::cell::Cell;

use raftwright_core::Error;

use super::records;
use crate::random::random;

/// RocksDB's tag for log data.
const LOG_DATA: u8 = 3;
const LEN: usize = 13;

#[derive(Clone, Copy)]
pub struct Stamp {
    /// More than the bytes between the last finished sync and this write, or 0 if there are none.
    pub unsynced: u32,
    /// Whether this write is synced before the next one begins.
    pub syncs: bool,
    /// Drawn when the log opens. It tells this run's records from any that are inside a command, or
    /// that a deleted file left on the disk.
    pub salt: [u8; 8],
}

impl Stamp {
    /// The stamp among these items of a write batch.
    pub fn find(items: &[u8]) -> Option<Self> {
        let stamp = items.strip_prefix(&[LOG_DATA, LEN as u8])?;
        let &[a, b, c, d, syncs, salt @ ..] = stamp.first_chunk::<LEN>()?;
        Some(Self { unsynced: u32::from_le_bytes([a, b, c, d]), syncs: syncs == 1, salt })
    }
}

/// Stamps the writes to one open log.
pub struct Stamper {
    salt: [u8; 8],
    unsynced: Cell<usize>,
}

impl Stamper {
    pub fn new() -> Result<Self, Error> {
        random().map(Self::with_salt)
    }

    pub fn with_salt(salt: [u8; 8]) -> Self {
        Self { salt, unsynced: Cell::new(0) }
    }

    /// The log data for the next write.
    pub fn stamp(&self, syncs: bool) -> [u8; LEN] {
        let mut stamp = [0; LEN];
        let unsynced = u32::try_from(self.unsynced.get()).unwrap_or(u32::MAX);
        stamp[..4].copy_from_slice(&unsynced.to_le_bytes());
        stamp[4] = syncs.into();
        stamp[5..].copy_from_slice(&self.salt);
        stamp
    }

    /// Notes that a batch of this size has been written.
    pub fn written(&self, bytes: usize, synced: bool) {
        let unsynced = self.unsynced.get().saturating_add(records::size_bound(bytes));
        self.unsynced.set(if synced { 0 } else { unsynced });
    }
}
