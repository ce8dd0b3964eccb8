//! All nodes die at once, and each file loses what was written to it since its last sync.
//! Names that were not synced stay.

use std::{collections::HashMap, fs::File, os::unix::fs::FileExt};

use raftwright_cli::local::{Cluster, Writers};
use rustix::process::Signal;

use super::{
    faulty_disk, files,
    trace::{Event, FileKey, Trace},
};
use crate::run::conclude;

const FILLER: u8 = 0xa5;

fn cut_the_power(cluster: &mut Cluster, trace: &Trace) {
    let nodes = cluster.running();
    nodes.iter().for_each(|&node| cluster[node].process().unwrap().signal(Signal::KILL).unwrap());
    nodes.iter().for_each(|&node| assert!(!cluster[node].wait().unwrap().success()));
    // For each file, its synced length, and how much of that is not filler.
    let (mut synced, mut written) = (HashMap::<_, (u64, u64)>::new(), HashMap::<_, u64>::new());
    for call in trace.calls() {
        match call.event {
            Event::Wrote(bytes) => *written.entry(call.path).or_default() += bytes.len() as u64,
            Event::Synced { file, len } => {
                let records = written.get(&call.path).map_or(len, |&records| records.min(len));
                let most = synced.entry(file).or_default();
                *most = (len.max(most.0), records.max(most.1));
            }
            _ => {}
        }
    }
    for path in nodes.iter().flat_map(|&node| files(&cluster[node].data_dir)) {
        let file = File::options().write(true).open(path).unwrap();
        let metadata = file.metadata().unwrap();
        let (len, records) = synced.get(&FileKey::of(&metadata)).copied().unwrap_or_default();
        let kept = len.min(metadata.len());
        file.set_len(kept).unwrap();
        file.write_all_at(&vec![FILLER; kept.saturating_sub(records) as usize], records).unwrap();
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
