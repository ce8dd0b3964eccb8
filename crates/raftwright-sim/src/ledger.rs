//! The state machine: a count of its commands and a running hash of them.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Buf;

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
        let mut bytes = [(self.count as u64).to_le_bytes(), self.hash.to_le_bytes()].concat();
        bytes.extend_from_slice(checkpoint);
        // A period that divides no chunk size, so that a misplaced chunk changes the checksum.
        let pattern: Vec<u8> = (0..251).collect();
        bytes.extend_from_slice(&pattern.repeat(padding.div_ceil(pattern.len()))[..padding]);
        bytes
    }

    pub fn load(mut bytes: &[u8]) -> Option<Self> {
        let count = bytes.try_get_u64_le().ok()? as usize;
        Some(Self { count, hash: bytes.try_get_u64_le().ok()? })
    }
}
