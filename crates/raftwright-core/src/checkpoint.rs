//! All that is replicated besides the state machine.

use std::time::Duration;

use crate::{ClusterId, Error, proto as pb, roster::Roster, session::Sessions};

/// The core's replicated state as of one entry. Every member has the same one for that entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub cluster: ClusterId,
    pub index: u64,
    pub term: u64,
    pub elapsed: Duration,
    pub roster: Roster,
    pub sessions: Sessions,
}

impl Checkpoint {
    /// What a newcomer has until its first snapshot arrives.
    pub fn empty(cluster: ClusterId) -> Self {
        let (elapsed, roster, sessions) = Default::default();
        Self { cluster, index: 0, term: 0, elapsed, roster, sessions }
    }

    /// What every founder starts from. No log holds entry 1, so a newcomer cannot replay the log
    /// onto an empty roster: it must take a snapshot.
    pub fn founded(founding: &pb::Founding) -> Result<Self, Error> {
        let cluster = ClusterId::new(founding.cluster)
            .ok_or_else(|| pb::corrupt("the founding", "it has no cluster ID"))?;
        Ok(Self { index: 1, term: 1, roster: Roster::founded(founding)?, ..Self::empty(cluster) })
    }
}

impl From<&Checkpoint> for pb::Checkpoint {
    fn from(checkpoint: &Checkpoint) -> Self {
        Self {
            format: pb::FORMAT,
            cluster: checkpoint.cluster.0,
            index: checkpoint.index,
            term: checkpoint.term,
            elapsed_us: checkpoint.elapsed.as_micros() as u64,
            roster: Some((&checkpoint.roster).into()).into(),
            sessions: checkpoint.sessions.to_proto().collect(),
            ..Self::default()
        }
    }
}

impl TryFrom<&pb::Checkpoint> for Checkpoint {
    type Error = Error;

    fn try_from(checkpoint: &pb::Checkpoint) -> Result<Self, Error> {
        pb::check_format("a snapshot", checkpoint.format)?;
        let (index, term) = (checkpoint.index, checkpoint.term);
        let counters = 1..crate::consensus::MAX_COUNTER;
        let cluster = ClusterId::new(checkpoint.cluster)
            .filter(|_| counters.contains(&index) && counters.contains(&term))
            .ok_or_else(|| pb::corrupt("a snapshot", "it lacks its cluster ID or its position"))?;
        Ok(Self {
            cluster,
            index,
            term,
            elapsed: Duration::from_micros(checkpoint.elapsed_us),
            roster: checkpoint.get_roster().try_into()?,
            sessions: Sessions::from_proto(&checkpoint.sessions),
        })
    }
}
