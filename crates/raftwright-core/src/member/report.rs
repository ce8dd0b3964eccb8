//! A member's account of itself.

use super::Replica;
use crate::{
    format::proto as pb,
    io::Io,
    membership::{MembershipView, autopilot},
    transport::Peers,
    types::{NodeId, Stall},
};

impl Replica {
    /// The members and their health.
    pub fn members<'a>(&'a self, io: &'a Io, peers: Peers<'a>) -> MembershipView<'a> {
        MembershipView::new(io, peers, &self.consensus, &self.state, self.applied())
    }

    /// What to tell peers, besides the join state. `is_idle` says that no request waits on this
    /// node.
    pub fn status(&self, io: &Io, peers: Peers, is_idle: bool) -> pb::PeerStatus {
        let (snapshot_received, snapshot_size) = self.download_progress().unwrap_or_default();
        let leader = self.route(io, peers).map(|route| route.leader);
        let original = self.config().member(peers.me.id).and_then(|me| me.replaces);
        pb::PeerStatus {
            term: self.consensus.term(),
            leader: leader.map_or(0, NodeId::get),
            leader_address: leader
                .map(|id| peers.profile_of(id).address.clone())
                .unwrap_or_default(),
            applied: self.applied(),
            commit: self.consensus.committed(),
            provenance: self.config().provenance.clone().into(),
            snapshot_received,
            snapshot_size,
            drained: self.is_leaving(peers.me.id) && is_idle,
            hears_original: original.is_some_and(|id| peers.member(self.cluster(), id).is_some()),
            needed_log: self.needed_log(io).unwrap_or_default(),
            stall: Stall::to_wire(peers.me.stall),
            config_version: self.config().version,
            health: self.leader().map(|leader| leader.health().collect()).unwrap_or_default(),
            ..Default::default()
        }
    }

    /// Why a member that has a leader is not ready.
    pub fn explain_catching_up(&self, me: NodeId) -> String {
        let replacement = self.config().member(me).filter(|me| me.replaces.is_some());
        match &self.download {
            Some(download) => {
                let (received, size) = download.progress();
                format!("receiving a snapshot from the leader: {received} of {size} bytes")
            }
            None if !self.config().is_known() => {
                "admitted, and waiting for the leader's snapshot".into()
            }
            None if let Some(me) = replacement => {
                format!(
                    "this node has a new ID, and is not ready before the swap: {}",
                    autopilot::explain(self.config(), me, |_| true)
                )
            }
            None => format!(
                "catching up: applied {} of {} known entries",
                self.applied(),
                self.consensus.committed()
            ),
        }
    }
}
