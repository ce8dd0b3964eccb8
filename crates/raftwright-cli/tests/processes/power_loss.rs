//! All nodes die at once. The kernel's cache survives a SIGKILL, so what was written and not synced
//! is dropped only in the simulator.

use raftwright_cli::local::Writers;
use rustix::process::Signal;

use crate::run::{cluster, conclude};

fn power_loss(size: usize, flags: &[&str]) {
    let mut cluster = cluster(size);
    cluster.add_flags(flags);
    cluster.start(0..size).unwrap();
    cluster.wait_for_voters(size).unwrap();
    let history = cluster[0].history().unwrap();
    let writers = Writers::start(cluster.clients(0..size));
    for _ in 0..3 {
        cluster.wait_for_writes(&writers, 300).unwrap();
        (0..size).for_each(|node| cluster[node].process().unwrap().signal(Signal::KILL).unwrap());
        (0..size).for_each(|node| assert!(!cluster[node].wait().unwrap().success()));
        cluster.start(0..size).unwrap();
        cluster.wait_for_voters(size).unwrap();
    }
    conclude(&cluster, writers);
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn everything_acknowledged_survives_killing_all_nodes_at_once() {
    power_loss(3, &[]);
}

#[test]
fn everything_acknowledged_survives_killing_all_nodes_amid_snapshots() {
    power_loss(3, &["--snapshot-every", "20", "--keep-log", "5"]);
}

#[test]
fn everything_acknowledged_survives_killing_a_single_node() {
    power_loss(1, &["--snapshot-every", "200"]);
}
