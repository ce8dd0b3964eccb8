//! Carrying operators' requests between the node that was asked and the leader.

use std::time::Duration;

use super::Replica;
use crate::{
    client::Requests,
    context::Context,
    format::{Body, admin, proto as pb},
    types::{LinkId, NodeId, Request},
};

impl Replica {
    pub(super) fn forward_requests(&mut self, cx: &mut Context, requests: &mut Requests) {
        let Some(route) = self.route(cx) else { return };
        for (id, timeout, request) in requests.forwarded.due(cx, route) {
            if let Some(link) = route.link {
                let call =
                    pb::Call { term: route.term, ..admin::timed_call(id, &request, timeout) };
                cx.send_on(link, Body::request(call));
            } else if let Some(leadership) = &mut self.leadership {
                leadership.reconfigurer.operations.handle(
                    cx,
                    (cx.me.id, None),
                    (id, timeout),
                    request,
                );
            }
        }
    }

    pub(super) fn handle_operation(
        &mut self,
        cx: &mut Context,
        from: NodeId,
        link: LinkId,
        call: &pb::Call,
    ) {
        let Some(leadership) = self.leadership.as_mut().filter(|l| l.term() == call.term) else {
            return;
        };
        match admin::parse::<Request>(call) {
            Ok(request) => {
                let timeout = Duration::from_millis(call.timeout_ms);
                leadership.reconfigurer.operations.handle(
                    cx,
                    (from, Some(link)),
                    (call.id, timeout),
                    request,
                );
            }
            Err(error) => {
                let reply =
                    pb::Call { term: call.term, ..admin::call(call.id, &Err::<(), _>(error)) };
                cx.send_on(link, Body::reply(reply));
            }
        }
    }

    pub(super) fn send_answers(&mut self, cx: &mut Context, requests: &mut Requests) {
        let Some(leadership) = &mut self.leadership else { return };
        let term = leadership.term();
        for (link, id, answer) in leadership.reconfigurer.operations.take_answers() {
            match link {
                Some(link) => {
                    cx.send_on(link, Body::reply(pb::Call { term, ..admin::call(id, &answer) }))
                }
                None => requests.forwarded.handle_answer(cx, (id, term), answer),
            }
        }
    }

    /// Answers the backups that it can, and starts the snapshot that the others need.
    pub(super) fn serve_backups(&mut self, cx: &mut Context, requests: &mut Requests) {
        let needed = requests.backups.advance(cx, &requests.reads, self.snapshots.current());
        if needed.is_some_and(|index| index <= self.state.index) {
            self.consensus.log().snapshot_wanted.set(true);
        }
    }
}
