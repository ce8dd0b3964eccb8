//! The leader's side of linearizable reads: one ReadIndex round serves all who have asked.

use std::{collections::BTreeMap, mem};

use raft::ReadState;

use crate::{
    consensus::Consensus,
    format::proto as pb,
    io::{Io, Timer},
    transport::LocalNode,
    types::LinkId,
};

/// Who asked for a round: a link, or with `None` the leader itself.
pub type RoundWaiters = BTreeMap<Option<LinkId>, u64>;

/// The leader's side, for one term.
#[derive(Default)]
pub struct ReadIndex {
    waiting: RoundWaiters,
    /// Whether any of those has readers. The others share one round a heartbeat.
    is_awaited: bool,
    open: Option<(Vec<u8>, RoundWaiters)>,
    rounds: u64,
}

impl ReadIndex {
    pub fn ask(&mut self, link: Option<LinkId>, request: &pb::ReadRequest) {
        let latest = self.waiting.entry(link).or_default();
        *latest = request.round.max(*latest);
        self.is_awaited |= !request.background;
    }

    /// Whether it started a round.
    pub fn start(&mut self, io: &mut Io, me: &LocalNode, consensus: &mut Consensus) -> bool {
        // Raft drops a request that comes before the term's first commit.
        if self.open.is_some()
            || self.waiting.is_empty()
            || (!self.is_awaited && io.timers.is_running(Timer::BackgroundRead))
            || !consensus.raft().commit_to_current_term()
        {
            return false;
        }
        self.rounds += 1;
        self.is_awaited = false;
        io.timers.start(Timer::BackgroundRead, io.heartbeat());
        // With a context that was used before, a late answer could vouch for a deposed leader.
        let context = [me.nonce, consensus.term(), self.rounds].map(u64::to_be_bytes).concat();
        self.open = Some((context.clone(), mem::take(&mut self.waiting)));
        consensus.read_index(context);
        true
    }

    pub fn finish(&mut self, state: &ReadState) -> RoundWaiters {
        let round = self.open.take_if(|(context, _)| *context == state.request_ctx);
        round.map(|(_, waiters)| waiters).unwrap_or_default()
    }
}
