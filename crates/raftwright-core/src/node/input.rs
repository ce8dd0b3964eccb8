//! The inputs, each passed to the module that it concerns.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;

use super::{Core, phase::Phase};
use crate::{
    client::{Requests, WriteOptions},
    context::Context,
    format::{Body, JoinState, LogEntry, proto as pb},
    io::{Closed, Io},
    lifecycle::{Doubt, check_duplicate},
    member::Replica,
    state::Joint,
    transport::{Party, Problem},
    types::{Error, ErrorCode, FileId, LinkId, NodeId, RequestId, SnapshotFile, Time, Token},
};

impl Core {
    /// Runs an input, unless the node has ended. An error ends it.
    fn input(&mut self, handle: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if !self.run_state.has_ended() {
            self.is_dirty = true;
            let result = handle(self);
            self.fail_on_error(result);
        }
    }

    fn context_input(&mut self, handle: impl FnOnce(&mut Context)) {
        self.input(|core| {
            handle(&mut core.cx);
            Ok(())
        });
    }

    fn replica_input(
        &mut self,
        handle: impl FnOnce(&mut Replica, &mut Context, &mut Requests) -> Result<(), Error>,
    ) {
        self.input(|core| match &mut core.phase {
            Phase::Member(replica, _) => handle(replica, &mut core.cx, &mut core.requests),
            _ => Ok(()),
        });
    }

    /// Sets the clock, which never goes back.
    pub fn handle_time(&mut self, now: Time) {
        self.cx.io.now = self.cx.io.now.max(now);
        self.is_dirty |= now >= self.next_deadline();
    }

    /// Answers [`Output::Resolve`](crate::Output::Resolve).
    pub fn handle_resolved(&mut self, address: &str, answers: Result<Vec<SocketAddr>, String>) {
        self.context_input(|cx| cx.links.handle_resolved(&mut cx.io, &cx.me, address, answers));
    }

    /// Names a connection that someone else has made.
    pub fn handle_accepted(&mut self, from: SocketAddr) -> LinkId {
        let outputs = self.cx.io.outputs.len();
        let link = self.cx.links.handle_accepted(&mut self.cx.io, from);
        if self.run_state.has_ended() {
            self.cx.io.outputs.truncate(outputs);
        }
        link
    }

    /// The longest frame to read from a link now. A longer one is [`Closed::Junk`].
    pub fn frame_limit(&self, link: LinkId) -> usize {
        self.cx.links.frame_limit(link)
    }

    /// Says that part of a long frame has arrived, so the link is alive.
    pub fn handle_receiving(&mut self, link: LinkId) {
        self.cx.links.touch(&self.cx.io, link);
        if let (Some(Party::Node(from)), Phase::Member(replica, _)) =
            (self.cx.links.party(link), &mut self.phase)
        {
            replica.handle_receiving(&self.cx, from);
        }
    }

    /// Says that an [`Output::Send`](crate::Output::Send) found the link's queue full.
    pub fn handle_dropped(&mut self, link: LinkId) {
        self.context_input(|cx| cx.links.handle_dropped(&mut cx.io, link));
    }

    /// Says that a link has closed, or never opened.
    pub fn handle_closed(&mut self, link: LinkId, why: Closed) {
        self.context_input(|cx| cx.links.handle_closed(&mut cx.io, link, why));
    }

    /// Takes a frame. The core may keep slices of it, so it should not share a larger buffer.
    ///
    /// A link's first frame each way must arrive first. Later ones may be lost, doubled or reordered.
    pub fn handle_frame(&mut self, link: LinkId, frame: Bytes) {
        self.input(|core| {
            let cx = &mut core.cx;
            let Some(party) = cx.links.party(link) else { return Ok(()) };
            cx.links.touch(&cx.io, link);
            let body = pb::decode::<pb::Frame>("a frame", &frame).map(|frame| frame.body);
            match (party, body) {
                (Party::Stranger, Ok(Some(Body::hello(hello)))) => {
                    return core.handle_hello(link, &hello);
                }
                (Party::Stranger, Ok(_)) => {
                    cx.links.close(
                        &mut cx.io,
                        link,
                        Problem::Junk("it did not start with a hello".into()),
                    );
                }
                (_, Err(error)) => {
                    cx.links.close(&mut cx.io, link, Problem::Junk(error.message().into()))
                }
                (Party::Admin, Ok(Some(body))) => core.handle_admin(link, body),
                (Party::Node(from), Ok(Some(body))) => return core.handle_peer(from, link, body),
                // A kind of frame from a later release.
                (_, Ok(_)) => {}
            }
            Ok(())
        });
    }

    fn handle_hello(&mut self, link: LinkId, hello: &pb::Hello) -> Result<(), Error> {
        let rejection = self.replica().and_then(|replica| replica.rejects_hello(&self.cx, hello));
        let Context { io, me, links, .. } = &mut self.cx;
        let dialled = links.dialled_address(link).map(String::from);
        links.handle_hello(io, me, link, hello, rejection);
        let status = hello.get_status();
        if let Some(address) = dialled
            && JoinState::from_wire(status.join_state, status.cluster).bound_to().is_some()
        {
            check_duplicate(&mut self.cx, &address, hello)?;
            self.handle_refusal(hello.get_refusal());
        }
        match &self.phase {
            Phase::Member(replica, Some(_)) => Doubt::check_original(&mut self.cx, replica),
            _ => Ok(()),
        }
    }

    fn handle_peer(&mut self, from: NodeId, link: LinkId, body: Body) -> Result<(), Error> {
        let cx = &mut self.cx;
        match body {
            Body::status(status) => cx.links.handle_status(&mut cx.io, &cx.me, from, status),
            Body::goodbye(refusal) => {
                let cluster = cx.links.peer(from).and_then(|peer| peer.join_state().bound_to());
                cx.links.close(&mut cx.io, link, Problem::Refusal((&refusal).into()));
                if cluster.is_some() {
                    self.handle_refusal(&refusal);
                }
            }
            body => return self.handle_in_phase(from, link, body),
        }
        Ok(())
    }

    /// Says that every [`Output::Write`](crate::Output::Write) up to this number is done.
    pub fn handle_written(&mut self, number: u64) {
        self.context_input(|cx| {
            let was_durable = cx.disk.metadata_is_durable();
            cx.disk.handle_written(number);
            cx.io.needs_reconcile |= cx.disk.metadata_is_durable() != was_durable;
        });
    }

    /// Answers the [`Output::Fetch`](crate::Output::Fetch) that began at `first`.
    pub fn handle_fetched(&mut self, first: u64, entries: Vec<LogEntry>) {
        self.replica_input(|replica, _, _| replica.handle_fetched(first, entries));
    }

    /// Answers [`Job::Snapshot`](crate::Job::Snapshot).
    pub fn handle_snapshot_saved(&mut self, file: SnapshotFile) {
        self.replica_input(|replica, cx, _| {
            replica.handle_snapshot_saved(cx, file);
            Ok(())
        });
    }

    /// Answers [`FileJob::Read`](crate::FileJob::Read).
    pub fn handle_chunk_read(&mut self, link: LinkId, file: FileId, offset: u64, data: Bytes) {
        let chunk = pb::Chunk { file: file.0, offset, data, ..Default::default() };
        self.context_input(|cx| {
            cx.links.end_chunk_read(link);
            cx.send_on(link, Body::chunk(chunk));
        });
    }

    /// Answers [`FileJob::Append`](crate::FileJob::Append).
    pub fn handle_chunk_written(&mut self, file: FileId) {
        self.replica_input(|replica, _, _| {
            replica.handle_chunk_written(file);
            Ok(())
        });
    }

    /// Answers [`FileJob::Seal`](crate::FileJob::Seal).
    pub fn handle_sealed(&mut self, file: FileId, sound: bool) {
        self.replica_input(|replica, cx, requests| {
            replica.handle_sealed(cx, requests, file, sound)
        });
    }

    /// Answers [`Job::Applied`](crate::Job::Applied). Repeats and lower values are harmless.
    pub fn handle_applied(&mut self, index: u64) {
        if let Phase::Member(replica, _) = &mut self.phase
            && index > replica.applied()
        {
            replica.handle_applied(index);
            self.is_dirty = true;
        }
    }

    /// Says how many [`Job`](crate::Job)s are done since the start. `steps` is any count that moves
    /// while a long job makes progress. Without a call in each turn, the node seems stalled.
    pub fn handle_apply_progress(&mut self, jobs_done: u64, steps: u64) {
        self.cx.stalls.handle_apply_progress(jobs_done, steps);
        self.requests.reads.handle_jobs_done(jobs_done);
    }

    /// Takes a write. Those of one turn are packed together. With a token, it applies only in an
    /// entry of that term, and otherwise ends with `not_leader`.
    pub fn handle_propose(
        &mut self,
        request: RequestId,
        command: &[u8],
        token: Option<Token>,
        deadline: Time,
    ) {
        self.write(request, command, WriteOptions { token, publishes: false }, deadline);
    }

    pub(super) fn write(
        &mut self,
        request: RequestId,
        command: &[u8],
        options: WriteOptions,
        deadline: Time,
    ) {
        self.request(request, |core| match options.token {
            Some(old) if old.fence() < core.term() => Err(old.refusal(core.term())),
            _ => core.requests.writes.push(request, command, options, deadline),
        });
    }

    /// Takes a linearizable read for one that found the local state too old, and would rather fail
    /// than wait: at once without a leader, and otherwise within an election timeout.
    pub fn handle_refresh(&mut self, request: RequestId, deadline: Time) {
        let Io { now, settings, .. } = &self.cx.io;
        let time_limit = self.leader().map_or(Duration::ZERO, |_| settings.election_timeout);
        self.handle_barrier(request, deadline.min(*now + time_limit));
    }

    /// Takes a linearizable read.
    pub fn handle_barrier(&mut self, request: RequestId, deadline: Time) {
        self.request(request, |core| core.requests.reads.push(request, deadline));
    }

    /// Takes a request that is done once the node is ready.
    pub fn handle_ready(&mut self, request: RequestId, deadline: Time) {
        self.request(request, |core| core.awaiting_ready.push(request, deadline));
    }

    fn request(&mut self, request: RequestId, accept: impl FnOnce(&mut Self) -> Result<(), Error>) {
        self.is_dirty = true;
        let leaving = self.replica().filter(|replica| replica.is_leaving(&self.cx)).map(|_| {
            Error::new(
                ErrorCode::Stopped,
                "this node is being removed from its cluster; use another",
            )
        });
        if let Err(error) = self.run_state.refusal().or(leaving).map_or_else(|| accept(self), Err) {
            self.cx.io.fail(request, error);
        }
    }

    /// On the leader, starts one joint change with the configuration's checks, and none of health or
    /// catching up. It lets the simulator reach states that those checks avoid.
    pub fn propose_joint(
        &mut self,
        promote: &[NodeId],
        demote: &[NodeId],
        remove: &[NodeId],
    ) -> Result<(), Error> {
        self.run_state.refusal().map_or(Ok(()), Err)?;
        let Phase::Member(replica, _) = &mut self.phase else {
            return Err(Error::new(ErrorCode::NotLeader, "this node is not a member"));
        };
        self.is_dirty = true;
        let (promote, demote, remove) = (promote.into(), demote.into(), remove.into());
        let joint =
            Joint { version: replica.config().version, promote, demote, remove, hold: true };
        replica.propose_joint(&mut self.cx, joint)
    }
}
