//! A member's account of itself and of the others.

use std::time::Duration;

use super::Replica;
use crate::{
    client::Requests,
    context::Context,
    format::proto as pb,
    membership::{autopilot, stall_of},
    state::{ClusterConfig, ConfigChange, Member, majority},
    types::{Member as MemberStatus, Membership, NodeId, Stall},
};

impl Replica {
    /// What to tell peers, besides the join state.
    pub fn status(&self, cx: &Context, requests: &Requests) -> pb::PeerStatus {
        let (snapshot_received, snapshot_size) = self.download_progress().unwrap_or_default();
        let leader = self.route(cx).map(|route| route.leader);
        let profile =
            leader.and_then(|id| cx.links.peer(id)).map_or(&cx.me.profile, |peer| &peer.profile);
        let original = self.config().member(cx.me.id).and_then(|me| me.replaces);
        pb::PeerStatus {
            term: self.consensus.term(),
            leader: leader.map_or(0, NodeId::get),
            leader_address: leader.map(|_| profile.address.clone()).unwrap_or_default(),
            applied: self.applied(),
            snapshot_received,
            snapshot_size,
            drained: self.is_leaving(cx) && requests.is_idle(),
            hears_original: original.is_some_and(|id| self.member_peer(cx, id).is_some()),
            needed_log: self.needed_log(cx).unwrap_or_default(),
            stall: Stall::to_wire(cx.stalls.current()),
            config_version: self.config().version,
            health: self
                .leadership
                .iter()
                .flat_map(|leadership| leadership.health.to_proto())
                .collect(),
            ..Default::default()
        }
    }

    /// The leader's last announced judgement of a member, or without one, whether it answers here.
    fn health(&self, cx: &Context, id: NodeId) -> pb::Health {
        let announced = self.route(cx).and_then(|route| match route.link {
            None => Some(cx.links.status()),
            Some(_) => cx.links.peer(route.leader).map(|peer| &peer.status),
        });
        if let Some(health) =
            announced.and_then(|p| p.health.iter().find(|health| health.id == id.0))
        {
            return health.clone();
        }
        let is_recent = |at| cx.io.now.since(at) <= cx.io.settings.election_timeout;
        let applied = match self.member_peer(cx, id).filter(|peer| is_recent(peer.status_at)) {
            _ if id == cx.me.id => Some(self.applied()),
            peer => peer.map(|peer| peer.status.applied),
        };
        let lag = applied.map_or(0, |applied| self.consensus.committed().saturating_sub(applied));
        let (stall, silent_ms) = (Stall::to_wire(stall_of(cx, id)), u64::from(applied.is_none()));
        let healthy = applied.is_some() && stall == 0;
        pb::Health {
            healthy,
            caught_up: healthy && lag == 0,
            lag,
            silent_ms,
            stall,
            ..Default::default()
        }
    }

    pub fn unhealthy(&self, cx: &Context) -> Vec<NodeId> {
        let members = self.config().members().map(|member| member.id);
        members.filter(|id| !self.health(cx, *id).healthy).collect()
    }

    /// The bytes received of a snapshot on its way, and its size.
    pub fn download_progress(&self) -> Option<(u64, u64)> {
        self.download.as_ref().map(|download| download.progress())
    }

    pub fn membership(&self, cx: &Context) -> Membership {
        self.membership_of(cx, self.config())
    }

    /// The membership once the joint state, if any, has ended.
    pub fn settled_membership(&self, cx: &Context) -> Membership {
        let left = self.config().with_change(&ConfigChange::LeaveJoint, "", 0);
        self.membership_of(cx, left.as_ref().unwrap_or(self.config()))
    }

    fn membership_of(&self, cx: &Context, config: &ClusterConfig) -> Membership {
        let leader = self.route(cx).map(|route| route.leader);
        let mut members: Vec<_> = (config.members())
            .map(|member| {
                let health = self.health(cx, member.id);
                MemberStatus {
                    name: member.name().into(),
                    id: member.id,
                    address: member.profile.address.clone(),
                    voter: member.voter,
                    leader: leader == Some(member.id),
                    healthy: health.healthy,
                    lag: health.lag,
                    note: self.note(cx, member, &health),
                    tags: member.profile.tags.clone(),
                }
            })
            .collect();
        members.sort_by(|a, b| (&a.name, !a.voter).cmp(&(&b.name, !b.voter)));
        let failure_tolerance =
            config.failure_tolerance(|id| self.health(cx, id).healthy).unwrap_or(0) as u32;
        Membership { version: config.version, joint: config.is_joint(), failure_tolerance, members }
    }

    fn note(&self, cx: &Context, member: &Member, health: &pb::Health) -> Option<String> {
        Some(match Duration::from_secs(health.silent_ms / 1000) {
            _ if let Some(stall) = Stall::from_wire(health.stall) => stall.to_string(),
            silent if !silent.is_zero() => {
                format!("silent for {}", humantime::format_duration(silent))
            }
            _ if health.silent_ms > 0 => "silent".into(),
            _ if member.leaving => "leaving".into(),
            _ if !health.healthy || !(member.voter || health.caught_up) => "catching up".into(),
            _ if member.voter => return None,
            _ if member.outgoing => "giving up its vote".into(),
            _ => autopilot::explain(self.config(), member, |m| self.health(cx, m.id).healthy),
        })
    }

    /// Why this node has no vote, if it has caught up without one.
    pub fn explain_no_vote(&self, cx: &Context) -> Option<String> {
        let me = self.config().member(cx.me.id).filter(|me| !me.votes() && !me.leaving)?;
        let health = self.route(cx).map(|_| self.health(cx, me.id))?;
        (health.healthy && health.caught_up).then(|| self.note(cx, me, &health))?
    }

    /// Why a member that has a leader is not ready.
    pub fn explain_catching_up(&self, cx: &Context) -> String {
        let replacement = self.config().member(cx.me.id).filter(|me| me.replaces.is_some());
        match &self.download {
            Some(download) => {
                let (received, size) = download.progress();
                format!("receiving a snapshot from the leader: {received} of {size} bytes")
            }
            None if !self.config().is_known() => {
                "admitted, and waiting for the leader's snapshot".into()
            }
            None if let Some(me) = replacement => {
                format!(
                    "this node has a new ID, and is not ready before the swap: {}",
                    autopilot::explain(self.config(), me, |_| true)
                )
            }
            None => format!(
                "catching up: applied {} of {} known entries",
                self.applied(),
                self.consensus.committed()
            ),
        }
    }

    pub fn explain_no_leader(&self, cx: &Context) -> String {
        let config = self.config();
        let answers = |id| self.health(cx, id).silent_ms == 0;
        let voters = config.members().filter(|member| member.votes());
        let missing: Vec<_> = (voters.clone().filter(|voter| !answers(voter.id)))
            .map(|voter| {
                let address = &voter.profile.address;
                let why = match cx.links.peer(voter.id) {
                    Some(_) => "silent".into(),
                    None => cx.links.describe(address),
                };
                format!("{} at {address}: {why}", voter.name())
            })
            .collect();
        if config.failure_tolerance(answers).is_some() {
            let missing = missing.iter().map(|voter| format!("; {voter}")).collect::<String>();
            return format!(
                "a majority of the voters is in touch, and an election is due{missing}"
            );
        }
        let count = voters.count();
        let needed = match config.is_joint() {
            true => "a majority of both the old and the new voters".into(),
            false => majority(count).to_string(),
        };
        format!(
            "{} of {count} voters are in touch, and a leader needs {needed}. Missing: {}. Start them; \
             if they are lost for good, run `raftwright recover` on the survivor with the best log.",
            count - missing.len(),
            missing.join("; ")
        )
    }
}
