//! A member's check of the nodes that claim a member's ID or name.

use std::collections::BTreeMap;

use crate::{
    format::{Body, JoinState, proto as pb},
    io::Io,
    state::{ClusterConfig, Profile},
    transport::{Links, Peer, Peers, claim_refusal},
    types::limits::same_name,
    types::{ClusterId, Error, NodeId, Time},
};

struct Challenge {
    token: u64,
    repeat_at: Time,
}

/// A link to the original proves little: after a crash it lingers for seconds, just while the same
/// disk starts elsewhere. Only an answer to a challenge made after the claim shows two processes.
#[derive(Default)]
pub struct Claims(BTreeMap<NodeId, Challenge>);

impl Claims {
    /// Challenges the originals, and returns the claimants whose original is this node.
    pub fn challenge(
        &mut self,
        io: &mut Io,
        peers: Peers,
        cluster: ClusterId,
        config: &ClusterConfig,
    ) -> Vec<(NodeId, Error)> {
        self.0.retain(|id, _| peers.get(*id).is_some_and(|peer| is_claimant(peer, cluster)));
        let (mut refused, mut challenges) = (Vec::new(), Vec::new());
        for claimant in peers.all().filter(|peer| is_claimant(peer, cluster)) {
            let is_claimed = |id, profile: &Profile| {
                // A replacement is not the original: that may be the claimant, and be needed.
                let has_place = |old| config.member(id).is_some_and(|m| m.replaces != Some(old));
                claimant.claims() == Some(id)
                    || (same_name(&claimant.profile.name, &profile.name)
                        && claimant.claims().is_none_or(has_place))
            };
            if is_claimed(peers.me.id, &peers.me.profile) {
                refused.push((claimant.id, claim_refusal(claimant, &peers.me.profile)));
            }
            let members = peers.all().filter(|p| p.join_state() == JoinState::Member(cluster));
            challenges.extend(
                members.filter(|p| is_claimed(p.id, &p.profile)).map(|p| (claimant.id, p.id)),
            );
        }
        let now = io.now();
        challenges.retain(|(claimant, _)| self.0.get(claimant).is_none_or(|c| now >= c.repeat_at));
        for (claimant, original) in challenges {
            let challenge =
                self.0.entry(claimant).or_insert(Challenge { token: io.mint(), repeat_at: now });
            challenge.repeat_at = now + io.heartbeat();
            let token = challenge.token;
            peers.send(
                io,
                original,
                Body::challenge(pb::Challenge { token, ..Default::default() }),
            );
        }
        refused
    }

    /// The claimant that an original's answer refutes.
    pub fn handle_answer(
        &self,
        links: &Links,
        from: NodeId,
        token: u64,
    ) -> Option<(NodeId, Error)> {
        let (&claimant, _) = self.0.iter().find(|(_, challenge)| challenge.token == token)?;
        Some((claimant, claim_refusal(links.peer(claimant)?, &links.peer(from)?.profile)))
    }
}

/// A node that merely got dialled, by a dry run say, claims nothing.
fn is_claimant(peer: &Peer, cluster: ClusterId) -> bool {
    peer.status.cluster == cluster.0
        && matches!(peer.join_state(), JoinState::Joining | JoinState::InDoubt(_))
}
