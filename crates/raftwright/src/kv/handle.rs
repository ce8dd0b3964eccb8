//! A call's way to its result, which can take several requests.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use raftwright_core::Error;

use super::{Store, Written};
use crate::{
    Consistency, WithTimeout, fork,
    node::Shared,
    request::{Instance, block_on, cannot_wait, polled_again},
};

/// What a call needs of its node. It borrows nothing, so that a [`Handle`] need not.
#[derive(Clone)]
pub(super) struct Caller {
    pub shared: Arc<Shared<Store>>,
    pub timeout: Duration,
    pub consistency: Consistency,
}

impl Caller {
    pub fn requests(&self) -> WithTimeout<'_, Store> {
        WithTimeout { shared: &self.shared, timeout: self.timeout }
    }

    /// The same, with what is left of its timeout once `spent` has passed.
    pub fn after(&self, spent: Duration) -> Self {
        Self { timeout: self.timeout.saturating_sub(spent), ..self.clone() }
    }

    /// Proposes at once, so that one thread's writes keep their order however they are awaited.
    pub fn propose(&self, command: &[u8]) -> impl Future<Output = Result<Written, Error>> + use<> {
        let handle = self.requests().propose(command);
        async { handle.await? }
    }
}

type Steps<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

/// The result of a call that is already on its way. Call [`wait`](Self::wait), or `.await` it on any
/// executor. Dropping it does not withdraw a write.
#[must_use = "only the handle can tell whether the call succeeded"]
pub struct Handle<T> {
    /// `None` once it has given its result.
    steps: Option<Steps<T>>,
    instance: Instance,
    is_write: bool,
}

impl<T: 'static> Handle<T> {
    /// A call that takes these steps, or that was refused before its first.
    pub(super) fn for_read(
        shared: &Shared<Store>,
        steps: Result<impl Future<Output = Result<T, Error>> + Send + 'static, Error>,
    ) -> Self {
        let steps: Steps<T> = Box::pin(async { steps?.await });
        Self { steps: Some(steps), instance: shared.machine.instance(), is_write: false }
    }

    pub(super) fn for_write(
        shared: &Shared<Store>,
        steps: Result<impl Future<Output = Result<T, Error>> + Send + 'static, Error>,
    ) -> Self {
        Self { is_write: steps.is_ok() && !fork::is_child(), ..Self::for_read(shared, steps) }
    }
}

impl<T> Handle<T> {
    /// Blocks until the call ends.
    pub fn wait(mut self) -> Result<T, Error> {
        let Some(within) = self.instance.within() else { return block_on(self) };
        let misuse = within.misuse();
        if !self.is_write {
            return Err(misuse);
        }
        match Pin::new(&mut self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(cannot_wait(true, misuse)),
        }
    }
}

impl<T> Future for Handle<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        fork::check().map_err(|why| cannot_wait(self.is_write, why))?;
        let result = ready!(self.steps.as_mut().ok_or_else(polled_again)?.as_mut().poll(context));
        self.steps = None;
        Poll::Ready(result)
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
