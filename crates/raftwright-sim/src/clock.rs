//! A process's monotonic clock, which starts anywhere and runs fast or slow.

use std::time::Duration;

use raftwright_core::Time;

const MILLION: u128 = 1_000_000;

pub(crate) struct Clock {
    offset: Duration,
    /// Its microseconds in a true second.
    rate: u128,
}

impl Clock {
    pub fn new(offset: Duration, drift_ppm: i32) -> Self {
        Self { offset, rate: MILLION.saturating_add_signed(drift_ppm.into()) }
    }

    pub fn read(&self, now: Duration) -> Time {
        Time::from_start(
            self.offset + Duration::from_nanos_u128(now.as_nanos() * self.rate / MILLION),
        )
    }

    /// The first true time at which the clock reads `time` or later.
    pub fn when(&self, time: Time) -> Option<Duration> {
        let nanos = time.since_start().saturating_sub(self.offset).as_nanos();
        u64::try_from((nanos * MILLION).div_ceil(self.rate)).ok().map(Duration::from_nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_never_fires_early_and_never_is_never() {
        for drift in [-50_000, -1, 0, 7, 50_000] {
            let clock = Clock::new(Duration::from_secs(9), drift);
            let deadline = Time::from_start(Duration::from_nanos(12_345_678_901));
            let when = clock.when(deadline).unwrap();
            assert!(clock.read(when) >= deadline);
            assert!(clock.read(when - Duration::from_nanos(1)) < deadline);
            assert_eq!(clock.when(Time::NEVER), None);
        }
    }
}
