//! Taking snapshots, trimming the log behind them, and deleting their files.

mod receive;
mod send;

use raft::eraftpb;
use slog::debug;

pub use self::{
    receive::Download,
    send::{Uploads, read_chunk},
};
use crate::{
    Error, FileId, FileJob, Job, Output, SnapshotFile,
    checkpoint::ReplicatedState,
    consensus::Log,
    context::{Context, Io},
    proto as pb,
};

/// Snapshot files travel in pieces of this size.
pub const CHUNK_BYTES: u64 = 128 << 10;
/// Without `snapshot_every`, the log grows by at least this much between snapshots.
const SNAPSHOT_AFTER_BYTES: u64 = 32 << 20;
/// Without `keep_log`, this much stays behind a snapshot, for a member that was briefly away.
const KEEP_BYTES: u64 = 16 << 20;
/// The most log that is kept for a member that is catching up.
const RETAIN_BYTES: u64 = 1 << 30;

/// The core's state and the state machine's, as of one entry.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub state: ReplicatedState,
    /// `None` at founding, when the state machine is as it was constructed.
    pub file: Option<SnapshotFile>,
}

impl Snapshot {
    pub fn position(&self) -> (u64, u64) {
        (self.state.index, self.state.term)
    }

    /// What raft sends a follower: everything but the file's contents.
    pub fn to_raft(&self) -> eraftpb::Snapshot {
        let data = pb::encode(&pb::Snapshot::from(self)).into();
        let mut snapshot = eraftpb::Snapshot { data, ..Default::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = self.position();
        metadata.set_conf_state(self.state.config.conf_state());
        snapshot
    }

    /// Raft's metadata must be what a sound configuration gives, since raft panics on a bad configuration.
    pub fn from_raft(sent: &eraftpb::Snapshot) -> Result<Self, Error> {
        let snapshot = Self::try_from(&pb::decode::<pb::Snapshot>("a snapshot", &sent.data)?)?;
        if snapshot.to_raft().get_metadata() != sent.get_metadata() {
            return Err(pb::corrupt("a snapshot", "its metadata does not fit its roster"));
        }
        Ok(snapshot)
    }
}

impl From<SnapshotFile> for pb::SnapshotFile {
    fn from(SnapshotFile { id, size, checksum }: SnapshotFile) -> Self {
        Self { id: id.0, size, checksum, ..Self::default() }
    }
}

pub fn file_of(file: Option<&pb::SnapshotFile>) -> Option<SnapshotFile> {
    let file = file.filter(|file| file.size > 0)?;
    Some(SnapshotFile { id: FileId::new(file.id)?, size: file.size, checksum: file.checksum })
}

impl From<&Snapshot> for pb::Snapshot {
    fn from(snapshot: &Snapshot) -> Self {
        let file = snapshot.file.map(Into::into);
        let state = Some((&snapshot.state).into()).into();
        Self { state, file: file.into(), ..Self::default() }
    }
}

impl TryFrom<&pb::Snapshot> for Snapshot {
    type Error = Error;

    fn try_from(snapshot: &pb::Snapshot) -> Result<Self, Error> {
        let state = ReplicatedState::try_from(snapshot.get_state())?;
        let file = file_of(snapshot.file.as_ref());
        if file.is_none() && state.index > 1 {
            return Err(pb::corrupt("a snapshot", "it names no file"));
        }
        Ok(Self { state, file })
    }
}

/// This node's own snapshots.
#[derive(Default)]
pub struct Snapshots {
    /// The current snapshot's index and file.
    index: u64,
    file: Option<SnapshotFile>,
    saving: Option<(FileId, ReplicatedState)>,
    /// What has been applied since the last one was started.
    commands: u64,
    bytes: u64,
    /// The log may be trimmed up to here, if no member needs it.
    floor: u64,
    /// The furthest back that the log is kept for a member.
    retention_limit: u64,
    /// Files that are no longer current, each with its index.
    old: Vec<(FileId, u64)>,
}

impl Snapshots {
    /// The current snapshot's index and file.
    pub fn current(&self) -> Option<(u64, SnapshotFile)> {
        Some((self.index, self.file?))
    }

    pub fn count(&mut self, commands: usize, bytes: usize) {
        self.commands += commands as u64;
        self.bytes += bytes as u64;
    }

    /// Starts a snapshot at `state` if one is due, or if a follower needs a newer one.
    pub fn take_if_due(&mut self, io: &mut Io, log: &Log, state: &ReplicatedState) {
        let is_due = match io.settings.snapshot_every {
            Some(every) => self.commands >= every.max(1),
            None => self.bytes >= SNAPSHOT_AFTER_BYTES.max(self.file.map_or(0, |file| file.size)),
        };
        if self.saving.is_some() || !(log.snapshot_wanted.take() || is_due) {
            return;
        }
        let file = FileId(io.mint());
        (self.commands, self.bytes, self.saving) = (0, 0, Some((file, state.clone())));
        let replicated_state = pb::encode(&pb::ReplicatedState::from(state)).into();
        io.emit(Output::Apply(Job::Snapshot { file, replicated_state }));
    }

    pub fn handle_saved(&mut self, cx: &mut Context, log: &mut Log, file: SnapshotFile) {
        match self.saving.take_if(|(id, _)| *id == file.id) {
            // A snapshot from the leader may have overtaken it.
            Some((_, state)) if state.index >= self.index => {
                debug!(cx.io.logger, "saved a snapshot"; "index" => state.index, "bytes" => file.size);
                let snapshot = Snapshot { state, file: Some(file) };
                cx.disk.metadata_mut().set_snapshot((&snapshot).into());
                self.adopt(&cx.io, log, &snapshot);
            }
            _ => cx.io.emit(Output::File(FileJob::Delete(file.id))),
        }
    }

    /// Makes a snapshot the current one.
    pub fn adopt(&mut self, io: &Io, log: &mut Log, snapshot: &Snapshot) {
        self.old.extend(self.file.map(|file| (file.id, self.index)));
        (self.index, self.file) = (snapshot.state.index, snapshot.file);
        self.floor = log.keep_back(self.index, |commands, bytes| match io.settings.keep_log {
            Some(keep) => commands < keep,
            None => bytes < KEEP_BYTES,
        });
        self.retention_limit = log.keep_back(self.index, |_, bytes| bytes < RETAIN_BYTES);
        log.snapshot = Some(snapshot.to_raft());
        log.snapshot_wanted.set(false);
    }

    /// Trims the log, except for what follows each index in `needed`.
    pub fn trim(&self, cx: &mut Context, log: &mut Log, needed: impl Iterator<Item = u64>) {
        let within_reach = log.base().max(self.retention_limit);
        let to = needed.filter(|index| *index >= within_reach).fold(self.floor, u64::min);
        if to > log.base() {
            cx.disk.delete(log.base() + 1..to + 1);
            log.trim(to);
            let metadata = cx.disk.metadata_mut();
            (metadata.base_index, metadata.base_term) = (to, log.term_at(to).unwrap_or_default());
        }
    }

    /// Deletes each old file that a restart, a restore and a transfer can all do without.
    pub fn delete_old(&mut self, cx: &mut Context, applied: u64, is_sent: impl Fn(FileId) -> bool) {
        if cx.disk.metadata_is_durable() {
            for (file, _) in self.old.extract_if(.., |(file, at)| *at <= applied && !is_sent(*file))
            {
                cx.io.emit(Output::File(FileJob::Delete(file)));
            }
        }
    }
}
