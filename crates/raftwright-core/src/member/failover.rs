//! Electing at once when the leader's process has ended.
//!
//! A broken link and a refused redial show that sooner than any timeout. Each follower then forgets
//! the leader, and the voters ask for pre-votes in order of ID. If the leader is in fact well, those
//! that still hear it say no, so a wrong guess unseats nobody.

use super::Replica;
use crate::{
    context::Context,
    transport::{Problem, Reach},
    types::{NodeId, Time},
};

/// In heartbeats: the wait of the first voter, which lets the others notice too, and of each
/// further one, which lets the one before it sync its vote.
const FIRST_WAIT: f32 = 0.1;
const TURN: f32 = 0.4;

/// The next campaign. They end with the term, or when raft's own timeout takes over.
pub struct Failover {
    term: u64,
    pub campaign_at: Time,
    until: Time,
}

impl Replica {
    pub(super) fn notice_lost_leader(&mut self, cx: &mut Context) {
        let leader = NodeId::new(self.consensus.raft().leader_id);
        let leader = leader.filter(|id| *id != cx.me.id && cx.links.peer(*id).is_none());
        let Some(leader) = leader.and_then(|id| self.config().member(id)) else { return };
        let address = cx.links.learnt_address(leader.id).unwrap_or(&leader.profile.address);
        if cx.links.reach(address).iter().any(|(_, r)| *r != Reach::Failed(Problem::Refused)) {
            return;
        }
        slog::info!(cx.io.logger, "nothing listens at {address}, so the voters elect at once");
        let ahead = self.config().members().filter(|member| {
            member.votes() && member.id < cx.me.id && self.member_peer(cx, member.id).is_some()
        });
        let (now, settings) = (cx.io.now, &cx.io.settings);
        self.failover = Some(Failover {
            term: self.consensus.term(),
            campaign_at: now + settings.heartbeat.mul_f32(FIRST_WAIT + TURN * ahead.count() as f32),
            until: now + settings.election_timeout,
        });
        self.consensus.step_down();
    }

    pub(super) fn fail_over(&mut self, cx: &Context) {
        let (now, raft) = (cx.io.now, self.consensus.raft());
        let has_leader = raft.leader_id != raft::INVALID_ID;
        self.failover.take_if(|f| has_leader || f.term != raft.term || now >= f.until);
        if let Some(failover) = self.failover.as_mut().filter(|f| now >= f.campaign_at) {
            // A voter that had yet to notice, or a sync in progress, may spoil this try.
            failover.campaign_at = now + cx.io.settings.heartbeat;
            self.consensus.campaign();
        }
    }
}
