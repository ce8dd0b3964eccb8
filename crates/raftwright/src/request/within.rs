//! Knows when a node has called the user's code, so that waiting on that node is an error instead
//! of a deadlock.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering},
};

use raftwright_core::{Error, ErrorCode};

/// One started node, among all in this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Instance(u64);

/// What a thread is doing for a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Within {
    /// A method of the state machine.
    StateMachine,
    /// The protocol thread, which calls the logger and wakers.
    Protocol,
    /// A read's closure, a snapshot's stream or a waker.
    Callback,
}

thread_local! {
    static CURRENT: Cell<Option<(Instance, Within)>> = const { Cell::new(None) };
}

impl Instance {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn enter(self, within: Within) -> Entered {
        Entered(CURRENT.replace(Some((self, within))))
    }

    /// Refuses a thread that could block for ever if it waited on this node.
    pub fn may_wait(self) -> Result<(), Error> {
        crate::fork::check()?;
        self.within().map_or(Ok(()), |within| Err(within.misuse()))
    }

    /// What this thread is doing for this node, if anything.
    pub fn within(self) -> Option<Within> {
        CURRENT.get().filter(|(instance, _)| *instance == self).map(|(_, within)| within)
    }
}

/// Whose threads give a handle its result.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Node(Instance),
    /// A client that is no member. It never calls the host's code, and one may be made in a forked
    /// child.
    Client {
        process: u32,
    },
}

impl Origin {
    pub fn client() -> Self {
        Self::Client { process: std::process::id() }
    }

    /// Refuses a process that does not have those threads.
    pub fn check_fork(self) -> Result<(), Error> {
        match self {
            Self::Node(_) => crate::fork::check(),
            Self::Client { process } if process == std::process::id() => Ok(()),
            Self::Client { .. } => Err(crate::fork::error()),
        }
    }

    /// As [`Instance::within`].
    pub fn within(self) -> Option<Within> {
        match self {
            Self::Node(instance) => instance.within(),
            Self::Client { .. } => None,
        }
    }
}

impl From<Instance> for Origin {
    fn from(instance: Instance) -> Self {
        Self::Node(instance)
    }
}

pub(crate) struct Entered(Option<(Instance, Within)>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Within {
    pub fn misuse(self) -> Error {
        let place = match self {
            Self::StateMachine => "its state machine",
            Self::Protocol => "its logger or a waker",
            Self::Callback => "a read, a snapshot's stream or a waker",
        };
        let message = format!(
            "the node was used from inside {place}, where each would wait for the other; pass the \
             work to another thread"
        );
        Error::new(ErrorCode::Misuse, message)
    }
}
