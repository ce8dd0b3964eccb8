//! All nodes die at once, and each file loses what was written to it since its last sync.
//! Names that were not synced stay.

use std::{collections::HashMap, fs::File};

use raftwright_cli::local::{Cluster, Writers};
use rustix::process::Signal;

use super::{
    faulty_disk, files,
    trace::{Event, FileKey, Trace},
};
use crate::run::conclude;

fn cut_the_power(cluster: &mut Cluster, trace: &Trace) {
    let nodes = cluster.running();
    nodes.iter().for_each(|&node| cluster[node].process().unwrap().signal(Signal::KILL).unwrap());
    nodes.iter().for_each(|&node| assert!(!cluster[node].wait().unwrap().success()));
    let mut synced = HashMap::<_, u64>::new();
    for call in trace.calls() {
        if let Event::Synced { file, len } = call.event {
            synced.entry(file).and_modify(|most| *most = len.max(*most)).or_insert(len);
        }
    }
    for path in nodes.iter().flat_map(|&node| files(&cluster[node].data_dir)) {
        let file = File::options().write(true).open(path).unwrap();
        let metadata = file.metadata().unwrap();
        let kept = synced.get(&FileKey::of(&metadata)).copied().unwrap_or(0);
        file.set_len(kept.min(metadata.len())).unwrap();
    }
}

fn power_loss(size: usize, flags: &[&str]) {
    let disk = faulty_disk();
    let (trace, mut cluster) = (Trace::begin(&disk), disk.cluster(size));
    cluster.add_flags(flags);
    cluster.start(0..size).unwrap();
    cluster.wait_for_voters(size).unwrap();
    let history = cluster[0].history().unwrap();
    let writers = Writers::start(cluster.clients(0..size)).unwrap();
    for _ in 0..3 {
        cluster.wait_for_writes(&writers, 300).unwrap();
        // Nearly every moment then has writes that are not synced yet.
        (0..size).for_each(|node| disk.control(&cluster[node], "slow *"));
        cluster.wait_for_writes(&writers, 10).unwrap();
        cut_the_power(&mut cluster, &trace);
        (0..size).for_each(|node| disk.control(&cluster[node], ""));
        cluster.start(0..size).unwrap();
        cluster.wait_for_voters(size).unwrap();
    }
    conclude(&cluster, writers);
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn everything_acknowledged_survives_on_three_nodes() {
    power_loss(3, &[]);
}

#[test]
fn everything_acknowledged_survives_amid_snapshots() {
    power_loss(3, &["--snapshot-every", "20", "--keep-log", "5"]);
}

#[test]
fn everything_acknowledged_survives_on_a_single_node() {
    power_loss(1, &["--snapshot-every", "200"]);
}
