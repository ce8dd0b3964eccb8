//! Waiting for a condition, and saying what was seen if it never holds.

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Far beyond what any step takes, even on a machine that is busy with other work.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(15);

/// What went wrong, as a sentence.
pub struct Problem(pub String);

pub type Result<T = ()> = std::result::Result<T, Problem>;

impl<E: std::error::Error> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// This is how a failed test shows it.
impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(Problem(otherwise())) }
}

/// Once a signal's number is stored here, every wait fails.
pub fn interruption() -> &'static Arc<AtomicUsize> {
    static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
    &SIGNAL
}

/// From now on, the signals that would end this process make its waits fail, so that it cleans up.
pub fn catch_interruptions() -> Result {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_usize(signal, interruption().clone(), signal as usize)?;
    }
    Ok(())
}

/// Tries until `attempt` succeeds. At the deadline, its last problem is the reason.
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    wait_while(|| Ok(()), what, attempt)
}

/// As [`wait_for`], but gives up at once when `invariant` fails.
pub(super) fn wait_while<T>(
    invariant: impl Fn() -> Result,
    what: &str,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        ensure(interruption().load(Ordering::Relaxed) == 0, || "interrupted".into())?;
        let result = attempt();
        invariant().map_err(|Problem(why)| Problem(format!("while waiting for {what}, {why}")))?;
        match result {
            Err(_) if Instant::now() < deadline => thread::sleep(POLL),
            Err(Problem(why)) => {
                return Err(Problem(format!("waited {TIMEOUT:?} for {what}: {why}")));
            }
            Ok(found) => return Ok(found),
        }
    }
}
