//! Nodes that are set up to found a cluster, beside their own or beside each other.

use std::{fs, path::PathBuf};

use raftwright_cli::local::{Cluster, Node};
use rustix::process::Signal;

use crate::run::{
    assert_says, cluster, conclude, cure, ending, formed, formed_with, offline, online, run,
    wait_for_replacement, writing,
};

fn back_up(cluster: &Cluster, name: &str) -> String {
    let file = cluster.directory().join(name).to_str().unwrap().to_owned();
    online(&cluster[0], &["backup", &file]).completed();
    file
}

fn restore(node: &Node, backup: &str) {
    offline(node, &["restore", backup, "--yes"]).success();
}

fn stop_all(cluster: &mut Cluster) {
    for node in cluster.running() {
        cluster[node].end(Signal::TERM).unwrap();
    }
    cluster.allow_a_new_cluster();
}

/// The directories that the node has set aside with a restored backup in them.
fn backups_set_aside(node: &Node) -> Vec<PathBuf> {
    let paths = fs::read_dir(&node.data_dir).unwrap().map(|entry| entry.unwrap().path());
    let holds_backup = |path: &PathBuf| {
        let path = path.to_str().unwrap();
        path.contains("set-aside-")
            && run(["inspect", "--data-dir", path]).success().contains("it founds a new cluster")
    };
    paths.filter(holds_backup).collect()
}

#[test]
fn a_wiped_founder_with_no_seeds_rejoins_its_cluster() {
    let mut cluster = cluster(3);
    let founder = cluster[0].address();
    cluster[0].flags = vec!["--expect".into(), "1".into()];
    (1..3).for_each(|node| cluster[node].flags = vec!["--seeds".into(), founder.clone()]);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    let (writers, old) = (writing(&cluster, [1, 2]), cluster.status(0).unwrap());

    cluster[0].end(Signal::KILL).unwrap();
    fs::remove_dir_all(&cluster[0].data_dir).unwrap();
    cluster.wait_for_writes(&writers, 50).unwrap();
    cluster[0].start().unwrap();
    wait_for_replacement(&cluster, 0, &old);
    conclude(&cluster, writers);
}

#[test]
fn a_backup_that_is_restored_on_every_node_founds_one_cluster() {
    let mut cluster = formed(3);
    let ledger = writing(&cluster, 0..3).finish().unwrap();
    let backup = back_up(&cluster, "backup");
    stop_all(&mut cluster);
    (0..3).for_each(|node| restore(&cluster[node], &backup));
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    cluster.verify(&ledger).unwrap();
    let set_aside: usize = (0..3).map(|node| backups_set_aside(&cluster[node]).len()).sum();
    assert_eq!(set_aside, 2);

    // The directories that were made while their nodes ran must not pass for copies.
    let ids = |cluster: &Cluster| [0, 1, 2].map(|node| cluster.status(node).unwrap().id);
    let before = ids(&cluster);
    stop_all(&mut cluster);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    assert_eq!(ids(&cluster), before);
}

#[test]
fn a_member_that_is_restored_beside_its_cluster_rejoins_and_no_later_write_is_lost() {
    let mut cluster = formed(3);
    let (backup, old) = (back_up(&cluster, "backup"), cluster.status(2).unwrap());
    let writers = writing(&cluster, [0, 1]);
    cluster[2].end(Signal::TERM).unwrap();
    restore(&cluster[2], &backup);
    cluster[2].start().unwrap();
    wait_for_replacement(&cluster, 2, &old);
    let [set_aside] = &backups_set_aside(&cluster[2])[..] else { panic!("{}", cluster[2].log()) };
    assert_says(&cluster[2].log(), &["founds no cluster", set_aside.to_str().unwrap()]);
    conclude(&cluster, writers);
}

#[test]
fn a_restored_node_that_is_ahead_of_a_running_cluster_stops_and_keeps_its_data() {
    let mut cluster = formed(3);
    let older = back_up(&cluster, "older");
    writing(&cluster, 0..3).finish().unwrap();
    let newer = back_up(&cluster, "newer");
    stop_all(&mut cluster);
    restore(&cluster[0], &older);
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();

    restore(&cluster[1], &newer);
    cluster[1].start().unwrap();
    let ended = ending(&mut cluster[1]);
    assert_eq!(ended.status, Some(78), "{ended:?}");
    assert_says(&ended.stderr, &["history_conflict", "\"n1\"", "Nothing was changed"]);
    assert_says(&offline(&cluster[1], &["inspect"]).success(), &["restored from a backup"]);

    run(cure(&ended.stderr, "reset").into_iter().chain(["--yes".into()])).success();
    cluster[1].start().unwrap();
    assert_eq!(cluster.wait_for_voters(1).unwrap(), 0);
}

#[test]
fn a_restore_for_staging_founds_its_own_cluster_beside_production() {
    let production = formed_with(3, &["--log-level", "debug"]);
    let ledger = writing(&production, 0..3).finish().unwrap();
    let (backup, history) = (back_up(&production, "backup"), production[0].history().unwrap());

    let mut staging = cluster(3);
    restore(&staging[0], &backup);
    staging.start(0..3).unwrap();
    staging.wait_for_voters(3).unwrap();
    staging.verify(&ledger).unwrap();
    assert_ne!(staging.status(0).unwrap().cluster_id, production.status(0).unwrap().cluster_id);
    assert_eq!(production[0].history().unwrap(), history);
    let (logs, founder) = (production.log_tails(usize::MAX), staging.status(0).unwrap().id);
    assert!(logs.contains("link opened") && !logs.contains(&founder.to_string()), "{logs}");
}
