//! The state machine: a count of its commands and a running hash of them.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::{Buf, BufMut, Bytes};
use raftwright_core::Position;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ledger {
    pub count: usize,
    pub hash: u64,
}

impl Ledger {
    pub fn apply(&mut self, command: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.hash, command).hash(&mut hasher);
        *self = Self { count: self.count + 1, hash: hasher.finish() };
    }
}

/// All that a state machine holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Data {
    pub(crate) ledger: Ledger,
    /// Its last command.
    pub position: Option<Position>,
}

impl Data {
    pub(crate) fn save(self, replicated_state: &[u8], padding: usize) -> Vec<u8> {
        let position = self.position.map(|position| position.to_string()).unwrap_or_default();
        let mut bytes = [self.ledger.count as u64, self.ledger.hash].map(u64::to_le_bytes).concat();
        for part in [position.as_bytes(), replicated_state] {
            bytes.put_u64_le(part.len() as u64);
            bytes.extend_from_slice(part);
        }
        // A period that divides no chunk size, so that a misplaced chunk changes the checksum.
        let pattern: Vec<u8> = (0..251).collect();
        bytes.extend_from_slice(&pattern.repeat(padding.div_ceil(pattern.len()))[..padding]);
        bytes
    }

    /// The data and the core's replicated state, from a file that `save` made.
    pub(crate) fn load(mut bytes: &[u8]) -> Option<(Self, Bytes)> {
        let count = bytes.try_get_u64_le().ok()? as usize;
        let ledger = Ledger { count, hash: bytes.try_get_u64_le().ok()? };
        let mut part = || {
            let length = bytes.try_get_u64_le().ok()? as usize;
            bytes.split_off(..length)
        };
        let position = str::from_utf8(part()?).ok()?.parse().ok();
        Some((Self { ledger, position }, Bytes::copy_from_slice(part()?)))
    }
}
