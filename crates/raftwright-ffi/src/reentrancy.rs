//! The host's callbacks: which of them this thread is inside, and how long their data must live.
//!
//! The Rust library knows only of its own threads, and a callback may run on the host's.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::error::{Result, misuse};

/// The host's data, which is released with this.
pub(crate) struct User {
    value: usize,
    release: Option<unsafe extern "C" fn(usize)>,
}

impl User {
    pub fn new(value: usize, release: Option<unsafe extern "C" fn(usize)>) -> Self {
        Self { value, release }
    }

    pub fn get(&self) -> usize {
        self.value
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the host gave the two together, and nothing uses the value after this.
            unsafe { release(self.value) };
        }
    }
}

/// Whose callbacks they are: a node's, or those of one place in a testing cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner {
    serial: u64,
    place: usize,
}

#[derive(Clone, Copy)]
enum Callback {
    Machine(Owner),
    /// One logger may serve many nodes.
    Logger,
}

thread_local! {
    static CURRENT: Cell<Option<Callback>> = const { Cell::new(None) };
}

/// Marks this thread until it is dropped.
pub(crate) struct ReentrancyGuard(Option<Callback>);

impl ReentrancyGuard {
    pub fn machine(owner: Owner) -> Self {
        Self(CURRENT.replace(Some(Callback::Machine(owner))))
    }

    pub fn logger() -> Self {
        Self(CURRENT.replace(Some(Callback::Logger)))
    }
}

impl Drop for ReentrancyGuard {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { serial: NEXT.fetch_add(1, Ordering::Relaxed), place: 0 }
    }

    pub fn at(self, place: usize) -> Self {
        Self { place, ..self }
    }

    /// Refuses a thread that this node is waiting for.
    pub fn check_outside(self) -> Result<()> {
        refuse_inside(|owner| owner == self)
    }

    /// The same for every node of a cluster.
    pub fn check_outside_all(self) -> Result<()> {
        refuse_inside(|owner| owner.serial == self.serial)
    }
}

fn refuse_inside(is_ours: impl Fn(Owner) -> bool) -> Result<()> {
    let place = match CURRENT.get() {
        Some(Callback::Machine(owner)) if is_ours(owner) => "its state machine",
        Some(Callback::Logger) => "a logger",
        _ => return Ok(()),
    };
    Err(misuse(format!(
        "the node was used from inside {place}, where each would wait for the other; do it after \
         the callback has returned"
    )))
}
