//! The cluster's elapsed time never runs ahead of true time, so nothing expires early.

use std::time::Duration;

use crate::{Verdict, violation::require};

/// Stamps are whole microseconds, and each leader rounds again.
const ROUNDING: f64 = 1e-4;

#[derive(Default)]
pub(crate) struct Elapsed {
    /// How fast the fastest clock runs, in parts per million more than true time.
    drift_ppm: i32,
    /// The command that was furthest behind: its elapsed time, and when it was proposed.
    slowest: Option<(Duration, Duration)>,
}

impl Elapsed {
    pub fn clock_runs(&mut self, drift_ppm: i32) {
        self.drift_ppm = self.drift_ppm.max(drift_ppm);
    }

    /// Goes on in a cluster whose first entries may have been stamped by this one's clocks.
    pub fn succeed(&mut self) {
        self.slowest = None;
    }

    /// The first node applies, `now`, a command that carries `elapsed`.
    pub fn stamped(&mut self, elapsed: Duration, proposed: Duration, now: Duration) -> Verdict {
        let rate = 1.0 + f64::from(self.drift_ppm) / 1e6;
        let lead =
            |(elapsed, at): (Duration, Duration)| elapsed.as_secs_f64() - rate * at.as_secs_f64();
        let slowest = *self.slowest.get_or_insert((elapsed, proposed));
        let keeps_pace = lead((elapsed, now)) <= lead(slowest) + ROUNDING;
        require!(
            keeps_pace,
            TrueTime,
            "elapsed time went from {:?} to {elapsed:?} within {:?}",
            slowest.0,
            now - slowest.1
        );
        if lead((elapsed, proposed)) < lead(slowest) {
            self.slowest = Some((elapsed, proposed));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn making_up_for_lost_time_is_caught_and_drift_is_not() {
        let seconds = Duration::from_secs;
        for (last, is_sound) in [(113, true), (114, false)] {
            let mut check = Elapsed::default();
            check.clock_runs(30_000);
            check.stamped(seconds(5), seconds(5), seconds(5)).unwrap();
            check.stamped(seconds(10), seconds(100), seconds(100)).unwrap();
            assert_eq!(check.stamped(seconds(last), seconds(200), seconds(200)).is_ok(), is_sound);
        }
    }
}
