//! The leader's side of a snapshot transfer: it serves the chunks that the follower asks for.

use std::collections::BTreeMap;

use raft::{ProgressState, eraftpb::Message};

use super::{CHUNK_BYTES, Snapshot};
use crate::{
    FileId, FileJob, LinkId, NodeId, Output, SnapshotFile, Time, consensus::Consensus,
    context::Env, proto as pb,
};

/// A transfer has failed once the follower has asked for nothing in this many election timeouts.
const SILENT_TIMEOUTS: u32 = 3;

struct Transfer {
    file: Option<SnapshotFile>,
    heard: Time,
}

/// One term's transfers. Raft sends a follower nothing until told how its transfer ended, so each
/// one ends in a report or in the follower's own acknowledgement.
#[derive(Default)]
pub struct Transfers(BTreeMap<NodeId, Transfer>);

impl Transfers {
    /// Takes note of a snapshot message that raft has made.
    pub fn begin(&mut self, env: &Env, message: &Message) {
        let file = Snapshot::from_raft(message.get_snapshot()).ok().and_then(|s| s.file);
        self.0.insert(NodeId(message.to), Transfer { file, heard: env.now });
    }

    pub fn is_sending(&self, id: FileId) -> bool {
        self.0.values().any(|transfer| transfer.file.is_some_and(|file| file.id == id))
    }

    pub fn handle_request(
        &mut self,
        env: &mut Env,
        from: NodeId,
        link: LinkId,
        ask: &pb::ChunkRequest,
    ) {
        let Some(transfer) = self.0.get_mut(&from) else { return };
        let Some(file) = transfer.file.filter(|file| file.id.0 == ask.file) else { return };
        transfer.heard = env.now;
        read_chunk(env, file, ask.offset, link);
    }

    pub fn handle_end(&mut self, consensus: &mut Consensus, from: NodeId, end: &pb::TransferEnd) {
        let file = self.0.get(&from).and_then(|transfer| transfer.file);
        if file.is_some_and(|file| file.id.0 == end.file) {
            self.0.remove(&from);
            if !end.installed {
                // The damage may be in this node's file, so the next try gets a new one.
                consensus.log_mut().snapshot = None;
            }
            consensus.report_snapshot(from, end.installed);
        }
    }

    pub fn expire(&mut self, env: &Env, consensus: &mut Consensus) {
        let patience = env.settings.election_timeout * SILENT_TIMEOUTS;
        self.0.retain(|&id, transfer| {
            let is_open =
                consensus.progress(id).is_some_and(|p| p.state == ProgressState::Snapshot);
            let is_silent = env.now.since(transfer.heard) > patience;
            if is_open && is_silent {
                consensus.report_snapshot(id, false);
            }
            is_open && !is_silent
        });
    }
}

/// Asking for what lies past the end says only that the asker is still at work.
pub fn read_chunk(env: &mut Env, file: SnapshotFile, offset: u64, link: LinkId) {
    let len = file.size.saturating_sub(offset).min(CHUNK_BYTES) as usize;
    if len > 0 {
        env.emit(Output::File(FileJob::Read { file: file.id, offset, len, link }));
    }
}
