//! The end of the time that a blocking call may take.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use crate::clock::since_boot;

/// Stands in for a timeout too long for the system to count.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline(Duration);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self(since_boot() + timeout.min(LONGEST_WAIT))
    }

    pub fn left(self) -> io::Result<Duration> {
        let left = self.0.saturating_sub(since_boot());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

pub(super) fn timed_out(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}
