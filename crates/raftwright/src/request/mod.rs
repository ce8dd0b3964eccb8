//! A request's way from its caller to its result.
//!
//! The caller puts it in the [`Inbox`] and keeps a [`Handle`]. The protocol thread numbers it in
//! [`Pending`] and gives it to the core. Whichever thread learns the result fills the [`Slot`].

mod call;
mod freshness;
mod handle;
mod inbox;
mod pending;
mod read;
mod within;

use std::sync::Arc;

pub use call::ChangeHandle;
pub(crate) use call::{Answer, Call, Latest, change_unknown};
pub(crate) use freshness::Freshness;
pub use freshness::{Aged, Consistency};
pub use handle::Handle;
pub(crate) use handle::{Slot, Wakers, block_on, block_until, cannot_wait, polled_again};
pub(crate) use inbox::{Inbox, Requests};
pub(crate) use pending::{Handed, Pending};
use raftwright_core::{Error, ErrorCode, Time, Token};
pub use read::{AgedReadHandle, ReadHandle};
pub(crate) use within::{Instance, Within};

use crate::{backup::Order, metrics::Outcomes};

/// Someone who waits for a result. `O` is the state machine's output.
pub(crate) struct Request<O> {
    pub kind: Kind<O>,
    pub deadline: Time,
}

pub(crate) enum Kind<O> {
    Write(Arc<Slot<O>>, Option<Token>),
    Barrier(Arc<Slot<()>>),
    /// A barrier that gives up early if no leader confirms it.
    Refresh(Arc<Slot<()>>),
    Ready(Arc<Slot<()>>),
    Call(Box<Call>),
    Backup(Box<Order>),
}

impl<O> Request<O> {
    /// The bytes that it carries. A write's command is kept apart from it.
    pub fn bytes(&self, command_len: usize) -> usize {
        if let Kind::Call(call) = &self.kind { call.weight } else { command_len }
    }

    pub fn fail(&self, error: Error, writes: &Outcomes, wakers: &mut Wakers) {
        match &self.kind {
            Kind::Write(slot, _) => {
                let code = error.code();
                if slot.offer(Err(error), wakers) {
                    writes.failed(code);
                }
            }
            Kind::Barrier(slot) | Kind::Refresh(slot) | Kind::Ready(slot) => {
                slot.fill(Err(error), wakers)
            }
            Kind::Call(call) => call.end(Err(error), wakers),
            Kind::Backup(order) => order.slot.fill(Err(error), wakers),
        }
    }

    /// The error for this request if the node ends before it is numbered. `cause` is the failure,
    /// if any. A write keeps the code that says it did not apply.
    pub fn refusal(&self, cause: Option<&Error>) -> Error {
        match (&self.kind, cause) {
            (Kind::Barrier(_) | Kind::Refresh(_) | Kind::Ready(_), Some(cause)) => cause.clone(),
            _ => stopped(cause),
        }
    }
}

pub(crate) fn stopped(cause: Option<&Error>) -> Error {
    let message = match cause {
        Some(cause) => format!("this node has failed, so the request did not apply: {cause}"),
        None => "this node was stopped, so the request did not apply; use another node".into(),
    };
    Error::new(ErrorCode::Stopped, message)
}
