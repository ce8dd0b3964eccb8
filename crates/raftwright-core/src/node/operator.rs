//! Operators' requests, from the driver and from admin clients alike.

use std::time::Duration;

use super::Core;
use crate::{
    client::{Access, Caller, WriteOptions},
    format::{Body, admin},
    transport::Problem,
    types::{
        Error, ErrorCode, LinkId, Published, Reply, Request, RequestId, Time, check_publication,
    },
};

impl Core {
    /// Takes an operator's request. [`Output::Answer`](crate::Output::Answer) ends it, after any
    /// number of [`Output::Progress`](crate::Output::Progress).
    pub fn handle_request(&mut self, id: RequestId, request: Request, deadline: Time) {
        self.is_dirty = true;
        self.serve(Caller::Driver(id), Ok(request), deadline);
    }

    pub(super) fn handle_admin(&mut self, link: LinkId, body: Body) {
        let cx = &mut self.cx;
        match body {
            Body::request(call) => {
                let deadline = cx.io.now + Duration::from_millis(call.timeout_ms);
                self.serve(Caller::Admin { link, id: call.id }, admin::parse(&call), deadline);
            }
            Body::chunk_request(ask) => {
                if let Err(error) = self.requests.backups.handle_chunk_request(cx, link, &ask) {
                    cx.send_on(link, Body::goodbye((&error).into()));
                    cx.links.close(&mut cx.io, link, Problem::Refusal(error));
                }
            }
            _ => {}
        }
    }

    fn serve(&mut self, caller: Caller, request: Result<Request, Error>, deadline: Time) {
        if let Some(answer) = request.and_then(|r| self.try_serve(caller, r, deadline)).transpose()
        {
            caller.answer(&mut self.cx, answer);
        }
    }

    /// The reply, if this node can give it at once.
    fn try_serve(
        &mut self,
        caller: Caller,
        request: Request,
        deadline: Time,
    ) -> Result<Option<Reply>, Error> {
        match request {
            Request::Status => return Ok(Some(Reply::Status(Box::new(self.status())))),
            Request::History => return Ok(Some(Reply::History(self.history()))),
            Request::Published { stale: true, .. } => {
                return Ok(Some(Reply::Published(self.published())));
            }
            Request::Published { max_age: Some(limit), .. }
                if self.requests.reads.age_at(self.cx.io.now).is_some_and(|age| age <= limit) =>
            {
                return Ok(Some(Reply::Published(self.published())));
            }
            Request::Policy => {
                return self.policy().map(|policy| Some(Reply::Policy(policy))).ok_or_else(|| {
                    let reason = self.reason().unwrap_or_default();
                    Error::new(
                        ErrorCode::NoLeader,
                        format!("this node is not in a cluster yet: {reason}"),
                    )
                });
            }
            _ => self.run_state.refusal().map_or(Ok(()), Err)?,
        }
        let requests = &mut self.requests;
        match request {
            Request::Backup => requests.backups.push(&mut requests.reads, caller, deadline)?,
            Request::Publish { publication, token } => {
                check_publication(&publication)?;
                let (id, options) = (
                    requests.published.push(caller, Access::Write)?,
                    WriteOptions { token, publishes: true },
                );
                self.write(id, &publication.encode(), options, deadline);
            }
            Request::Published { max_age: Some(limit), .. } => {
                let access = Access::Refresh { began: self.cx.io.now, limit };
                let id = requests.published.push(caller, access)?;
                self.handle_refresh(id, deadline);
            }
            Request::Published { max_age: None, .. } => {
                let id = requests.published.push(caller, Access::Read)?;
                self.handle_barrier(id, deadline);
            }
            request => requests.forwarded.push(&mut self.cx, caller, request, deadline)?,
        }
        Ok(None)
    }

    /// What this node has of the published data.
    pub fn published(&self) -> Published {
        self.replica().map(|replica| replica.published().clone()).unwrap_or_default()
    }

    pub(super) fn answer_published_requests(&mut self) {
        if !self.cx.io.ended.is_empty() {
            let published = self.published();
            self.requests.published.answer(&mut self.cx, &published, &self.requests.reads);
        }
    }
}
