//! What can stop making progress in a node.

use std::fmt;

/// What has stopped making progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// A write to the log has not returned.
    Disk = 1,
    /// The state machine has not finished a job.
    Apply = 2,
}

impl Stall {
    pub(crate) fn to_wire(stall: Option<Self>) -> u32 {
        stall.map_or(0, |stall| stall as u32)
    }

    pub(crate) fn from_wire(number: u32) -> Option<Self> {
        (number != 0).then_some(if number == Self::Disk as u32 { Self::Disk } else { Self::Apply })
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::Disk => "Check the disk under its data directory",
            Self::Apply => "Look for a blocked `apply`, `snapshot`, `restore` or read",
        }
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disk => "stalled: its disk makes no progress",
            Self::Apply => "stalled: its state machine makes no progress",
        })
    }
}
