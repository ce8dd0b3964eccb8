//! Those who wait to write or to read the published data.
//!
//! Each is an ordinary write or linearizable read under a request number of the core's own, so it
//! has the same deadlines, resends and outcomes.

use std::collections::BTreeMap;

use super::Published;
use crate::{Error, ErrorCode, RequestId, admin::Reply, change::Caller, context::Context};

/// The requests that may be open on one node. Each reader's answer may be as large as all the data.
const MAX_ASKERS: usize = 4096;

#[derive(Default)]
pub struct Askers {
    /// Each with whether it reads.
    open: BTreeMap<RequestId, (Caller, bool)>,
    issued: u64,
}

impl Askers {
    /// The number under which to make the caller's write or read.
    pub fn push(&mut self, caller: Caller, reads: bool) -> Result<RequestId, Error> {
        if self.open.len() >= MAX_ASKERS {
            let message = format!(
                "{MAX_ASKERS} requests for the published data are open on this node, which is the \
                 limit. Let some finish, and try again."
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.issued += 1;
        let request = RequestId::internal(self.issued);
        self.open.insert(request, (caller, reads));
        Ok(request)
    }

    /// Answers those whose write or read has ended.
    pub fn answer(&mut self, cx: &mut Context, published: &Published) {
        for (request, result) in std::mem::take(&mut cx.env.ended) {
            if let Some((caller, reads)) = self.open.remove(&request) {
                let reply =
                    |()| if reads { Reply::Published(published.clone()) } else { Reply::Done };
                caller.answer(cx, result.map(reply));
            }
        }
    }

    /// Keeps the admin clients' links open while they wait.
    pub fn keep_waiting(&self, cx: &mut Context) {
        self.open.values().for_each(|(caller, _)| _ = caller.is_waiting(cx));
    }
}
