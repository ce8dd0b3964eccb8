//! Tells a handle that it is in a forked child, where any of its locks may be held for ever.

use std::sync::{
    Once,
    atomic::{AtomicU64, Ordering},
};

use raftwright::{Error, ErrorCode};

use crate::error::Result;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process that made a handle. Checking it takes no system call.
#[derive(Clone, Copy)]
pub(crate) struct Process(u64);

impl Process {
    pub fn current() -> Self {
        extern "C" fn enter_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static REGISTERED: Once = Once::new();
        // SAFETY: the handler only uses an atomic.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(enter_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn check(self) -> Result<()> {
        if self.0 == FORKS.load(Ordering::Relaxed) {
            return Ok(());
        }
        let message = "this handle was made before a fork, and the child has none of its threads; \
                       fork before starting a node, or `exec` in the child";
        Err(Error::new(ErrorCode::Forked, message))
    }
}
