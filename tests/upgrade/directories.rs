//! The current build opens what the released one left on disk.

use raftwright_cli::local::{Cluster, Ledger};
use rustix::process::Signal;

use crate::{
    builds::{
        Build::{Current, Released},
        VOTERS, finish_writing, form, start_writing,
    },
    sample::Sample,
};

/// A cluster of the released build, killed in the middle of writes. It next starts as the current.
fn crashed() -> (Cluster, Sample, Ledger) {
    let mut cluster = form([Released; VOTERS]);
    let sample = Sample::store(&cluster[0]);
    let writers = start_writing(&cluster);
    for node in 0..VOTERS {
        cluster[node].process().unwrap().signal(Signal::KILL).unwrap();
    }
    for node in 0..VOTERS {
        cluster[node].wait().unwrap();
        cluster[node].program = Current.program();
    }
    (cluster, sample, writers.finish().unwrap())
}

/// Starts a node that founds a new cluster from its directory, and checks that it has every write.
fn found_alone(cluster: &mut Cluster, node: usize, ledger: &Ledger) {
    cluster.allow_a_new_cluster();
    cluster[node].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    cluster.verify(ledger).unwrap();
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn a_crashed_cluster_resumes() {
    let (mut cluster, sample, ledger) = crashed();
    cluster.start(0..VOTERS).unwrap();
    cluster.wait_for_voters(VOTERS).unwrap();
    cluster.verify(&ledger).unwrap();
    (0..VOTERS).for_each(|node| sample.assert_is_kept(&cluster[node]));
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn a_crashed_directory_is_inspected_and_recovered() {
    let (mut cluster, sample, ledger) = crashed();
    let end_of_log = |node: &usize| {
        let [old, new] = [Released, Current].map(|build| {
            let found = build.offline(&cluster[*node], &["inspect", "--json"]).json();
            ["last_term", "last_index"].map(|field| found[field].as_u64().unwrap())
        });
        assert_eq!(new, old);
        new
    };
    // The longest log holds every acknowledged write.
    let survivor = (0..VOTERS).max_by_key(end_of_log).unwrap();
    Current.offline(&cluster[survivor], &["recover", "--yes"]).success();
    found_alone(&mut cluster, survivor, &ledger);
    sample.assert_data_is_kept(&cluster[survivor]);
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn a_backup_is_restored() {
    let mut cluster = form([Released; VOTERS]);
    let sample = Sample::store(&cluster[0]);
    let ledger = finish_writing(&cluster, start_writing(&cluster));
    let file = cluster.directory().join("backup").display().to_string();
    Released.online(&cluster[0], &["backup", &file]).completed();
    for node in 0..VOTERS {
        cluster[node].end(Signal::KILL).unwrap();
    }

    let spare = VOTERS;
    Current.offline(&cluster[spare], &["restore", &file]).success();
    found_alone(&mut cluster, spare, &ledger);
    sample.assert_data_is_kept(&cluster[spare]);
}
