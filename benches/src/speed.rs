//! Throughput and latency through the leader, beside a bare append and sync, and in turns with the
//! drivers of other systems. The three nodes and the client share one process.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use raftwright::{Consistency, Handle, Node, ReadHandle, security::keygen};

use crate::{
    Result,
    counter::{self, COMMAND, Counter, NODES, pipeline},
    driver,
    latencies::Latencies,
    row::{self, Row},
};

const SYSTEM: &str = "raftwright";
const WARM_UP: Duration = Duration::from_millis(300);
/// No device syncs this fast, so the directory is in memory or its syncs are ignored.
const IMPLAUSIBLE_SYNC_US: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Write,
    /// The same, between nodes that have a secret.
    WriteTls,
    Read,
}

impl Workload {
    fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::WriteTls => "write-tls",
            Self::Read => "read",
        }
    }
}

pub fn run(
    directory: &Path,
    rounds: u32,
    length: Duration,
    in_flight: &[u32],
    drivers: &[PathBuf],
) -> Result<()> {
    let mut measured = Vec::new();
    for number in 1..=rounds {
        eprintln!("round {number} of {rounds}");
        measured.extend(round(directory, length, in_flight, drivers)?);
    }
    let rows = row::medians(&measured);
    report(&rows, directory);
    let results = directory.join("results.json");
    fs::write(&results, serde_json::to_string_pretty(&rows)? + "\n")?;
    println!("Medians of {rounds} rounds, also in {}.", results.display());
    Ok(())
}

/// The bare sync's row comes first.
fn report(rows: &[Row], directory: &Path) {
    println!("system             workload  in flight  per second   p50 µs   p99 µs");
    for Row { system, workload, in_flight, per_second, p50_us, p99_us } in rows {
        println!(
            "{system:<18} {workload:<9} {in_flight:>9} {per_second:>11} {p50_us:>8} {p99_us:>8}"
        );
    }
    let own = |in_flight| rows.iter().find(|row| row.key() == (SYSTEM, "write", in_flight));
    let sync_us = rows[0].p50_us;
    if sync_us < IMPLAUSIBLE_SYNC_US {
        println!("Syncs cost nothing in {directory:?}. Give --dir a directory on a real disk.");
    } else if let Some(single) = own(1) {
        println!("A single write takes {:.1} bare syncs.", single.p50_us as f64 / sync_us as f64);
    }

    let Some(rust) = rows.iter().map(|row| row.in_flight).max().and_then(own) else { return };
    let is_rival = |row: &&Row| row.in_flight == rust.in_flight && row.system != SYSTEM;
    for row in rows[1..].iter().filter(is_rival).filter(|row| row.workload == "write") {
        let share = 100.0 * row.per_second as f64 / rust.per_second as f64;
        println!(
            "With {} in flight, {} has {share:.0}% of Rust's rate.",
            row.in_flight, row.system
        );
    }
}

/// Every measurement once, each on a new cluster. Those that are compared run one after another,
/// since a machine's speed drifts.
fn round(
    directory: &Path,
    length: Duration,
    in_flight: &[u32],
    drivers: &[PathBuf],
) -> Result<Vec<Row>> {
    let fresh = || tempfile::tempdir_in(directory);
    let mut rows = vec![Row::new("fdatasync", "write", 1, &bare_syncs(fresh()?.path(), length)?)];
    for &in_flight in in_flight {
        for workload in [Workload::Read, Workload::WriteTls, Workload::Write] {
            let latencies = measure(fresh()?.path(), workload, in_flight, length)?;
            rows.push(Row::new(SYSTEM, workload.name(), in_flight, &latencies));
        }
        for program in drivers {
            rows.push(driver::measure(program, fresh()?.path(), in_flight, length)?);
        }
    }
    Ok(rows)
}

fn measure(
    directory: &Path,
    workload: Workload,
    in_flight: u32,
    length: Duration,
) -> Result<Latencies> {
    let addresses = counter::free_addresses()?;
    let secret = (workload == Workload::WriteTls).then(keygen).transpose()?;
    let start = |number| counter::start(directory, number, &addresses, secret.as_deref());
    let nodes = (0..NODES).map(start).collect::<Result<Vec<_>>>()?;
    for node in &nodes {
        node.with_timeout(Duration::from_secs(60)).ready().wait()?;
    }
    let leader = nodes.iter().find(|node| counter::leads(&node.status())).ok_or("no node leads")?;
    let term = leader.status().term;

    let mut written = writes(leader, in_flight, WARM_UP)?.total();
    let latencies = match workload {
        Workload::Read => reads(leader, in_flight, length)?,
        _ => writes(leader, in_flight, length).inspect(|it| written += it.total())?,
    };

    for node in &nodes {
        let count = node.read(Consistency::Linearizable, |counter| counter.0).wait()?;
        if count != written {
            return Err(
                format!("{written} writes were acknowledged, but a node has {count}").into()
            );
        }
    }
    if leader.status().term != term {
        return Err("the leader changed during the round, so its figures do not count".into());
    }
    Ok(latencies)
}

fn lasting(length: Duration) -> impl Fn(Instant, u64) -> bool {
    let end = Instant::now() + length;
    move |now, _| now < end
}

fn writes(leader: &Node<Counter>, in_flight: u32, length: Duration) -> Result<Latencies> {
    pipeline(in_flight as usize, lasting(length), || leader.propose(COMMAND), Handle::wait)
}

fn reads(leader: &Node<Counter>, in_flight: u32, length: Duration) -> Result<Latencies> {
    let read = || leader.read(Consistency::Linearizable, |counter| counter.0);
    pipeline(in_flight as usize, lasting(length), read, ReadHandle::wait)
}

fn bare_syncs(directory: &Path, length: Duration) -> Result<Latencies> {
    let mut file = File::create(directory.join("appends"))?;
    let (mut latencies, end) = (Latencies::start(), Instant::now() + length);
    while Instant::now() < end {
        let began = Instant::now();
        file.write_all(&COMMAND)?;
        file.sync_data()?;
        latencies.record(began.elapsed());
    }
    Ok(latencies.finish())
}
