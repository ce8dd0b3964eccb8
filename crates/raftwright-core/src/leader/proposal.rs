//! A change of the configuration that the leader is about to append.

use crate::state::ConfigChange;

pub struct Proposal {
    pub change: ConfigChange,
    /// Why, for the history.
    pub reason: String,
    /// The operator's request that it serves, or 0.
    pub request: u64,
}

impl Proposal {
    /// One that the leader makes of its own accord.
    pub fn unasked(change: ConfigChange, reason: String) -> Self {
        Self { change, reason, request: 0 }
    }
}
