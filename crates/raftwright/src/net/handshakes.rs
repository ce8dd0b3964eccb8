//! The share of the protocol thread's time that strangers' handshakes may take.

use std::time::Duration;

use raftwright_core::Time;

/// Short beside a heartbeat, so that a handshake that must wait is hardly late.
const PERIOD: Duration = Duration::from_millis(16);
/// Enough for about a thousand handshakes a second with a secret.
const SHARE: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Allowance {
    period_end: Time,
    spent: Duration,
}

impl Allowance {
    /// When the next step of a handshake may be taken.
    pub fn next(&self) -> Time {
        if self.spent < SHARE { Time::default() } else { self.period_end }
    }

    pub fn spend(&mut self, now: Time, cost: Duration) {
        if now >= self.period_end {
            *self = Self { period_end: now + PERIOD, spent: Duration::ZERO };
        }
        self.spent += cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_handshakes_get_a_quarter_of_the_time() {
        let (mut allowance, step) = (Allowance::default(), Duration::from_micros(100));
        let mut steps = 0;
        for now in (0..16_000).map(|tick| Time::from_start(step * tick)) {
            if allowance.next() <= now {
                allowance.spend(now, step);
                steps += 1;
            }
        }
        assert_eq!(steps, 4000);
    }
}
