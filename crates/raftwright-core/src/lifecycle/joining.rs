//! Joining a formed cluster: the newcomer asks the leader until it is admitted.

use crate::{
    format::{Body, proto as pb},
    io::{Io, debug},
    store::Store,
    transport::{Peer, Peers},
    types::{ClusterId, Error, NodeId, Time},
};

#[derive(Default)]
pub struct Joining {
    /// Seeds may reach two clusters; the node asks only the first that it finds a leader of.
    cluster: Option<ClusterId>,
    is_invited: bool,
    /// The operator's request that has invited it, or 0.
    request: u64,
    asked: Option<(NodeId, Time)>,
    refusal: Option<Error>,
}

impl Joining {
    /// Joins this cluster and no other.
    pub fn invited(cluster: ClusterId, request: u64) -> Self {
        Self { cluster: Some(cluster), is_invited: true, request, ..Self::default() }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    pub fn members<'a>(&self, peers: Peers<'a>) -> impl Iterator<Item = &'a Peer> + use<'a> {
        let cluster = self.cluster;
        peers.all().filter(move |peer| cluster.is_some() && peer.join_state().cluster() == cluster)
    }

    pub fn leader<'a>(&self, peers: Peers<'a>) -> Option<&'a Peer> {
        let leaders = self.members(peers).filter(|peer| peer.status.leader == peer.id.0);
        leaders.max_by_key(|peer| peer.status.term)
    }

    pub fn advance(&mut self, io: &mut Io, peers: Peers, store: &Store) {
        if !self.is_invited && (self.asked.is_none() || self.members(peers).next().is_none()) {
            // A member that merely dials this node's address, for a dry run say, does not recruit
            // it.
            let met = peers.dialled().chain(peers.all().filter(|peer| peer.knows_this_node));
            // What is left of a cluster may still run beside the one that has replaced it.
            let members = met.filter(|peer| peer.join_state().cluster().is_some());
            let best = members.min_by_key(|peer| peer.status.leader == 0);
            self.cluster = best.and_then(|peer| peer.join_state().cluster());
        }
        let Some(leader) = self.leader(peers).map(|peer| peer.id) else { return };
        let pause = io.heartbeat() * 2;
        let is_due = self.asked.is_none_or(|(whom, at)| whom != leader || io.now() >= at + pause);
        // An ID that a crash could take back would stay in the configuration as a ghost.
        if is_due && store.metadata_is_durable() {
            if self.asked.is_none_or(|(whom, _)| whom != leader) {
                debug!(io.logger(), "admission: asking {}", peers.profile_of(leader).name);
            }
            self.asked = Some((leader, io.now()));
            peers.send(
                io,
                leader,
                Body::join(pb::Join { request: self.request, ..Default::default() }),
            );
        }
    }

    /// The cluster, if the answer admits this node to it.
    pub fn handle_answer(
        &mut self,
        io: &mut Io,
        peers: Peers,
        from: NodeId,
        answer: &pb::JoinAnswer,
    ) -> Option<ClusterId> {
        let cluster =
            peers.get(from)?.join_state().cluster().filter(|c| Some(*c) == self.cluster)?;
        self.refusal = answer.refusal.as_ref().map(Error::from);
        if let Some(refusal) = &self.refusal {
            io.warn(format!("not admitted to cluster {cluster}: {refusal}"));
        }
        answer.admitted.then_some(cluster)
    }

    pub fn explain(&self, io: &Io, peers: Peers) -> String {
        let (Some(cluster), Some(member)) = (self.cluster, self.members(peers).next()) else {
            let seed = |seed: &String| format!("; seed {seed}: {}", peers.links.describe(seed));
            let others = io.settings().seeds.iter().filter(|s| **s != peers.me.profile.address);
            return format!(
                "this node has met a formed cluster, so it will never found one, and no member \
                 answers now{}",
                others.map(seed).collect::<String>()
            );
        };
        let hint = peers.links.leader_hints(peers.me.id).next();
        match (self.leader(peers), &self.refusal, hint) {
            (Some(leader), Some(refusal), _) => format!(
                "{}, the leader of cluster {cluster}, has not admitted this node: {refusal}",
                leader.profile.name
            ),
            (Some(leader), None, _) => {
                format!(
                    "asking {}, the leader of cluster {cluster}, for admission",
                    leader.profile.name
                )
            }
            (None, _, Some((_, address))) => format!(
                "dialling the leader of cluster {cluster} at {address}: {}",
                peers.links.describe(address)
            ),
            (None, _, None) => format!(
                "{} at {} is a member of cluster {cluster}, which has no leader to admit this node. \
                 Start its missing voters; if a majority of them is lost for good, run `raftwright \
                 recover` on the survivor with the best log.",
                member.profile.name, member.profile.address
            ),
        }
    }
}
