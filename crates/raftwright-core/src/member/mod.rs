//! A member: raft, the replicated state and snapshots, and while it leads, the leader's duties.

mod apply;
mod failover;
mod gate;
mod head_start;
mod leading;
mod operator;
mod receive;
mod report;
mod stall;
mod start;

use std::collections::BTreeMap;

use raft::eraftpb::MessageType;

pub use self::stall::Stalls;
use self::{apply::Applier, failover::Failover};
use crate::{
    client::{Reads, Requests},
    consensus::{Consensus, Outbox},
    context::Context,
    format::{Body, JoinState, LogEntry, proto as pb},
    io::Output,
    leader::Leader,
    lifecycle::Claims,
    snapshot::{Download, Snapshots},
    state::{ClusterConfig, ReplicatedState},
    transport::Peer,
    types::{ClusterId, Error, NodeId, Published, Route, SnapshotFile, Time},
};

pub struct Replica {
    consensus: Consensus,
    /// As of the last entry that has been handed to the state machine.
    state: ReplicatedState,
    applier: Applier,
    snapshots: Snapshots,
    download: Option<Download>,
    leadership: Option<Leader>,
    failover: Option<Failover>,
    claims: Claims,
    has_had_leader: bool,
    /// When this node last stored or applied an entry with an elapsed time. Counting from any
    /// earlier, it could pass the time of an entry that it has yet to apply by more than has truly
    /// passed, and a lock taken in that entry would expire early.
    stamp_seen_at: Time,
    campaign_at: Time,
    tidy_at: Time,
}

impl Replica {
    pub fn cluster(&self) -> ClusterId {
        self.state.cluster
    }

    pub fn config(&self) -> &ClusterConfig {
        &self.state.config
    }

    pub fn consensus(&self) -> &Consensus {
        &self.consensus
    }

    /// What the state machine has applied.
    pub fn applied(&self) -> u64 {
        self.applier.applied()
    }

    pub fn published(&self) -> &Published {
        &self.state.published
    }

    /// Changes whenever the configuration does, also without a new version.
    pub fn config_index(&self) -> u64 {
        self.applier.config_index
    }

    /// A peer that is a member of this cluster, though perhaps not in this node's configuration yet.
    fn member_peer<'a>(&self, cx: &'a Context, id: NodeId) -> Option<&'a Peer> {
        cx.links.peer(id).filter(|peer| peer.join_state() == JoinState::Member(self.state.cluster))
    }

    /// The way to a leader that this node is in touch with.
    pub fn route(&self, cx: &Context) -> Option<Route> {
        let (leader, term) = (NodeId::new(self.consensus.raft().leader_id)?, self.consensus.term());
        if leader == cx.me.id {
            return Some(Route { leader, term, link: None });
        }
        let is_recent = |at: &Time| cx.io.now.since(*at) <= cx.io.settings.election_timeout;
        self.consensus.heard(leader).filter(is_recent)?;
        Some(Route { leader, term, link: Some(cx.links.route(leader)?) })
    }

    pub fn next_deadline(&self, now: Time) -> Time {
        match &self.leadership {
            _ if self.applier.has_more() => now,
            Some(leadership) => leadership.next_deadline(),
            None => self.failover.as_ref().map_or(Time::NEVER, |failover| failover.campaign_at),
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if cx.me.claims.is_none() {
            self.hear_followers(cx);
            self.consensus.tick(cx);
        }
        self.follow_role(cx);
        if let Some(leadership) = &mut self.leadership {
            leadership.tick(cx, &mut self.consensus);
        }
        let term = self.consensus.term();
        if let Some(old) = self.download.take_if(|d| d.message.term < term || d.is_stalled(&cx.io))
        {
            old.discard(&mut cx.io);
        }
        if cx.io.now >= self.tidy_at {
            self.tidy_at = cx.io.now + cx.io.settings.election_timeout;
            self.consensus.log_mut().age_runs();
            self.trim(cx);
            cx.disk.note_commit(&mut cx.io);
        }
    }

    /// A follower keeps what its leader keeps for the others. It may lead next, and a member that it
    /// had to send a snapshot would lose the results of its writes in flight.
    fn trim(&mut self, cx: &mut Context) {
        let reported = || {
            let Route { leader, term, .. } = self.route(cx)?;
            let said = &cx.links.peer(leader)?.status;
            ((said.leader, said.term) == (leader.0, term)).then(|| said.needed_log.clone())
        };
        if let Some(needed) = self.needed_log(cx).or_else(reported) {
            self.snapshots.trim(cx, self.consensus.log_mut(), needed.into_iter());
        }
    }

    /// `None` unless this node leads.
    fn needed_log(&self, cx: &Context) -> Option<Vec<u64>> {
        self.leadership.as_ref().map(|leadership| leadership.needed_log(cx, &self.consensus))
    }

    /// Keeps `leadership` in step with raft. It lasts for one term.
    fn follow_role(&mut self, cx: &mut Context) {
        let term = self.consensus.is_leading().then(|| self.consensus.term());
        if self.leadership.as_ref().map(Leader::term) != term {
            // At least this much has passed, so a change of leader sets no time to live back.
            let elapsed = self.state.elapsed + cx.io.now.since(self.stamp_seen_at);
            self.leadership = term.map(|_| Leader::new(cx, &self.consensus, elapsed));
            cx.io.needs_reconcile = true;
        }
    }

    /// Everything on the path of a write or a read. It runs in every turn.
    pub fn advance(&mut self, cx: &mut Context, requests: &mut Requests) -> Result<(), Error> {
        for id in cx.links.take_interrupted() {
            self.consensus.report_unreachable(id);
        }
        self.fail_over(cx);
        self.run_raft(cx, &mut requests.reads)?;
        self.apply(cx, &mut requests.writes)?;
        self.send_requests(cx, requests);
        loop {
            self.run_raft(cx, &mut requests.reads)?;
            let Some(leadership) = &mut self.leadership else { break };
            if !leadership.advance(cx, &mut self.consensus) {
                break;
            }
        }
        self.send_answers(cx, requests);
        requests.reads.release(&mut cx.io, self.state.index);
        if let Some(download) = &mut self.download {
            download.pull(cx);
        }
        self.consensus.log_mut().poll_fetches(&mut cx.io);
        Ok(())
    }

    fn run_raft(&mut self, cx: &mut Context, reads: &mut Reads) -> Result<(), Error> {
        self.follow_role(cx);
        let mut out = Outbox::default();
        self.consensus.advance(cx, &mut out)?;
        for message in out.messages {
            let to = NodeId(message.to);
            if let Some(leadership) = &mut self.leadership
                && message.msg_type == MessageType::MsgSnapshot
            {
                leadership.uploads.begin(&cx.io, &message);
            }
            // A node in doubt goes by another ID, and what raft still had to say is dropped.
            let link = cx.links.route(to).filter(|_| message.from == cx.me.id.0);
            match self.member_peer(cx, to).and(link) {
                Some(link) => cx.io.emit(Output::Send { link, frame: pb::raft_frame(&message) }),
                None => self.consensus.report_unreachable(to),
            }
        }
        let Some(leadership) = &mut self.leadership else { return Ok(()) };
        for state in out.reads {
            for (link, round) in leadership.reads.finish(&state) {
                let answer = pb::ReadAnswer { round, index: state.index, ..Default::default() };
                match link {
                    Some(link) => cx.send_on(link, Body::read_answer(answer)),
                    None => reads.handle_answer(cx.me.id, round, state.index),
                }
            }
        }
        Ok(())
    }

    fn send_requests(&mut self, cx: &mut Context, requests: &mut Requests) {
        self.follow_role(cx);
        let route = self.route(cx).filter(|_| self.state.config.member(cx.me.id).is_some());
        let Some(route) = route else { return };
        let (session, me) = (self.state.sessions.of(cx.me.id), cx.me.id);
        let round = requests.reads.next_round(cx, route);
        self.has_had_leader = true;
        if let Some(link) = route.link {
            requests.writes.send(cx, route, session, |cx, forward| {
                cx.send_on(link, Body::forward(forward));
                true
            });
            if let Some(round) = round {
                cx.send_on(link, Body::read_request(round));
            }
        } else if let Some(leadership) = &mut self.leadership {
            requests.writes.send(cx, route, session, |cx, forward| {
                leadership.append(cx, &mut self.consensus, me, forward)
            });
            round.into_iter().for_each(|round| leadership.reads.ask(None, &round));
        }
    }

    /// The duties that can wait for a tick, or for news of peers.
    pub fn reconcile(&mut self, cx: &mut Context, requests: &mut Requests, is_stopping: bool) {
        self.follow_role(cx);
        self.forward_requests(cx, requests);
        self.reconcile_as_leader(cx, is_stopping);
        if self.leadership.is_none() && !is_stopping {
            self.notice_lost_leader(cx);
            if !self.has_had_leader {
                self.campaign_early(cx);
            }
        }
        // Before the guard, so that a node gets the answer to its own removal before its goodbye.
        self.send_answers(cx, requests);
        self.guard(cx);
        self.serve_backups(cx, requests);
        let is_needed = |file| {
            requests.backups.keeps(file)
                || self.leadership.as_ref().is_some_and(|l| l.uploads.is_sending(file))
        };
        self.snapshots.delete_old(cx, self.applier.applied(), is_needed);
    }

    /// Whether a joint change is removing this node, or has.
    pub fn is_leaving(&self, cx: &Context) -> bool {
        self.config().member(cx.me.id).is_some_and(|me| me.leaving)
            || self.config().tombstone(cx.me.id).is_some()
    }

    /// Spares a cluster that has just formed or restarted the wait for an election timeout. It asks
    /// only for pre-votes, which disturb no leader.
    fn campaign_early(&mut self, cx: &Context) {
        let config = &self.state.config;
        let peers =
            || config.members().filter(|m| m.votes()).filter_map(|m| self.member_peer(cx, m.id));
        let is_first = peers().all(|peer| peer.status.leader == 0 && peer.id > cx.me.id);
        let has_quorum = config
            .failure_tolerance(|id| id == cx.me.id || self.member_peer(cx, id).is_some())
            .is_some();
        let is_waiting =
            self.consensus.is_candidate() || self.consensus.raft().leader_id != raft::INVALID_ID;
        // Peers ignore this node until it tells them that it is a member.
        if cx.disk.public_join_state().cluster().is_some()
            && is_first
            && has_quorum
            && !is_waiting
            && cx.io.now >= self.campaign_at
            && self.consensus.campaign()
        {
            self.campaign_at = cx.io.now + cx.io.settings.election_timeout;
        }
    }

    /// The addresses to dial, each with the node that should answer.
    pub fn targets(&self, cx: &Context) -> BTreeMap<String, Option<NodeId>> {
        let mut targets = BTreeMap::new();
        let mut members: Vec<_> = self.config().members().collect();
        // Of two members at one address, the later is the one that runs there.
        members.sort_by_key(|member| member.since);
        for member in members {
            if member.id != cx.me.id && cx.links.peer(member.id).is_none() {
                let addresses =
                    [Some(member.profile.address.as_str()), cx.links.learnt_address(member.id)];
                targets
                    .extend(addresses.into_iter().flatten().map(|a| (a.into(), Some(member.id))));
            }
        }
        if let Some(leadership) = &self.leadership {
            let newcomers = leadership.reconfigurer.admission.newcomers(cx);
            targets.extend(newcomers.map(|peer| (peer.profile.address.clone(), Some(peer.id))));
            targets.extend(leadership.reconfigurer.operations.targets());
        }
        targets
    }

    pub fn handle_applied(&mut self, index: u64) {
        self.applier.handle_applied(index);
    }

    pub fn handle_fetched(&mut self, first: u64, entries: Vec<LogEntry>) -> Result<(), Error> {
        self.consensus.handle_fetched(first, entries)
    }

    pub fn handle_snapshot_saved(&mut self, cx: &mut Context, file: SnapshotFile) {
        self.snapshots.handle_saved(cx, self.consensus.log_mut(), file);
        self.trim(cx);
        // A follower may be waiting for this snapshot.
        self.consensus.ping();
    }
}
