//! No message claims more than its sender has synced.
//!
//! A promise made too soon does harm only if the power fails within that one sync, and a second
//! fault follows. Random faults almost never manage both, so the promise itself is checked.

use std::collections::VecDeque;

use raft::eraftpb::{Message, MessageType::*};

use crate::{Verdict, disk::HardState, violation::require};

/// One process's writes.
pub(crate) struct Syncs {
    synced: HardState,
    /// The writes since, each with the index of its first entry.
    unsynced: VecDeque<(HardState, Option<u64>)>,
}

impl Syncs {
    pub fn new(synced: HardState) -> Self {
        Self { synced, unsynced: VecDeque::new() }
    }

    pub fn issued(&mut self, state: HardState, first_entry: Option<u64>) {
        self.unsynced.push_back((state, first_entry));
    }

    /// The disk reports a sync of all but the last `waiting` writes.
    pub fn synced_all_but(&mut self, waiting: usize) {
        let done = self.unsynced.drain(..self.unsynced.len() - waiting).next_back();
        self.synced = done.map_or(self.synced, |(state, _)| state);
    }

    /// How much of the log, as it was in this term, is durable.
    pub fn log_in(&self, term: u64) -> u64 {
        let writes = self.unsynced.iter().filter(|(state, _)| state.term <= term);
        writes.filter_map(|(_, first)| Some((*first)? - 1)).fold(self.synced.last_index, u64::min)
    }

    pub fn sends(&self, message: &Message) -> Verdict {
        let &Message { msg_type: kind, term, index, from, to, reject, .. } = message;
        let HardState { term: stored, vote, .. } = self.synced;
        // A pre-vote binds nobody, and a node that is durably past a term never acts in it again.
        if matches!(kind, MsgRequestPreVote | MsgRequestPreVoteResponse) || stored > term {
            return Ok(());
        }
        let candidate = match kind {
            MsgRequestVoteResponse if !reject => Some(to),
            MsgRequestVote | MsgAppend | MsgHeartbeat | MsgSnapshot => Some(from),
            _ => None,
        };
        let has_voted = candidate.is_none_or(|candidate| (stored, vote) == (term, candidate));
        require!(has_voted, SyncedVote, "it sent {kind:?} before its vote in {term} was synced");
        require!(stored == term, SyncedTerm, "it sent {kind:?} in {term}, with {stored} synced");
        if kind == MsgAppendResponse && !reject {
            let held = self.log_in(term);
            require!(index <= held, SyncedLog, "it acknowledged entry {index}, with {held} synced");
        }
        Ok(())
    }

    /// The node applies the entry at `index`, which changes its configuration.
    pub fn reconfigures(&self, index: u64) -> Verdict {
        let commit = self.synced.commit;
        require!(
            commit >= index,
            SyncedCommit,
            "it applied the configuration in entry {index}, with the commit index {commit} synced"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use raft::eraftpb::MessageType;

    use super::*;
    use crate::Rule;

    fn broken(syncs: &Syncs, msg_type: MessageType, term: u64, index: u64) -> Option<Rule> {
        let message = Message { msg_type, term, index, from: 1, to: 2, ..Message::default() };
        syncs.sends(&message).err().map(|violation| violation.rule)
    }

    #[test]
    fn each_claim_is_caught_until_its_write_is_synced() {
        let mut syncs = Syncs::new(HardState {
            term: 4,
            vote: 3,
            commit: 5,
            last_index: 9,
            ..Default::default()
        });
        syncs.issued(
            HardState { term: 5, vote: 2, commit: 5, last_index: 9, ..Default::default() },
            None,
        );
        syncs.issued(
            HardState { term: 5, vote: 2, commit: 8, last_index: 8, ..Default::default() },
            Some(7),
        );
        assert_eq!(broken(&syncs, MsgRequestPreVote, 5, 0), None);
        assert_eq!(broken(&syncs, MsgAppendResponse, 4, 9), None);
        assert_eq!(broken(&syncs, MsgHeartbeatResponse, 5, 0), Some(Rule::SyncedTerm));
        assert_eq!(broken(&syncs, MsgRequestVoteResponse, 5, 0), Some(Rule::SyncedVote));

        syncs.synced_all_but(1);
        assert_eq!(broken(&syncs, MsgRequestVoteResponse, 5, 0), None);
        assert_eq!(broken(&syncs, MsgRequestVote, 5, 0), Some(Rule::SyncedVote));
        // The disk has an entry 8, but not the one that is acknowledged.
        assert_eq!(broken(&syncs, MsgAppendResponse, 5, 8), Some(Rule::SyncedLog));
        assert_eq!(syncs.reconfigures(8).unwrap_err().rule, Rule::SyncedCommit);

        syncs.synced_all_but(0);
        assert_eq!(broken(&syncs, MsgAppendResponse, 5, 8), None);
        syncs.reconfigures(8).unwrap();
    }
}
