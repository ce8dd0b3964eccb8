//! Listening before a founding, for a cluster that counts on a member at this node's address.
//!
//! Members keep dialling a member that they miss, and while they have no leader, their seeds. The
//! hello of such a *call* shows where the cluster is, even if it is refused for asking for another
//! node. A leader's other dials, as for a dry run, ask for no node and are no calls.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    format::{JoinState, proto as pb},
    io::Io,
    transport::{LocalNode, Peers},
    types::limits::{MAX_MEMBERS, check_address, same_name},
    types::{NodeId, Time},
};

/// How long a node listens, in heartbeats: twice the longest pause between a member's dials.
const LISTEN_HEARTBEATS: u32 = 10;
/// A caller that has not called again for this many listening times has gone.
const CALL_LIFETIME: u32 = 3;

/// A node whose cluster has a claim on this node's address.
pub struct Call {
    /// Where the caller can be dialled.
    pub address: String,
    pub has_leader: bool,
    at: Time,
}

impl Call {
    /// The call that a hello makes, if any.
    pub fn of(io: &Io, me: &LocalNode, hello: &pb::Hello) -> Option<Self> {
        let (status, address) = (hello.get_status(), &hello.get_profile().address);
        let has_leader = status.leader != 0;
        let is_searching = NodeId::new(hello.recipient).map_or(!has_leader, |id| id != me.id);
        let is_call = JoinState::from_wire(status.join_state, status.cluster).bound_to().is_some()
            && is_searching
            && same_name(&hello.cluster_name, &io.settings().cluster)
            && check_address(address).is_ok();
        is_call.then(|| Self { address: address.clone(), has_leader, at: io.now() })
    }
}

#[derive(Default)]
pub struct Lookout {
    listened: Duration,
    advanced_at: Option<Time>,
    calls: BTreeMap<String, Call>,
}

impl Lookout {
    pub fn handle_call(&mut self, call: Call) {
        if self.calls.len() < MAX_MEMBERS || self.calls.contains_key(&call.address) {
            self.calls.insert(call.address.clone(), call);
        }
    }

    /// Takes every linked node that is about to found on old data for a caller too.
    pub fn note_refounders(&mut self, io: &Io, peers: Peers) {
        for peer in peers.all().filter(|peer| peer.is_refounding()) {
            let address = peer.profile.address.clone();
            self.handle_call(Call { address, has_leader: false, at: io.now() });
        }
    }

    pub fn advance(&mut self, io: &Io, peers: Peers) {
        let now = io.now();
        // A process that is paused hears nothing.
        let step = self.advanced_at.replace(now).map(|at| now.since(at).min(io.heartbeat()));
        self.listened += step.unwrap_or_default();
        for peer in peers.all().filter(|peer| peer.status.cluster != 0) {
            // A caller whose link stays open has no need to call again.
            self.calls.entry(peer.profile.address.clone()).and_modify(|call| call.at = now);
        }
        let lifetime = io.heartbeat() * LISTEN_HEARTBEATS * CALL_LIFETIME;
        self.calls.retain(|_, call| now.since(call.at) < lifetime);
    }

    /// For how long the node has been listening.
    pub fn listened(&self) -> Duration {
        self.listened
    }

    /// Whether any member that misses a node at this address has had time to call.
    pub fn has_listened(&self, io: &Io) -> bool {
        io.settings().is_address_new || self.listened >= io.heartbeat() * LISTEN_HEARTBEATS
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.values()
    }
}
