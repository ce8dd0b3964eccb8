//! A node's way to membership, and out of doubt.

use std::collections::BTreeMap;

use slog::{info, warn};

use super::Core;
use crate::{
    context::Context,
    format::{Body, JoinState, proto as pb},
    lifecycle::{Doubt, Formation, Joining, is_founder, may_have_duplicate, tell_founders},
    member::Replica,
    state::Snapshot,
    store::{DoubtCause, Log},
    types::limits::check_address,
    types::{ClusterId, Error, LinkId, NodeId},
};

pub enum Phase {
    Forming(Box<Formation>),
    Joining(Joining),
    /// While there is doubt, the replica replays its log and takes no part in the cluster.
    Member(Box<Replica>, Option<Box<Doubt>>),
}

impl Phase {
    pub fn start(cx: &mut Context, snapshot: Option<Snapshot>, log: Log) -> Result<Self, Error> {
        if cx.disk.metadata().has_origin() {
            return Ok(Self::Member(Box::new(Replica::found_on_origin(cx, log)?), None));
        }
        Ok(match JoinState::of(cx.disk.metadata()) {
            JoinState::Unformed => Self::Forming(Box::default()),
            JoinState::Joining => Self::Joining(Joining::default()),
            JoinState::Member(cluster) | JoinState::InDoubt(cluster) => {
                Self::Member(Box::new(Replica::new(cx, cluster, snapshot, log)?), None)
            }
        })
    }
}

impl Core {
    /// Falls into doubt if the metadata says so.
    pub(super) fn handle_doubt(&mut self) {
        let cx = &mut self.cx;
        if let (Phase::Member(replica, doubt @ None), Some(cause)) =
            (&mut self.phase, DoubtCause::describe(cx.disk.metadata()))
        {
            warn!(cx.io.logger, "in doubt: the data directory {cause}");
            *doubt = Some(Box::new(Doubt::begin(cx, replica.cluster())));
            replica.withdraw(cx);
            self.announce();
        }
    }

    /// Takes the phase's own next step.
    pub(super) fn advance_phase(&mut self) -> Result<(), Error> {
        let cx = &mut self.cx;
        if let Phase::Forming(formation) = &mut self.phase {
            formation.advance(cx);
            let chosen = formation.chosen().filter(|f| is_founder(f, cx.me.id)).cloned();
            // A member that merely dials this node, for a dry run say, does not recruit it.
            let is_formed =
                |id| cx.links.peer(id).is_some_and(|p| p.join_state().bound_to().is_some());
            if let Some(founding) = chosen {
                self.found(&founding)?;
            } else if cx.links.dialled().any(is_formed) {
                self.start_joining(Joining::default());
            }
        }
        let cx = &mut self.cx;
        match &mut self.phase {
            Phase::Forming(_) => {}
            Phase::Joining(joining) => joining.advance(cx),
            Phase::Member(replica, slot @ Some(_)) => {
                if let Some(override_reason) =
                    slot.as_mut().and_then(|doubt| doubt.advance(cx, replica))
                {
                    info!(cx.io.logger, "found no original, and resumes: {override_reason}");
                    cx.links.close_peers(&mut cx.io);
                    cx.me.id = cx.me.claims.unwrap_or(cx.me.id);
                    end_doubt(cx);
                    *slot = None;
                }
            }
            Phase::Member(replica, None) => {
                replica.reconcile(cx, &mut self.requests, self.run_state.is_stopping());
                let founding = cx.disk.metadata().get_vote().get_founding();
                let has_newcomer =
                    cx.links.peers().any(|peer| peer.join_state().cluster().is_none());
                if has_newcomer && founding.cluster == replica.cluster().0 {
                    tell_founders(cx, &founding.clone());
                }
            }
        }
        Ok(())
    }

    /// Takes a peer's frame that the phase decides on.
    pub(super) fn handle_in_phase(
        &mut self,
        from: NodeId,
        link: LinkId,
        body: Body,
    ) -> Result<(), Error> {
        let sought = self.cluster_sought();
        let cx = &mut self.cx;
        let cluster = cx.links.peer(from).and_then(|peer| peer.join_state().cluster());
        match (body, &mut self.phase) {
            (body, Phase::Member(replica, None)) => {
                replica.handle(cx, &mut self.requests, (from, link), body)?;
                self.handle_doubt();
            }
            (Body::join_answer(answer), Phase::Member(replica, slot @ Some(_))) => {
                let admitted =
                    slot.as_mut().and_then(|doubt| doubt.joining.handle_answer(cx, from, &answer));
                if admitted.is_none() {
                    return Ok(());
                }
                info!(cx.io.logger, "admitted under a new ID, to replace the old"; "id" => %cx.me.id);
                *slot = None;
                end_doubt(cx);
                replica.take_new_id(cx)?;
            }
            (Body::invite(invite), Phase::Forming(_) | Phase::Joining(_)) => {
                if let Some(cluster) = cluster.filter(|_| sought.is_none()) {
                    let mut joining = Joining::invited(cluster);
                    joining.request = invite.request;
                    self.start_joining(joining);
                }
            }
            (body, Phase::Forming(formation)) => formation.handle(cx, from, body),
            (Body::founded(founding), Phase::Joining(_)) if is_founder(&founding, cx.me.id) => {
                self.found(&founding)?;
            }
            (Body::join_answer(answer), Phase::Joining(joining)) => {
                if let Some(cluster) = joining.handle_answer(cx, from, &answer) {
                    self.admitted(cluster)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start_joining(&mut self, joining: Joining) {
        JoinState::Joining.store(&mut self.cx.disk);
        self.cx.io.needs_reconcile = true;
        self.phase = Phase::Joining(joining);
    }

    fn admitted(&mut self, cluster: ClusterId) -> Result<(), Error> {
        info!(self.cx.io.logger, "admitted as a learner"; "cluster" => %cluster);
        self.phase = Phase::Member(
            Box::new(Replica::new(&mut self.cx, cluster, None, Log::new(0, 0))?),
            None,
        );
        Ok(())
    }

    fn found(&mut self, founding: &pb::Founding) -> Result<(), Error> {
        let replica = Replica::found(&mut self.cx, founding)?;
        info!(self.cx.io.logger, "founded a cluster"; "cluster" => %replica.cluster());
        self.phase = Phase::Member(Box::new(replica), None);
        Ok(())
    }

    /// The cluster that this node belongs to, or asks to join.
    pub(super) fn cluster_sought(&self) -> Option<ClusterId> {
        match &self.phase {
            Phase::Forming(_) => None,
            Phase::Joining(joining) => joining.cluster(),
            Phase::Member(replica, _) => Some(replica.cluster()),
        }
    }

    pub(super) fn announce(&mut self) {
        let mut status = match &self.phase {
            Phase::Member(replica, None) => replica.status(&self.cx, &self.requests),
            _ => pb::PeerStatus::default(),
        };
        status.stopping = self.run_state.is_stopping();
        status.join_state = self.cx.disk.public_join_state().to_wire().0;
        status.cluster = self.cluster_sought().map_or(0, ClusterId::get);
        self.cx.links.announce(&mut self.cx.io, status);
    }

    /// The addresses to dial, each with the node that should answer, if that is known.
    pub(super) fn targets(&self) -> BTreeMap<String, Option<NodeId>> {
        let cx = &self.cx;
        let mut targets = match &self.phase {
            Phase::Forming(_) => {
                let unformed =
                    cx.links.peers().filter(|peer| peer.join_state() == JoinState::Unformed);
                let founders = cx.disk.metadata().get_vote().get_founding().founders.iter();
                let founders = founders.map(|founder| &founder.get_profile().address);
                let addresses = unformed.map(|peer| &peer.profile.address).chain(founders);
                let is_other =
                    |a: &&String| **a != cx.me.profile.address && check_address(a).is_ok();
                addresses.filter(is_other).map(|address| (address.clone(), None)).collect()
            }
            Phase::Joining(_) => BTreeMap::new(),
            Phase::Member(replica, None) => replica.targets(cx),
            Phase::Member(replica, Some(_)) => Doubt::targets(cx, replica),
        };
        if matches!(self.phase, Phase::Member(_, None)) && may_have_duplicate(cx) {
            targets.insert(cx.me.profile.address.clone(), None);
        }
        let hints = cx.links.leader_hints(cx.me.id).map(|(id, address)| (address.into(), Some(id)));
        if self.replica().is_none_or(|replica| replica.route(cx).is_none()) {
            // With no cluster chosen, a hint may come from a member that merely dialled this node.
            targets.extend(hints.filter(|_| self.cluster_sought().is_some()));
            let seeds = cx.io.settings.seeds.iter().filter(|seed| **seed != cx.me.profile.address);
            targets.extend(seeds.map(|seed| (seed.clone(), None)));
        }
        targets
    }
}

/// From here on the directory has the ID that the node now goes by.
fn end_doubt(cx: &mut Context) {
    cx.me.claims = None;
    let metadata = cx.disk.metadata_mut();
    metadata.id = cx.me.id.0;
    metadata.clear_doubt();
    metadata.clear_vouched();
    cx.disk.flush(&mut cx.io);
    cx.io.needs_reconcile = true;
}
