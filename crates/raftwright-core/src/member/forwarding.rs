//! Carrying requests to the leader, and handing the leader what followers send it.

use std::time::Duration;

use super::Replica;
use crate::{
    client::{ForwardedRequest, ForwardedRequests},
    format::{Body, admin, proto as pb},
    io::Io,
    leader::Answer,
    state::Joint,
    store::Store,
    transport::Peers,
    types::{Error, ErrorCode, LinkId, NodeId, SnapshotFile},
};

impl Replica {
    /// Sends this node's operators' requests to the leader, or repeats them.
    pub fn forward_requests(
        &mut self,
        io: &mut Io,
        peers: Peers,
        forwarded: &mut ForwardedRequests,
    ) {
        let Some(route) = self.route(io, peers) else { return };
        for due in forwarded.take_due(io, route) {
            if let Some(link) = route.link {
                let call = admin::timed_call(due.id, &due.request, due.timeout);
                io.send(link, Body::request(pb::Call { term: route.term, ..call }));
            } else if let Some((leader, _)) = self.leader_mut(io) {
                self.has_changed |= leader.handle_request(io, peers.me.id, None, due);
            }
        }
    }

    /// As the leader, what there is to tell those who asked.
    pub fn take_answers(&mut self, io: &mut Io) -> Vec<Answer> {
        self.leader_mut(io).map(|(leader, _)| leader.take_answers()).unwrap_or_default()
    }

    /// Takes a newcomer's request for admission.
    pub fn handle_join(&mut self, io: &mut Io, from: NodeId, join: &pb::Join) {
        if let Some((leader, _)) = self.leader_mut(io) {
            leader.handle_join(io, from, join);
            self.has_changed = true;
        }
    }

    /// The file to read a chunk of, if this node leads and is sending it to that follower.
    pub fn handle_chunk_request(
        &mut self,
        io: &mut Io,
        from: NodeId,
        ask: &pb::ChunkRequest,
    ) -> Option<SnapshotFile> {
        self.leader_mut(io)?.0.handle_chunk_request(io, from, ask)
    }

    /// Takes a member's frame for the leader. Any other node drops it, and the sender repeats it.
    pub fn handle_as_leader(
        &mut self,
        io: &mut Io,
        store: &Store,
        from: NodeId,
        link: LinkId,
        body: Body,
    ) {
        let is_member = self.config().member(from).is_some();
        let Some((leader, consensus)) = self.leader_mut(io) else { return };
        match body {
            Body::forward(forward) if is_member => {
                // Every follower opens a session when it starts, whether it writes or not.
                if forward.get_header().has_commands() {
                    leader.serve_follower(io, consensus);
                }
                leader.append(io, store, consensus, from, forward);
            }
            Body::read_request(request) => {
                if !request.background {
                    leader.serve_follower(io, consensus);
                }
                leader.handle_read(Some(link), &request);
            }
            Body::pong(pong) if is_member => leader.handle_pong(io.now(), from, &pong),
            Body::upload_end(end) => leader.handle_upload_end(io, consensus, from, &end),
            Body::request(call) if call.term == leader.term() => match admin::parse(&call) {
                Ok(request) => {
                    let timeout = Duration::from_millis(call.timeout_ms);
                    let request = ForwardedRequest { id: call.id, timeout, request };
                    self.has_changed |= leader.handle_request(io, from, Some(link), request);
                }
                Err(error) => io.send(link, admin::leader_reply(call.id, call.term, &Err(error))),
            },
            _ => {}
        }
    }

    /// On the leader, starts a joint change with none of the checks of health or catching up.
    pub fn force_joint(&mut self, io: &mut Io, joint: Joint) -> Result<(), Error> {
        let Some(leader) = self.leadership.get_mut(io, &self.consensus, &self.state) else {
            return Err(Error::new(ErrorCode::NotLeader, "only the leader changes the membership"));
        };
        leader.force_joint(io, &mut self.consensus, &self.state, joint)
    }
}
