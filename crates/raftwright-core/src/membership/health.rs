//! A member's health, as the leader judges it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    consensus::Consensus,
    context::Context,
    types::{NodeId, Stall, Time},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberHealth {
    /// It answers, and has been caught up lately.
    pub healthy: bool,
    /// For how long it has been caught up without a break, if it is.
    pub caught_up: Option<Duration>,
    /// For how long it has not answered, if it is past due.
    pub silent: Option<Duration>,
    pub stall: Option<Stall>,
    pub lag: u64,
}

pub type HealthByMember = BTreeMap<NodeId, MemberHealth>;

/// Whether a member has answered this leader after `since`. The very next answers do not count:
/// they may have been on their way already.
pub fn has_answered(cx: &Context, consensus: &Consensus, id: NodeId, since: Time) -> bool {
    id == cx.me.id || consensus.heard(id) > Some(since + cx.io.settings.heartbeat / 2)
}

/// Whether each member that counts as healthy has answered after `since`. One that has just died
/// still counts for a while, and no decision should lean on it.
pub fn is_confirmed(
    cx: &Context,
    consensus: &Consensus,
    health: &HealthByMember,
    since: Time,
) -> bool {
    health.iter().all(|(id, verdict)| !verdict.healthy || has_answered(cx, consensus, *id, since))
}

/// What a member says has stalled in it.
pub fn stall_of(cx: &Context, id: NodeId) -> Option<Stall> {
    match cx.links.peer(id) {
        _ if id == cx.me.id => cx.stalls.current(),
        peer => Stall::from_wire(peer?.status.stall),
    }
}
