//! Passing leadership on, before the leader stops or loses its vote.

use crate::{
    NodeId, Time, consensus::Consensus, context::Context, health::Verdicts, roster::Roster,
};

/// Raft reports nothing about a transfer, takes no writes during one, and drops it silently after
/// an election timeout. A transfer therefore starts only to a voter that can accept it at once.
#[derive(Default)]
pub struct Handover {
    /// The last voter tried, and when its turn ends.
    tried: Option<(NodeId, Time)>,
    nudge_at: Time,
}

impl Handover {
    /// The voters that could lead next.
    pub fn successors<'a>(
        cx: &'a Context,
        roster: &'a Roster,
        health: &'a Verdicts,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let is_healthy = |id: &NodeId| health.get(id).is_some_and(|verdict| verdict.healthy);
        roster.voters().map(|voter| voter.id).filter(|id| *id != cx.me.id).filter(is_healthy)
    }

    pub fn pursue(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        roster: &Roster,
        health: &Verdicts,
    ) {
        let now = cx.env.now;
        if let Some(to) = consensus.raft().lead_transferee {
            if now >= self.nudge_at {
                self.nudge_at = now + cx.env.settings.heartbeat;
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
            cx.links.peer(*id).is_some_and(|p| p.presence.roster_version >= roster.version)
        };
        let merit = |id: &NodeId| {
            let is_fresh = self.tried.is_none_or(|(tried, _)| tried != *id);
            (is_fresh, consensus.progress(*id).map(|progress| progress.matched))
        };
        if let Some(to) = Self::successors(cx, roster, health).filter(is_current).max_by_key(merit)
        {
            slog::info!(cx.env.logger, "handing leadership to {}", roster.name_of(to));
            self.tried = Some((to, now + cx.env.settings.election_timeout * 3 / 2));
            self.nudge_at = now + cx.env.settings.heartbeat;
            consensus.transfer(to);
        }
    }
}
