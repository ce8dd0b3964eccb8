//! The checks on a peer's Raft message. Raft trusts its input, and panics on much of what is here.

use raft::{
    Raft, StateRole,
    eraftpb::{Entry, EntryType, Message, MessageType::*},
};

use crate::{
    format::LogEntry, state::can_apply, store::Log, types::NodeId, types::limits::MAX_COUNTER,
};

/// How far a peer's term may be ahead: more than 200,000 recoveries add. One that came near
/// [`MAX_COUNTER`] would leave no term for the next election.
const MAX_TERM_LEAD: u64 = 1 << 48;

#[derive(Debug, PartialEq, Eq)]
pub enum Rejected {
    /// No correct peer sends this.
    Malformed(&'static str),
    /// Harmless to drop, and harmful to step.
    Stale,
    /// The leader remembers entries that this node acknowledged and no longer has.
    Forgotten { commit: u64 },
    /// Its entries have the indexes and terms of some in this log, and are of another history.
    OtherHistory,
}

pub fn check(raft: &Raft<Log>, from: NodeId, m: &Message) -> Result<(), Rejected> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(Rejected::Malformed(rule)) };
    require(m.from == from.0 && m.to == raft.id, "its sender or recipient is not the link's")?;
    // Term 0 marks a local message, which skips every check of terms.
    require(m.term > 0, "it has no term")?;
    let counters = [m.term, m.log_term, m.index, m.commit, m.commit_term, m.reject_hint];
    require(counters.iter().all(|n| *n < MAX_COUNTER), "a counter would overflow")?;
    require(m.term <= raft.term + MAX_TERM_LEAD, "its term is beyond belief")?;
    require(m.request_snapshot == 0, "it requests a snapshot")?;
    require(m.priority == 0 && m.deprecated_priority == 0, "it has a priority")?;
    require(m.entries.is_empty() || m.msg_type == MsgAppend, "it has entries")?;
    let log = &raft.raft_log;
    match m.msg_type {
        MsgAppend => {
            // Raft reads a missing entry's term as 0, so 0 would match past the end of the log.
            require(m.log_term > 0 || m.index == 0, "it follows an entry of no term")?;
            let mut term = m.log_term.max(1);
            for (entry, index) in m.entries.iter().zip(m.index + 1..) {
                require(entry.index == index, "its entries are not consecutive")?;
                require((term..=m.term).contains(&entry.term), "its terms are out of order")?;
                require(entry.entry_type != EntryType::EntryConfChange, "it has a legacy entry")?;
                // Once committed, it would stop every member at every start.
                require(can_apply(&LogEntry(entry.clone())), "an entry is damaged")?;
                term = entry.term;
            }
            // Only a snapshot can give a newcomer its configuration.
            require(m.index > 0, "it starts at entry 1, which no log holds")?;
            if m.term >= raft.term && is_of_other_history(raft, m) {
                Err(Rejected::OtherHistory)
            } else {
                Ok(())
            }
        }
        MsgHeartbeat if m.term >= raft.term && m.commit > log.last_index() => {
            Err(Rejected::Forgotten { commit: m.commit })
        }
        // A log that was rolled back may be long enough, with a tail that has since been
        // overwritten.
        MsgHeartbeat
            if m.term >= raft.term
                && m.commit > log.committed
                && m.commit_term > 0
                && !log.match_term(m.commit, m.commit_term) =>
        {
            Err(Rejected::Forgotten { commit: m.commit })
        }
        MsgAppendResponse if m.term == raft.term && raft.state == StateRole::Leader => {
            require(m.index <= log.last_index(), "it answers for entries past the log")?;
            // A delayed rejection would push the follower's progress back behind what it has.
            let matched = raft.prs().get(m.from).map_or(0, |progress| progress.matched);
            if m.reject && m.reject_hint < matched { Err(Rejected::Stale) } else { Ok(()) }
        }
        // Its contents are checked where they are decoded.
        MsgSnapshot => {
            let at = m.get_snapshot().get_metadata();
            require(at.term <= m.term, "its snapshot is of a later term")?;
            // Raft would install this one, though it is not past the commit index.
            let contradicts = at.index == log.committed && !log.match_term(at.index, at.term);
            require(!contradicts, "its snapshot contradicts a committed entry")
        }
        // Writes, reads and transfers have frames of their own.
        MsgHeartbeat
        | MsgHeartbeatResponse
        | MsgAppendResponse
        | MsgTimeoutNow
        | MsgRequestVote
        | MsgRequestVoteResponse
        | MsgRequestPreVote
        | MsgRequestPreVoteResponse => Ok(()),
        _ => Err(Rejected::Malformed("its type is never sent between nodes")),
    }
}

/// The last entry that raft has handed to the log, and that the log's lineage therefore covers.
pub fn stored_index(raft: &Raft<Log>) -> u64 {
    (raft.raft_log.unstable.offset - 1).min(raft.store().last())
}

/// Whether the log has an entry with this index and term, and its lineage covers it.
pub fn has_stored(raft: &Raft<Log>, index: u64, term: u64) -> bool {
    index <= stored_index(raft) && raft.store().term_at(index) == Some(term)
}

/// Whether an append differs from this log at an entry that raft would take for equal.
fn is_of_other_history(raft: &Raft<Log>, m: &Message) -> bool {
    let log = raft.store();
    // Entries that raft has yet to hand to the log have just passed this check themselves.
    let has = |index, term| has_stored(raft, index, term);
    let hash = m.context[..].try_into().map_or(0, u64::from_le_bytes);
    let has_other_nonce = |entry: &Entry| {
        let header = LogEntry(entry.clone()).header().ok().flatten();
        log.lineage().has_other_nonce(entry.index, header.map_or(0, |header| header.nonce))
    };
    let mut repeated = m.entries.iter().take_while(|entry| has(entry.index, entry.term));
    has(m.index, m.log_term)
        && (log.lineage().contradicts(m.index, hash) || repeated.any(has_other_nonce))
}
