//! A leader commits only what a majority has stored, of both sets of voters while joint.

use std::collections::BTreeMap;

use raftwright_core::NodeId;

use super::Roles;
use crate::{Verdict, violation::require};

/// What one leader has been told in its term.
#[derive(Default)]
pub(crate) struct Commits {
    stored: BTreeMap<NodeId, u64>,
}

impl Commits {
    pub fn acknowledged(&mut self, node: NodeId, index: u64) {
        self.stored.insert(node, index.max(self.stored_by(node)));
    }

    pub fn stored_by(&self, node: NodeId) -> u64 {
        self.stored.get(&node).copied().unwrap_or(0)
    }

    /// The leader has committed up to `index`, while it held one of these memberships.
    pub fn committed(&self, index: u64, held: &[Roles]) -> Verdict {
        let has_it = |node: &&NodeId| self.stored_by(**node) >= index;
        let agrees = |set: &[NodeId]| set.iter().filter(has_it).count() > set.len() / 2;
        let is_quorum =
            |roles: &Roles| agrees(&roles.voters) && (!roles.joint() || agrees(&roles.outgoing));
        require!(
            held.iter().any(is_quorum),
            QuorumCommits,
            "it committed entry {index} under {held:?}, with only {:?} stored",
            self.stored
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::ids;

    #[test]
    fn a_commit_that_lacks_either_majority_is_caught() {
        let joint = [Roles::of(&[3, 4, 5], &[1, 2, 3], &[6])];
        for (nodes, is_sound) in [([2, 3, 4], true), ([3, 4, 5], false), ([1, 3, 6], false)] {
            let mut commits = Commits::default();
            ids(&nodes).into_iter().for_each(|node| commits.acknowledged(node, 9));
            assert_eq!(commits.committed(9, &joint).is_ok(), is_sound, "{nodes:?}");
            assert!(commits.committed(10, &joint).is_err());
        }
    }
}
