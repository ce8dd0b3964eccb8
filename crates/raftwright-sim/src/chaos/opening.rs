//! The faults that only a cluster's first moments allow.

use std::time::Duration;

use super::{Chaos, Repair};
use crate::{MachineId, Mark, Verdict, World};

impl Chaos {
    /// Starts the machines and the workload.
    pub(super) fn open(&mut self) -> Verdict {
        if self.shape.is_mixed {
            self.mix_builds();
        }
        let stagger = Duration::from_millis(self.dice.pick(&[0, 100, 10_000]));
        for id in self.world.machines() {
            self.repairs.push((self.dice.up_to(stagger), Repair::Start(id)));
        }
        self.world.set_workload(Some(self.shape.workload.clone()));
        if self.dice.chance(0.2) {
            self.start_apart()?;
        }
        for _ in 0..self.dice.pick(&[0, 0, 1, 4]) {
            self.ambush(&[Mark::FormationWrite])?;
        }
        // An operator waits for every machine to be a member.
        if !self.shape.is_operated && self.dice.chance(0.5) {
            self.evict_newcomer()?;
        }
        Ok(())
    }

    /// A partition from the start, often for so long that each side gives the other's seeds up.
    fn start_apart(&mut self) -> Verdict {
        let side: Vec<_> = self.world.machines().filter(|_| self.dice.chance(0.5)).collect();
        self.world.isolate(&side);
        let duration = Duration::from_millis(self.dice.between(0..=8000));
        self.pass(duration, |_| false)?;
        self.world.reconnect();
        Ok(())
    }

    /// Removes the last newcomer before it has heard of its admission, so that it asks again.
    fn evict_newcomer(&mut self) -> Verdict {
        let is_unaware = |world: &World, id: MachineId| {
            world.probe(id).is_some_and(|probe| probe.cluster.is_none())
        };
        let all_admitted = |world: &World| world.machines().all(|id| world.is_member(id));
        self.pass(Duration::from_secs(5), all_admitted)?;
        let world = &self.world;
        let newcomer = world.machines().find(|id| is_unaware(world, *id));
        let Some(id) = newcomer.filter(|id| all_admitted(world) && !world.voters().contains(id))
        else {
            return Ok(());
        };
        self.world.cut_power(id);
        self.pass(Duration::from_millis(200), |_| false)?;
        if let Some(leader) = self.world.leader()
            && self.world.propose_joint(leader, &[], &[], &[id])?.is_ok()
            && self.pass(Duration::from_secs(3), |world| world.was_removed(id))?
        {
            self.world.reach(Mark::RemovedUnaware, id);
        }
        self.later(Repair::Start(id));
        Ok(())
    }
}
