//! What the disk held at start, checked before anything relies on it.

use bytes::Bytes;

use crate::{
    Error, LogEntry, OnRemoved, Settings, SnapshotFile,
    consensus::{Log, MAX_COUNTER},
    identity::Standing,
    proto::{self as pb, corrupt},
    snapshot::{self, Snapshot},
};

/// What the disk held at start. It keeps only a few words for each entry.
pub struct Stored {
    pub(crate) record: pb::Record,
    pub(crate) hard: pb::HardState,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) log: Log,
}

impl Stored {
    /// Begins with the two values that [`Write`](crate::Write)s store. A new directory has neither.
    pub fn new(record: Option<&[u8]>, hard_state: Option<&[u8]>) -> Result<Self, Error> {
        let (record, hard): (pb::Record, pb::HardState) = match (record, hard_state) {
            (None, None) => Default::default(),
            (Some(record), Some(hard)) => {
                let record: pb::Record =
                    pb::decode("the node's record", &Bytes::copy_from_slice(record))?;
                pb::check_format("the data directory", record.format)?;
                let is_unstarted =
                    record.has_origin() || Standing::of(&record) == Standing::Joining;
                if record.id == 0 && !is_unstarted {
                    return Err(corrupt("the node's record", "it has no ID"));
                }
                (record, pb::decode("the hard state", &Bytes::copy_from_slice(hard))?)
            }
            (Some(_), None) => return Err(corrupt("the log", "its hard state is missing")),
            (None, Some(_)) => return Err(corrupt("the log", "the node's record is missing")),
        };
        let snapshot = record.snapshot.as_ref().map(Snapshot::try_from).transpose()?;
        let log = Log::new(record.base_index, record.base_term);
        Ok(Self { record, hard, snapshot, log })
    }

    /// Adds the next stored entry.
    pub fn push(&mut self, entry: &LogEntry) -> Result<(), Error> {
        let last = self.log.last();
        if entry.index() != last + 1 || Some(entry.term()) < self.log.term_at(last) {
            let (index, term) = (entry.index(), entry.term());
            return Err(corrupt("the log", format!("entry {index} of term {term} follows {last}")));
        }
        self.log.push_stored(entry)
    }

    /// The one snapshot file in use. Any other was left by a crash, and should be deleted.
    pub fn snapshot_file(&self) -> Option<SnapshotFile> {
        match self.record.origin.as_ref() {
            Some(origin) => snapshot::file_of(origin.file.as_ref()),
            None => self.snapshot.as_ref()?.file,
        }
    }

    /// Whether the driver should set this directory's data aside, and start on a new one that holds
    /// only [`offline::rejoin`](crate::offline::rejoin).
    pub fn must_be_reset(&self, settings: &Settings) -> bool {
        !self.record.ended.is_empty() && settings.on_removed == OnRemoved::Rejoin
    }

    pub(crate) fn snapshot_position(&self) -> (u64, u64) {
        let origin = self.record.get_origin();
        self.snapshot.as_ref().map_or((origin.index, origin.term), Snapshot::position)
    }

    /// Checks what raft would otherwise panic on.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let (hard, base, last) = (&self.hard, self.log.base(), self.log.last());
        let (index, term) = self.snapshot_position();
        let fault = if last != hard.last_index {
            format!("it ends at entry {last}, and should end at {}", hard.last_index)
        } else if !(base <= index && index <= hard.commit && hard.commit <= last) {
            format!("entries {base} to {last} do not cover {index} to {}", hard.commit)
        } else if self.log.term_at(index) != Some(term) {
            format!("entry {index} is not of its snapshot's term, {term}")
        } else if hard.term >= MAX_COUNTER || self.log.term_at(last) > Some(hard.term) {
            format!("its term, {}, does not fit its last entry", hard.term)
        } else {
            return Ok(());
        };
        Err(corrupt("the log", fault))
    }
}

#[cfg(test)]
mod tests {
    use raft::eraftpb::Entry;

    use super::*;

    fn stored(commit: u64, last_index: u64, entries: &[(u64, u64)]) -> Result<(), Error> {
        let record = pb::Record { format: 1, id: 1, ..Default::default() };
        let hard = pb::HardState { term: 3, commit, last_index, ..Default::default() };
        let mut stored = Stored::new(Some(&pb::encode(&record)), Some(&pb::encode(&hard)))?;
        for &(index, term) in entries {
            stored.push(&LogEntry(Entry { index, term, ..Default::default() }))?;
        }
        stored.check()
    }

    #[test]
    fn a_log_with_a_hole_a_lost_end_or_impossible_terms_is_corrupt() {
        assert_eq!(stored(1, 2, &[(1, 1), (2, 3)]), Ok(()));
        for result in [
            stored(1, 3, &[(1, 1), (3, 1)]),
            stored(1, 3, &[(1, 1), (2, 1)]),
            stored(3, 2, &[(1, 1), (2, 1)]),
            stored(1, 2, &[(1, 2), (2, 1)]),
            stored(1, 2, &[(1, 1), (2, 4)]),
        ] {
            assert_eq!(result.unwrap_err().code(), crate::ErrorCode::Corrupt);
        }
    }
}
