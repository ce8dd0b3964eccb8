//! The asking node's side of an operator's request: it repeats it to whoever leads.

use std::time::Duration;

use super::caller::Caller;
use crate::{
    context::Context,
    state::ClusterConfig,
    types::{Error, ErrorCode, Reply, Request, Route, Time},
};

/// The requests that may be open on one node.
const MAX_FORWARDED: usize = 256;

struct ForwardedRequest {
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
    open: Vec<ForwardedRequest>,
    /// Whether this node has asked to leave, and was not refused.
    is_leaving: bool,
}

impl ForwardedRequests {
    pub fn push(
        &mut self,
        cx: &mut Context,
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
        self.open.push(ForwardedRequest {
            id: cx.io.mint(),
            caller,
            request,
            deadline,
            sent: None,
            outcome: None,
        });
        cx.io.needs_reconcile = true;
        Ok(())
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn earliest_deadline(&self) -> Time {
        self.open.iter().map(|call| call.deadline).min().unwrap_or(Time::NEVER)
    }

    /// The requests to send now, each with its ID and the time that the leader may take.
    pub fn due(&mut self, cx: &Context, route: Route) -> Vec<(u64, Duration, Request)> {
        let (now, pause) = (cx.io.now, cx.io.settings.heartbeat * 2);
        let is_due = |call: &&mut ForwardedRequest| {
            call.outcome.is_none()
                && call.sent.is_none_or(|(way, at)| way != route || now >= at + pause)
        };
        let send = |call: &mut ForwardedRequest| {
            call.sent = Some((route, now));
            if let Request::Transfer(transfer) = &mut call.request {
                transfer.from.get_or_insert(route.leader);
            }
            // The leader gives up a little sooner, so that its reason arrives in time.
            let left = call.deadline.since(now);
            (call.id, left - (left / 2).min(pause), call.request.clone())
        };
        self.open.iter_mut().filter(is_due).map(send).collect()
    }

    /// Takes an answer from the leader of `term`. Once a later leader has been asked, an earlier
    /// one's refusal no longer means that the change will not be made.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        (id, term): (u64, u64),
        answer: Result<Reply, Error>,
    ) {
        let is_awaited = |call: &ForwardedRequest| {
            call.id == id
                && call.outcome.is_none()
                && call.sent.is_some_and(|(route, _)| route.term == term)
        };
        let Some(at) = self.open.iter().position(is_awaited) else { return };
        match answer {
            Ok(Reply::Progress(_)) => self.open[at].caller.answer(cx, answer),
            Ok(reply) => {
                self.open[at].outcome = Some(reply);
                cx.io.needs_reconcile = true;
            }
            Err(_) => {
                let call = self.open.remove(at);
                self.is_leaving &= !matches!(call.request, Request::Leave { .. });
                call.caller.answer(cx, answer);
            }
        }
    }

    /// Gives the answers that this node's own `config` would not contradict.
    pub fn release(&mut self, cx: &mut Context, config: Option<&ClusterConfig>) {
        self.open.retain_mut(|call| {
            let (me, id) = (cx.me.id, call.id);
            let is_ahead = |reply: &Reply| match reply {
                Reply::Membership(after) => {
                    after.version > config.map_or(0, |config| config.version)
                        && after.members.iter().any(|member| member.id == me)
                }
                Reply::Policy(policy) => config
                    .is_some_and(|own| own.policy != *policy && own.made_by(id).next().is_none()),
                _ => false,
            };
            let reply = call.outcome.take_if(|reply| !is_ahead(reply));
            reply.map(|reply| call.caller.answer(cx, Ok(reply))).is_none()
                && call.caller.is_waiting(cx)
        });
    }

    /// Ends the requests that `succeeded` has an answer for.
    pub fn complete(&mut self, succeeded: impl Fn(u64, &Request) -> Option<Reply>) {
        for call in self.open.iter_mut().filter(|call| call.outcome.is_none()) {
            call.outcome = succeeded(call.id, &call.request);
        }
    }

    /// Ends the requests whose deadline is at or before `time`.
    pub fn fail(&mut self, cx: &mut Context, time: Time, error: &Error) {
        for call in self.open.extract_if(.., |call| call.deadline <= time) {
            let result = match call.outcome {
                Some(reply) => Ok(reply),
                None if call.sent.is_some() && call.request.changes_members() => {
                    let message = format!(
                        "the change reached a leader, and may or may not be made. See `raftwright \
                         history` before repeating it, or repeat it with `--if-version`. Cause: {}",
                        error.message()
                    );
                    Err(Error::new(ErrorCode::OutcomeUnknown, message))
                }
                None => {
                    self.is_leaving &= !matches!(call.request, Request::Leave { .. });
                    Err(error.clone())
                }
            };
            call.caller.answer(cx, result);
        }
    }
}
