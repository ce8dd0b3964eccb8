//! Whether a healthy leader stays leader on a machine whose cores and disk are busy with other work.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use raftwright_cli::local::{Writers, ensure};

use crate::{
    load::Load,
    processes::{self, NODES, WRITE_TIMEOUT, verdict},
};

/// An election between two looks still shows, in the term.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub fn run(directory: &Path, length: Duration) -> crate::Result<()> {
    processes::measure(directory, |cluster| {
        let mut leader = cluster.wait_for_voters(NODES)?;
        let first_term = cluster.status(leader)?.term;
        let writers =
            Writers::start_with(cluster.clients(0..NODES), Writers::COUNT, WRITE_TIMEOUT)?;
        println!(
            "{} leads in term {first_term}; loading the machine for {length:?}",
            cluster[leader].name
        );

        let (load, began, mut changes) = (Load::start(cluster.directory())?, Instant::now(), 0);
        while began.elapsed() < length {
            thread::sleep(LOOK_EVERY);
            let now = cluster.wait_for_voters(NODES)?;
            if std::mem::replace(&mut leader, now) != now {
                changes += 1;
                println!("after {:.0?}, {} leads", began.elapsed(), cluster[now].name);
            }
        }
        let (gap, achieved) = (writers.take_longest_gap(), load.finish()?);
        let ledger = writers.finish()?;
        let last_term = cluster.status(cluster.wait_for_voters(NODES)?)?.term;
        cluster.verify(&ledger)?;

        let tally = ledger.tally();
        let is_met = changes == 0 && last_term == first_term && tally.failed == 0;
        processes::print_figures(&[
            ("cores busy", format!("{:.1}%", achieved.cpu_percent)),
            ("other data synced", format!("{:.0} MiB/s", achieved.synced_mib_per_second)),
            ("leader changes", changes.to_string()),
            ("term", format!("{first_term} at first, {last_term} at last")),
            ("acknowledged writes", tally.acknowledged.to_string()),
            ("failed writes", tally.failed.to_string()),
            ("longest gap", format!("{gap:.0?}")),
            ("target", verdict(is_met).into()),
        ]);
        tally.ensure_none_failed()?;
        ensure(is_met, || "there was an election".into())
    })
}
