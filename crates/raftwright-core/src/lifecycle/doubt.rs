//! A node whose directory may be a copy, or may have forgotten promises.
//!
//! It sends no Raft message. It connects under a new ID, says which ID it claims, and leaves doubt
//! in one of three ways: the original answers, and it stops; a leader admits the new ID to replace
//! the old; or an override lets it, it finds no original, and it resumes.

use std::collections::BTreeMap;

use super::{
    joining::Joining,
    refusal::{final_refusal, overrule_vouch},
};
use crate::{
    format::{JoinState, proto as pb},
    io::Io,
    member::Replica,
    store::{DoubtCause, Store},
    transport::{Links, LocalNode, Peers, Reach, original_answers},
    types::{ClusterId, Error, ErrorCode, NodeId, Time},
};

/// After every address has answered, the heartbeats that members get to challenge the original.
const CHALLENGE_HEARTBEATS: u32 = 4;
/// The election timeouts for which a node that lists no other member waits to be dialled by one.
/// Its directory may be from before the others joined.
const ALONE_TIMEOUTS: u32 = 2;

const ALONE: &str = "it is its cluster's only member";

pub struct Doubt {
    joining: Joining,
    since: Time,
    /// When every address that the original could be found through had answered or failed.
    searched: Option<Time>,
}

impl Doubt {
    /// Changes to a new ID. It is not stored until it is admitted, so no copy can share it.
    pub fn begin(io: &mut Io, me: &mut LocalNode, links: &mut Links, cluster: ClusterId) -> Self {
        debug_assert!(me.claims.is_none(), "a node is in one doubt at a time");
        links.close_peers(io);
        me.claims = Some(me.id);
        me.id = NodeId(io.mint());
        Self { joining: Joining::invited(cluster, 0), since: io.now(), searched: None }
    }

    /// Where the original could be, besides the seeds. A copy may advertise the original's address.
    pub fn targets(
        links: &Links,
        store: &Store,
        replica: &Replica,
    ) -> BTreeMap<String, Option<NodeId>> {
        let members = replica.config().members().map(|member| &member.profile.address);
        let learnt = links.learnt().map(|(_, address)| address);
        let addresses = members.chain(learnt).chain([&store.metadata().get_doubt().address]);
        addresses.map(|a| (a.clone(), None)).collect()
    }

    /// Stops the node if it is linked to its original, whose own refusal could be lost.
    pub fn check_original(
        io: &Io,
        peers: Peers,
        store: &mut Store,
        replica: &Replica,
    ) -> Result<(), Error> {
        let original = peers.me.claims.and_then(|id| peers.get(id));
        let Some(original) =
            original.filter(|p| p.join_state() == JoinState::Member(replica.cluster()))
        else {
            return Ok(());
        };
        let refusal = original_answers(
            ErrorCode::DuplicateIdentity,
            &peers.me.profile.address,
            &original.profile,
        );
        Err(final_refusal(io.settings(), &overrule_vouch(store, refusal)))
    }

    fn has_searched(&mut self, io: &Io, peers: Peers, store: &Store, replica: &Replica) -> bool {
        let (now, settings) = (io.now(), io.settings());
        let seeds =
            settings.seeds.iter().filter(|seed| **seed != peers.me.profile.address).cloned();
        let mut addresses = Self::targets(peers.links, store, replica).into_keys().chain(seeds);
        let is_decided =
            |a: String| peers.links.reach(&a).iter().all(|(_, r)| *r != Reach::Pending);
        if addresses.all(is_decided) || now.since(self.since) >= settings.election_timeout * 2 {
            self.searched.get_or_insert(now);
        }
        let has_members = self.joining.members(peers).next().is_some();
        let wait = settings.heartbeat * CHALLENGE_HEARTBEATS * u32::from(has_members);
        self.searched.is_some_and(|at| now >= at + wait)
    }

    /// The override, if any, that lets the node resume under its old ID if it finds no original.
    fn override_reason(
        &self,
        io: &Io,
        peers: Peers,
        store: &Store,
        replica: &Replica,
    ) -> Option<&'static str> {
        let metadata = store.metadata();
        let is_alone = replica.is_only_member()
            && self.joining.members(peers).next().is_none()
            && peers.links.learnt().next().is_none();
        match DoubtCause::of(metadata)? {
            _ if store.vouched().is_some() => Some("an operator vouched for it"),
            DoubtCause::Moved if io.settings().movable => {
                Some("only its address changed, and it is movable")
            }
            DoubtCause::Moved | DoubtCause::Copied if is_alone => Some(ALONE),
            _ => None,
        }
    }

    /// Returns the override once the node may resume under its old ID.
    pub fn advance(
        &mut self,
        io: &mut Io,
        peers: Peers,
        store: &Store,
        replica: &Replica,
    ) -> Option<&'static str> {
        if !self.has_searched(io, peers, store, replica) || !replica.consensus().is_settled() {
            return None;
        }
        let override_reason = self.override_reason(io, peers, store, replica);
        if override_reason.is_none() {
            self.joining.advance(io, peers, store);
        }
        let has_waited = io.now() >= self.since + io.election_timeout() * ALONE_TIMEOUTS;
        override_reason.filter(|override_reason| *override_reason != ALONE || has_waited)
    }

    /// Whether a leader's answer admits the new ID.
    pub fn is_admitted_by(
        &mut self,
        io: &mut Io,
        peers: Peers,
        from: NodeId,
        answer: &pb::JoinAnswer,
    ) -> bool {
        self.joining.handle_answer(io, peers, from, answer).is_some()
    }

    pub fn explain(&self, io: &Io, peers: Peers, store: &Store, replica: &Replica) -> String {
        let (metadata, vouch) = (store.metadata(), io.settings().command("vouch"));
        let cause = DoubtCause::describe(metadata).unwrap_or_default();
        let found =
            format!("this data directory {cause}, and does not vote as {:?}", metadata.name);
        if let Some(override_reason) = self.override_reason(io, peers, store, replica) {
            return format!(
                "{found} yet. It is looking for the original, and then resumes: {override_reason}."
            );
        }
        let refusal = store.vouch_refusal().map_or(String::new(), |refusal| refusal + " ");
        if self.joining.leader(peers).is_some() {
            let progress = self.joining.explain(io, peers);
            return format!("{found}. {refusal}It is taking a new ID: {progress}");
        }
        let address = &peers.me.profile.address;
        let movable = match DoubtCause::of(metadata) {
            Some(DoubtCause::Moved) => {
                " If disks here change address and are never cloned, set `movable`."
            }
            _ => "",
        };
        format!(
            "{found}. {refusal}It waits for the other members to have a leader, which lets it \
             replace its old self. If they cannot, and this is the only copy and is current, run \
             `raftwright vouch --addr {address}`, or stop the node and run {vouch}.{movable}"
        )
    }
}
