//! Reverting disks in place, and what could be known of that.

use std::time::Duration;

use raftwright_core::{NodeId, admin::Request};

use super::World;
use crate::{
    Data, Disk, MachineId, Verdict,
    check::{LogEnd, Revert},
};

/// The manual's limit: a voter is a witness of an image if it saw the node this many steps before.
const WITNESS_STEPS: u64 = 10;

impl World {
    /// Kills the process, and puts back an earlier block-level copy. Nobody is told.
    pub fn roll_back(&mut self, id: MachineId, mut image: Disk) {
        self.kill(id);
        let node = image.offline().and_then(|(it, _)| it.inspect()).ok().and_then(|found| found.id);
        // It may have a new ID by now, or none. The old one then says what it last could have said.
        if let Some(node) = node {
            let now = &self.machines[id.0].disk;
            let earlier = now.past.revert.filter(|(of, _)| *of == node).map(|(_, revert)| revert);
            let revert = Revert {
                term: now.hard_state().term.max(earlier.map_or(0, |it| it.term)),
                log: log_end(now).max(earlier.map_or((0, 0), |it| it.log)),
                passes_for: self.passes_for(id, node, &image),
            };
            (image.past.revert, image.past.was_reverted) = (Some((node, revert)), true);
        }
        self.around.checks.identities.allow_reverted(&mut image.past);
        self.put_disk(id, image);
    }

    /// The worst log that a node on this image could vote for, with no disk in touch the wiser.
    fn passes_for(&self, id: MachineId, node: NodeId, image: &Disk) -> Option<LogEnd> {
        let hard = image.hard_state();
        let is_alone = image.offline().and_then(|(it, _)| it.inspect()).is_ok_and(|found| {
            found.members.iter().all(|member| member.id == node || !member.voter)
        });
        if hard.clean_at == hard.counter || image.past.is_vouched || is_alone {
            return Some((0, 0));
        }
        let others =
            self.machines().filter(|other| *other != id).map(|other| &self.machines[other.0].disk);
        let is_witness = |disk: &&Disk| {
            (hard.counter.saturating_sub(WITNESS_STEPS)..=hard.counter)
                .contains(&disk.has_seen(node))
        };
        others.filter(is_witness).map(log_end).min()
    }

    /// Runs `vouch --addr` against the machine's node.
    pub fn vouch_online(&mut self, id: MachineId) -> Verdict {
        self.machines[id.0].disk.past.is_vouched = true;
        let ticket = self.request(id, Request::Vouch);
        self.outcome(ticket).map(drop)
    }

    /// Kills the leader, and has its successor, if one comes, append writes that nobody else gets.
    /// Returns that successor, with its power cut.
    pub fn leave_an_uncommitted_tail(&mut self) -> Verdict<Option<MachineId>> {
        let Some(old) = self.leader() else { return Ok(None) };
        self.kill(old);
        self.run_until(Duration::from_secs(5), |world| world.leader().is_some())?;
        let Some(new) = self.leader() else { return Ok(None) };
        self.isolate(&[new]);
        for _ in 0..3 {
            self.write(new, 8);
            self.run_for(Duration::from_millis(50))?;
        }
        self.cut_power(new);
        self.reconnect();
        Ok(Some(new))
    }

    /// Cuts every machine's power before an act that may fork the cluster. From here on the checks
    /// ask only that histories never mix, and a node may end with any refusal of its identity.
    pub fn allow_forks(&mut self) -> Verdict {
        self.set_workload(None);
        for id in self.machines() {
            self.cut_power(id);
            let machine = self.machine(id);
            // A state machine's own data may be ahead of all that the log knows to be committed.
            (machine.outsider, machine.keeps_data, machine.data) = (true, 0.0, Data::default());
        }
        self.around.checks.ancestry = Some(self.around.checks.history.ancestry()?);
        Ok(())
    }
}

fn log_end(disk: &Disk) -> LogEnd {
    let of_snapshot = || {
        let found = disk.offline().and_then(|(it, _)| it.inspect());
        found.map_or((0, 0), |found| (found.last_term, found.last_index))
    };
    disk.durable_log_end().unwrap_or_else(of_snapshot)
}
