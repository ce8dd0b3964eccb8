//! Applying committed entries: the core's own state at once, commands through the driver's queue.

use std::collections::VecDeque;

use slog::{info, warn};

use super::{Replica, head_start::HeadStart};
use crate::{
    client::Writes,
    context::Context,
    format::{LogEntry, proto as pb},
    io::{Batch, Io, Job, Output},
    state::{Effect, ReplicatedState, Snapshot},
    types::Error,
    types::limits::REQUEST_OVERHEAD,
};

/// The most that waits for the state machine. The rest stays in the log until there is room.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// The most entries applied in one turn, so that a long replay does not delay a heartbeat.
const ENTRIES_PER_TURN: usize = 1024;

/// The state machine's progress through what it has been handed.
#[derive(Default)]
pub struct Applier {
    pub head_start: HeadStart,
    /// The entry that last changed the configuration, or the snapshot that brought it.
    pub config_index: u64,
    applied: u64,
    /// The weight handed over up to each index.
    queued: VecDeque<(u64, usize)>,
    queued_bytes: usize,
    has_more: bool,
}

impl Applier {
    pub fn new(head_start: HeadStart) -> Self {
        Self { head_start, ..Self::default() }
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// Whether the last turn left entries that could have been applied.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    pub fn restore(&mut self, io: &mut Io, snapshot: &Snapshot) {
        let index = snapshot.state.index;
        if self.head_start.needs(&snapshot.state)
            && let Some(file) = snapshot.file
        {
            io.emit(Output::Apply(Job::Restore(file)));
        }
        io.emit(Output::Apply(Job::Applied { index, urgent: true }));
        io.emit(Output::Roles(snapshot.state.config.roles(index)));
        self.config_index = index;
    }

    pub fn handle_applied(&mut self, index: u64) {
        self.applied = self.applied.max(index);
        while let Some((_, bytes)) = self.queued.pop_front_if(|(up_to, _)| *up_to <= index) {
            self.queued_bytes -= bytes;
        }
    }
}

impl Replica {
    pub(super) fn apply(&mut self, cx: &mut Context, writes: &mut Writes) -> Result<(), Error> {
        let (start, limit) = (self.state.index, self.consensus.appliable(cx));
        let (mut entries, mut bytes) = (0, 0);
        while self.state.index < limit
            && entries < ENTRIES_PER_TURN
            && self.applier.queued_bytes + bytes < MAX_QUEUED_BYTES
            && let Some(entry) = self.consensus.log().entry(self.state.index + 1).cloned()
            // A node must never restart in an older configuration than one that it has acted on.
            && (!entry.changes_configuration() || cx.disk.secure_commit(&mut cx.io, entry.index()))
        {
            let commands = self.apply_entry(cx, writes, &entry)?;
            self.snapshots.count(commands, entry.accounted_bytes());
            entries += 1;
            // A small command's request outweighs it, and waits here with it.
            bytes += entry.accounted_bytes() + commands * REQUEST_OVERHEAD;
        }
        self.applier.has_more = entries == ENTRIES_PER_TURN;
        let index = self.state.index;
        if index > start {
            self.applier.queued.push_back((index, bytes));
            self.applier.queued_bytes += bytes;
            let is_ready = writes.opened_at().is_some_and(|at| at <= self.applier.applied);
            let awaits_token = self.consensus.is_leading() && self.token().is_none();
            let urgent =
                !is_ready || awaits_token || self.applier.queued_bytes > MAX_QUEUED_BYTES / 2;
            cx.io.emit(Output::Apply(Job::Applied { index, urgent }));
        }
        writes.observe(&mut cx.io, self.state.sessions.of(cx.me.id), index);
        if writes.opened_at().is_some() {
            self.applier.head_start.check_ended()?;
        }
        // An installed snapshot is ahead of `limit` until it is synced.
        if index <= limit && self.state.config.is_known() {
            self.consensus.applied_to(index);
            if !self.applier.head_start.is_ahead() {
                self.snapshots.take_if_due(&mut cx.io, self.consensus.log(), &self.state);
            }
        }
        Ok(())
    }

    /// Returns the number of writes in it, which is what `snapshot_every` counts.
    fn apply_entry(
        &mut self,
        cx: &mut Context,
        writes: &mut Writes,
        entry: &LogEntry,
    ) -> Result<usize, Error> {
        let stamp = self.state.elapsed;
        let effect = self.state.apply(entry)?;
        let ReplicatedState { cluster, index, term, elapsed, ref config, .. } = self.state;
        if elapsed > stamp {
            self.stamp_seen_at = cx.io.now;
            self.leadership.iter_mut().for_each(|lead| lead.inherit(cx.io.now, elapsed));
        }
        let commands = match &effect {
            Effect::Commands { commands, .. } => Some(commands),
            _ => None,
        };
        let known = self.applier.head_start.pass(index, commands)?;
        let mut waiting = |source: pb::Commands| match source.node == cx.me.id.0 {
            true => writes.applied(&source),
            false => Vec::new(),
        };
        match effect {
            Effect::Nothing => {}
            Effect::Commands { commands, source } => {
                let (count, requests) = (commands.len(), source.map(waiting).unwrap_or_default());
                if known < count {
                    let (offset, commands) = (known as u32, commands.skip(known));
                    let batch = Batch { cluster, index, offset, term, elapsed, commands, requests };
                    cx.io.emit(Output::Apply(Job::Commands(batch)));
                }
                return Ok(count);
            }
            Effect::Settled { source, result } => {
                cx.io.needs_reconcile |= source.publishes;
                let count = source.count as usize;
                for request in waiting(source).into_iter().flatten() {
                    cx.io.finish(request, result.clone());
                }
                return Ok(count);
            }
            Effect::Reconfigured { config_change, before, reason } => {
                (cx.io.needs_reconcile, self.applier.config_index) = (true, index);
                config.check_supported(&cx.me.profile)?;
                self.consensus
                    .reconfigure(&config_change.conf_changes(&before), &config.conf_state())?;
                if config.version != before.version {
                    info!(cx.io.logger, "membership changed: {reason}"; 
                        "version" => config.version, "joint" => config.is_joint());
                    cx.io.emit(Output::Roles(config.roles(index)));
                }
            }
            Effect::Skipped(why) => warn!(cx.io.logger, "skipped a change of membership ({why})"),
        }
        Ok(0)
    }
}
