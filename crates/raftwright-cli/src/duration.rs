//! Timeouts, as `--timeout` and `?timeout=` take them.

use std::time::Duration;

/// A longer wait is a mistaken unit.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    // In lower case, "5M" is minutes; humantime would take it for months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(timeout) if !timeout.is_zero() && timeout <= MAX_TIMEOUT => Ok(timeout),
        Ok(_) => Err("a timeout is more than 0 and at most 24h"),
        Err(_) => Err("write a number with a unit, such as 250ms or 5s"),
    }
}
