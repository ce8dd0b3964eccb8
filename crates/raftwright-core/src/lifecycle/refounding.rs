//! Whether a node whose data was recovered, restored or imported may found a cluster on it.
//!
//! It needs nobody's agreement, since the other nodes may be gone for good. So it first looks for a
//! cluster that it would found beside, and for rivals: other nodes that are about to found.
//!
//! | It finds | It |
//! |---|---|
//! | A cluster with a leader, or a better rival, that has all its data | Sets its data aside, and joins |
//! | One that lacks some of its data | Stops with `history_conflict` |
//! | A worse rival | Waits for that to give way |
//! | Members of the cluster that its data came from, with no leader | Gives them time to elect one |
//! | Members of another cluster, with no leader | Waits for them to have one, or to go |
//! | None of these | Founds |

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    founding::provenance,
    lookout::{Call, Lookout},
};
use crate::{
    format::proto as pb,
    io::Io,
    store::{Log, Store},
    transport::{Peer, Peers, Problem, Reach},
    types::{Error, ErrorCode, NodeId, Time},
};

/// The election timeouts that an address gets to answer, and the old members to elect a leader.
const PATIENCE_TIMEOUTS: u32 = 5;

pub enum Decision {
    /// Not yet, for this reason.
    Wait(String),
    Found,
    /// The node at this address leads to a cluster that has all this node's data.
    GiveWay(String),
}

pub struct Refounding {
    pub log: Log,
    provenance: pb::Provenance,
    /// The last entry that is known to have committed in the cluster that the data came from.
    committed: u64,
    /// The hash of the data's lineage at that entry.
    lineage: u64,
    /// The other members of that cluster, if this node runs at a member's address. Anywhere else
    /// it may be a copy for staging, and must leave them alone.
    old_members: Vec<String>,
    lookout: Lookout,
    /// When a leader was first seen to lack some of the data. A new one's commit index lags.
    ahead_since: Option<Time>,
    reason: String,
}

impl Refounding {
    pub fn new(io: &Io, store: &Store, log: Log) -> Self {
        let origin = store.metadata().get_origin();
        let is_in_place = origin.addresses.contains(&io.settings().advertise);
        Self {
            provenance: provenance(origin, &log),
            committed: origin.committed.max(origin.index),
            lineage: origin.lineage,
            old_members: if is_in_place { origin.addresses.to_vec() } else { Vec::new() },
            log,
            lookout: Lookout::default(),
            ahead_since: None,
            reason: LISTENING.into(),
        }
    }

    pub fn status(&self) -> pb::PeerStatus {
        let provenance = Some(self.provenance.clone()).into();
        let (commit, lineage) = (self.committed, self.lineage);
        pb::PeerStatus { provenance, commit, lineage, ..Default::default() }
    }

    pub fn handle_call(&mut self, call: Call) {
        self.lookout.handle_call(call);
    }

    pub fn explain(&self, store: &Store) -> String {
        let origin = &store.metadata().get_origin().reason;
        format!("this node is to found a cluster on data that was {origin}, and {}", self.reason)
    }

    /// Every address at which a cluster or a rival could be.
    pub fn addresses(&self, io: &Io, peers: Peers) -> BTreeSet<String> {
        let calls = self.lookout.calls().map(|call| &call.address);
        let contacts = peers.all().map(|peer| &peer.status.contact);
        let leaders = self.members(peers).map(|peer| &peer.status.leader_address);
        let known = io.settings().seeds.iter().chain(&self.old_members);
        known
            .chain(calls)
            .chain(contacts)
            .chain(leaders)
            .filter(|address| peers.may_dial(address))
            .cloned()
            .collect()
    }

    /// The peers that are in a cluster, or on their way into one. A member that merely dials this
    /// node, for a dry run say, does not count, unless it may have been a rival a moment ago.
    fn members<'a>(&'a self, peers: Peers<'a>) -> impl Iterator<Item = &'a Peer> {
        peers.all().filter(move |peer| {
            let is_dialled = peers.links.dialled().any(|id| id == peer.id);
            peer.status.cluster != 0 && (is_dialled || self.has_same_source(peer))
        })
    }

    pub fn advance(&mut self, io: &Io, peers: Peers) -> Result<Decision, Error> {
        self.lookout.advance(io, peers);
        let decision = self.decide(io, peers)?;
        if let Decision::Wait(reason) = &decision {
            self.reason.clone_from(reason);
        }
        Ok(decision)
    }

    fn decide(&mut self, io: &Io, peers: Peers) -> Result<Decision, Error> {
        let may_rejoin = self.may_rejoin(io, peers);
        let with_leader = self.members(peers).filter(|peer| {
            peer.status.leader != 0 && (may_rejoin || peer.status.cluster != self.provenance.source)
        });
        let with_leader: Vec<_> = with_leader.map(|peer| peer.id).collect();
        if !with_leader.is_empty() {
            return self.meet_cluster(io, peers, &with_leader);
        }
        self.ahead_since = None;

        let own = rank(&self.provenance, &peers.me.profile.address, peers.me.id);
        let rivals = peers.all().filter(|peer| peer.is_refounding());
        match rivals.max_by_key(|peer| rank_of(peer)) {
            Some(rival) if rank_of(rival) < own => {
                Ok(Decision::Wait(format!("waits for {} to give way", describe(rival))))
            }
            Some(rival) if self.is_held_by(rival) => {
                Ok(Decision::GiveWay(rival.profile.address.clone()))
            }
            Some(rival) => {
                let finding = format!("{} is about to found one on other data", describe(rival));
                Err(conflict(io, &finding))
            }
            None => Ok(self.obstacle(io, peers).map_or(Decision::Found, Decision::Wait)),
        }
    }

    /// Whether this node is meant to be in the cluster that its data came from. A copy for staging
    /// can meet that cluster by chance, through an address that a dead member once had.
    fn may_rejoin(&self, io: &Io, peers: Peers) -> bool {
        let mut answers = io.settings().seeds.iter().flat_map(|seed| peers.links.reach(seed));
        let is_of_source =
            |id| peers.get(id).is_some_and(|p| p.status.cluster == self.provenance.source);
        !self.old_members.is_empty()
            || answers.any(|(_, reach)| matches!(reach, Reach::Peer(id) if is_of_source(id)))
    }

    /// Any member can show that its cluster has the data. Only the leader can show that it has not.
    fn meet_cluster(&mut self, io: &Io, peers: Peers, ids: &[NodeId]) -> Result<Decision, Error> {
        let members = || ids.iter().filter_map(|id| peers.get(*id));
        if let Some(member) = members().find(|member| self.is_held_by(member)) {
            return Ok(Decision::GiveWay(member.profile.address.clone()));
        }
        if let Some(leader) = members().find(|member| member.status.leader == member.id.0)
            && io.now().since(*self.ahead_since.get_or_insert(io.now())) >= io.election_timeout()
        {
            let finding = format!("{} leads a running one, which lacks", describe(leader));
            return Err(conflict(io, &format!("{finding} some or all of that data")));
        }
        let names = members().map(describe).collect::<Vec<_>>().join(", ");
        Ok(Decision::Wait(format!("is asking the leader of {names} whether it has that data")))
    }

    fn has_same_source(&self, peer: &Peer) -> bool {
        peer.status.provenance.as_ref().is_some_and(|p| p.source == self.provenance.source)
    }

    /// Whether the peer's cluster has, or will be founded on, all of this node's data.
    fn is_held_by(&self, peer: &Peer) -> bool {
        let status = &peer.status;
        if status.cluster == self.provenance.source {
            // The first release tells only what it has applied.
            let committed = status.commit.max(status.applied);
            // A member of another history parts from this node at the hello, before any status.
            return committed >= self.committed
                && status.term >= self.provenance.last_term
                && peer.status_at > peer.linked_at;
        }
        self.has_same_source(peer) && end(status.get_provenance()) >= end(&self.provenance)
    }

    /// Why a node that has found neither a leader nor a rival must still wait.
    fn obstacle(&self, io: &Io, peers: Peers) -> Option<String> {
        let is_patient = self.lookout.listened() < io.election_timeout() * PATIENCE_TIMEOUTS;
        if let Some(call) = self.lookout.calls().find(|call| call.has_leader) {
            let address = &call.address;
            return Some(format!(
                "a running cluster expects a member here. Dialling it at {address}: {}. To join it, \
                 add that address to `seeds`. To stay apart, remove that member, or use another address.",
                peers.links.describe(address)
            ));
        }
        for member in self.members(peers) {
            if member.status.cluster != self.provenance.source {
                return Some(format!(
                    "{} is in another cluster, which has no leader. If that cluster is to be \
                     replaced, stop its nodes and `reset` them.",
                    describe(member)
                ));
            } else if is_patient {
                return Some(format!("gives {} time to find a leader", describe(member)));
            }
        }
        for address in self.addresses(io, peers) {
            for (_, reach) in peers.links.reach(&address) {
                let is_unclear = match &reach {
                    Reach::Pending => is_patient,
                    // A seed that cannot be asked may well be a running member.
                    Reach::Failed(Problem::Refusal(error)) => {
                        use ErrorCode::{IncompatibleVersion, Unauthenticated};
                        matches!(error.code(), Unauthenticated | IncompatibleVersion)
                            && io.settings().seeds.contains(&address)
                    }
                    _ => false,
                };
                if is_unclear {
                    return Some(format!("first looks for one at {address}: {reach}"));
                }
            }
        }
        (!self.lookout.has_listened(io)).then(|| LISTENING.into())
    }
}

const LISTENING: &str = "first listens for one that is running";

/// Where the data ends. Of two copies of one cluster's log, the one with the later end is better.
fn end(provenance: &pb::Provenance) -> (u64, u64) {
    (provenance.last_term, provenance.last_index)
}

type Rank<'a> = ((u64, u64), Reverse<&'a str>, NodeId);

/// The address breaks a tie, since a crash can still take a new node's ID back. Two rivals could
/// then give way to each other.
fn rank<'a>(provenance: &pb::Provenance, address: &'a str, id: NodeId) -> Rank<'a> {
    (end(provenance), Reverse(address), id)
}

fn rank_of(rival: &Peer) -> Rank<'_> {
    rank(rival.status.get_provenance(), &rival.profile.address, rival.id)
}

fn describe(peer: &Peer) -> String {
    format!("{:?} at {}", peer.profile.name, peer.profile.address)
}

fn conflict(io: &Io, finding: &str) -> Error {
    let message = format!(
        "this node was to found a cluster on its data, but {finding}. Nothing was changed. To join \
         that cluster without this data, run {} and start the node. To go on from this data \
         instead, stop that cluster's nodes and `reset` them. To run both, give this node an \
         address and seeds of its own.",
        io.settings().command("reset")
    );
    Error::new(ErrorCode::HistoryConflict, message)
}
