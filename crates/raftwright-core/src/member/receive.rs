//! What a member does with each frame from a peer.

use raft::eraftpb::{Entry, Message, MessageType};
use slog::info;

use super::Replica;
use crate::{
    client::Requests,
    consensus::Rejected,
    context::Context,
    format::{Body, admin, proto as pb},
    snapshot::Download,
    state::Snapshot,
    store::DoubtCause,
    types::{Error, FileId, LinkId, NodeId},
};

impl Replica {
    pub fn handle(
        &mut self,
        cx: &mut Context,
        requests: &mut Requests,
        (from, link): (NodeId, LinkId),
        body: Body,
    ) -> Result<(), Error> {
        self.follow_role(cx);
        if self.member_peer(cx, from).is_none() {
            if let (Body::join(join), Some(leadership)) = (body, &mut self.leadership) {
                leadership.reconfigurer.admission.handle_join(cx, from, &join);
            }
            return Ok(());
        }
        match (body, &mut self.leadership) {
            (Body::raft(bytes), _) => match pb::decode("a Raft message", &bytes) {
                Ok(message) => return self.handle_raft(cx, requests, from, message),
                Err(error) => self.warn_of_dropped(cx, from, error.message()),
            },
            (Body::read_answer(answer), _) => {
                requests.reads.handle_answer(from, answer.round, answer.index)
            }
            (Body::request(call), _) => self.handle_operation(cx, from, link, &call),
            (Body::reply(call), _) => requests.forwarded.handle_answer(
                cx,
                (call.id, call.term),
                admin::parse(&call).flatten(),
            ),
            (Body::challenge(challenge), _) => cx.send_on(link, Body::challenge_answer(challenge)),
            (Body::challenge_answer(answer), _) => {
                if let Some((claimant, error)) = self.claims.handle_answer(cx, from, answer.token) {
                    self.reject(cx, claimant, &error);
                }
            }
            (Body::refused(refusal), _) => cx.io.report_refusal("a node", (&refusal).into()),
            (Body::chunk(chunk), _) => {
                if let Some(download) = self.download.as_mut().filter(|d| d.is_of(from, chunk.file))
                {
                    download.handle_chunk(&mut cx.io, chunk);
                }
            }
            (Body::forward(forward), Some(leadership))
                if self.state.config.member(from).is_some() =>
            {
                leadership.serve_follower(cx, &mut self.consensus);
                leadership.append(cx, &mut self.consensus, from, forward);
            }
            (Body::read_request(request), Some(leadership)) => {
                if !request.background {
                    leadership.serve_follower(cx, &mut self.consensus);
                }
                leadership.reads.ask(Some(link), &request);
            }
            (Body::chunk_request(request), Some(leadership)) => {
                leadership.uploads.handle_request(cx, from, link, &request);
            }
            (Body::upload_end(end), Some(leadership)) => {
                leadership.uploads.handle_end(&mut self.consensus, from, &end);
            }
            _ => {}
        }
        Ok(())
    }

    /// Heartbeats wait behind a long frame, so its parts stand in for them. Otherwise an entry that
    /// takes an election timeout to send would unseat each leader that sends it.
    pub fn handle_receiving(&mut self, cx: &Context, from: NodeId) {
        if self.consensus.raft().leader_id == from.0 && self.shares_leader(cx, from) {
            self.consensus.hear_leader(from, cx.io.now);
        }
    }

    /// For the same reason, a follower that sends anything at all counts as answering the leader,
    /// for as long as it says that it hears from it. No commit or read relies on this.
    pub(super) fn hear_followers(&mut self, cx: &Context) {
        let is_recent = |at| cx.io.now.since(at) <= cx.io.settings.heartbeat;
        for id in cx.links.peers().map(|peer| peer.id) {
            if self.consensus.is_leading()
                && self.shares_leader(cx, id)
                && cx.links.heard(id).is_some_and(is_recent)
            {
                self.consensus.hear_follower(id);
            }
        }
    }

    fn shares_leader(&self, cx: &Context, id: NodeId) -> bool {
        let own = (self.consensus.term(), self.consensus.raft().leader_id);
        self.member_peer(cx, id).is_some_and(|peer| (peer.status.term, peer.status.leader) == own)
    }

    fn warn_of_dropped(&self, cx: &mut Context, from: NodeId, why: &str) {
        cx.io.warn(format!("dropped a Raft message from {}: {why}", self.config().name_of(from)));
    }

    fn handle_raft(
        &mut self,
        cx: &mut Context,
        requests: &mut Requests,
        from: NodeId,
        message: Message,
    ) -> Result<(), Error> {
        match self.consensus.check(from, &message) {
            Ok(()) if message.msg_type == MessageType::MsgSnapshot => {
                match Snapshot::from_raft(message.get_snapshot()) {
                    Ok(snapshot) if snapshot.state.cluster == self.cluster() => {
                        return self.handle_snapshot(cx, requests, message, snapshot);
                    }
                    Ok(_) => self.warn_of_dropped(cx, from, "its snapshot is of another cluster"),
                    Err(error) => self.warn_of_dropped(cx, from, error.message()),
                }
            }
            Ok(()) => {
                let log = &self.consensus.raft().raft_log;
                let last_stamped = message.entries.iter().rfind(|entry| !entry.context.is_empty());
                let is_new = |entry: &Entry| {
                    entry.index > log.committed && !log.match_term(entry.index, entry.term)
                };
                if last_stamped.is_some_and(is_new) && message.term >= self.consensus.term() {
                    self.stamp_seen_at = cx.io.now;
                }
                self.consensus.step(cx, message);
            }
            Err(Rejected::Stale) => {}
            Err(Rejected::Malformed(why)) => self.warn_of_dropped(cx, from, why),
            Err(Rejected::Forgotten { commit }) => {
                cx.io
                    .warn(format!("the leader saw this node store entry {commit}, which it lacks"));
                DoubtCause::Forgotten.raise(cx.disk.metadata_mut());
            }
        }
        Ok(())
    }

    fn handle_snapshot(
        &mut self,
        cx: &mut Context,
        requests: &mut Requests,
        message: Message,
        snapshot: Snapshot,
    ) -> Result<(), Error> {
        snapshot.state.config.check_supported(&cx.me.profile)?;
        if !self.config().is_known() {
            self.applier.head_start.check_cluster(&snapshot.state, false)?;
        }
        let (index, term) = snapshot.position();
        let is_needless = message.term < self.consensus.term()
            || index <= self.consensus.committed()
            || self.consensus.raft().raft_log.match_term(index, term);
        let Some(file) = snapshot.file.filter(|_| !is_needless) else {
            return self.install(cx, requests, message, snapshot).map(drop);
        };
        match &mut self.download {
            Some(download) if download.is_of(NodeId(message.from), file.id.0) => {
                download.message.term = download.message.term.max(message.term);
            }
            // A delayed message must not replace the transfer that the leader now serves.
            Some(download)
                if (download.message.term, download.snapshot.state.index)
                    > (message.term, index) => {}
            slot => {
                info!(cx.io.logger, "receiving a snapshot"; "index" => index, "bytes" => file.size);
                let new = Download::new(&mut cx.io, message, snapshot, file);
                slot.replace(new).inspect(|old| old.discard(&mut cx.io));
            }
        }
        Ok(())
    }

    pub fn handle_chunk_written(&mut self, file: FileId) {
        if let Some(download) = &mut self.download {
            download.handle_written(file);
        }
    }

    pub fn handle_sealed(
        &mut self,
        cx: &mut Context,
        requests: &mut Requests,
        file: FileId,
        sound: bool,
    ) -> Result<(), Error> {
        let Some(download) = self.download.take_if(|d| d.file().id == file) else { return Ok(()) };
        let snapshot = Snapshot { file: Some(download.file()), ..download.snapshot.clone() };
        if !sound {
            cx.io.warn("a snapshot from the leader failed its checksum; asking for another".into());
        }
        download.report(cx, sound);
        if !sound || !self.install(cx, requests, download.message.clone(), snapshot)? {
            download.discard(&mut cx.io);
        }
        Ok(())
    }

    /// Offers raft a snapshot whose file is durable, and returns whether raft took it.
    fn install(
        &mut self,
        cx: &mut Context,
        requests: &mut Requests,
        message: Message,
        snapshot: Snapshot,
    ) -> Result<bool, Error> {
        self.consensus.step(cx, message);
        if !self.consensus.took_snapshot() {
            return Ok(false);
        }
        info!(cx.io.logger, "installing a snapshot"; "index" => snapshot.state.index);
        // The Ready runs at once, so that the snapshot and the emptied log are one write.
        cx.disk.metadata_mut().set_snapshot((&snapshot).into());
        self.run_raft(cx, &mut requests.reads)?;
        self.snapshots.adopt(&cx.io, self.consensus.log_mut(), &snapshot);
        self.applier.restore(&mut cx.io, &snapshot);
        (self.state, self.stamp_seen_at) = (snapshot.state, cx.io.now);
        requests.writes.observe(&mut cx.io, self.state.sessions.of(cx.me.id), self.state.index);
        cx.io.needs_reconcile = true;
        Ok(true)
    }
}
