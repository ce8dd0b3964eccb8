//! Growing from three voters to five under writes. The five nodes and the client share one process.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use raftwright::{Handle, Node};

use crate::{
    Result,
    counter::{self, COMMAND, Counter, NODES, lasting, pipeline},
    processes::verdict,
};

const GROWN: usize = 5;
const BEFORE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(600);

pub fn run(directory: &Path, sizes: &[u64], in_flight: usize) -> Result<()> {
    println!("state MiB  caught up  five voters  writes/s before  until caught up  p99 ms");
    let mut keeps_up = true;
    for &mib in sizes {
        keeps_up &= grow(tempfile::tempdir_in(directory)?.path(), mib, in_flight)?;
    }
    println!("No write failed. Above half the rate meanwhile: {}", verdict(keeps_up));
    if keeps_up { Ok(()) } else { Err("a target was missed".into()) }
}

/// Whether the rate stayed above half. A failed write is an error.
fn grow(directory: &Path, mib: u64, in_flight: usize) -> Result<bool> {
    let addresses = counter::free_addresses(GROWN)?;
    let seeds = &addresses[..NODES];
    let mut nodes = counter::found(directory, seeds, mib, |config| config)?;
    let write = || nodes[0].propose(COMMAND);
    let before = pipeline(in_flight, lasting(BEFORE), write, Handle::wait)?;

    let began = Instant::now();
    let start = |number| {
        let config = counter::config(directory, number, &addresses[number], seeds);
        Ok(Node::start(config, Counter::default())?)
    };
    let newcomers = (NODES..GROWN).map(start).collect::<Result<Vec<_>>>()?;
    let ready: Vec<_> = newcomers.iter().map(|node| node.with_timeout(PATIENCE).ready()).collect();
    let catching_up = |_, _| !ready.iter().all(Handle::is_finished);
    let during = pipeline(in_flight, catching_up, write, Handle::wait)?;
    let (caught_up, mut written) = (began.elapsed(), before.total() + during.total());
    ready.into_iter().try_for_each(Handle::wait)?;

    while !has_grown(&nodes[0]) {
        if began.elapsed() > PATIENCE {
            return Err("the newcomers caught up, but did not become voters".into());
        }
        written += pipeline(in_flight, lasting(LOOK_EVERY), write, Handle::wait)?.total();
    }
    let grown = began.elapsed();
    nodes.extend(newcomers);
    counter::check_counts(&nodes, written)?;

    let share = during.per_second() as f64 / before.per_second() as f64;
    println!(
        "{mib:>9} {:>8.1} s {:>10.1} s {:>16} {:>15.0}% {:>7.1}",
        caught_up.as_secs_f64(),
        grown.as_secs_f64(),
        before.per_second(),
        100.0 * share,
        during.percentile_us(99) as f64 / 1000.0,
    );
    Ok(share > 0.5)
}

fn has_grown(node: &Node<Counter>) -> bool {
    node.status().membership.is_some_and(|membership| {
        !membership.joint && membership.members.iter().filter(|m| m.voter).count() == GROWN
    })
}
