//! Taking snapshots, trimming the log behind them, and deleting their files.

use slog::debug;

use crate::{
    context::Context,
    format::proto as pb,
    io::{FileJob, Io, Job, Output},
    state::{ReplicatedState, Snapshot},
    store::Log,
    types::{FileId, SnapshotFile},
};

/// Without `snapshot_every`, the log grows by at least this much between snapshots.
const SNAPSHOT_AFTER_BYTES: u64 = 32 << 20;
/// Without `keep_log`, this much stays behind a snapshot, for a member that was briefly away.
const KEEP_BYTES: u64 = 16 << 20;
/// The most log that is kept for a member that is catching up.
const RETAIN_BYTES: u64 = 1 << 30;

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
