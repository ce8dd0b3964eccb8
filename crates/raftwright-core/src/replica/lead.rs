//! What a leader does besides raft, for one term.

use std::{collections::BTreeMap, time::Duration};

use raft::ProgressState;

use super::{Replica, handover::Handover};
use crate::{
    Commands, Error, ErrorCode, NodeId, Time,
    admission::Admission,
    autopilot,
    checkpoint::Checkpoint,
    consensus::Consensus,
    context::Context,
    health::Health,
    proto::{self as pb, HeaderKind},
    read::ReadIndex,
    roster::{Amendment, Joint, Roster, names},
    snapshot::Transfers,
};

/// When only the leader writes, followers learn a commit from the next append, or after this long.
/// That halves the messages of back-to-back writes.
const COMMIT_NEWS_DELAY: Duration = Duration::from_millis(2);
/// The log is kept for a follower that has answered within this many election timeouts.
const RETAIN_TIMEOUTS: u32 = 10;

/// What this leader has appended for a member, so that a resend does not fill the log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Appended {
    Open { session: u64, replaces: u64 },
    Commands { session: u64, next: u64 },
}

pub struct Leadership {
    term: u64,
    elected_at: Time,
    /// The cluster's elapsed time at one moment of this node's clock.
    clock: (Time, Duration),
    appended: BTreeMap<NodeId, Appended>,
    /// The last amendment's index. They are made one at a time.
    amending: u64,
    /// The commit index that followers have been sent, and when to send a later one.
    announced: u64,
    announce_at: Time,
    /// When a follower last waited on a commit for a request of its own.
    served_at: Option<Time>,
    handover: Handover,
    pub health: Health,
    pub admission: Admission,
    pub reads: ReadIndex,
    pub transfers: Transfers,
}

impl Leadership {
    pub fn new(cx: &Context, term: u64, elapsed: Duration) -> Self {
        Self {
            term,
            elected_at: cx.env.now,
            clock: (cx.env.now, elapsed),
            appended: BTreeMap::new(),
            amending: 0,
            announced: 0,
            announce_at: Time::NEVER,
            served_at: None,
            handover: Handover::default(),
            health: Health::default(),
            admission: Admission::default(),
            reads: ReadIndex::default(),
            transfers: Transfers::default(),
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn next_deadline(&self) -> Time {
        self.announce_at
    }

    fn elapsed(&self, now: Time) -> Duration {
        self.clock.1 + now.since(self.clock.0)
    }

    fn header(&self, cx: &Context, kind: HeaderKind) -> pb::Header {
        let elapsed_us = self.elapsed(cx.env.now).as_micros() as u64;
        pb::Header { format: pb::FORMAT, elapsed_us, kind: Some(kind), ..Default::default() }
    }

    /// Appends a member's entry. `false` if it should be offered again.
    pub fn append(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        from: NodeId,
        mut forward: pb::Forward,
    ) -> bool {
        let Some(kind) = forward.take_header().kind else { return false };
        let before = self.appended.get(&from).copied();
        let after = match &kind {
            HeaderKind::open_session(open) if open.node == from.0 && forward.data.is_empty() => {
                Appended::Open { session: open.session, replaces: open.replaces }
            }
            HeaderKind::commands(commands) if commands.node == from.0 => {
                let (session, number) = (commands.session, commands.number);
                let next = match before {
                    Some(Appended::Commands { session: same, next }) if same == session => next,
                    _ => 0,
                };
                if number != next.max(forward.oldest) {
                    return number < next;
                }
                if from != cx.me.id
                    && Commands::parse(forward.data.clone(), commands.count).is_none()
                {
                    return false;
                }
                Appended::Commands { session, next: number.saturating_add(1) }
            }
            _ => return false,
        };
        if before != Some(after) {
            if cx.disk.is_backed_up() || !consensus.propose(&self.header(cx, kind), forward.data) {
                return false;
            }
            self.appended.insert(from, after);
            (self.announced, self.announce_at) = (consensus.committed(), Time::NEVER);
        }
        true
    }

    /// A follower takes its results from its own apply, so now commits are news at once.
    pub fn serve_follower(&mut self, cx: &Context, consensus: &mut Consensus) {
        self.served_at = Some(cx.env.now);
        consensus.announce_commits(true);
    }

    /// Returns whether raft has been given more to do.
    pub fn advance(&mut self, cx: &Context, consensus: &mut Consensus) -> bool {
        let is_due = cx.env.now >= self.announce_at;
        if is_due {
            (self.announced, self.announce_at) = (consensus.committed(), Time::NEVER);
            consensus.broadcast();
        } else if consensus.committed() > self.announced && self.announce_at == Time::NEVER {
            self.announce_at = cx.env.now + COMMIT_NEWS_DELAY;
        }
        self.reads.start(consensus, cx.me.nonce) || is_due
    }

    pub fn tick(&mut self, cx: &Context, consensus: &mut Consensus) {
        let is_recent = |at| cx.env.now.since(at) < cx.env.settings.election_timeout;
        consensus.announce_commits(self.served_at.is_some_and(is_recent));
        self.transfers.expire(&cx.env, consensus);
    }

    /// For each follower that answers, the index after which it needs the log. A new leader has
    /// heard from none yet, and gives each the same time to answer.
    pub fn needed_log(&self, cx: &Context, consensus: &Consensus) -> Vec<u64> {
        let patience = cx.env.settings.election_timeout * RETAIN_TIMEOUTS;
        let heard = |id| consensus.heard(NodeId(id)).unwrap_or(self.elected_at);
        let answers = |id: u64| id != cx.me.id.0 && cx.env.now.since(heard(id)) < patience;
        let followers = consensus.raft().prs().iter().filter(|(id, _)| answers(**id));
        followers
            .map(|(_, progress)| match progress.state {
                ProgressState::Snapshot => progress.pending_snapshot,
                ProgressState::Probe => progress.next_idx - 1,
                ProgressState::Replicate => progress.matched,
            })
            .collect()
    }

    /// The latest time since which a quorum has answered.
    pub fn confirmed(&self, cx: &Context, consensus: &Consensus, roster: &Roster) -> Option<Time> {
        let heard = |id| if id == cx.me.id { Some(cx.env.now) } else { consensus.heard(id) };
        let times = roster.members().filter_map(|member| heard(member.id));
        times.filter(|at| roster.margin(|id| heard(id) >= Some(*at)).is_some()).max()
    }

    /// Judges health, and takes the next step in membership.
    pub fn attend(
        &mut self,
        cx: &mut Context,
        consensus: &mut Consensus,
        state: &Checkpoint,
        applied: u64,
        is_stopping: bool,
    ) {
        let roster = &state.roster;
        if state.elapsed > self.elapsed(cx.env.now) {
            // Entries of earlier leaders have applied since this term began.
            self.clock = (cx.env.now, state.elapsed);
        }
        self.appended.retain(|id, _| roster.member(*id).is_some());
        self.health.assess(cx, consensus, roster, applied);
        if state.term < self.term {
            // The roster may lack what earlier leaders committed.
            return;
        }
        self.admission.answer(cx, roster);
        if is_stopping || !roster.member(cx.me.id).is_some_and(|me| me.voter) {
            self.handover.pursue(cx, consensus, roster, self.health.verdicts());
        } else if self.can_amend(consensus, state)
            && let Some((amendment, reason)) = self.next_amendment(cx, roster)
        {
            self.amend(cx, consensus, &amendment, reason);
        }
    }

    fn can_amend(&self, consensus: &Consensus, state: &Checkpoint) -> bool {
        consensus.can_reconfigure() && state.index >= self.amending
    }

    /// Every leader finishes a joint change that it finds, so none depends on who began it.
    fn next_amendment(&self, cx: &Context, roster: &Roster) -> Option<(Amendment, String)> {
        if roster.is_joint() {
            let voters = names(roster.voters()).join(", ");
            return Some((
                Amendment::LeaveJoint,
                format!("the change is complete: the voters are {voters}"),
            ));
        }
        let level = roster.supported_level();
        updated_member(cx, roster)
            .or_else(|| self.admission.next(cx, roster))
            .or_else(|| {
                let reason = || format!("every member supports feature level {level}");
                (level > roster.feature_level)
                    .then(|| (Amendment::RaiseFeatureLevel(level), reason()))
            })
            .or_else(|| {
                let (joint, why) = autopilot::next_change(roster, self.health.verdicts())?;
                enter_joint(roster, joint, &why).ok()
            })
    }

    fn amend(
        &mut self,
        cx: &mut Context,
        consensus: &mut Consensus,
        amendment: &Amendment,
        reason: String,
    ) {
        let stored = pb::Amendment { reason, kind: Some(amendment.into()), ..Default::default() };
        let header = self.header(cx, HeaderKind::amendment(stored));
        let is_appended = match amendment.conf_change() {
            Some(change) => consensus.propose_conf_change(&header, &change),
            None => consensus.propose(&header, Default::default()),
        };
        if is_appended {
            self.amending = consensus.raft().raft_log.last_index();
        }
    }
}

/// The update of a member that now describes itself otherwise than the roster does.
fn updated_member(cx: &Context, roster: &Roster) -> Option<(Amendment, String)> {
    let peers = cx.links.peers().map(|peer| (peer.id, &peer.profile));
    peers.chain([(cx.me.id, &cx.me.profile)]).find_map(|(id, profile)| {
        let old = &roster.member(id).filter(|member| member.profile != *profile)?.profile;
        let reason = match old.address == profile.address {
            true => format!("{} started with other settings", profile.name),
            false => format!("{} moved from {} to {}", profile.name, old.address, profile.address),
        };
        let update = Amendment::Update(id, profile.clone());
        roster.amended(&update, &reason).is_ok().then_some((update, reason))
    })
}

fn enter_joint(roster: &Roster, joint: Joint, why: &str) -> Result<(Amendment, String), String> {
    let amendment = Amendment::EnterJoint(joint);
    let steps = roster.describe_joint(&roster.amended(&amendment, why)?);
    Ok((amendment, format!("{why}: {steps}")))
}

impl Replica {
    pub fn propose_joint(&mut self, cx: &mut Context, joint: Joint) -> Result<(), Error> {
        self.follow_role(cx);
        let Some(leadership) = &mut self.leadership else {
            return Err(Error::new(ErrorCode::NotLeader, "only the leader changes the membership"));
        };
        if !leadership.can_amend(&self.consensus, &self.state) || self.state.roster.is_joint() {
            return Err(Error::new(ErrorCode::ChangeInProgress, "another change is under way"));
        }
        let (amendment, reason) = enter_joint(&self.state.roster, joint, "asked for")
            .map_err(|why| Error::new(ErrorCode::Misuse, why))?;
        leadership.amend(cx, &mut self.consensus, &amendment, reason);
        Ok(())
    }

    /// Whether this node leads, and could hand over to a healthy voter.
    pub fn has_successor(&self, cx: &Context) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| {
            Handover::successors(cx, self.roster(), leadership.health.verdicts()).next().is_some()
        })
    }
}
