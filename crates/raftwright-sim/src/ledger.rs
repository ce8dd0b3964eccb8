//! The state machine: a count of its commands and a running hash of them.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::{Buf, Bytes};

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

    pub fn save(self, checkpoint: &[u8], padding: usize) -> Vec<u8> {
        let header = [self.count as u64, self.hash, checkpoint.len() as u64];
        let mut bytes = header.map(u64::to_le_bytes).concat();
        bytes.extend_from_slice(checkpoint);
        // A period that divides no chunk size, so that a misplaced chunk changes the checksum.
        let pattern: Vec<u8> = (0..251).collect();
        bytes.extend_from_slice(&pattern.repeat(padding.div_ceil(pattern.len()))[..padding]);
        bytes
    }

    /// The core's checkpoint in a file that `save` made.
    pub fn checkpoint(mut bytes: &[u8]) -> Bytes {
        bytes.advance(2 * size_of::<u64>());
        let length = bytes.get_u64_le() as usize;
        bytes.copy_to_bytes(length)
    }

    pub fn load(mut bytes: &[u8]) -> Option<Self> {
        let count = bytes.try_get_u64_le().ok()? as usize;
        Some(Self { count, hash: bytes.try_get_u64_le().ok()? })
    }
}
