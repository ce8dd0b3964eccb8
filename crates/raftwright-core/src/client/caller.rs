//! Whoever waits for the answer to an operator's request.

use crate::{
    context::Context,
    format::{Body, admin},
    io::Output,
    types::{Error, LinkId, Reply, RequestId},
};

/// Who waits for the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Driver(RequestId),
    Admin { link: LinkId, id: u64 },
}

impl Caller {
    pub fn answer(self, cx: &mut Context, result: Result<Reply, Error>) {
        match (self, result) {
            (Self::Driver(request), Ok(Reply::Progress(progress))) => {
                cx.io.emit(Output::Progress { request, progress });
            }
            (Self::Driver(request), result) => cx.io.emit(Output::Answer { request, result }),
            (Self::Admin { link, id }, result) => {
                cx.links.reply(&mut cx.io, link, || Body::reply(admin::call(id, &result)))
            }
        }
    }

    /// Whether anyone still waits. An admin link stays open for as long as someone does.
    pub fn is_waiting(self, cx: &mut Context) -> bool {
        let Self::Admin { link, .. } = self else { return true };
        cx.links.touch(&cx.io, link);
        cx.links.party(link).is_some()
    }
}
