//! What can stop making progress in a node.

use std::fmt;

/// What has stopped making progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// A write to the log has not returned.
    Disk,
    /// The state machine has not finished a job.
    Apply,
    /// A cause that a later release has named by this number. No node reports this of itself.
    Unknown(u32),
}

impl Stall {
    pub(crate) fn to_wire(stall: Option<Self>) -> u32 {
        match stall {
            None => 0,
            Some(Self::Disk) => 1,
            Some(Self::Apply) => 2,
            Some(Self::Unknown(number)) => number,
        }
    }

    pub(crate) fn from_wire(number: u32) -> Option<Self> {
        match number {
            0 => None,
            1 => Some(Self::Disk),
            2 => Some(Self::Apply),
            _ => Some(Self::Unknown(number)),
        }
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::Disk => "Check the disk under its data directory",
            Self::Apply => "Look for a blocked `apply`, `snapshot`, `restore` or read",
            Self::Unknown(_) => "See its log",
        }
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disk => "stalled: its disk makes no progress",
            Self::Apply => "stalled: its state machine makes no progress",
            Self::Unknown(_) => "stalled: its own status says why",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_of_a_later_release_is_passed_on_and_not_taken_for_a_known_one() {
        for number in 0..5 {
            assert_eq!(Stall::to_wire(Stall::from_wire(number)), number);
        }
        assert_eq!(Stall::from_wire(3).unwrap().to_string(), "stalled: its own status says why");
    }
}
