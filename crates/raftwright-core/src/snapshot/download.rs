//! The follower's side of a snapshot transfer: it pulls the file, and only then lets raft see it.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use raft::eraftpb::Message;

use crate::{
    context::Context,
    format::{Body, proto as pb},
    io::{FileJob, Io, Output},
    state::Snapshot,
    types::{CHUNK_BYTES, FileId, NodeId, SnapshotFile, Time},
};

/// The most chunks that are asked for, or on their way to the disk, at once.
const MAX_WINDOW: usize = 32;
/// The download is given up when no chunk has come in this many election timeouts.
const STALLED_TIMEOUTS: u32 = 60;

/// Chunks share their link with heartbeats. The window therefore grows only while they come back
/// within half a heartbeat of the best round trip, and a slow link never fills with them.
pub struct Download {
    pub message: Message,
    pub snapshot: Snapshot,
    /// The leader's file, and this node's name for its copy.
    remote: SnapshotFile,
    local: FileId,
    /// The bytes handed to the disk, and the offset of the next chunk to ask for.
    stored: u64,
    next: u64,
    asked: BTreeMap<u64, Time>,
    early: BTreeMap<u64, Bytes>,
    unwritten: usize,
    window: usize,
    best_trip: Duration,
    last_chunk: Time,
    retransmit_timeout: Duration,
    retry_at: Time,
    remind_at: Time,
}

impl Download {
    pub fn new(io: &mut Io, message: Message, snapshot: Snapshot, remote: SnapshotFile) -> Self {
        let retransmit_timeout = io.settings.election_timeout;
        Self {
            message,
            snapshot,
            remote,
            local: FileId(io.mint()),
            stored: 0,
            next: 0,
            asked: BTreeMap::new(),
            early: BTreeMap::new(),
            unwritten: 0,
            window: 1,
            best_trip: Duration::MAX,
            last_chunk: io.now,
            retransmit_timeout,
            retry_at: io.now + retransmit_timeout,
            remind_at: io.now,
        }
    }

    pub fn leader(&self) -> NodeId {
        NodeId(self.message.from)
    }

    pub fn is_of(&self, from: NodeId, file: u64) -> bool {
        self.leader() == from && self.remote.id.0 == file
    }

    /// This node's copy, once it is complete.
    pub fn file(&self) -> SnapshotFile {
        SnapshotFile { id: self.local, ..self.remote }
    }

    /// The bytes received, and the file's size.
    pub fn progress(&self) -> (u64, u64) {
        (self.stored, self.remote.size)
    }

    pub fn is_stalled(&self, io: &Io) -> bool {
        !self.asked.is_empty()
            && io.now.since(self.last_chunk) > io.settings.election_timeout * STALLED_TIMEOUTS
    }

    /// Asks for more, asks again for what is overdue, and shows the leader that it is alive.
    pub fn pull(&mut self, cx: &mut Context) {
        let (now, timeout) = (cx.io.now, cx.io.settings.election_timeout);
        let mut offsets = Vec::new();
        if now >= self.retry_at {
            self.retransmit_timeout = (self.retransmit_timeout * 2).min(timeout * 8);
            (self.window, self.retry_at) = (1, now + self.retransmit_timeout);
            offsets.extend(self.asked.keys());
        }
        while self.next < self.remote.size
            && self.asked.len() < self.window
            && self.asked.len() + self.early.len() + self.unwritten < MAX_WINDOW
        {
            self.asked.insert(self.next, now);
            offsets.push(self.next);
            self.next += CHUNK_BYTES;
        }
        if offsets.is_empty() && now >= self.remind_at {
            offsets.push(self.remote.size);
        }
        for offset in offsets {
            self.remind_at = now + timeout / 2;
            let request = pb::ChunkRequest { file: self.remote.id.0, offset, ..Default::default() };
            cx.send(self.leader(), Body::chunk_request(request));
        }
    }

    pub fn handle_chunk(&mut self, io: &mut Io, chunk: pb::Chunk) {
        let len = self.remote.size.saturating_sub(chunk.offset).min(CHUNK_BYTES);
        let is_whole = chunk.data.len() as u64 == len;
        let Some(asked) = is_whole.then(|| self.asked.remove(&chunk.offset)).flatten() else {
            return;
        };
        let (trip, timeout) = (io.now.since(asked), io.settings.election_timeout);
        self.best_trip = self.best_trip.min(trip);
        let is_prompt = trip <= self.best_trip + io.settings.heartbeat / 2;
        self.window =
            if is_prompt { self.window + 1 } else { self.window - 1 }.clamp(1, MAX_WINDOW);
        self.retransmit_timeout = timeout + self.best_trip * 2;
        (self.last_chunk, self.retry_at) = (io.now, io.now + self.retransmit_timeout);

        self.early.insert(chunk.offset, chunk.data);
        while let Some(data) = self.early.remove(&self.stored) {
            self.stored += data.len() as u64;
            self.unwritten += 1;
            io.emit(Output::File(FileJob::Append { file: self.local, data }));
        }
        if self.stored == self.remote.size {
            io.emit(Output::File(FileJob::Seal(self.file())));
        }
    }

    pub fn handle_written(&mut self, file: FileId) {
        if file == self.local {
            self.unwritten = self.unwritten.saturating_sub(1);
        }
    }

    /// Tells the leader how the transfer ended.
    pub fn report(&self, cx: &mut Context, installed: bool) {
        let end = pb::UploadEnd { file: self.remote.id.0, installed, ..Default::default() };
        cx.send(self.leader(), Body::upload_end(end));
    }

    pub fn discard(&self, io: &mut Io) {
        io.emit(Output::File(FileJob::Delete(self.local)));
    }
}
