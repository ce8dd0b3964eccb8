//! Passing leadership on, when asked to, and before a leader stops, stalls or loses its vote.

use crate::{
    consensus::Consensus,
    context::Context,
    membership::HealthByMember,
    state::ClusterConfig,
    types::{NodeId, Time},
};

/// Whom to hand over to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    Best,
    Named(NodeId),
}

/// Raft reports nothing about a transfer, takes no writes during one, and drops it silently after
/// an election timeout. A transfer therefore starts only to a voter that can accept it at once.
#[derive(Default)]
pub struct Handover {
    /// The last voter tried, and when its turn ends.
    tried: Option<(NodeId, Time)>,
    nudge_at: Time,
    pub is_stopping: bool,
}

impl Handover {
    /// The voters that could lead next.
    pub fn successors<'a>(
        cx: &'a Context,
        config: &'a ClusterConfig,
        health: &'a HealthByMember,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let is_healthy = |id: &NodeId| health.get(id).is_some_and(|verdict| verdict.healthy);
        let stays = |id: &NodeId| !cx.links.peer(*id).is_some_and(|peer| peer.status.stopping);
        let others = config.voters().map(|voter| voter.id).filter(|id| *id != cx.me.id);
        others.filter(is_healthy).filter(stays)
    }

    /// A successor with a slow disk may still be standing when raft drops the transfer, and one more
    /// entry would cost it the votes. A leader that is stopping has no time for another election.
    pub fn holds_writes(&self, now: Time) -> bool {
        self.is_stopping && self.tried.is_some_and(|(_, until)| now < until)
    }

    pub fn pursue(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        config: &ClusterConfig,
        health: &HealthByMember,
        (successor, why): (Successor, &str),
    ) {
        let now = cx.io.now;
        if let Some(to) = consensus.raft().lead_transferee {
            if now >= self.nudge_at {
                self.nudge_at = now + cx.io.settings.heartbeat;
                consensus.transfer(NodeId(to));
            }
            return;
        }
        // After a failed transfer, writes get a turn before the next.
        if self.tried.is_some_and(|(_, until)| now < until) {
            return;
        }
        // A voter ignores the call to stand until it has applied every change of membership.
        let is_current = |id: &NodeId| {
            cx.links.peer(*id).is_some_and(|p| p.status.config_version >= config.version)
        };
        let merit = |id: &NodeId| {
            let is_fresh = self.tried.is_none_or(|(tried, _)| tried != *id);
            (
                is_fresh,
                consensus.progress(*id).map(|progress| progress.matched),
                consensus.heard(*id),
            )
        };
        let is_wanted = |id: &NodeId| [Successor::Best, Successor::Named(*id)].contains(&successor);
        let fit = Self::successors(cx, config, health).filter(is_current).filter(is_wanted);
        if let Some(to) = fit.max_by_key(merit) {
            slog::info!(cx.io.logger, "handing leadership to {}, since {why}", config.name_of(to));
            self.tried = Some((to, now + cx.io.settings.election_timeout * 3 / 2));
            self.nudge_at = now + cx.io.settings.heartbeat;
            consensus.transfer(to);
        }
    }
}
