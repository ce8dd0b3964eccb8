//! The queue of writes, and what is known to be durable.

use std::{collections::VecDeque, mem, ops::Range};

use crate::{LogEntry, Output, Write, context::Env, identity::Standing, proto as pb};

struct Pending {
    number: u64,
    bytes: usize,
    /// The commit index that the write makes durable, if it syncs.
    commit: Option<u64>,
    /// A write that changes the standing always syncs.
    standing: Standing,
}

/// Changes to the record, the hard state and the log gather here and leave in one atomic write.
pub struct Disk {
    record: pb::Record,
    record_changed: bool,
    record_write: u64,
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
    durable_standing: Standing,
}

impl Disk {
    pub fn new(record: pb::Record, hard: pb::HardState) -> Self {
        Self {
            durable_standing: Standing::from_wire(record.standing, record.cluster),
            record,
            record_changed: false,
            record_write: 0,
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

    pub fn record(&self) -> &pb::Record {
        &self.record
    }

    /// The change goes into the next write, which syncs.
    pub fn record_mut(&mut self) -> &mut pb::Record {
        self.record_changed = true;
        &mut self.record
    }

    pub fn record_is_durable(&self) -> bool {
        !self.record_changed && self.is_written(self.record_write)
    }

    /// The standing to tell peers. One that meets a member gives up founding for good, so a node
    /// says that it has joined only once a crash cannot undo that. Doubt begins and ends at once.
    pub fn public_standing(&self) -> Standing {
        match self.durable_standing.bound_to() {
            Some(_) => Standing::of(&self.record),
            None => self.durable_standing,
        }
    }

    /// Deletes entries in the next write.
    pub fn delete(&mut self, indexes: Range<u64>) {
        if !indexes.is_empty() {
            self.delete.push(indexes);
        }
    }

    /// Writes the gathered changes and these entries, with a sync.
    pub fn write(&mut self, env: &mut Env, entries: Vec<LogEntry>) {
        self.issue(env, entries, true);
    }

    /// Writes the record if it has changed.
    pub fn flush(&mut self, env: &mut Env) {
        if self.record_changed {
            self.write(env, Vec::new());
        }
    }

    /// Stores the commit index in passing. Losing it costs only a wait for the leader at restart.
    pub fn note_commit(&mut self, env: &mut Env) {
        if self.hard.commit > self.issued_commit && self.pending.is_empty() {
            self.issue(env, Vec::new(), false);
        }
    }

    /// Whether a commit index of at least `index` is durable. If not, sees to it.
    pub fn secure_commit(&mut self, env: &mut Env, index: u64) -> bool {
        if self.syncing_commit < index {
            self.write(env, Vec::new());
        }
        self.durable_commit >= index
    }

    fn issue(&mut self, env: &mut Env, entries: Vec<LogEntry>, sync: bool) {
        self.issued += 1;
        let number = self.issued;
        let record = mem::take(&mut self.record_changed).then(|| {
            self.record_write = number;
            pb::encode(&self.record)
        });
        let sync = sync || record.is_some();
        self.issued_commit = self.hard.commit;
        if sync {
            self.last_sync = number;
            self.syncing_commit = self.hard.commit;
        }
        let bytes = entries.iter().map(LogEntry::weight).sum();
        self.pending_bytes += bytes;
        let (commit, standing) = (sync.then_some(self.hard.commit), Standing::of(&self.record));
        self.pending.push_back(Pending { number, bytes, commit, standing });
        let (hard_state, delete) = (pb::encode(&self.hard), mem::take(&mut self.delete));
        let base = self.record.base_index;
        env.emit(Output::Write(Write { number, record, hard_state, base, delete, entries, sync }));
    }

    pub fn handle_written(&mut self, number: u64) {
        while let Some(write) = self.pending.pop_front_if(|write| write.number <= number) {
            (self.written, self.durable_standing) = (write.number, write.standing);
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

#[cfg(test)]
mod tests {
    use crate::context::Context;

    #[test]
    fn a_disk_that_is_32_mib_behind_is_backed_up_until_it_has_written_some() {
        let Context { mut env, mut disk, .. } = Context::for_test();
        let data = vec![0; 1 << 20].into();
        let entry = crate::LogEntry(raft::eraftpb::Entry { data, ..Default::default() });
        for _ in 0..32 {
            assert!(!disk.is_backed_up());
            disk.write(&mut env, vec![entry.clone()]);
        }
        assert!(disk.is_backed_up());
        disk.handle_written(1);
        assert!(!disk.is_backed_up());
    }

    #[test]
    fn only_a_finished_sync_makes_a_commit_index_durable() {
        let Context { mut env, mut disk, .. } = Context::for_test();
        disk.flush(&mut env);
        assert!(!disk.record_is_durable());
        disk.handle_written(1);
        assert!(disk.record_is_durable());

        disk.hard.commit = 5;
        disk.note_commit(&mut env);
        disk.handle_written(2);
        assert!(!disk.secure_commit(&mut env, 5));
        assert!(!disk.secure_commit(&mut env, 5));
        assert_eq!(disk.last_sync(), 3, "one sync serves both calls");
        disk.handle_written(3);
        assert!(disk.secure_commit(&mut env, 5));
    }
}
