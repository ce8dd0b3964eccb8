//! What a leader does besides raft, for one term.

mod admission;
mod handover;
mod health;
mod operation;
mod read_index;
mod reconfigure;

use std::{collections::BTreeMap, time::Duration};

use protobuf::Message;
use raft::ProgressState;

pub use self::{
    handover::{Handover, Successor},
    operation::View,
};
use self::{health::Health, read_index::ReadIndex, reconfigure::Reconfigurer};
use crate::{
    consensus::Consensus,
    context::Context,
    format::{Commands, HeaderKind, proto as pb},
    snapshot::Uploads,
    state::ReplicatedState,
    types::limits::MAX_FRAME_BYTES,
    types::{NodeId, Time},
};

/// When only the leader writes, followers learn a commit from the next append, or after this long.
/// That halves the messages of back-to-back writes.
const COMMIT_NEWS_DELAY: Duration = Duration::from_millis(2);
/// The log is kept for a follower that has answered within this many election timeouts.
const RETAIN_TIMEOUTS: u32 = 10;
/// Leaves room for an append around the entry. One that no frame can hold would block the log.
const MAX_FORWARD_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);

/// What this leader has appended for a member, so that a resend does not fill the log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Appended {
    Open { session: u64, replaces: u64 },
    Commands { session: u64, next: u64 },
}

pub struct Leader {
    pub term: u64,
    elected_at: Time,
    /// The term's first entry.
    pub first_index: u64,
    /// The cluster's elapsed time at one moment of this node's clock.
    clock: (Time, Duration),
    appended: BTreeMap<NodeId, Appended>,
    /// The commit index that followers have been sent, and when to send a later one.
    announced: u64,
    announce_at: Time,
    /// When a follower last waited on a commit for a request of its own.
    served_at: Option<Time>,
    pub handover: Handover,
    pub health: Health,
    pub reconfigurer: Reconfigurer,
    pub reads: ReadIndex,
    pub uploads: Uploads,
}

impl Leader {
    pub fn new(cx: &Context, consensus: &Consensus, elapsed: Duration) -> Self {
        Self {
            term: consensus.term(),
            first_index: consensus.raft().raft_log.last_index(),
            elected_at: cx.io.now,
            clock: (cx.io.now, elapsed),
            appended: BTreeMap::new(),
            announced: 0,
            announce_at: Time::NEVER,
            served_at: None,
            handover: Handover::default(),
            health: Health::default(),
            reconfigurer: Reconfigurer::default(),
            reads: ReadIndex::default(),
            uploads: Uploads::default(),
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn next_deadline(&self) -> Time {
        self.announce_at
    }

    fn elapsed(&self, now: Time) -> Duration {
        self.clock.1 + now.since(self.clock.0)
    }

    /// Takes the elapsed time of an entry that has just applied, which may be an earlier leader's.
    pub fn inherit(&mut self, now: Time, elapsed: Duration) {
        if elapsed > self.elapsed(now) {
            self.clock = (now, elapsed);
        }
    }

    pub fn header(&self, cx: &Context, kind: HeaderKind) -> pb::Header {
        let elapsed_us = self.elapsed(cx.io.now).as_micros() as u64;
        pb::Header { format: pb::FORMAT, elapsed_us, kind: Some(kind), ..Default::default() }
    }

    /// Appends a member's entry. `false` if it should be offered again.
    pub fn append(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        from: NodeId,
        mut forward: pb::Forward,
    ) -> bool {
        let fits = forward.compute_size() as usize <= MAX_FORWARD_BYTES;
        let Some(kind) = forward.take_header().kind.filter(|_| fits) else { return false };
        let before = self.appended.get(&from).copied();
        let after = match &kind {
            HeaderKind::open_session(open) if open.node == from.0 && forward.data.is_empty() => {
                Appended::Open { session: open.session, replaces: open.replaces }
            }
            HeaderKind::commands(commands) if commands.node == from.0 => {
                let (session, number) = (commands.session, commands.number);
                let next = match before {
                    Some(Appended::Commands { session: same, next }) if same == session => next,
                    _ => 0,
                };
                if number != next.max(forward.oldest) {
                    return number < next;
                }
                if from != cx.me.id
                    && Commands::parse(forward.data.clone(), commands.count).is_none()
                {
                    return false;
                }
                Appended::Commands { session, next: number.saturating_add(1) }
            }
            _ => return false,
        };
        if before != Some(after) {
            if cx.disk.is_backed_up()
                || self.handover.holds_writes(cx.io.now)
                || !consensus.propose(&self.header(cx, kind), forward.data)
            {
                return false;
            }
            self.appended.insert(from, after);
            (self.announced, self.announce_at) = (consensus.committed(), Time::NEVER);
        }
        true
    }

    /// A follower takes its results from its own apply, so now commits are news at once.
    pub fn serve_follower(&mut self, cx: &Context, consensus: &mut Consensus) {
        self.served_at = Some(cx.io.now);
        consensus.announce_commits(true);
    }

    /// Returns whether raft has been given more to do.
    pub fn advance(&mut self, cx: &Context, consensus: &mut Consensus) -> bool {
        let is_due = cx.io.now >= self.announce_at;
        if is_due {
            (self.announced, self.announce_at) = (consensus.committed(), Time::NEVER);
            consensus.broadcast();
        } else if consensus.committed() > self.announced && self.announce_at == Time::NEVER {
            self.announce_at = cx.io.now + COMMIT_NEWS_DELAY;
        }
        self.reads.start(cx, consensus) || is_due
    }

    pub fn tick(&mut self, cx: &Context, consensus: &mut Consensus) {
        let is_recent = |at| cx.io.now.since(at) < cx.io.settings.election_timeout;
        consensus.announce_commits(self.served_at.is_some_and(is_recent));
        self.uploads.expire(&cx.io, consensus);
    }

    /// The indexes after which the followers that answer may need the log. A new leader has heard
    /// from none yet, and gives each the same time to answer.
    pub fn needed_log(&self, cx: &Context, consensus: &Consensus) -> Vec<u64> {
        let time_limit = cx.io.settings.election_timeout * RETAIN_TIMEOUTS;
        let heard = |id| consensus.heard(NodeId(id)).unwrap_or(self.elected_at);
        let answers = |id: u64| id != cx.me.id.0 && cx.io.now.since(heard(id)) < time_limit;
        let followers = consensus.raft().prs().iter().filter(|(id, _)| answers(**id));
        let mut needed = Vec::new();
        for (_, progress) in followers {
            match progress.state {
                ProgressState::Snapshot => needed.push(progress.pending_snapshot),
                // A probe is a guess, and the follower may turn out to be further back.
                ProgressState::Probe => needed
                    .extend([progress.next_idx - 1, progress.matched.max(consensus.log().base())]),
                ProgressState::Replicate => needed.push(progress.matched),
            }
        }
        // Raft lists its followers in no fixed order.
        needed.sort_unstable();
        needed
    }

    /// Takes in what has been applied, and judges health.
    pub fn observe(
        &mut self,
        cx: &Context,
        consensus: &Consensus,
        state: &ReplicatedState,
        applied: u64,
    ) {
        self.appended.retain(|id, _| state.config.member(*id).is_some());
        self.health.assess(cx, consensus, &state.config, applied);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consensus::tests::Node;
    use crate::{format::pack_command, types::limits::MAX_COMMAND_BYTES};

    #[test]
    fn an_entry_that_no_append_could_carry_is_refused() {
        for (len, is_taken) in [(MAX_COMMAND_BYTES, true), (MAX_FRAME_BYTES - 50, false)] {
            let Node { cx, mut consensus, .. } = Node::leader(3);
            let mut data = Vec::new();
            pack_command(&mut data, &vec![0; len]);
            let mut forward = pb::Forward { data: data.into(), ..Default::default() };
            let commands = pb::Commands { node: 2, session: 1, count: 1, ..Default::default() };
            forward.mut_header().set_commands(commands);
            let mut leadership = Leader::new(&cx, &consensus, Duration::ZERO);
            assert_eq!(leadership.append(&cx, &mut consensus, NodeId(2), forward), is_taken);
        }
    }
}
