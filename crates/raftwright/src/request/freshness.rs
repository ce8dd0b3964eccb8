//! How fresh a read must be, and the wait until the local state is.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use raftwright_core::{Error, ErrorCode, Time};

use super::Handle;
use crate::machine::Pace;

/// How fresh a read must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// The read sees every write that was acknowledged before it began, by any node. It needs a
    /// leader with a majority.
    Linearizable,
    /// The read sees what this node has applied, which may be behind. It needs no leader.
    Stale,
    /// The read sees every write that was acknowledged at least this long before it began.
    ///
    /// It asks nobody if the local state is young enough, and a healthy node renews that twice a
    /// second. Otherwise it asks the leader, and fails with `too_stale` if none confirms.
    MaxAge(Duration),
}

/// What was read, and how old it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aged<T> {
    /// What the read gave.
    pub value: T,
    /// It saw every write that was acknowledged at least this long before it began. `None` if no
    /// leader has confirmed the node's state since it started.
    pub age: Option<Duration>,
}

pub(crate) struct Freshness {
    consistency: Consistency,
    began: Time,
    /// Ends when the state is fresh enough, or with the reason why it will not be.
    barrier: Option<Handle<()>>,
    is_confirmed: bool,
}

impl Freshness {
    pub fn new(consistency: Consistency, began: Time, barrier: Option<Handle<()>>) -> Self {
        Self { consistency, began, barrier, is_confirmed: false }
    }

    pub fn poll(&mut self, pace: &Pace, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Some(barrier) = &mut self.barrier else { return Poll::Ready(Ok(())) };
        let result = ready!(Pin::new(barrier).poll(context));
        (self.barrier, self.is_confirmed) = (None, result.is_ok());
        Poll::Ready(match (result, self.consistency) {
            (Err(why), Consistency::MaxAge(limit)) => {
                let age = self.age(pace);
                let error = why.into_too_stale(age, limit);
                // The state may have caught up far enough meanwhile.
                let is_young = age.is_some_and(|age| age <= limit);
                if is_young && error.code() == ErrorCode::TooStale { Ok(()) } else { Err(error) }
            }
            (result, _) => result,
        })
    }

    /// The age of the present state, from the read's beginning.
    pub fn age(&self, pace: &Pace) -> Option<Duration> {
        if self.is_confirmed { Some(Duration::ZERO) } else { pace.age_at(self.began) }
    }
}
