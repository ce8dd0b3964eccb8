//! A node's way to membership, and out of doubt.

use std::{collections::BTreeMap, mem};

use slog::{info, warn};

use super::{
    doubt::Doubt,
    duplicate::may_have_duplicate,
    formation::{Formation, is_founder, tell_founders},
    founding::{found_cluster, found_on_origin},
    joining::Joining,
    lookout::Call,
    refounding::{Decision, Refounding},
};
use crate::{
    format::{Body, JoinState, proto as pb},
    io::Io,
    member::Replica,
    state::Snapshot,
    store::{DoubtCause, Log, Store},
    transport::{Links, LocalNode, Peers},
    types::{ClusterId, Error, ErrorCode, NodeId},
};

pub enum Phase {
    Forming(Box<Formation>),
    /// Its data was recovered, restored or imported, and it has yet to found a cluster on that.
    Refounding(Box<Refounding>),
    Joining(Joining),
    /// While there is doubt, the replica replays its log and takes no part in the cluster.
    Member(Box<Replica>, Option<Box<Doubt>>),
}

impl Phase {
    /// The phase that the directory was left in.
    pub fn start(
        io: &mut Io,
        me: &LocalNode,
        store: &mut Store,
        snapshot: Option<Snapshot>,
        log: Log,
    ) -> Result<Self, Error> {
        if store.metadata().has_origin() {
            return Ok(Self::Refounding(Box::new(Refounding::new(io, store, log))));
        }
        match store.join_state() {
            JoinState::Unformed => Ok(Self::Forming(Box::default())),
            JoinState::Joining => Ok(Self::Joining(Joining::default())),
            JoinState::Member(cluster) | JoinState::InDoubt(cluster) => {
                Replica::new(io, me, store, cluster, snapshot, log).map(Self::member)
            }
        }
    }

    fn member(replica: Replica) -> Self {
        Self::Member(Box::new(replica), None)
    }

    /// The replica, in doubt or not.
    pub fn replica(&self) -> Option<&Replica> {
        match self {
            Self::Member(replica, _) => Some(replica),
            _ => None,
        }
    }

    pub fn replica_mut(&mut self) -> Option<&mut Replica> {
        match self {
            Self::Member(replica, _) => Some(replica),
            _ => None,
        }
    }

    /// The replica, if it takes part in its cluster.
    pub fn active_replica(&mut self) -> Option<&mut Replica> {
        match self {
            Self::Member(replica, None) => Some(replica),
            _ => None,
        }
    }

    /// The cluster that this node belongs to, or asks to join.
    pub fn cluster(&self) -> Option<ClusterId> {
        match self {
            Self::Forming(_) | Self::Refounding(_) => None,
            Self::Joining(joining) => joining.cluster(),
            Self::Member(replica, _) => Some(replica.cluster()),
        }
    }

    /// Whether formation or the replica has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        match self {
            Self::Forming(formation) => formation.take_changed(),
            Self::Refounding(_) | Self::Joining(_) => false,
            Self::Member(replica, _) => replica.take_changed(),
        }
    }

    /// The addresses to dial, each with the node that should answer, if that is known.
    pub fn targets(
        &self,
        io: &Io,
        peers: Peers,
        store: &Store,
    ) -> BTreeMap<String, Option<NodeId>> {
        let own = &peers.me.profile.address;
        let mut targets = match self {
            Self::Forming(formation) => formation.targets(io, peers, store),
            Self::Refounding(refounding) => {
                refounding.addresses(io, peers).into_iter().map(|a| (a, None)).collect()
            }
            Self::Joining(_) => {
                self.contact(store).map(|a| (a.clone(), None)).into_iter().collect()
            }
            Self::Member(replica, None) => replica.targets(peers),
            Self::Member(replica, Some(_)) => Doubt::targets(peers.links, store, replica),
        };
        if matches!(self, Self::Member(_, None)) && may_have_duplicate(peers.links) {
            targets.insert(own.clone(), None);
        }
        if self.replica().is_none_or(|replica| replica.route(io, peers).is_none()) {
            // With no cluster chosen, a hint may come from a member that merely dialled this node.
            if self.cluster().is_some() {
                let hints = peers.links.leader_hints(peers.me.id);
                targets.extend(hints.map(|(id, address)| (address.into(), Some(id))));
            }
            let seeds = io.settings().seeds.iter().filter(|seed| *seed != own);
            targets.extend(seeds.map(|seed| (seed.clone(), None)));
        }
        targets
    }
}

/// Forming and joining.
impl Phase {
    /// Takes the next step of a node that is not a member yet.
    pub fn advance_newcomer(
        &mut self,
        io: &mut Io,
        peers: Peers,
        store: &mut Store,
    ) -> Result<(), Error> {
        self.advance_refounding(io, peers, store)?;
        if let Self::Forming(formation) = self {
            formation.advance(io, peers, store);
            // A member that merely dials this node, for a dry run say, does not recruit it.
            let formed = peers.dialled().find(|peer| peer.join_state().bound_to().is_some());
            if let Some(founding) = formation.chosen().filter(|f| is_founder(f, peers.me.id)) {
                *self = Self::member(found_cluster(io, peers.me, store, founding)?);
            } else if let Some(address) = formed.map(|peer| &peer.profile.address) {
                if formation.callers().any(|caller| caller == address) {
                    store.set_contact(address.clone());
                }
                self.start_joining(store, Joining::default());
            }
        }
        if let Self::Joining(joining) = self {
            joining.advance(io, peers, store);
        }
        Ok(())
    }

    fn advance_refounding(
        &mut self,
        io: &mut Io,
        peers: Peers,
        store: &mut Store,
    ) -> Result<(), Error> {
        let Self::Refounding(refounding) = self else { return Ok(()) };
        match refounding.advance(io, peers)? {
            Decision::Wait(_) => {}
            Decision::Found => {
                let log = mem::replace(&mut refounding.log, Log::new(0, 0));
                *self = Self::member(found_on_origin(io, peers.me, store, log)?);
            }
            Decision::GiveWay(contact) => {
                store.set_aside(io, contact);
                *self = Self::Joining(Joining::default());
            }
        }
        Ok(())
    }

    /// Notes a hello that shows a cluster with a claim on this node's address.
    pub fn note_hello(&mut self, io: &Io, peers: Peers, store: &mut Store, hello: &pb::Hello) {
        let Some(call) = Call::of(io, peers.me, hello) else { return };
        let contact = self.contact(store);
        let is_other_contact = contact.is_some_and(|contact| *contact != call.address);
        match self {
            Self::Forming(formation) => formation.handle_call(call),
            Self::Refounding(refounding) => refounding.handle_call(call),
            // The member that it met first may have gone since.
            Self::Joining(joining)
                if is_other_contact && call.has_leader && joining.cluster().is_none() =>
            {
                store.set_contact(call.address)
            }
            _ => {}
        }
    }

    /// Where a node that is not a member has met a cluster, or a node that is about to found one.
    /// It tells its peers, so that rivals who share only this node find each other.
    pub fn contact<'a>(&'a self, store: &'a Store) -> Option<&'a String> {
        match self {
            Self::Forming(formation) => formation.callers().next(),
            _ => Some(&store.metadata().contact).filter(|contact| !contact.is_empty()),
        }
    }

    /// Takes a peer's frame on a node that is not a member yet.
    pub fn handle_as_newcomer(
        &mut self,
        io: &mut Io,
        peers: Peers,
        store: &mut Store,
        from: NodeId,
        body: Body,
    ) -> Result<(), Error> {
        debug_assert!(self.replica().is_none());
        let has_cluster = self.cluster().is_some();
        match (body, &mut *self) {
            (_, Self::Refounding(_)) => {}
            (Body::invite(invite), _) => {
                let inviter = peers.get(from).and_then(|peer| peer.join_state().cluster());
                if let Some(cluster) = inviter.filter(|_| !has_cluster) {
                    self.start_joining(store, Joining::invited(cluster, invite.request));
                }
            }
            (body, Self::Forming(formation)) => formation.handle(io, peers.me, store, from, body),
            (Body::founded(founding), Self::Joining(_)) if is_founder(&founding, peers.me.id) => {
                *self = Self::member(found_cluster(io, peers.me, store, &founding)?);
            }
            (Body::join_answer(answer), Self::Joining(joining)) => {
                if let Some(cluster) = joining.handle_answer(io, peers, from, &answer) {
                    info!(io.logger(), "admitted as a learner"; "cluster" => %cluster);
                    *self = Self::member(Replica::new(
                        io,
                        peers.me,
                        store,
                        cluster,
                        None,
                        Log::new(0, 0),
                    )?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start_joining(&mut self, store: &mut Store, joining: Joining) {
        store.start_joining();
        *self = Self::Joining(joining);
    }

    /// On a founder, passes the founding on to any other founder that has yet to hear of it.
    pub fn share_founding(&self, io: &mut Io, peers: Peers, store: &Store) {
        let founding = store.metadata().get_vote().get_founding();
        if matches!(self, Self::Member(replica, None) if replica.cluster().0 == founding.cluster) {
            tell_founders(io, peers, founding);
        }
    }
}

/// Doubt. These alone change the ID that a running node goes by.
impl Phase {
    /// Falls into doubt, if the metadata says so.
    pub fn resume_doubt(
        &mut self,
        io: &mut Io,
        me: &mut LocalNode,
        links: &mut Links,
        store: &Store,
    ) {
        if let Self::Member(replica, doubt @ None) = self
            && let Some(cause) = DoubtCause::describe(store.metadata())
        {
            warn!(io.logger(), "in doubt: the data directory {cause}");
            *doubt = Some(Box::new(Doubt::begin(io, me, links, replica.cluster())));
            replica.withdraw(io);
        }
    }

    /// Falls into doubt, since a peer remembers something of this node that its disk lacks.
    pub fn handle_rollback(
        &mut self,
        io: &mut Io,
        me: &mut LocalNode,
        links: &mut Links,
        store: &mut Store,
    ) {
        store.raise_doubt(DoubtCause::Forgotten);
        self.resume_doubt(io, me, links, store);
    }

    /// Takes the next step of a node in doubt, which may resume under its old ID.
    pub fn advance_doubt(
        &mut self,
        io: &mut Io,
        me: &mut LocalNode,
        links: &mut Links,
        store: &mut Store,
    ) {
        if let Self::Member(replica, slot) = self
            && let Some(doubt) = slot
            && let Some(why) = doubt.advance(io, Peers::new(me, links), store, replica)
        {
            info!(io.logger(), "found no original, and resumes: {why}");
            *slot = None;
            links.close_peers(io);
            end_doubt(io, me, store, me.claims.unwrap_or(me.id));
        }
    }

    /// Takes a peer's frame on a node in doubt, which listens only for the admission of its new ID.
    pub fn handle_in_doubt(
        &mut self,
        io: &mut Io,
        me: &mut LocalNode,
        links: &Links,
        store: &mut Store,
        from: NodeId,
        body: Body,
    ) -> Result<(), Error> {
        if let Self::Member(replica, slot) = self
            && let (Some(doubt), Body::join_answer(answer)) = (&mut *slot, body)
            && doubt.is_admitted_by(io, Peers::new(me, links), from, &answer)
        {
            info!(io.logger(), "admitted under a new ID, to replace the old"; "id" => %me.id);
            *slot = None;
            end_doubt(io, me, store, me.id);
            replica.take_new_id(io, me.id, store)?;
        }
        Ok(())
    }

    /// Takes an operator's word that this directory is the only copy, and is current.
    pub fn vouch(&self, io: &Io, peers: Peers, store: &mut Store) -> Result<(), Error> {
        let Self::Member(replica, doubt) = self else {
            let message = "this node has not joined a cluster, so there is nothing to vouch for. \
                           Check the address; `raftwright status` says what the node waits for.";
            return Err(Error::new(ErrorCode::Misuse, message));
        };
        if doubt.is_none() && replica.probation(io, peers, store).is_none() {
            info!(io.logger(), "needs no vouching, since it has caught up with a leader");
            return Ok(());
        }
        info!(io.logger(), "an operator vouches for this data directory");
        store.vouch_for_counter(replica.highest_seen(peers));
        if doubt.is_some() {
            store.vouch(io.settings().fingerprint);
        }
        Ok(())
    }

    /// Stops a node in doubt that is linked to its original.
    pub fn check_original(&self, io: &Io, peers: Peers, store: &mut Store) -> Result<(), Error> {
        match self {
            Self::Member(replica, Some(_)) => Doubt::check_original(io, peers, store, replica),
            _ => Ok(()),
        }
    }
}

/// From here on the process and its directory both have this ID.
fn end_doubt(io: &mut Io, me: &mut LocalNode, store: &mut Store, id: NodeId) {
    debug_assert!(me.claims.is_some());
    (me.id, me.claims) = (id, None);
    store.end_doubt(id);
    store.flush(io);
}
