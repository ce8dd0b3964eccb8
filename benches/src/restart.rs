//! What a long log costs at a restart.

use std::{io, path::Path, process, result, time::Instant};

use raftwright::{Command, Consistency, Fatal, Handle, Node, Snapshot, StateMachine};

use crate::{
    Result, commands,
    counter::{self, pipeline},
    processes::memory,
};

const IN_FLIGHT: usize = 4096;

/// Counts the commands that it has applied. It gives no snapshot, not even when its node stops, so
/// the node starts as it would after a crash.
struct Applied(u64);

impl StateMachine for Applied {
    type Output = ();

    fn apply(&mut self, _: Command<'_>) -> result::Result<(), Fatal> {
        self.0 += 1;
        Ok(())
    }

    fn snapshot(&self) -> result::Result<Snapshot, Fatal> {
        Err(io::Error::other("the log is to be replayed").into())
    }

    fn restore(&mut self, _: &mut dyn io::Read) -> result::Result<(), Fatal> {
        Ok(())
    }
}

pub fn run(directory: &Path, lengths: &[u64]) -> Result<()> {
    println!("  commands  ms to ready  peak MiB");
    for &writes in lengths {
        let data = tempfile::tempdir_in(directory)?;
        let (seeds, _ports) = counter::reserve(1)?;
        let start = || -> Result<_> {
            let config = counter::config(data.path(), 0, &seeds[0], &seeds);
            let node = Node::start(config.snapshot_every(u64::MAX), Applied(0))?;
            counter::await_ready(&node)?;
            Ok(node)
        };
        let node = start()?;
        let mut command = commands::usual();
        pipeline(IN_FLIGHT, |_, sent| sent < writes, || node.propose(command()), Handle::wait)?;
        node.stop()?;

        let began = Instant::now();
        let node = start()?;
        let replayed = node.read(Consistency::Linearizable, |applied| applied.0).wait()?;
        let took = began.elapsed().as_millis();
        counter::check_count(replayed, writes)?;
        println!("{writes:>10} {took:>12} {:>9.0}", memory(process::id(), "VmHWM:")?);
    }
    Ok(())
}
