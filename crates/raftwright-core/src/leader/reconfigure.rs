//! The leader's next step in membership. It makes one configuration change at a time.

use super::{Leader, admission::Admission, operation::Operations};
use crate::{
    consensus::Consensus,
    context::Context,
    format::{HeaderKind, JoinState, proto as pb},
    membership::{HealthByMember, autopilot, is_confirmed},
    state::{ClusterConfig, ConfigChange, Joint, names},
    types::{NodeId, Time},
};

/// A configuration change, its reason, and the operator's request that it serves or 0.
pub type Proposal = (ConfigChange, String, u64);

/// What a leader keeps for membership, for one term.
#[derive(Default)]
pub struct Reconfigurer {
    pub admission: Admission,
    pub operations: Operations,
    /// The last configuration change's index.
    pub last: u64,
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
    pub fn routine(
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
    pub fn reconfigure(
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
