//! A leader keeps the log that follows a snapshot while a follower fetches it.
//!
//! Without that a follower may need one snapshot after another. It still converges once the writes
//! end, so no other check would notice.

use std::{collections::BTreeMap, time::Duration};

use raftwright_core::NodeId;

use crate::{Verdict, violation::require};

/// In election timeouts, how long a follower may ask for no chunk, and answer no heartbeat, and
/// still certainly count. The core is more patient with both.
const CHUNK_TIMEOUTS: u32 = 2;
const ANSWER_TIMEOUTS: u32 = 5;

/// One leader's transfers.
#[derive(Default)]
pub(crate) struct Retention {
    timeout: Duration,
    /// Each follower's snapshot, and when its transfer last moved.
    open: BTreeMap<NodeId, (u64, Duration)>,
    answered: BTreeMap<NodeId, Duration>,
    last_end: Option<Duration>,
}

impl Retention {
    pub fn new(election_timeout: Duration) -> Self {
        Self { timeout: election_timeout, ..Self::default() }
    }

    pub fn offered(&mut self, to: NodeId, index: u64, now: Duration) {
        // An end in this very turn may have come after the offer was made.
        if self.last_end != Some(now) {
            self.open.insert(to, (index, now));
        }
    }

    pub fn chunk_asked(&mut self, by: NodeId, now: Duration) {
        self.lapse(now);
        self.open.entry(by).and_modify(|(_, moved)| *moved = now);
    }

    pub fn heartbeat_answered(&mut self, by: NodeId, now: Duration) {
        self.lapse(now);
        self.answered.insert(by, now);
    }

    /// A follower says that its transfer has ended, well or badly.
    pub fn ended(&mut self, by: Option<NodeId>, now: Duration) {
        self.open.retain(|node, _| by.is_some_and(|by| by != *node));
        self.last_end = Some(now);
    }

    /// The leader's log begins at `first`. `lacks` says whether a node is a member that has yet to
    /// acknowledge an index.
    pub fn keeps(
        &mut self,
        first: u64,
        now: Duration,
        lacks: impl Fn(NodeId, u64) -> bool,
    ) -> Verdict {
        self.lapse(now);
        self.open.retain(|node, (index, _)| lacks(*node, *index));
        for (node, (index, _)) in &self.open {
            require!(
                first <= index + 1,
                KeepsLog,
                "its log begins at {first}, while {node} fetches its snapshot of entry {index}"
            );
        }
        Ok(())
    }

    fn lapse(&mut self, now: Duration) {
        let is_within = |timeouts, at: &Duration| now < *at + self.timeout * timeouts;
        self.open.retain(|node, (_, moved)| {
            is_within(CHUNK_TIMEOUTS, moved)
                && self.answered.get(node).is_some_and(|at| is_within(ANSWER_TIMEOUTS, at))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_is_caught_only_while_the_follower_is_at_work() {
        let (node, seconds) = (NodeId::new(1).unwrap(), Duration::from_secs);
        for (asks, answers, may_trim) in
            [(true, true, false), (false, true, true), (true, false, true)]
        {
            let mut retention = Retention::new(seconds(1));
            retention.heartbeat_answered(node, seconds(0));
            retention.offered(node, 20, seconds(0));
            for now in (1..10).map(seconds) {
                asks.then(|| retention.chunk_asked(node, now));
                answers.then(|| retention.heartbeat_answered(node, now));
            }
            retention.keeps(21, seconds(10), |_, _| true).unwrap();
            assert_eq!(retention.keeps(22, seconds(10), |_, _| true).is_ok(), may_trim);
        }
    }
}
