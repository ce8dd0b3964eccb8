//! The past is not judged again: a clean stop leaves nothing to replay, and a replay is checked.

use std::time::Duration;

use super::{Process, Surroundings};
use crate::{Disk, Machine, Mark, Verdict, check::Replicas, ledger::Variant, violation::require};

/// A stop may give its snapshot up after this long, and need not try one that is this slow. Each is a
/// little less than the core's own limit.
const STOP_GIVES_UP: Duration = Duration::from_millis(6900);
const SLOW_SNAPSHOT: Duration = Duration::from_millis(4500);

/// The last check that the stored log says that this node passed.
pub(super) struct Replay {
    check: u64,
    /// The states that the node had there before.
    earlier: Vec<Variant>,
    /// Known once the state machine is past the check.
    differs: Option<bool>,
    /// What it has done with its state, before any fence.
    deed: Option<&'static str>,
}

impl Replay {
    pub fn of(disk: &Disk, durable: Option<u64>, replicas: &Replicas) -> Option<Self> {
        let found = disk.inspect().ok()?;
        let node = found.id?;
        let (verdict, check) = disk.last_check_passed(node)?;
        let is_replayed = check > found.snapshot_index.max(durable.unwrap_or(0));
        let earlier = replicas.held_by(node, check);
        let is_known = verdict <= found.commit_index && !earlier.is_empty();
        (is_replayed && is_known).then_some(Self { check, earlier, differs: None, deed: None })
    }

    fn judge(&self) -> Verdict {
        let (deed, check) = (self.deed.filter(|_| self.differs == Some(true)), self.check);
        require!(deed.is_none(), ReplayIsChecked, "its replay differs at {check}, and it {deed:?}");
        Ok(())
    }
}

impl Process {
    /// The state machine has all the commands up to `index`, and no later one.
    pub(super) fn replayed_to(&mut self, index: u64) -> Verdict {
        let Some(replay) = self.replay.as_mut().filter(|it| it.check <= index) else {
            return Ok(());
        };
        let differs = self.has_applied && !replay.earlier.contains(&self.data.variant);
        replay.differs.get_or_insert(differs);
        replay.judge()
    }

    /// The node relies on its state, with no fence so far.
    pub(super) fn relies_on_replay(&mut self, deed: &'static str) -> Verdict {
        let Some(replay) = &mut self.replay else { return Ok(()) };
        replay.deed = Some(deed);
        replay.judge()
    }

    /// Judges the disk that a stop has left, which ended without an error.
    pub(super) fn check_clean_stop(&self, machine: &Machine, around: &mut Surroundings) -> Verdict {
        let now = around.schedule.now();
        let is_early = |asked| self.clock.read(now) < asked + STOP_GIVES_UP;
        let could_save = self.stop_asked.is_some_and(is_early)
            && self.settings.durable.is_none()
            && !self.fence.is_up()
            && self.seen.stall.is_none()
            && self.handed >= self.first_last_index
            && around.slowest_snapshot < SLOW_SNAPSHOT
            && !self.has_failed_to_save
            && !self.is_in_doubt
            && self.writes.is_empty()
            && !self.may_leave;
        // The machine's data is not another application's to save.
        if could_save && !self.is_outsider && !self.is_foreign {
            let (saved, applied) = (machine.disk.snapshot().ledger.count, self.data.ledger.count);
            require!(saved >= applied, NothingToReplay, "it saved {saved} of {applied} commands");
            if self.has_applied {
                self.mark(Mark::SavedAtStop, around);
            }
        }
        Ok(())
    }
}
