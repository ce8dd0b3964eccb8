//! The loss of the cluster amid its faults, and a new one on a survivor's log or on a backup.

use std::time::Duration;

use raftwright_core::{ErrorCode, admin::Request};

use super::{Chaos, Repair, mishaps::Operator};
use crate::{Data, MachineId, Mark, Verdict, shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cure {
    Recover,
    Restore,
}

impl Chaos {
    /// Cuts every machine's power, founds a cluster on one, and has all the others join it empty.
    /// If there is nothing to found one on, it was only a blackout.
    pub(super) fn disaster(&mut self, cure: Cure) -> Verdict {
        if let Some(leader) = self.world.leader().filter(|_| cure == Cure::Restore) {
            self.world.request(leader, Request::Backup);
            let wait = self.dice.up_to(Duration::from_secs(8));
            self.pass(wait, |_| false)?;
        }
        let mut others: Vec<_> = self.world.machines().collect();
        self.dice.shuffle(&mut others);
        others.iter().for_each(|id| self.crash(*id));
        let members: Vec<_> =
            others.iter().copied().filter(|id| self.world.is_member(*id)).collect();
        let former = members.iter().find_map(|id| self.world.inspect(*id).ok()?.cluster_id);
        let Some(founder) = self.found_anew(cure, &others) else { return Ok(()) };
        self.world.set_former_cluster(former);
        others.retain(|id| *id != founder);

        self.repairs.clear();
        // The new cluster has one voter, and the operator's copies are of the old.
        (self.shape.keeps_three, self.operator) = (false, Operator::default());
        self.world.reconnect();
        self.world.names().down = false;
        shape::publish_names(&mut self.world);
        self.update_seeds();
        self.start_founder(founder)?;
        for &id in &others {
            if cure == Cure::Recover && members.contains(&id) && self.dice.chance(0.4) {
                self.return_from_the_past(id)?;
            }
            self.world.wipe(id);
            let has_duplicate = self.world.has_duplicate(id);
            let machine = self.world.machine(id);
            (machine.data, machine.outsider) = (Data::default(), false);
            if has_duplicate {
                machine.settings.name = Some(format!("{}-{id}", machine.name()));
            }
        }
        others.iter().for_each(|id| self.later(Repair::Start(*id)));
        Ok(())
    }

    /// Runs the offline command on the first machine that it works on. That need not have the best
    /// log, which may have been lost with the rest.
    fn found_anew(&mut self, cure: Cure, machines: &[MachineId]) -> Option<MachineId> {
        let world = &mut self.world;
        let (founder, mark) = match cure {
            Cure::Recover => {
                let survivor = machines.iter().find(|id| world.recover(**id).is_ok());
                (*survivor?, Mark::Recovered)
            }
            Cure::Restore => {
                let backups = Some(world.backups()).filter(|backups| !backups.is_empty())?;
                world.restore(machines[0], self.dice.pick(&backups)).expect("the backup is sound");
                (machines[0], Mark::Restored)
            }
        };
        world.reach(mark, founder);
        world.tell(format_args!("* {founder} is {mark:?}"));
        // Only a survivor may keep its own data, and only if its log has all of that.
        if cure == Cure::Restore || !world.is_history(founder) {
            world.machine(founder).data = Data::default();
        }
        Some(founder)
    }

    fn start_founder(&mut self, id: MachineId) -> Verdict {
        for _ in 0..self.dice.pick(&[0, 0, 1, 3]) {
            self.world.start(&[id])?;
            self.world.run_for(self.dice.up_to(Duration::from_millis(50)))?;
            self.world.interrupt_founding(id);
        }
        self.world.start(&[id])?;
        self.world.wait_until_ready(&[id])
    }

    /// An old member must learn that it is superseded, unless it can carry on alone.
    fn return_from_the_past(&mut self, id: MachineId) -> Verdict {
        let world = &mut self.world;
        let has_company = world.inspect(id).is_ok_and(|found| {
            found.members.iter().any(|member| member.voter && Some(member.id) != found.id)
        });
        if has_company && world.machine(id).may_fail_with.is_none() {
            world.machine(id).may_fail_with = Some(ErrorCode::Superseded);
            world.start(&[id])?;
            world.wait_for("an old member to stop", |world| !world.is_running(id))?;
            world.machine(id).may_fail_with = None;
            world.reach(Mark::OldClusterRefused, id);
        }
        Ok(())
    }
}
