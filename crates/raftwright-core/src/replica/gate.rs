//! Turning away the nodes that must not run: removed IDs, copies, and a recovered cluster's past.

use super::Replica;
use crate::{
    Error, ErrorCode, NodeId,
    context::Context,
    identity::{Standing, tombstone_refusal},
    limits::printable,
    proto::{self as pb, Body},
};

impl Replica {
    /// Why the sender of a hello may not connect, if it is known by its IDs.
    pub fn bars_hello(&self, cx: &Context, hello: &pb::Hello) -> Option<Error> {
        let (presence, profile) = (hello.get_presence(), hello.get_profile());
        let (name, address) = (printable(&profile.name), printable(&profile.address));
        match Standing::from_wire(presence.standing, presence.cluster).bound_to() {
            Some(old) if self.roster().predecessors.contains(&old) => {
                let message = format!(
                    "member {name:?} at {address} belongs to cluster {old}, which was superseded: \
                     it was recovered as cluster {}.",
                    self.cluster()
                );
                Some(Error::new(ErrorCode::Superseded, message))
            }
            Some(other) if other != self.cluster() => None,
            _ => self.bars(cx, NodeId(hello.id), NodeId::new(hello.claims), &address),
        }
    }

    /// Until a majority of the voters has applied a removal, an election may still need the
    /// removed node's vote, so it is told only after that.
    fn bars(
        &self,
        cx: &Context,
        id: NodeId,
        claims: Option<NodeId>,
        address: &str,
    ) -> Option<Error> {
        let roster = self.roster();
        // Once admitted, a node is judged by its own ID alone.
        let is_known = roster.member(id).is_some() || roster.tombstone(id).is_some();
        let id = claims.filter(|_| !is_known).unwrap_or(id);
        let version = roster.tombstone(id)?.version;
        let knows = |voter| {
            voter == cx.me.id
                || self.fellow(cx, voter).is_some_and(|p| p.presence.roster_version >= version)
        };
        let is_settled = roster.version > version || roster.margin(knows).is_some();
        tombstone_refusal(roster, id, address).filter(|_| is_settled)
    }

    /// Checks the nodes that are connected.
    pub(super) fn guard(&mut self, cx: &mut Context) {
        let barred = cx.links.peers().filter_map(|peer| {
            Some((peer.id, self.bars(cx, peer.id, peer.claims(), &peer.profile.address)?))
        });
        for (id, error) in barred.collect::<Vec<_>>() {
            cx.links.dismiss(&mut cx.env, id, &error, true);
        }
        for (id, error) in self.claims.challenge(cx, self.state.cluster, &self.state.roster) {
            self.turn_away(cx, id, &error);
        }
    }

    pub(super) fn turn_away(&self, cx: &mut Context, id: NodeId, error: &Error) {
        cx.links.dismiss(&mut cx.env, id, error, true);
        cx.env.report_refusal("a node", error.clone());
        if let Some(link) = self.route(cx).and_then(|route| route.link) {
            cx.send_on(link, Body::refused(error.into()));
        }
    }
}
