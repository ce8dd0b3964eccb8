//! Turning away the nodes that must not run: removed IDs, copies, and a recovered cluster's past.

use super::Replica;
use crate::{
    context::Context,
    format::{Body, JoinState, proto as pb},
    transport::tombstone_refusal,
    types::limits::printable,
    types::{Error, ErrorCode, NodeId},
};

impl Replica {
    /// Why the sender of a hello may not connect, if it is known by its IDs.
    pub fn rejects_hello(&self, cx: &Context, hello: &pb::Hello) -> Option<Error> {
        let (status, profile) = (hello.get_status(), hello.get_profile());
        let (name, address) = (printable(&profile.name), printable(&profile.address));
        match JoinState::from_wire(status.join_state, status.cluster).bound_to() {
            Some(old) if self.config().predecessors.contains(&old) => {
                let message = format!(
                    "member {name:?} at {address} belongs to cluster {old}, which was superseded: \
                     it was recovered as cluster {}.",
                    self.cluster()
                );
                Some(Error::new(ErrorCode::Superseded, message))
            }
            Some(other) if other != self.cluster() => None,
            _ => self.rejects(cx, NodeId(hello.id), NodeId::new(hello.claims), &address),
        }
    }

    /// Until a majority of the voters has applied a removal, an election may still need the
    /// removed node's vote, so it is told only after that.
    fn rejects(
        &self,
        cx: &Context,
        id: NodeId,
        claims: Option<NodeId>,
        address: &str,
    ) -> Option<Error> {
        let config = self.config();
        // Once admitted, a node is judged by its own ID alone.
        let is_known = config.member(id).is_some() || config.tombstone(id).is_some();
        let id = claims.filter(|_| !is_known).unwrap_or(id);
        let version = config.tombstone(id)?.version;
        let knows = |voter| {
            voter == cx.me.id
                || self.member_peer(cx, voter).is_some_and(|p| p.status.config_version >= version)
        };
        let is_settled = config.version > version || config.failure_tolerance(knows).is_some();
        tombstone_refusal(config, id, address).filter(|_| is_settled)
    }

    /// Checks the nodes that are connected.
    pub(super) fn guard(&mut self, cx: &mut Context) {
        let rejection = cx.links.peers().filter_map(|peer| {
            Some((peer.id, self.rejects(cx, peer.id, peer.claims(), &peer.profile.address)?))
        });
        for (id, error) in rejection.collect::<Vec<_>>() {
            cx.links.dismiss(&mut cx.io, id, &error, true);
        }
        for (id, error) in self.claims.challenge(cx, self.state.cluster, &self.state.config) {
            self.reject(cx, id, &error);
        }
    }

    pub(super) fn reject(&self, cx: &mut Context, id: NodeId, error: &Error) {
        cx.links.dismiss(&mut cx.io, id, error, true);
        cx.io.report_refusal("a node", error.clone());
        if let Some(link) = self.route(cx).and_then(|route| route.link) {
            cx.send_on(link, Body::refused(error.into()));
        }
    }
}
