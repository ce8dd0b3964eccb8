//! The roster on the wire and on disk. Whatever is read in is checked.

use std::time::Duration;

use super::{Amendment, Joint, Member, Profile, Roster, Tombstone};
use crate::{
    ClusterId, Error, ErrorCode, HistoryEntry, NodeId, Policy, Role, Voters,
    limits::{check_address, check_name, check_tags, printable},
    proto::{self as pb, AmendmentKind, corrupt},
};

impl From<&Profile> for pb::Profile {
    fn from(profile: &Profile) -> Self {
        let tag = |(key, value): (&String, &String)| pb::Tag {
            key: key.clone(),
            value: value.clone(),
            ..Default::default()
        };
        Self {
            name: profile.name.clone(),
            address: profile.address.clone(),
            learner_only: profile.role == Role::Learner,
            tags: profile.tags.iter().map(tag).collect(),
            feature_level: profile.feature_level,
            ..Self::default()
        }
    }
}

impl TryFrom<&pb::Profile> for Profile {
    type Error = Error;

    fn try_from(profile: &pb::Profile) -> Result<Self, Error> {
        let tags = profile.tags.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect();
        check_name(&profile.name)
            .and(check_address(&profile.address))
            .and(check_tags(&tags))
            .map_err(|error| corrupt("a node's profile", error.message()))?;
        Ok(Self {
            name: profile.name.clone(),
            address: profile.address.clone(),
            role: if profile.learner_only { Role::Learner } else { Role::Voter },
            tags,
            feature_level: profile.feature_level,
        })
    }
}

impl From<&Member> for pb::Member {
    fn from(member: &Member) -> Self {
        Self {
            id: member.id.0,
            profile: Some((&member.profile).into()).into(),
            since: member.since,
            voter: member.voter,
            outgoing: member.outgoing,
            leaving: member.leaving,
            held: member.held,
            replaces: member.replaces.map_or(0, NodeId::get),
            was_empty: member.was_empty,
            ..Self::default()
        }
    }
}

impl TryFrom<&pb::Member> for Member {
    type Error = Error;

    fn try_from(member: &pb::Member) -> Result<Self, Error> {
        Ok(Self {
            id: NodeId::new(member.id).ok_or_else(|| corrupt("a member", "it has no ID"))?,
            profile: member.get_profile().try_into()?,
            since: member.since,
            voter: member.voter,
            outgoing: member.outgoing,
            leaving: member.leaving,
            held: member.held,
            replaces: NodeId::new(member.replaces),
            was_empty: member.was_empty,
        })
    }
}

impl From<&Policy> for pb::Policy {
    fn from(policy: &Policy) -> Self {
        let (mode, voters) = match policy.voters {
            Voters::Auto => (0, 0),
            Voters::Manual => (1, 0),
            Voters::Exactly(count) => (2, count),
        };
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self {
            mode,
            voters,
            min_voters: policy.min_voters,
            stable_for_ms: millis(policy.stable_for),
            replace_after_ms: millis(policy.replace_after),
            ..Self::default()
        }
    }
}

impl From<&pb::Policy> for Policy {
    fn from(policy: &pb::Policy) -> Self {
        Self {
            voters: match policy.mode {
                0 => Voters::Auto,
                2 => Voters::Exactly(policy.voters),
                _ => Voters::Manual,
            },
            min_voters: policy.min_voters,
            stable_for: Duration::from_millis(policy.stable_for_ms),
            replace_after: Duration::from_millis(policy.replace_after_ms),
        }
    }
}

impl From<&Roster> for pb::Roster {
    fn from(roster: &Roster) -> Self {
        let tombstone = |(id, tombstone): (&NodeId, &Tombstone)| pb::Tombstone {
            id: id.0,
            name: tombstone.name.clone(),
            version: tombstone.version,
            code: tombstone.code.to_string(),
            ..Default::default()
        };
        let change = |(entry, request): &(HistoryEntry, u64)| pb::HistoryEntry {
            request: *request,
            version: entry.version,
            voters: entry.voters.clone().into(),
            outgoing: entry.outgoing.clone().into(),
            reason: entry.reason.clone(),
            ..Default::default()
        };
        Self {
            version: roster.version,
            feature_level: roster.feature_level,
            members: roster.members().map(Into::into).collect(),
            removed: roster.removed.iter().map(tombstone).collect(),
            policy: Some((&roster.policy).into()).into(),
            history: roster.history.iter().map(change).collect(),
            predecessors: roster.predecessors.iter().map(|id| id.0).collect(),
            ..Self::default()
        }
    }
}

impl TryFrom<&pb::Roster> for Roster {
    type Error = Error;

    fn try_from(stored: &pb::Roster) -> Result<Self, Error> {
        let member = |member| Member::try_from(member).map(|member| (member.id, member));
        let tombstone = |t: &pb::Tombstone| {
            (
                NodeId(t.id),
                Tombstone {
                    name: printable(&t.name),
                    version: t.version,
                    code: ErrorCode::from_peer(&t.code),
                },
            )
        };
        let change = |entry: &pb::HistoryEntry| HistoryEntry {
            version: entry.version,
            voters: entry.voters.iter().map(|name| printable(name)).collect(),
            outgoing: entry.outgoing.iter().map(|name| printable(name)).collect(),
            reason: printable(&entry.reason),
        };
        let roster = Self {
            version: stored.version,
            feature_level: stored.feature_level,
            policy: stored.get_policy().into(),
            members: stored.members.iter().map(member).collect::<Result<_, _>>()?,
            removed: stored.removed.iter().map(tombstone).collect(),
            history: stored.history.iter().map(|entry| (change(entry), entry.request)).collect(),
            predecessors: stored.predecessors.iter().copied().filter_map(ClusterId::new).collect(),
        };
        roster.check().map_err(|why| corrupt("a roster", why))?;
        Ok(roster)
    }
}

impl From<&Amendment> for AmendmentKind {
    fn from(amendment: &Amendment) -> Self {
        let member = |id, profile: &Profile| (&Member::learner(id, profile.clone())).into();
        let numbers = |ids: &[NodeId]| ids.iter().map(|id| id.0).collect();
        match amendment {
            Amendment::Admit(member) => Self::admit(member.into()),
            Amendment::Dismiss(id) => Self::dismiss(id.0),
            Amendment::Hold(id) => Self::hold(id.0),
            Amendment::SetPolicy(policy) => Self::set_policy(policy.into()),
            Amendment::EnterJoint(joint) => Self::enter_joint(pb::EnterJoint {
                version: joint.version,
                promote: numbers(&joint.promote),
                demote: numbers(&joint.demote),
                remove: numbers(&joint.remove),
                hold: joint.hold,
                ..Default::default()
            }),
            Amendment::LeaveJoint => Self::leave_joint(Default::default()),
            Amendment::Update(id, profile) => Self::update(member(*id, profile)),
            Amendment::RaiseFeatureLevel(level) => Self::raise_feature_level(*level),
        }
    }
}

impl TryFrom<&pb::Amendment> for Amendment {
    type Error = Error;

    fn try_from(amendment: &pb::Amendment) -> Result<Self, Error> {
        let ids = |numbers: &[u64]| numbers.iter().copied().map(NodeId).collect();
        Ok(match &amendment.kind {
            Some(AmendmentKind::admit(member)) => Self::Admit(member.try_into()?),
            Some(AmendmentKind::dismiss(id)) => Self::Dismiss(NodeId(*id)),
            Some(AmendmentKind::hold(id)) => Self::Hold(NodeId(*id)),
            Some(AmendmentKind::set_policy(policy)) => Self::SetPolicy(policy.into()),
            Some(AmendmentKind::enter_joint(joint)) => Self::EnterJoint(Joint {
                version: joint.version,
                promote: ids(&joint.promote),
                demote: ids(&joint.demote),
                remove: ids(&joint.remove),
                hold: joint.hold,
            }),
            Some(AmendmentKind::leave_joint(_)) => Self::LeaveJoint,
            Some(AmendmentKind::update(member)) => {
                Member::try_from(member).map(|m| Self::Update(m.id, m.profile))?
            }
            Some(AmendmentKind::raise_feature_level(level)) => Self::RaiseFeatureLevel(*level),
            None => return Err(corrupt("a log entry", "its change is of no known kind")),
        })
    }
}
