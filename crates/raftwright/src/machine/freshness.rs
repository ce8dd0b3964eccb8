//! The wait until the local state is as fresh as a read asks.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use raftwright_core::{Error, Time};

use super::Pace;
use crate::request::{Consistency, Handle};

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
        self.barrier = None;
        self.is_confirmed = result.is_ok() && self.consistency != Consistency::Stale;
        Poll::Ready(match (result, self.consistency) {
            (Err(why), Consistency::MaxAge(limit)) => {
                why.after_failed_refresh(self.age(pace), limit)
            }
            (result, _) => result,
        })
    }

    /// The age of the present state, from the read's beginning.
    pub fn age(&self, pace: &Pace) -> Option<Duration> {
        if self.is_confirmed { Some(Duration::ZERO) } else { pace.age_at(self.began) }
    }
}
