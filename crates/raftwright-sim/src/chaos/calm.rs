//! Patch day, once the faults have ended.

use std::time::Duration;

use raftwright_core::{PolicyChange, admin::Request};

use super::Chaos;
use crate::{Verdict, violation::require};

/// Longer than any `stable_for` of a run.
const PROBATION: Duration = Duration::from_secs(3);

/// Longer than a leader takes to act on the priorities.
const WATCH: Duration = Duration::from_secs(10);

/// Longer than a node's measurements take to show that it is quick again. Until then it may give way.
const STILL_SLOW: Duration = Duration::from_secs(3);

impl Chaos {
    /// Demands that leadership returns to where it is wanted, and stays there.
    pub(super) fn watch_the_leader(&mut self) -> Verdict {
        if self.shape.priorities == [1] {
            return Ok(());
        }
        self.world.run_for(STILL_SLOW)?;
        self.world.converge()?;
        self.world.keeps_its_leader(WATCH)
    }

    /// Restarts the leader and then any member, of those that a quorum can do without.
    pub(super) fn restart_in_turn(&mut self) -> Verdict {
        let world = &mut self.world;
        // A change that was asked for among the faults may still wait out a probation.
        if world.has_open_requests() {
            world.wait_for("the requests to end", |world| !world.has_open_requests())?;
            world.converge()?;
        }
        let Some(leader) = world.leader().filter(|_| world.voters().len() >= 3) else {
            return Ok(());
        };
        // A shorter time than a restart takes would rightly cost the node its vote.
        let patient = PolicyChange::new().replace_after(Duration::from_secs(30));
        let ticket = world.request(leader, Request::SetPolicy(patient));
        // It queues behind the changes whose askers have died, and one of those may remove the leader.
        let outcome = world.outcome(ticket)?;
        if outcome.is_err() && world.was_removed(leader) {
            world.converge()?;
            return self.restart_in_turn();
        }
        require!(outcome.is_ok(), Progress, "a cluster at rest took no policy: {outcome:?}");
        world.converge()?;
        if world.voters().len() < 3 {
            return Ok(());
        }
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
            world.wait_for_the_right_leader()?;
        }
        Ok(())
    }
}
