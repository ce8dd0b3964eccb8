//! Throughput and latency through the leader, beside a bare append and sync. The three nodes and
//! the client share one process.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use raftwright::{Consistency, Handle, Node, ReadHandle};
use serde::Serialize;

use crate::{
    Result,
    counter::{self, COMMAND, Counter, NODES, pipeline},
    latencies::Latencies,
};

const WARM_UP: Duration = Duration::from_millis(300);
/// No device syncs this fast, so the directory is in memory or its syncs are ignored.
const IMPLAUSIBLE_SYNC_US: u64 = 10;

#[derive(Clone, Copy, Serialize)]
struct Row {
    system: &'static str,
    workload: &'static str,
    in_flight: u32,
    per_second: u64,
    p50_us: u64,
    p99_us: u64,
}

impl Row {
    fn new(system: &'static str, workload: &'static str, in_flight: u32, of: &Latencies) -> Self {
        let (p50_us, p99_us) = (of.percentile_us(50), of.percentile_us(99));
        Self { system, workload, in_flight, per_second: of.per_second(), p50_us, p99_us }
    }
}

pub fn run(directory: &Path, rounds: u32, length: Duration, in_flight: &[u32]) -> Result<()> {
    let mut measured = Vec::new();
    for number in 1..=rounds {
        eprintln!("round {number} of {rounds}");
        measured.push(round(tempfile::tempdir_in(directory)?.path(), length, in_flight)?);
    }
    let rows: Vec<Row> = (0..measured[0].len()).map(|row| median_row(&measured, row)).collect();

    println!("system      workload  in flight  per second   p50 µs   p99 µs");
    for Row { system, workload, in_flight, per_second, p50_us, p99_us } in &rows {
        println!(
            "{system:<11} {workload:<9} {in_flight:>9} {per_second:>11} {p50_us:>8} {p99_us:>8}"
        );
    }
    let sync_us = rows[0].p50_us;
    if sync_us < IMPLAUSIBLE_SYNC_US {
        println!("Syncs cost nothing in {directory:?}. Give --dir a directory on a real disk.");
    } else if let Some(single) =
        rows[1..].iter().find(|r| r.workload == "write" && r.in_flight == 1)
    {
        println!("A single write takes {:.1} bare syncs.", single.p50_us as f64 / sync_us as f64);
    }
    let results = directory.join("results.json");
    fs::write(&results, serde_json::to_string_pretty(&rows)? + "\n")?;
    println!("Medians of {rounds} rounds, also in {}.", results.display());
    Ok(())
}

fn median_row(rounds: &[Vec<Row>], row: usize) -> Row {
    let median = |field: fn(&Row) -> u64| {
        let mut values: Vec<u64> = rounds.iter().map(|rows| field(&rows[row])).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    Row {
        per_second: median(|row| row.per_second),
        p50_us: median(|row| row.p50_us),
        p99_us: median(|row| row.p99_us),
        ..rounds[0][row]
    }
}

/// Every measurement once, on a new cluster. The bare sync's row comes first.
fn round(directory: &Path, length: Duration, in_flight: &[u32]) -> Result<Vec<Row>> {
    let mut rows = vec![Row::new("fdatasync", "write", 1, &bare_syncs(directory, length)?)];

    let addresses = counter::free_addresses()?;
    let nodes = (0..NODES).map(|number| counter::start(directory, number, &addresses));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    for node in &nodes {
        node.with_timeout(Duration::from_secs(60)).ready().wait()?;
    }
    let leader = nodes.iter().find(|node| counter::leads(&node.status())).ok_or("no node leads")?;
    let term = leader.status().term;

    let mut written = 0;
    for &in_flight in in_flight {
        written += writes(leader, in_flight, WARM_UP)?.total();
        let latencies = writes(leader, in_flight, length)?;
        written += latencies.total();
        rows.push(Row::new("raftwright", "write", in_flight, &latencies));
    }
    for &in_flight in in_flight {
        rows.push(Row::new("raftwright", "read", in_flight, &reads(leader, in_flight, length)?));
    }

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
    Ok(rows)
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
