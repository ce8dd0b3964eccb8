//! A bounded queue of requests with deadlines.

use crate::{
    io::Io,
    types::limits::{MAX_WAITING_BYTES, REQUEST_OVERHEAD},
    types::{Error, ErrorCode, RequestId, Time},
};

pub const MAX_WAITERS: usize = MAX_WAITING_BYTES / REQUEST_OVERHEAD;

/// Requests that wait for one thing, each until its deadline.
#[derive(Default)]
pub struct Waiters {
    requests: Vec<(RequestId, Time)>,
    earliest: Option<Time>,
}

impl Waiters {
    pub fn push(&mut self, request: RequestId, deadline: Time) -> Result<(), Error> {
        self.push_beside(0, request, deadline)
    }

    /// `others` wait elsewhere, and count towards the same limit.
    pub fn push_beside(
        &mut self,
        others: usize,
        request: RequestId,
        deadline: Time,
    ) -> Result<(), Error> {
        if self.requests.len() + others >= MAX_WAITERS {
            let message = format!(
                "{MAX_WAITERS} such requests are waiting on this node, which is the limit. Let some \
                 finish, and try again."
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.requests.push((request, deadline));
        self.earliest = Some(deadline.min(self.earliest_deadline()));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn earliest_deadline(&self) -> Time {
        self.earliest.unwrap_or(Time::NEVER)
    }

    /// Takes the first `count`, or all.
    pub fn take(&mut self, count: usize) -> Vec<RequestId> {
        let taken = self.requests.drain(..count.min(self.requests.len()));
        let taken = taken.map(|(request, _)| request).collect();
        if self.requests.is_empty() {
            self.earliest = None;
        }
        taken
    }

    /// Fails those whose deadline is at or before `time`, and returns the places that they had.
    pub fn fail(&mut self, io: &mut Io, time: Time, error: &Error) -> Vec<usize> {
        let (mut place, mut failed) = (0, Vec::new());
        self.requests.retain(|&(request, deadline)| {
            if deadline <= time {
                io.fail(request, error.clone());
                failed.push(place);
            }
            place += 1;
            deadline > time
        });
        self.earliest = self.requests.iter().map(|(_, deadline)| *deadline).min();
        failed
    }
}
