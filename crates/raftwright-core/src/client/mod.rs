//! This node's own requests: writes, reads, backups and operators' requests.

mod backups;
mod caller;
mod forwarded;
mod published;
mod reads;
mod waiters;
mod writes;

use self::{backups::Backups, forwarded::ForwardedRequests, published::PublishedRequests};
pub use self::{
    caller::Caller,
    published::Access,
    reads::Reads,
    waiters::Waiters,
    writes::{WriteOptions, Writes},
};
use crate::{
    context::Context,
    types::{Error, Time},
};

/// This node's own requests. They may arrive before it is a member.
pub struct Requests {
    pub writes: Writes,
    pub reads: Reads,
    pub forwarded: ForwardedRequests,
    pub backups: Backups,
    pub published: PublishedRequests,
}

impl Requests {
    /// Whether nobody waits for a write or a read.
    pub fn is_idle(&self) -> bool {
        self.writes.is_idle() && self.reads.is_idle()
    }

    pub fn earliest_deadline(&self) -> Time {
        let data = self.writes.earliest_deadline().min(self.reads.earliest_deadline());
        data.min(self.forwarded.earliest_deadline()).min(self.backups.earliest_deadline())
    }

    /// Fails those whose deadline is at or before `time`.
    pub fn fail(&mut self, cx: &mut Context, time: Time, error: &Error) {
        self.writes.fail(&mut cx.io, time, error);
        self.reads.fail(&mut cx.io, time, error);
        self.forwarded.fail(cx, time, error);
        self.backups.fail(cx, time, error);
    }
}
