//! The leader's next step in membership. It makes one amendment at a time.

use super::{Replica, Successor, handover::Handover, lead::Leadership};
use crate::{
    Error, ErrorCode, NodeId, Time,
    admission::Admission,
    autopilot,
    change::{Errands, View},
    consensus::Consensus,
    context::Context,
    health::{Verdicts, is_confirmed},
    identity::Standing,
    proto::{self as pb, HeaderKind},
    roster::{Amendment, Joint, Roster, names},
};

/// An amendment, its reason, and the operator's request that it serves or 0.
type Proposal = (Amendment, String, u64);

/// What a leader keeps for membership, for one term.
#[derive(Default)]
pub struct Amender {
    pub admission: Admission,
    pub errands: Errands,
    /// The last amendment's index.
    last: u64,
    /// When this leader first saw the present joint state.
    joint_since: Option<Time>,
    /// The change that autopilot wants, and since when, while the members' health is confirmed.
    wanted: Option<(Joint, Time)>,
}

impl Amender {
    /// Every leader finishes a joint change that it finds, so none depends on who began it.
    fn leave_joint(
        &mut self,
        cx: &Context,
        roster: &Roster,
        health: &Verdicts,
    ) -> Option<Proposal> {
        // A member that is leaving gets a moment to finish its own requests.
        let is_busy = |id: NodeId| {
            health.get(&id).is_some_and(|verdict| verdict.silent.is_none())
                && cx.links.peer(id).is_some_and(|peer| !peer.presence.drained)
        };
        let since = *self.joint_since.get_or_insert(cx.env.now);
        if cx.env.now.since(since) < cx.env.settings.election_timeout
            && roster.members().any(|member| member.leaving && is_busy(member.id))
        {
            return None;
        }
        self.joint_since = None;
        let reason =
            format!("the change is complete: the voters are {}", names(roster.voters()).join(", "));
        Some((Amendment::LeaveJoint, reason, 0))
    }

    /// What the leader does unasked.
    fn routine(
        &mut self,
        cx: &Context,
        consensus: &Consensus,
        roster: &Roster,
        health: &Verdicts,
    ) -> Option<Proposal> {
        let wanted = self.wanted.take();
        if roster.is_joint() {
            return self.leave_joint(cx, roster, health);
        }
        if let Some((member, reason)) = self.admission.next(cx, roster) {
            let request =
                self.errands.inviter_of(member.id).unwrap_or(self.admission.inviter_of(member.id));
            return Some((Amendment::Admit(member), reason, request));
        }
        let level = roster.supported_level();
        let raise = || {
            let reason = || format!("every member supports feature level {level}");
            (level > roster.feature_level).then(|| (Amendment::RaiseFeatureLevel(level), reason()))
        };
        let autopilot = || {
            let (joint, why) = match self.errands.holds_autopilot() {
                true => autopilot::next_replacement(roster, health),
                false => autopilot::next_change(roster, health),
            }?;
            let since = wanted.filter(|(old, _)| *old == joint).map_or(cx.env.now, |(_, at)| at);
            if !is_confirmed(cx, consensus, health, since) {
                self.wanted = Some((joint, since));
                return None;
            }
            roster.joint_change(joint, &why).ok()
        };
        let (amendment, reason) = needless_replacement(cx, consensus, roster)
            .or_else(|| updated_member(cx, roster))
            .or_else(raise)
            .or_else(autopilot)?;
        Some((amendment, reason, 0))
    }
}

/// The dismissal of a replacement whose original has answered.
fn needless_replacement(
    cx: &Context,
    consensus: &Consensus,
    roster: &Roster,
) -> Option<(Amendment, String)> {
    let answers = |id: NodeId| {
        let is_recent = |at| cx.env.now.since(at) <= cx.env.settings.election_timeout;
        id == cx.me.id
            || (cx.links.peer(id).is_some() && consensus.heard(id).is_some_and(is_recent))
    };
    roster.members().find_map(|heir| {
        // The original may be out of the leader's reach alone.
        let is_heard = cx.links.peer(heir.id).is_some_and(|peer| peer.presence.hears_original);
        let original =
            &roster.member(heir.replaces.filter(|id| is_heard || answers(*id))?)?.profile;
        let reason = format!(
            "{} answered at {}, so the node at {} does not replace it",
            original.name, original.address, heir.profile.address
        );
        Some((Amendment::Dismiss(heir.id), reason))
    })
}

/// The update of a member that now describes itself otherwise than the roster does.
fn updated_member(cx: &Context, roster: &Roster) -> Option<(Amendment, String)> {
    let members = cx.links.peers().filter(|peer| matches!(peer.standing(), Standing::Member(_)));
    let profiles = members.map(|peer| (peer.id, &peer.profile));
    profiles.chain([(cx.me.id, &cx.me.profile)]).find_map(|(id, profile)| {
        let old = &roster.member(id).filter(|member| member.profile != *profile)?.profile;
        let reason = match old.address == profile.address {
            true => format!("{} started with other settings", profile.name),
            false => format!("{} moved from {} to {}", profile.name, old.address, profile.address),
        };
        let update = Amendment::Update(id, profile.clone());
        roster.amended(&update, &reason, 0).is_ok().then_some((update, reason))
    })
}

impl Leadership {
    fn amend(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        (amendment, reason, request): Proposal,
    ) {
        let kind = Some((&amendment).into());
        let header = self.header(
            cx,
            HeaderKind::amendment(pb::Amendment { reason, kind, request, ..Default::default() }),
        );
        let is_appended = match amendment.conf_change() {
            Some(change) => consensus.propose_conf_change(&header, &change),
            None => consensus.propose(&header, Default::default()),
        };
        if is_appended {
            self.amender.last = consensus.raft().raft_log.last_index();
        }
    }
}

impl Replica {
    fn can_amend(&self) -> bool {
        let is_applied =
            self.leadership.as_ref().is_some_and(|l| self.state.index >= l.amender.last);
        is_applied && self.consensus.can_reconfigure()
    }

    /// On the leader: judges health, and takes the next step.
    pub(super) fn govern(&mut self, cx: &mut Context, is_stopping: bool) {
        let (applied, can_amend) = (self.applied(), self.can_amend());
        let Some(leadership) = &mut self.leadership else { return };
        leadership.handover.is_stopping = is_stopping;
        leadership.observe(cx, &self.consensus, &self.state, applied);
        let (roster, health) = (&self.state.roster, leadership.health.verdicts().clone());
        let has_successor = Handover::successors(cx, roster, &health).next().is_some();
        // The roster may lack what earlier leaders committed.
        let is_behind = self.state.term < leadership.term();
        let must_go = match roster.member(cx.me.id).is_some_and(|me| me.voter) {
            _ if is_stopping => Some("this node is stopping"),
            _ if cx.stalls.current().is_some() && has_successor => Some("this node has stalled"),
            false if !is_behind => Some("this node is giving up its vote"),
            _ => None,
        };
        let must_go = must_go.map(|why| (Successor::Best, why));
        if is_behind {
            if let Some(wish) = must_go {
                leadership.handover.pursue(cx, &mut self.consensus, roster, &health, wish);
            }
            return;
        }
        let mut amender = std::mem::take(&mut leadership.amender);
        let can_amend = can_amend && must_go.is_none();
        amender.admission.answer(cx, roster);
        let routine =
            can_amend.then(|| amender.routine(cx, &self.consensus, roster, &health)).flatten();
        let asked = amender.errands.advance(&View {
            cx,
            consensus: &self.consensus,
            roster,
            health: &health,
            can_amend: can_amend && routine.is_none(),
            membership: &|| self.membership(cx),
        });
        amender.errands.invite(cx, roster);

        let Some(leadership) = &mut self.leadership else { return };
        let requested = amender.errands.successor().map(|to| (to, "an operator asked for it"));
        leadership.amender = amender;
        if let Some(proposal) = routine.or(asked) {
            leadership.amend(cx, &mut self.consensus, proposal);
        } else if let Some(wish) = must_go.or(requested) {
            leadership.handover.pursue(cx, &mut self.consensus, roster, &health, wish);
        }
    }

    pub fn propose_joint(&mut self, cx: &mut Context, joint: Joint) -> Result<(), Error> {
        self.follow_role(cx);
        let can_amend = self.can_amend() && !self.state.roster.is_joint();
        let Some(leadership) = &mut self.leadership else {
            return Err(Error::new(ErrorCode::NotLeader, "only the leader changes the membership"));
        };
        if !can_amend {
            return Err(Error::new(ErrorCode::ChangeInProgress, "another change is under way"));
        }
        let change = self.state.roster.joint_change(joint, "asked for");
        let (amendment, reason) = change.map_err(|why| Error::new(ErrorCode::Misuse, why))?;
        leadership.amend(cx, &mut self.consensus, (amendment, reason, 0));
        Ok(())
    }
}
