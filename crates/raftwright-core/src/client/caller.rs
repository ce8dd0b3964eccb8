//! Whoever waits for the answer to an operator's request.

use crate::{
    format::{Body, admin},
    io::{Io, Output},
    transport::Links,
    types::{Error, LinkId, Reply, RequestId},
};

/// Who waits for the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Driver(RequestId),
    Admin { link: LinkId, id: u64 },
}

impl Caller {
    pub fn answer(self, io: &mut Io, links: &mut Links, result: Result<Reply, Error>) {
        match (self, result) {
            (Self::Driver(request), Ok(Reply::Progress(progress))) => {
                io.emit(Output::Progress { request, progress });
            }
            (Self::Driver(request), result) => io.emit(Output::Answer { request, result }),
            (Self::Admin { link, id }, result) => {
                links.reply(io, link, || Body::reply(admin::call(id, &result)))
            }
        }
    }

    /// Keeps an admin client's link from counting as idle. Returns whether the caller is still
    /// there.
    pub fn keep_alive(self, io: &Io, links: &mut Links) -> bool {
        let Self::Admin { link, .. } = self else { return true };
        links.mark_alive(io, link);
        links.party(link).is_some()
    }
}
