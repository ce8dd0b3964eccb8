//! The leader's side of a snapshot transfer: it serves the chunks that the follower asks for.

use std::collections::BTreeMap;

use raft::{ProgressState, eraftpb::Message};

use super::{CHUNK_BYTES, Snapshot};
use crate::{
    FileId, FileJob, LinkId, NodeId, Output, SnapshotFile, Time,
    consensus::Consensus,
    context::{Context, Env},
    proto as pb,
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
        cx: &mut Context,
        from: NodeId,
        link: LinkId,
        ask: &pb::ChunkRequest,
    ) {
        let Some(transfer) = self.0.get_mut(&from) else { return };
        let Some(file) = transfer.file.filter(|file| file.id.0 == ask.file) else { return };
        transfer.heard = cx.env.now;
        read_chunk(cx, file, ask.offset, link);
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
pub fn read_chunk(cx: &mut Context, file: SnapshotFile, offset: u64, link: LinkId) {
    let len = file.size.saturating_sub(offset).min(CHUNK_BYTES) as usize;
    if len > 0 && cx.links.begin_chunk_read(link) {
        cx.env.emit(Output::File(FileJob::Read { file: file.id, offset, len, link }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_requests_queues_a_bounded_number_of_reads() {
        let cx = &mut Context::for_test();
        let link = cx.links.handle_accepted(&mut cx.env, ([127, 0, 0, 1], 1).into());
        let file = SnapshotFile { id: FileId(1), size: 1, checksum: 0 };
        let flood = |cx: &mut Context| {
            cx.env.outputs.clear();
            (0..10_000).for_each(|_| read_chunk(cx, file, 0, link));
            cx.env.outputs.len()
        };
        assert_eq!(flood(cx), 64);
        cx.links.end_chunk_read(link);
        assert_eq!(flood(cx), 1);
    }
}
