//! What every kind of operation is built from: what it may read, and the step that it asks for.

use std::collections::BTreeSet;

use super::guard::VoterSet;
use crate::{
    consensus::Consensus,
    context::Context,
    leader::handover::Successor,
    membership::{HealthByMember, MemberHealth, has_answered, is_confirmed},
    state::{ClusterConfig, ConfigChange, Member},
    types::{Error, ErrorCode, Membership, NodeId, Progress, Reply, Time},
};

/// What the leader knows.
pub struct View<'a> {
    pub cx: &'a Context,
    pub consensus: &'a Consensus,
    pub config: &'a ClusterConfig,
    pub health: &'a HealthByMember,
    /// Whether the configuration is final, and a configuration change could be proposed now.
    pub can_reconfigure: bool,
    pub membership: &'a dyn Fn() -> Membership,
}

impl View<'_> {
    pub(super) fn verdict(&self, id: NodeId) -> MemberHealth {
        self.health.get(&id).copied().unwrap_or_default()
    }

    pub(super) fn voter_set<'m>(&self, voters: impl Iterator<Item = &'m Member>) -> VoterSet {
        VoterSet(
            voters.map(|voter| (voter.name().into(), self.verdict(voter.id).healthy)).collect(),
        )
    }

    pub fn is_confirmed(&self, since: Time) -> bool {
        is_confirmed(self.cx, self.consensus, self.health, since)
    }

    /// Whether a majority has answered after `since`. A leader that was deposed before that would
    /// otherwise report from its old configuration that there is nothing to do.
    pub(super) fn has_led(&self, since: Time) -> bool {
        self.config
            .failure_tolerance(|id| has_answered(self.cx, self.consensus, id, since))
            .is_some()
    }
}

/// What a request needs next.
pub(super) enum Step {
    /// The error is its answer should the deadline pass.
    Wait(Progress, Error),
    /// Its last configuration change has been proposed, so it can no longer be refused.
    Finish(Progress),
    Propose(ConfigChange, String),
    Done(Reply),
}

/// What the steps of one request remember between them.
pub(super) struct Scratch {
    pub id: u64,
    pub from: NodeId,
    pub started: Time,
    /// The addresses to dial, and the nodes there that are to be admitted.
    pub addresses: BTreeSet<String>,
    pub invited: BTreeSet<NodeId>,
    /// When everything but the members' health had been checked.
    pub checked: Option<Time>,
    /// It has made its change and only watches, so the next request may have its turn.
    pub is_watching: bool,
    /// Whom leadership should be handed to now.
    pub successor: Option<Successor>,
}

/// The wait of a request whose turn has not come.
pub(super) fn queue(view: &View, has_turn: bool) -> Option<Step> {
    if has_turn && view.can_reconfigure && !view.config.is_joint() {
        return None;
    }
    let message = "another change of membership was still under way at the deadline, so this one \
                   was not made. See `raftwright members`, and try again.";
    let error = Error::new(ErrorCode::ChangeInProgress, message);
    Some(Step::Wait(Progress::step("waiting for another change to finish"), error))
}

pub(super) fn await_confirmation() -> Step {
    let message = "the members' health could not be confirmed before the deadline, so nothing was \
                   decided. Try again with a longer timeout.";
    Step::Wait(
        Progress::step("checking that the members answer"),
        Error::new(ErrorCode::Timeout, message),
    )
}
