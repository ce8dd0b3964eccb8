//! Patch day, once the faults have ended.

use std::time::Duration;

use raftwright_core::{PolicyChange, admin::Request};

use super::Chaos;
use crate::Verdict;

/// Longer than any `stable_for` of a run.
const PROBATION: Duration = Duration::from_secs(3);

impl Chaos {
    /// Restarts the leader and then any member, of those that a quorum can do without.
    pub(super) fn restart_in_turn(&mut self) -> Verdict {
        let world = &mut self.world;
        let Some(leader) = world.leader().filter(|_| world.voters().len() >= 3) else {
            return Ok(());
        };
        // A shorter time than a restart takes would rightly cost the node its vote.
        let patient = PolicyChange::new().replace_after(Duration::from_secs(30));
        let ticket = world.request(leader, Request::SetPolicy(patient));
        world.outcome(ticket)?.expect("a cluster at rest takes a policy");
        world.converge()?;
        // Autopilot may yet promote a learner whose probation has not ended.
        while world.voters().len() < world.machines().filter(|id| world.is_member(*id)).count() {
            let version = world.version();
            if !world.run_until(PROBATION, |world| world.version() != version)? {
                break;
            }
            world.converge()?;
        }
        let members: Vec<_> = world.machines().filter(|id| world.is_member(*id)).collect();
        for id in world.leader().into_iter().chain([self.dice.pick(&members)]) {
            world.restart_unnoticed(id)?;
        }
        Ok(())
    }
}
