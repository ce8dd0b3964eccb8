//! The queue of writes, and what is known to be durable.

mod doubt;
mod log;
mod stored;

use std::{collections::VecDeque, mem, ops::Range};

pub use self::{doubt::DoubtCause, log::Log, stored::Stored};
use crate::{
    format::{JoinState, LogEntry, proto as pb},
    io::{Io, Output, Write},
};

struct Pending {
    number: u64,
    bytes: usize,
    /// The commit index that the write makes durable, if it syncs.
    commit: Option<u64>,
    /// A write that changes the join state always syncs.
    join_state: JoinState,
}

/// Changes to the metadata, the hard state and the log gather here and leave in one atomic write.
pub struct Store {
    metadata: pb::NodeMetadata,
    metadata_changed: bool,
    metadata_write: u64,
    /// Describes the log as it is once every write so far is done.
    pub hard: pb::HardState,
    delete: Vec<Range<u64>>,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    issued: u64,
    written: u64,
    last_sync: u64,
    issued_commit: u64,
    syncing_commit: u64,
    durable_commit: u64,
    durable_join_state: JoinState,
}

impl Store {
    pub fn new(metadata: pb::NodeMetadata, hard: pb::HardState) -> Self {
        Self {
            durable_join_state: JoinState::from_wire(metadata.join_state, metadata.cluster),
            metadata,
            metadata_changed: false,
            metadata_write: 0,
            delete: Vec::new(),
            pending: VecDeque::new(),
            pending_bytes: 0,
            issued: 0,
            written: 0,
            last_sync: 0,
            issued_commit: hard.commit,
            // What was read at start may have come from the page cache, unsynced.
            syncing_commit: 0,
            durable_commit: 0,
            hard,
        }
    }

    pub fn metadata(&self) -> &pb::NodeMetadata {
        &self.metadata
    }

    /// The change goes into the next write, which syncs.
    pub fn metadata_mut(&mut self) -> &mut pb::NodeMetadata {
        self.metadata_changed = true;
        &mut self.metadata
    }

    pub fn metadata_is_durable(&self) -> bool {
        !self.metadata_changed && self.is_written(self.metadata_write)
    }

    /// The join state to tell peers. One that meets a member gives up founding for good, so a node
    /// says that it has joined only once a crash cannot undo that. Doubt begins and ends at once.
    pub fn public_join_state(&self) -> JoinState {
        match self.durable_join_state.bound_to() {
            Some(_) => JoinState::of(&self.metadata),
            None => self.durable_join_state,
        }
    }

    /// Deletes entries in the next write.
    pub fn delete(&mut self, indexes: Range<u64>) {
        if !indexes.is_empty() {
            self.delete.push(indexes);
        }
    }

    /// Writes the gathered changes and these entries, with a sync.
    pub fn write(&mut self, io: &mut Io, entries: Vec<LogEntry>) {
        self.issue(io, entries, true);
    }

    /// Writes the metadata if it has changed.
    pub fn flush(&mut self, io: &mut Io) {
        if self.metadata_changed {
            self.write(io, Vec::new());
        }
    }

    /// Stores the commit index in passing. Losing it costs only a wait for the leader at restart.
    pub fn note_commit(&mut self, io: &mut Io) {
        if self.hard.commit > self.issued_commit && self.pending.is_empty() {
            self.issue(io, Vec::new(), false);
        }
    }

    /// Whether a commit index of at least `index` is durable. If not, sees to it.
    pub fn secure_commit(&mut self, io: &mut Io, index: u64) -> bool {
        if self.syncing_commit < index {
            self.write(io, Vec::new());
        }
        self.durable_commit >= index
    }

    fn issue(&mut self, io: &mut Io, entries: Vec<LogEntry>, sync: bool) {
        self.issued += 1;
        let number = self.issued;
        let metadata = mem::take(&mut self.metadata_changed).then(|| {
            self.metadata_write = number;
            pb::encode(&self.metadata)
        });
        let sync = sync || metadata.is_some();
        self.issued_commit = self.hard.commit;
        if sync {
            self.last_sync = number;
            self.syncing_commit = self.hard.commit;
        }
        let bytes = entries.iter().map(LogEntry::accounted_bytes).sum();
        self.pending_bytes += bytes;
        let (commit, join_state) =
            (sync.then_some(self.hard.commit), JoinState::of(&self.metadata));
        self.pending.push_back(Pending { number, bytes, commit, join_state });
        let (hard_state, delete) = (pb::encode(&self.hard), mem::take(&mut self.delete));
        let base = self.metadata.base_index;
        io.emit(Output::Write(Write { number, metadata, hard_state, base, delete, entries, sync }));
    }

    pub fn handle_written(&mut self, number: u64) {
        while let Some(write) = self.pending.pop_front_if(|write| write.number <= number) {
            (self.written, self.durable_join_state) = (write.number, write.join_state);
            self.pending_bytes -= write.bytes;
            self.durable_commit = write.commit.unwrap_or(self.durable_commit);
        }
    }

    /// The number of the latest write that syncs.
    pub fn last_sync(&self) -> u64 {
        self.last_sync
    }

    /// The number of the latest write that is done.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_written(&self, number: u64) -> bool {
        number <= self.written
    }

    /// Whether the disk is so far behind that the node should take no more entries.
    pub fn is_backed_up(&self) -> bool {
        const MAX_PENDING_BYTES: usize = 32 << 20;
        self.pending_bytes > MAX_PENDING_BYTES
    }
}

impl JoinState {
    pub fn store(self, disk: &mut Store) {
        let metadata = disk.metadata_mut();
        (metadata.join_state, metadata.cluster) = self.to_wire();
    }
}

#[cfg(test)]
mod tests {
    use crate::{context::Context, format::LogEntry};

    #[test]
    fn a_disk_that_is_32_mib_behind_is_backed_up_until_it_has_written_some() {
        let Context { mut io, mut disk, .. } = Context::for_test();
        let data = vec![0; 1 << 20].into();
        let entry = LogEntry(raft::eraftpb::Entry { data, ..Default::default() });
        for _ in 0..32 {
            assert!(!disk.is_backed_up());
            disk.write(&mut io, vec![entry.clone()]);
        }
        assert!(disk.is_backed_up());
        disk.handle_written(1);
        assert!(!disk.is_backed_up());
    }

    #[test]
    fn only_a_finished_sync_makes_a_commit_index_durable() {
        let Context { mut io, mut disk, .. } = Context::for_test();
        disk.flush(&mut io);
        assert!(!disk.metadata_is_durable());
        disk.handle_written(1);
        assert!(disk.metadata_is_durable());

        disk.hard.commit = 5;
        disk.note_commit(&mut io);
        disk.handle_written(2);
        assert!(!disk.secure_commit(&mut io, 5));
        assert!(!disk.secure_commit(&mut io, 5));
        assert_eq!(disk.last_sync(), 3, "one sync serves both calls");
        disk.handle_written(3);
        assert!(disk.secure_commit(&mut io, 5));
    }
}
