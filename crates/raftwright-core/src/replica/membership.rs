//! The leader's next step in membership. It makes one configuration change at a time.

use super::{Replica, Successor, handover::Handover, lead::Leader};
use crate::{
    Error, ErrorCode, NodeId, Time,
    admission::Admission,
    autopilot,
    change::{Operations, View},
    consensus::Consensus,
    context::Context,
    health::{HealthByMember, is_confirmed},
    identity::JoinState,
    proto::{self as pb, HeaderKind},
    roster::{ClusterConfig, ConfigChange, Joint, names},
};

/// A configuration change, its reason, and the operator's request that it serves or 0.
type Proposal = (ConfigChange, String, u64);

/// What a leader keeps for membership, for one term.
#[derive(Default)]
pub struct Reconfigurer {
    pub admission: Admission,
    pub operations: Operations,
    /// The last configuration change's index.
    last: u64,
    /// When this leader first saw the present joint state.
    joint_since: Option<Time>,
    /// The change that autopilot wants, and since when, while the members' health is confirmed.
    wanted: Option<(Joint, Time)>,
}

impl Reconfigurer {
    /// Every leader finishes a joint change that it finds, so none depends on who began it.
    fn leave_joint(
        &mut self,
        cx: &Context,
        config: &ClusterConfig,
        health: &HealthByMember,
    ) -> Option<Proposal> {
        // A member that is leaving gets a moment to finish its own requests.
        let is_busy = |id: NodeId| {
            health.get(&id).is_some_and(|verdict| verdict.silent.is_none())
                && cx.links.peer(id).is_some_and(|peer| !peer.status.drained)
        };
        let since = *self.joint_since.get_or_insert(cx.io.now);
        if cx.io.now.since(since) < cx.io.settings.election_timeout
            && config.members().any(|member| member.leaving && is_busy(member.id))
        {
            return None;
        }
        self.joint_since = None;
        let reason =
            format!("the change is complete: the voters are {}", names(config.voters()).join(", "));
        Some((ConfigChange::LeaveJoint, reason, 0))
    }

    /// What the leader does unasked.
    fn routine(
        &mut self,
        cx: &Context,
        consensus: &Consensus,
        config: &ClusterConfig,
        health: &HealthByMember,
    ) -> Option<Proposal> {
        let wanted = self.wanted.take();
        if config.is_joint() {
            return self.leave_joint(cx, config, health);
        }
        if let Some((member, reason)) = self.admission.next(cx, config) {
            let request = self
                .operations
                .inviter_of(member.id)
                .unwrap_or(self.admission.inviter_of(member.id));
            return Some((ConfigChange::Admit(member), reason, request));
        }
        let level = config.supported_level();
        let raise = || {
            let reason = || format!("every member supports feature level {level}");
            (level > config.feature_level)
                .then(|| (ConfigChange::RaiseFeatureLevel(level), reason()))
        };
        let autopilot = || {
            let (joint, why) = match self.operations.holds_autopilot() {
                true => autopilot::next_replacement(config, health),
                false => autopilot::next_change(config, health),
            }?;
            let since = wanted.filter(|(old, _)| *old == joint).map_or(cx.io.now, |(_, at)| at);
            if !is_confirmed(cx, consensus, health, since) {
                self.wanted = Some((joint, since));
                return None;
            }
            config.joint_change(joint, &why).ok()
        };
        let (config_change, reason) = needless_replacement(cx, consensus, config)
            .or_else(|| updated_member(cx, config))
            .or_else(raise)
            .or_else(autopilot)?;
        Some((config_change, reason, 0))
    }
}

/// The dismissal of a replacement whose original has answered.
fn needless_replacement(
    cx: &Context,
    consensus: &Consensus,
    config: &ClusterConfig,
) -> Option<(ConfigChange, String)> {
    let answers = |id: NodeId| {
        let is_recent = |at| cx.io.now.since(at) <= cx.io.settings.election_timeout;
        id == cx.me.id
            || (cx.links.peer(id).is_some() && consensus.heard(id).is_some_and(is_recent))
    };
    config.members().find_map(|replacement| {
        // The original may be out of the leader's reach alone.
        let is_heard = cx.links.peer(replacement.id).is_some_and(|peer| peer.status.hears_original);
        let original =
            &config.member(replacement.replaces.filter(|id| is_heard || answers(*id))?)?.profile;
        let reason = format!(
            "{} answered at {}, so the node at {} does not replace it",
            original.name, original.address, replacement.profile.address
        );
        Some((ConfigChange::Dismiss(replacement.id), reason))
    })
}

/// The update of a member that now describes itself otherwise than the configuration does.
fn updated_member(cx: &Context, config: &ClusterConfig) -> Option<(ConfigChange, String)> {
    let members = cx.links.peers().filter(|peer| matches!(peer.join_state(), JoinState::Member(_)));
    let profiles = members.map(|peer| (peer.id, &peer.profile));
    profiles.chain([(cx.me.id, &cx.me.profile)]).find_map(|(id, profile)| {
        let old = &config.member(id).filter(|member| member.profile != *profile)?.profile;
        let reason = match old.address == profile.address {
            true => format!("{} started with other settings", profile.name),
            false => format!("{} moved from {} to {}", profile.name, old.address, profile.address),
        };
        let update = ConfigChange::Update(id, profile.clone());
        config.with_change(&update, &reason, 0).is_ok().then_some((update, reason))
    })
}

impl Leader {
    fn reconfigure(
        &mut self,
        cx: &Context,
        consensus: &mut Consensus,
        (config_change, reason, request): Proposal,
    ) {
        let kind = Some((&config_change).into());
        let header = self.header(
            cx,
            HeaderKind::config_change(pb::ConfigChange {
                reason,
                kind,
                request,
                ..Default::default()
            }),
        );
        let is_appended = match config_change.conf_change() {
            Some(change) => consensus.propose_conf_change(&header, &change),
            None => consensus.propose(&header, Default::default()),
        };
        if is_appended {
            self.reconfigurer.last = consensus.raft().raft_log.last_index();
        }
    }
}

impl Replica {
    fn can_reconfigure(&self) -> bool {
        let is_applied =
            self.leadership.as_ref().is_some_and(|l| self.state.index >= l.reconfigurer.last);
        is_applied && self.consensus.can_reconfigure()
    }

    /// On the leader: judges health, and takes the next step.
    pub(super) fn reconcile_as_leader(&mut self, cx: &mut Context, is_stopping: bool) {
        let (applied, can_reconfigure) = (self.applied(), self.can_reconfigure());
        let Some(leadership) = &mut self.leadership else { return };
        leadership.handover.is_stopping = is_stopping;
        leadership.observe(cx, &self.consensus, &self.state, applied);
        let (config, health) = (&self.state.config, leadership.health.by_member().clone());
        let has_successor = Handover::successors(cx, config, &health).next().is_some();
        // The configuration may lack what earlier leaders committed.
        let is_behind = self.state.term < leadership.term();
        let must_go = match config.member(cx.me.id).is_some_and(|me| me.voter) {
            _ if is_stopping => Some("this node is stopping"),
            _ if cx.stalls.current().is_some() && has_successor => Some("this node has stalled"),
            false if !is_behind => Some("this node is giving up its vote"),
            _ => None,
        };
        let must_go = must_go.map(|why| (Successor::Best, why));
        if is_behind {
            if let Some(wish) = must_go {
                leadership.handover.pursue(cx, &mut self.consensus, config, &health, wish);
            }
            return;
        }
        let mut reconfigurer = std::mem::take(&mut leadership.reconfigurer);
        let can_reconfigure = can_reconfigure && must_go.is_none();
        reconfigurer.admission.answer(cx, config);
        let routine = can_reconfigure
            .then(|| reconfigurer.routine(cx, &self.consensus, config, &health))
            .flatten();
        let asked = reconfigurer.operations.advance(&View {
            cx,
            consensus: &self.consensus,
            config,
            health: &health,
            can_reconfigure: can_reconfigure && routine.is_none(),
            membership: &|| self.membership(cx),
        });
        reconfigurer.operations.invite(cx, config);

        let Some(leadership) = &mut self.leadership else { return };
        let requested =
            reconfigurer.operations.successor().map(|to| (to, "an operator asked for it"));
        leadership.reconfigurer = reconfigurer;
        if let Some(proposal) = routine.or(asked) {
            leadership.reconfigure(cx, &mut self.consensus, proposal);
        } else if let Some(wish) = must_go.or(requested) {
            leadership.handover.pursue(cx, &mut self.consensus, config, &health, wish);
        }
    }

    pub fn propose_joint(&mut self, cx: &mut Context, joint: Joint) -> Result<(), Error> {
        self.follow_role(cx);
        let can_reconfigure = self.can_reconfigure() && !self.state.config.is_joint();
        let Some(leadership) = &mut self.leadership else {
            return Err(Error::new(ErrorCode::NotLeader, "only the leader changes the membership"));
        };
        if !can_reconfigure {
            return Err(Error::new(ErrorCode::ChangeInProgress, "another change is under way"));
        }
        let change = self.state.config.joint_change(joint, "asked for");
        let (config_change, reason) = change.map_err(|why| Error::new(ErrorCode::Misuse, why))?;
        leadership.reconfigure(cx, &mut self.consensus, (config_change, reason, 0));
        Ok(())
    }
}
