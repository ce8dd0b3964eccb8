//! What idle and junk connections to its Raft port cost a leader.

use std::{path::Path, thread, time::Duration};

use raftwright_cli::local::{Problem, Strangers, Writers, ensure};

use crate::processes::{self, NODES, WRITE_TIMEOUT, verdict};

const MAX_MIB: f64 = 128.0;

pub fn run(directory: &Path, connections: usize, length: Duration) -> crate::Result<()> {
    processes::measure(directory, |cluster| {
        let leader = cluster.wait_for_voters(NODES)?;
        let first_term = cluster.status(leader)?.term;
        let writers =
            Writers::start_with(cluster.clients(0..NODES), Writers::COUNT, WRITE_TIMEOUT)?;
        let strangers = Strangers::start(&cluster[leader], connections)?;
        thread::sleep(length);
        let (made, gap) = (strangers.made(), writers.take_longest_gap());
        strangers.finish()?;
        let peak = processes::memory(cluster[leader].process()?.id(), "VmHWM:");
        let peak = peak.map_err(|why| Problem(why.to_string()))?;
        let ledger = writers.finish()?;
        let elections = cluster.status(leader)?.term - first_term;
        cluster.verify(&ledger)?;

        let tally = ledger.tally();
        let is_met = elections == 0 && tally.failed == 0 && peak < MAX_MIB;
        processes::print_figures(&[
            ("connections made", made.to_string()),
            ("leader's peak memory", format!("{peak:.0} MiB")),
            ("elections", elections.to_string()),
            ("acknowledged writes", tally.acknowledged.to_string()),
            ("failed writes", tally.failed.to_string()),
            ("longest gap", format!("{gap:.0?}")),
            ("target", verdict(is_met).into()),
        ]);
        tally.ensure_none_failed()?;
        ensure(is_met, || format!("there was an election, or the leader took {MAX_MIB} MiB"))
    })
}
