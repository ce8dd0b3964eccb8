//! Those who wait to write or to read the published data.
//!
//! Each is an ordinary write or linearizable read under a request number of the core's own, so it
//! has the same deadlines, resends and outcomes.

use std::{collections::BTreeMap, time::Duration};

use super::{caller::Caller, reads::Reads};
use crate::{
    io::Io,
    transport::Links,
    types::{Error, ErrorCode, Published, Reply, RequestId, Time},
};

/// The requests that may be open on one node. Each reader's answer may be as large as all the data.
const MAX_OPEN: usize = 4096;

/// What a caller wants with the published data.
#[derive(Clone, Copy)]
pub enum Access {
    Write,
    Read,
    /// A read that began at this time, and found the data older than its limit.
    Refresh {
        began: Time,
        limit: Duration,
    },
}

#[derive(Default)]
pub struct PublishedRequests {
    open: BTreeMap<RequestId, (Caller, Access)>,
    issued: u64,
}

impl PublishedRequests {
    /// The number under which to make the caller's write or read.
    pub fn push(&mut self, caller: Caller, access: Access) -> Result<RequestId, Error> {
        if self.open.len() >= MAX_OPEN {
            let message = format!(
                "{MAX_OPEN} requests for the published data are open on this node, which is the \
                 limit. Let some finish, and try again."
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.issued += 1;
        let request = RequestId::internal(self.issued);
        self.open.insert(request, (caller, access));
        Ok(request)
    }

    /// Answers those whose write or read has ended.
    pub fn answer(
        &mut self,
        io: &mut Io,
        links: &mut Links,
        published: Option<&Published>,
        reads: &Reads,
    ) {
        for (request, result) in io.take_finished() {
            let Some((caller, access)) = self.open.remove(&request) else { continue };
            let data = || Reply::Published(published.cloned().unwrap_or_default());
            let answer = match (access, result) {
                (Access::Write, result) => result.map(|()| Reply::Done),
                (Access::Refresh { began, limit }, Err(why)) => match reads.age_at(began) {
                    // An earlier round has brought the data far enough meanwhile.
                    Some(age) if age <= limit => Ok(data()),
                    age => Err(why.into_too_stale(age, limit)),
                },
                (_, result) => result.map(|()| data()),
            };
            caller.answer(io, links, answer);
        }
    }

    /// Keeps the admin clients' links open while they wait.
    pub fn keep_alive(&self, io: &Io, links: &mut Links) {
        for (caller, _) in self.open.values() {
            caller.keep_alive(io, links);
        }
    }
}
