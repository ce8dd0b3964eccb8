//! The steps from one roster to the next. They run at apply time, on every member, so they depend
//! on nothing but the roster.

use raft::eraftpb::{ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2};

use super::{Member, Profile, Roster, Tombstone, names};
use crate::{NodeId, limits::same_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Amendment {
    /// A newcomer enters as a learner.
    Admit(NodeId, Profile),
    /// The only way that voters change.
    EnterJoint(Joint),
    LeaveJoint,
    /// A member has started with another address, role, tags or build.
    Update(NodeId, Profile),
    RaiseFeatureLevel(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Joint {
    /// The roster version that the leader's checks were made against.
    pub version: u64,
    pub promote: Vec<NodeId>,
    pub demote: Vec<NodeId>,
    pub remove: Vec<NodeId>,
}

impl Roster {
    /// The roster after the amendment, or why it does not fit this one.
    pub fn amended(&self, amendment: &Amendment, reason: &str) -> Result<Self, String> {
        let mut next = self.clone();
        let is_new_version = match amendment {
            Amendment::Admit(id, profile) => next.admit(*id, profile)?,
            Amendment::EnterJoint(joint) => next.enter_joint(joint)?,
            Amendment::LeaveJoint => next.leave_joint()?,
            Amendment::Update(id, profile) => next.update(*id, profile)?,
            Amendment::RaiseFeatureLevel(level) => {
                next.feature_level = next.feature_level.max(*level);
                false
            }
        };
        next.check()?;
        if is_new_version {
            next.record(reason.into());
        }
        Ok(next)
    }

    fn admit(&mut self, id: NodeId, profile: &Profile) -> Result<bool, String> {
        if self.is_joint() {
            return Err("a joint change is under way".into());
        }
        let member = Member { since: self.version + 1, ..Member::learner(id, profile.clone()) };
        match self.members.insert(id, member) {
            None => Ok(true),
            Some(member) => Err(format!("{:?} is a member already", member.name())),
        }
    }

    fn enter_joint(&mut self, joint: &Joint) -> Result<bool, String> {
        if self.is_joint() || joint.version != self.version {
            return Err("the membership has changed since the change was planned".into());
        }
        let mut named = [&joint.promote[..], &joint.demote, &joint.remove].concat();
        named.sort();
        if named.is_empty() || named.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err("a change names at least one member, and each only once".into());
        }
        if let Some(stranger) = named.iter().find(|id| self.member(**id).is_none()) {
            return Err(format!("{stranger} is not a member"));
        }
        for member in self.members.values_mut() {
            let (promote, demote) =
                (joint.promote.contains(&member.id), joint.demote.contains(&member.id));
            if (promote && member.voter) || (demote && !member.voter) {
                return Err(format!("{:?} has that role already", member.name()));
            }
            member.outgoing = member.voter;
            member.leaving = joint.remove.contains(&member.id);
            member.voter = promote || (member.voter && !demote && !member.leaving);
        }
        Ok(true)
    }

    fn leave_joint(&mut self) -> Result<bool, String> {
        if !self.is_joint() {
            return Err("no joint change is under way".into());
        }
        let version = self.version + 1;
        for (id, member) in self.members.extract_if(.., |_, member| member.leaving) {
            self.removed.insert(id, Tombstone { name: member.profile.name, version });
        }
        self.members.values_mut().for_each(|member| member.outgoing = false);
        Ok(true)
    }

    /// New tags or a new build make no new version: a rolling upgrade changes no membership.
    fn update(&mut self, id: NodeId, profile: &Profile) -> Result<bool, String> {
        let member = self.members.get_mut(&id).filter(|m| same_name(m.name(), &profile.name));
        let member = member.ok_or_else(|| format!("{:?} is not a member", profile.name))?;
        let old = std::mem::replace(&mut member.profile, profile.clone());
        Ok(old.address != profile.address || old.role != profile.role)
    }

    /// What a joint change that turned `self` into `next` did, in words.
    pub fn describe_joint(&self, next: &Self) -> String {
        let was_voter = |m: &Member| self.member(m.id).is_some_and(|old| old.voter);
        let steps = [
            ("promote", names(next.voters().filter(|m| !was_voter(m)))),
            ("demote", names(next.members().filter(|m| was_voter(m) && !m.voter && !m.leaving))),
            ("remove", names(next.members().filter(|m| m.leaving))),
        ];
        let steps = steps.iter().filter(|(_, names)| !names.is_empty());
        steps
            .map(|(verb, names)| format!("{verb} {}", names.join(", ")))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Amendment {
    /// Raft's side of the amendment, if it has one.
    pub fn conf_change(&self) -> Option<ConfChangeV2> {
        let single = |change_type| {
            move |id: &NodeId| ConfChangeSingle { change_type, node_id: id.0, ..Default::default() }
        };
        let mut change = ConfChangeV2::default();
        match self {
            Self::Admit(id, _) => change.changes.push(single(ConfChangeType::AddLearnerNode)(id)),
            // Explicit, because raft's automatic leave can remove the leader before it hands over.
            Self::EnterJoint(joint) => {
                change.transition = ConfChangeTransition::Explicit;
                change.changes = (joint.promote.iter().map(single(ConfChangeType::AddNode)))
                    .chain(joint.demote.iter().map(single(ConfChangeType::AddLearnerNode)))
                    .chain(joint.remove.iter().map(single(ConfChangeType::RemoveNode)))
                    .collect();
            }
            // Raft leaves on transition Auto with no changes, which is the default.
            Self::LeaveJoint => {}
            Self::Update(..) | Self::RaiseFeatureLevel(_) => return None,
        }
        Some(change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto as pb;

    fn joint(roster: &Roster, promote: &[u64], demote: &[u64], remove: &[u64]) -> Amendment {
        let ids = |ids: &[u64]| ids.iter().copied().map(NodeId).collect();
        let (promote, demote, remove) = (ids(promote), ids(demote), ids(remove));
        Amendment::EnterJoint(Joint { version: roster.version, promote, demote, remove })
    }

    #[test]
    fn a_joint_change_keeps_both_sets_until_it_is_left() {
        let before = Roster::for_test(3, 2);
        let during = before.amended(&joint(&before, &[4, 5], &[2], &[3]), "why").unwrap();
        let state = during.conf_state();
        assert_eq!((state.voters, state.voters_outgoing), (vec![1, 4, 5], vec![1, 2, 3]));
        assert_eq!((state.learners, state.learners_next), (vec![], vec![2]));
        assert_eq!(during.margin(|id| [1, 4, 5].contains(&id.0)), None);
        assert_eq!(before.describe_joint(&during), "promote n4, n5; demote n2; remove n3");
        assert_eq!(Roster::try_from(&pb::Roster::from(&during)), Ok(during.clone()));

        let after = during.amended(&Amendment::LeaveJoint, "done").unwrap();
        assert_eq!(after.conf_state().learners, [2]);
        assert_eq!(after.tombstone(NodeId(3)).unwrap().version, after.version);
        assert_eq!(Roster::try_from(&pb::Roster::from(&after)), Ok(after.clone()));
        let back = after.amended(&Amendment::Admit(NodeId(3), Profile::for_test(3)), "");
        assert!(back.unwrap_err().contains("removed"));
        assert!(after.amended(&Amendment::Admit(NodeId(9), Profile::for_test(3)), "").is_ok());
    }

    #[test]
    fn what_raft_would_let_through_is_refused() {
        let roster = Roster::for_test(3, 1);
        let shouting = Profile { name: "N2".into(), ..Profile::for_test(9) };
        let stale = Joint { version: 0, promote: vec![NodeId(4)], ..Joint::default() };
        for amendment in [
            joint(&roster, &[], &[], &[]),
            joint(&roster, &[0], &[], &[]),
            joint(&roster, &[9], &[], &[]),
            joint(&roster, &[], &[], &[9]),
            joint(&roster, &[1], &[], &[]),
            joint(&roster, &[], &[4], &[]),
            joint(&roster, &[4], &[], &[4]),
            joint(&roster, &[], &[1], &[2, 3]),
            Amendment::EnterJoint(stale),
            Amendment::LeaveJoint,
            Amendment::Admit(NodeId(1), Profile::for_test(1)),
            Amendment::Admit(NodeId(9), shouting),
            Amendment::Update(NodeId(1), Profile::for_test(9)),
            Amendment::RaiseFeatureLevel(2),
        ] {
            assert!(roster.amended(&amendment, "").is_err(), "{amendment:?}");
        }
    }

    #[test]
    fn a_new_address_is_a_new_version_and_new_tags_are_not() {
        let roster = Roster::for_test(3, 0);
        let version =
            |profile| roster.amended(&Amendment::Update(NodeId(1), profile), "").unwrap().version;
        let tags = [("build".into(), "2".into())].into();
        assert_eq!(version(Profile { tags, ..Profile::for_test(1) }), 1);
        assert_eq!(version(Profile { address: "new:1".into(), ..Profile::for_test(1) }), 2);
    }
}
