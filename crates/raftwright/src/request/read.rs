//! Reads, which run on their callers' threads.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use raftwright_core::{Error, Time};

use super::{
    Handle, Within,
    handle::{block_on, polled_again},
};
use crate::machine::{Machine, Ticket};

/// How fresh a read must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// The read sees every write that was acknowledged before it began, by any node. It needs a
    /// leader with a majority.
    Linearizable,
    /// The read sees what this node has applied, which may be behind. It needs no leader.
    Stale,
}

/// The result of a read. Call [`wait`](Self::wait), or `.await` it on any executor.
///
/// The closure runs inside that call, so it may borrow. It never runs if the handle is dropped.
#[must_use = "a read runs only when it is waited for"]
pub struct ReadHandle<M, F> {
    machine: Arc<Machine<M>>,
    /// Ends when the state is fresh enough, or with the reason why it will not be.
    barrier: Option<Handle<()>>,
    read: Option<F>,
    deadline: Time,
    ticket: Option<Ticket>,
}

impl<M, F> ReadHandle<M, F> {
    pub(crate) fn new(
        machine: Arc<Machine<M>>,
        barrier: Option<Handle<()>>,
        read: F,
        deadline: Time,
    ) -> Self {
        Self { machine, barrier, read: Some(read), deadline, ticket: None }
    }
}

impl<M, T, F: FnOnce(&M) -> T> ReadHandle<M, F> {
    /// Blocks until the read can run, and runs it.
    pub fn wait(self) -> Result<T, Error> {
        match self.machine.instance().within() {
            Some(within) => Err(within.misuse()),
            None => block_on(self),
        }
    }
}

// The closure is moved out to be called, and is never pinned.
impl<M, F> Unpin for ReadHandle<M, F> {}

impl<M, T, F: FnOnce(&M) -> T> Future for ReadHandle<M, F> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let instance = this.machine.instance();
        if instance.within() == Some(Within::StateMachine) {
            return Poll::Ready(Err(Within::StateMachine.misuse()));
        }
        let fresh = match &mut this.barrier {
            Some(barrier) => ready!(Pin::new(barrier).poll(context)),
            None => Ok(()),
        };
        this.barrier = None;
        let state = match fresh {
            Ok(()) => ready!(this.machine.poll_read(&mut this.ticket, this.deadline, context)),
            Err(error) => Err(error),
        };
        let read = this.read.take().ok_or_else(polled_again)?;
        let _entered = instance.enter(Within::Callback);
        Poll::Ready(state.map(|state| read(&state)))
    }
}

impl<M, F> Drop for ReadHandle<M, F> {
    fn drop(&mut self) {
        self.machine.withdraw(&mut self.ticket);
    }
}

impl<M, F> fmt::Debug for ReadHandle<M, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadHandle").field("ended", &self.read.is_none()).finish()
    }
}
