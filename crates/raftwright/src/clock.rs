//! The monotonic clock that a node's threads share.

use std::time::Instant;

use raftwright_core::Time;

#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Time {
        Time::from_start(self.0.elapsed())
    }
}
