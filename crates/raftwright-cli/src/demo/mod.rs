//! `demo`: a guided tour on real processes, which checks what it claims and leaves nothing behind.

mod tour;

use std::sync::atomic::Ordering;

use crate::{
    Program,
    failure::Failure,
    local::{self, Cluster, Problem},
    terminal,
};

const LOG_LINES_ON_FAILURE: usize = 12;

pub fn run(program: &Program) -> Result<(), Failure> {
    let failed = |Problem(why)| Failure::new("demo_failed", why);
    let mut cluster = prepare(program).map_err(failed)?;
    let outcome = tour::run(&mut cluster);
    let logs = cluster.log_tails(LOG_LINES_ON_FAILURE);
    let removed = cluster.remove();

    if let signal @ 1.. = local::interruption().load(Ordering::Relaxed) {
        removed.map_err(failed)?;
        let message = "the demo was interrupted; its nodes are stopped and their files removed";
        return Err(Failure::interrupted(signal as u8, message));
    }
    outcome.map_err(|problem| failed(problem).with_details(&logs))?;
    removed.map_err(failed)?;
    terminal::print("\nEvery check passed. The nodes are stopped and their files removed.")
}

fn prepare(program: &Program) -> local::Result<Cluster> {
    // First, so that there is no moment when a signal could leave files behind.
    local::catch_interruptions()?;
    Cluster::new(program, tour::NODES)
}
