//! Applying committed entries: the core's own state at once, commands through the driver's queue.

use std::collections::VecDeque;

use slog::{info, warn};

use super::Replica;
use crate::{
    Batch, Error, Job, LogEntry, Output,
    checkpoint::{Checkpoint, Effect},
    context::{Context, Env},
    durable::HeadStart,
    limits::REQUEST_OVERHEAD,
    proto as pb,
    snapshot::Snapshot,
    write::Writes,
};

/// The most that waits for the state machine. The rest stays in the log until there is room.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// The most entries applied in one turn, so that a long replay does not delay a heartbeat.
const ENTRIES_PER_TURN: usize = 1024;

/// The state machine's progress through what it has been handed.
#[derive(Default)]
pub struct Applier {
    pub head_start: HeadStart,
    /// The entry that last changed the roster, or the snapshot that brought it.
    pub roster_index: u64,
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

    pub fn restore(&mut self, env: &mut Env, snapshot: &Snapshot) {
        let index = snapshot.checkpoint.index;
        if self.head_start.needs(&snapshot.checkpoint)
            && let Some(file) = snapshot.file
        {
            env.emit(Output::Apply(Job::Restore(file)));
        }
        env.emit(Output::Apply(Job::Applied { index, urgent: true }));
        env.emit(Output::Roles(snapshot.checkpoint.roster.roles(index)));
        self.roster_index = index;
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
            && (!entry.changes_configuration() || cx.disk.secure_commit(&mut cx.env, entry.index()))
        {
            let commands = self.apply_entry(cx, writes, &entry)?;
            self.snapshots.count(commands, entry.weight());
            entries += 1;
            // A small command's request outweighs it, and waits here with it.
            bytes += entry.weight() + commands * REQUEST_OVERHEAD;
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
            cx.env.emit(Output::Apply(Job::Applied { index, urgent }));
        }
        writes.observe(&mut cx.env, self.state.sessions.of(cx.me.id), index);
        if writes.opened_at().is_some() {
            self.applier.head_start.check_ended()?;
        }
        // An installed snapshot is ahead of `limit` until it is synced.
        if index <= limit && self.state.roster.is_known() {
            self.consensus.applied_to(index);
            if !self.applier.head_start.is_ahead() {
                self.snapshots.take_if_due(&mut cx.env, self.consensus.log(), &self.state);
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
        let Checkpoint { cluster, index, term, elapsed, ref roster, .. } = self.state;
        if elapsed > stamp {
            self.stamp_seen_at = cx.env.now;
            self.leadership.iter_mut().for_each(|lead| lead.inherit(cx.env.now, elapsed));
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
                    cx.env.emit(Output::Apply(Job::Commands(batch)));
                }
                return Ok(count);
            }
            Effect::Settled { source, result } => {
                cx.env.stirred |= source.publishes;
                let count = source.count as usize;
                for request in waiting(source).into_iter().flatten() {
                    cx.env.finish(request, result.clone());
                }
                return Ok(count);
            }
            Effect::Amended { amendment, before, reason } => {
                (cx.env.stirred, self.applier.roster_index) = (true, index);
                roster.check_supported(&cx.me.profile)?;
                self.consensus
                    .reconfigure(&amendment.conf_changes(&before), &roster.conf_state())?;
                if roster.version != before.version {
                    info!(cx.env.logger, "membership changed: {reason}"; 
                        "version" => roster.version, "joint" => roster.is_joint());
                    cx.env.emit(Output::Roles(roster.roles(index)));
                }
            }
            Effect::Skipped(why) => warn!(cx.env.logger, "skipped a change of membership ({why})"),
        }
        Ok(0)
    }
}
