//! The asking node's side of an operator's request: it repeats it to whoever leads.

use std::time::Duration;

use super::caller::Caller;
use crate::{
    io::Io,
    state::ClusterConfig,
    transport::Links,
    types::{Error, ErrorCode, NodeId, Reply, Request, Route, Time},
};

/// The requests that may be open on one node.
const MAX_FORWARDED: usize = 256;

/// An operator's request on its way to the leader.
pub struct ForwardedRequest {
    pub id: u64,
    /// How long the leader may take.
    pub timeout: Duration,
    pub request: Request,
}

struct Open {
    /// Random, since the configuration's history keeps it.
    id: u64,
    caller: Caller,
    request: Request,
    deadline: Time,
    sent: Option<(Route, Time)>,
    /// The leader's answer, while this node has yet to apply the version that it reports.
    outcome: Option<Reply>,
}

#[derive(Default)]
pub struct ForwardedRequests {
    open: Vec<Open>,
    /// Whether this node has asked to leave, and was not refused.
    is_leaving: bool,
    has_changed: bool,
}

impl ForwardedRequests {
    pub fn push(
        &mut self,
        io: &mut Io,
        caller: Caller,
        request: Request,
        deadline: Time,
    ) -> Result<(), Error> {
        if self.open.len() >= MAX_FORWARDED {
            let message = format!(
                "{MAX_FORWARDED} membership requests are open on this node; try again later"
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.is_leaving |= matches!(request, Request::Leave { .. });
        self.open.push(Open {
            id: io.mint(),
            caller,
            request,
            deadline,
            sent: None,
            outcome: None,
        });
        self.has_changed = true;
        Ok(())
    }

    /// Whether a request has come, or has had its answer, since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn earliest_deadline(&self) -> Time {
        self.open.iter().map(|open| open.deadline).min().unwrap_or(Time::NEVER)
    }

    /// The requests to send along `route` now.
    pub fn take_due(&mut self, io: &Io, route: Route) -> Vec<ForwardedRequest> {
        let (now, pause) = (io.now(), io.heartbeat() * 2);
        let mut due = Vec::new();
        for open in &mut self.open {
            let is_on_its_way = open.sent.is_some_and(|(way, at)| way == route && now < at + pause);
            if open.outcome.is_some() || is_on_its_way {
                continue;
            }
            open.sent = Some((route, now));
            if let Request::Transfer(transfer) = &mut open.request {
                transfer.from.get_or_insert(route.leader);
            }
            // The leader gives up a little sooner, so that its reason arrives in time.
            let left = open.deadline.since(now);
            let timeout = left - (left / 2).min(pause);
            due.push(ForwardedRequest { id: open.id, timeout, request: open.request.clone() });
        }
        due
    }

    /// Takes an answer from the leader of `term`. Once a later leader has been asked, an earlier
    /// one's refusal no longer means that the change will not be made.
    pub fn handle_answer(
        &mut self,
        io: &mut Io,
        links: &mut Links,
        (id, term): (u64, u64),
        answer: Result<Reply, Error>,
    ) {
        let is_awaited = |open: &Open| {
            open.id == id
                && open.outcome.is_none()
                && open.sent.is_some_and(|(route, _)| route.term == term)
        };
        let Some(at) = self.open.iter().position(is_awaited) else { return };
        match answer {
            Ok(Reply::Progress(_)) => self.open[at].caller.answer(io, links, answer),
            Ok(reply) => {
                self.open[at].outcome = Some(reply);
                self.has_changed = true;
            }
            Err(_) => {
                let open = self.open.remove(at);
                self.is_leaving &= !matches!(open.request, Request::Leave { .. });
                open.caller.answer(io, links, answer);
            }
        }
    }

    /// Gives the answers that this node's own `config` would not contradict.
    pub fn release(
        &mut self,
        io: &mut Io,
        links: &mut Links,
        me: NodeId,
        config: Option<&ClusterConfig>,
    ) {
        self.open.retain_mut(|open| {
            let id = open.id;
            let is_ahead = |reply: &Reply| match reply {
                Reply::Membership(after) => {
                    after.version > config.map_or(0, |config| config.version)
                        && after.members.iter().any(|member| member.id == me)
                }
                Reply::Policy(policy) => config
                    .is_some_and(|own| own.policy != *policy && own.made_by(id).next().is_none()),
                _ => false,
            };
            match open.outcome.take_if(|reply| !is_ahead(reply)) {
                Some(reply) => {
                    open.caller.answer(io, links, Ok(reply));
                    false
                }
                None => open.caller.keep_alive(io, links),
            }
        });
    }

    /// Ends the requests that `succeeded` has an answer for.
    pub fn complete(&mut self, succeeded: impl Fn(u64, &Request) -> Option<Reply>) {
        for open in self.open.iter_mut().filter(|open| open.outcome.is_none()) {
            open.outcome = succeeded(open.id, &open.request);
        }
    }

    /// Ends the requests whose deadline is at or before `time`.
    pub fn fail(&mut self, io: &mut Io, links: &mut Links, time: Time, error: &Error) {
        for open in self.open.extract_if(.., |open| open.deadline <= time) {
            let result = match open.outcome {
                Some(reply) => Ok(reply),
                None if open.sent.is_some() && open.request.changes_members() => {
                    let message = format!(
                        "the change reached a leader, and may or may not be made. See `raftwright \
                         history` before repeating it, or repeat it with `--if-version`. Cause: {}",
                        error.message()
                    );
                    Err(Error::new(ErrorCode::OutcomeUnknown, message))
                }
                None if open.sent.is_some() && open.request.is_write() => {
                    let message = format!(
                        "the transfer reached a leader, and may or may not be made. See `raftwright \
                         members` before repeating it. Cause: {}",
                        error.message()
                    );
                    Err(Error::new(ErrorCode::OutcomeUnknown, message))
                }
                None => {
                    self.is_leaving &= !matches!(open.request, Request::Leave { .. });
                    Err(error.clone())
                }
            };
            open.caller.answer(io, links, result);
        }
    }
}
