//! Noticing that the disk or the state machine has work waiting, and makes no progress.

use slog::{info, warn};

use crate::{consensus::tick_interval, io::Io, store::Store, types::Stall};

/// Time is counted in ticks, so a pause of the whole process is not taken for a stall.
#[derive(Default)]
struct Watch {
    progress: u64,
    ticks: u32,
}

impl Watch {
    /// Returns whether work has now waited too long.
    fn tick(&mut self, io: &Io, has_work: bool, progress: u64) -> bool {
        let is_stuck = std::mem::replace(&mut self.progress, progress) == progress && has_work;
        self.ticks = if is_stuck { self.ticks.saturating_add(1) } else { 0 };
        tick_interval(&io.settings).saturating_mul(self.ticks) >= io.settings.stall_after
    }
}

#[derive(Default)]
pub struct Stalls {
    disk: Watch,
    apply: Watch,
    jobs_done: u64,
    steps: u64,
    current: Option<Stall>,
}

impl Stalls {
    pub fn current(&self) -> Option<Stall> {
        self.current
    }

    pub fn handle_apply_progress(&mut self, jobs_done: u64, steps: u64) {
        (self.jobs_done, self.steps) = (jobs_done, steps);
    }

    pub fn tick(&mut self, io: &Io, disk: &Store) {
        let disk = self.disk.tick(io, disk.is_busy(), disk.written());
        let progress = self.jobs_done.wrapping_add(self.steps);
        let apply = self.apply.tick(io, io.jobs() > self.jobs_done, progress);
        let stall = disk.then_some(Stall::Disk).or(apply.then_some(Stall::Apply));
        if std::mem::replace(&mut self.current, stall) != stall {
            match self.explain(io) {
                Some(why) => warn!(io.logger, "{why}"),
                None => info!(io.logger, "this node makes progress again"),
            }
        }
    }

    pub fn explain(&self, io: &Io) -> Option<String> {
        let (stall, limit) = (self.current?, humantime::format_duration(io.settings.stall_after));
        Some(format!(
            "this node is {stall}, and work has waited for over {limit} (`stall_after`). {}.",
            stall.cure()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        context::Context,
        io::{Job, Output},
    };

    /// The default limit, in ticks.
    const LIMIT: u64 = 200;

    #[test]
    fn only_waiting_work_without_any_progress_is_a_stall() {
        let (mut stalls, mut cx) = (Stalls::default(), Context::for_test());
        cx.disk.handle_written(u64::MAX);
        let mut run = |cx: &Context, ticks: u64, jobs_done: u64, is_stepping: bool| {
            for tick in 0..ticks {
                stalls.handle_apply_progress(jobs_done, if is_stepping { tick } else { 0 });
                stalls.tick(&cx.io, &cx.disk);
            }
            stalls.current()
        };
        assert_eq!(run(&cx, 2 * LIMIT, 0, false), None);
        cx.io.emit(Output::Apply(Job::Applied { index: 1, urgent: false }));
        assert_eq!(run(&cx, 2 * LIMIT, 0, true), None);
        assert_eq!(run(&cx, LIMIT, 0, false), None);
        assert_eq!(run(&cx, 1, 0, false), Some(Stall::Apply));
        assert_eq!(run(&cx, 1, 1, false), None);

        cx.disk.write(&mut cx.io, Vec::new());
        assert_eq!(run(&cx, LIMIT, 1, false), Some(Stall::Disk));
        cx.disk.handle_written(u64::MAX);
        assert_eq!(run(&cx, 1, 1, false), None);
    }
}
