//! Promise 5, as far as it holds amid faults: a leader that can hand over does not just stop.

use std::{collections::BTreeMap, time::Duration};

use raftwright_core::{Membership, NodeId};

use crate::{Verdict, violation::require};

/// For this long, a leader may still go by the word of a voter that said that it was stopping.
const NEWS_AGE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Stops {
    asked: BTreeMap<NodeId, Duration>,
}

impl Stops {
    pub fn asked(&mut self, node: NodeId, now: Duration) {
        self.asked.insert(node, now);
    }

    /// A node that reports this membership has stopped as the leader, with time left.
    pub fn ended_leading(&self, membership: &Membership, now: Duration) -> Verdict {
        let stays = |id| self.asked.get(&id).is_none_or(|at| *at + NEWS_AGE < now);
        let mut others = membership.members.iter().filter(|member| !member.leader);
        let replacement = others.find(|member| member.voter && member.healthy && stays(member.id));
        require!(
            replacement.is_none(),
            HandsOver,
            "it stopped as the leader, in spite of {replacement:?}"
        );
        Ok(())
    }
}
