//! What a directory may say after it was reverted in place, with nobody told.
//!
//! It must not promise anything that it would have refused, had it remembered. The only excuses are the
//! limits in the manual, judged from what the other disks held when it was reverted.

use raft::eraftpb::{Message, MessageType::*};

use crate::{Rule, Verdict};

/// A log's last term and index.
pub(crate) type LogEnd = (u64, u64);

/// What the simulator knows of a revert, until the node has caught up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Revert {
    /// The term and the log that the directory had just before.
    pub term: u64,
    pub log: LogEnd,
    /// If some disk, or its own mark of a clean stop, could make the image pass for a crash: the
    /// worst log that it could then be led to vote for.
    pub passes_for: Option<LogEnd>,
}

impl Revert {
    /// Judges a message. `candidate` is the log that it asks or gives a vote for.
    pub fn sends(&self, message: &Message, candidate: Option<LogEnd>) -> Verdict {
        let (kind, term) = (message.msg_type, message.term);
        let is_excused = match (kind, candidate) {
            (_, Some(log)) if term <= self.term || log < self.log => {
                self.passes_for.is_some_and(|worst| log >= worst)
            }
            (MsgAppendResponse | MsgHeartbeatResponse, _)
                if term < self.term && !message.reject =>
            {
                self.passes_for.is_some()
            }
            _ => return Ok(()),
        };
        let rule = if is_excused { Rule::KnownLimit } else { Rule::RevertIsHarmless };
        Err(rule
            .broken(format!("after {self:?}, it sent {kind:?} in term {term} for {candidate:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promise_that_the_lost_state_forbids_is_caught_unless_no_disk_could_tell() {
        let judge = |passes_for, msg_type, term, candidate| {
            let revert = Revert { term: 5, log: (5, 20), passes_for };
            let message = Message { msg_type, term, ..Message::default() };
            revert.sends(&message, candidate).err().map(|violation| violation.rule)
        };
        let (caught, excused) = (Some(Rule::RevertIsHarmless), Some(Rule::KnownLimit));
        assert_eq!(judge(None, MsgRequestVoteResponse, 6, Some((5, 20))), None);
        assert_eq!(judge(None, MsgRequestVoteResponse, 5, Some((5, 20))), caught);
        assert_eq!(judge(None, MsgRequestVote, 6, Some((5, 19))), caught);
        assert_eq!(judge(Some((5, 19)), MsgRequestVote, 6, Some((5, 18))), caught);
        assert_eq!(judge(Some((5, 19)), MsgRequestVote, 6, Some((5, 19))), excused);
        assert_eq!(judge(None, MsgAppendResponse, 5, None), None);
        assert_eq!(judge(None, MsgAppendResponse, 4, None), caught);
    }
}
