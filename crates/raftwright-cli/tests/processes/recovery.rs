//! `recover`, after a majority is lost.

use std::{
    fs, mem,
    path::{Path, PathBuf},
};

use raftwright::State;
use raftwright_cli::local::{Cluster, Node};
use rustix::process::Signal;

use crate::{
    run::{
        Running, assert_says, command, conclude, cure, formed, formed_with, offline,
        wait_for_state, writing,
    },
    terminal::agree,
};

const C: usize = 2;

fn lose_a_and_b(cluster: &mut Cluster) {
    for node in [0, 1] {
        cluster[node].end(Signal::KILL).unwrap();
    }
    wait_for_state(cluster, C, State::NoLeader, &["raftwright recover"]);
    cluster[C].end(Signal::TERM).unwrap();
}

#[test]
fn a_recovered_survivor_keeps_its_data_grows_again_and_turns_the_old_pair_away() {
    let mut cluster = formed_with(5, &[]);
    let writers = writing(&cluster, [C]);
    let before = cluster.status(C).unwrap();
    lose_a_and_b(&mut cluster);

    let found = offline(&cluster[C], &["inspect", "--json"]).json();
    assert_eq!(offline(&cluster[C], &["recover", "--dry-run", "--json"]).json(), found);
    let plan = offline(&cluster[C], &["recover", "--dry-run"]).success();
    offline(&cluster[C], &["recover"]).assert_error(1, "not_confirmed", &["--yes", "only voter"]);
    assert_eq!(offline(&cluster[C], &["inspect", "--json"]).json(), found);
    assert_says(&agree(cure(&plan, "recover")), &["The old data is in", "Start one node"]);

    cluster.allow_a_new_cluster();
    cluster[C].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    let after = cluster.status(C).unwrap();
    assert!(after.cluster_id != before.cluster_id && after.term > before.term, "{after:?}");
    cluster.start(3..5).unwrap();
    cluster.wait_for_voters(3).unwrap();

    let history = cluster[C].history().unwrap();
    let old_pair = [0, 1].map(|node| Running::start(&mut command(cluster[node].arguments())));
    for old in old_pair {
        old.wait().assert_error(78, "superseded", &["reset"]);
    }
    writers.go_through(cluster.clients(2..5));
    conclude(&cluster, writers);
    assert_eq!(cluster[C].history().unwrap(), history);
}

#[test]
fn recovery_is_refused_while_the_cluster_can_go_on_without_it() {
    let mut cluster = formed(3);
    let writers = writing(&cluster, [0, 1]);
    cluster[C].end(Signal::TERM).unwrap();
    for flag in ["--dry-run", "--yes"] {
        let ended = offline(&cluster[C], &["recover", flag, "--json"]);
        ended.assert_json_error(1, "misuse", &["split", "Start this node"]);
    }
    cluster[C].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

/// The names of the files and directories under `path`.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| [vec![entry.path()], tree(&entry.path())]).flatten().collect()
}

/// Kills `recover` once it has been seen to make this many changes to the files. Says whether that
/// came before its end. Moments that go by the work are spread over it at any speed.
fn kill_recovery(node: &Node, changes: usize) -> bool {
    let around = node.data_dir.parent().unwrap();
    let (mut files, mut seen) = (tree(around), 0);
    let recovery = Running::start(command(["recover", "--yes", "--data-dir"]).arg(&node.data_dir));
    while seen < changes && recovery.process.ended().unwrap().is_none() {
        let earlier = mem::replace(&mut files, tree(around));
        seen += usize::from(earlier != files);
    }
    // It may have just ended, which its status shows.
    let _ = recovery.process.signal(Signal::KILL);
    let ended = recovery.wait();
    assert!(matches!(ended.status, None | Some(0)), "{ended:?}");
    ended.status.is_none()
}

#[test]
fn a_recovery_that_is_killed_at_any_moment_is_completed_by_a_rerun() {
    let mut cluster = formed_with(3, &["--snapshot-every", "200"]);
    let writers = writing(&cluster, [C]);
    cluster.wait_for_writes(&writers, 500).unwrap();
    lose_a_and_b(&mut cluster);
    let ledger = writers.finish().unwrap();
    let stand_in = cluster[C].namesake("stand-in").unwrap();
    let survivor = mem::replace(&mut cluster[C], stand_in);

    let (mut changes, mut was_ever_halfway) = (0, false);
    for attempt in 0..200 {
        let mut copy = survivor.cloned("copy").unwrap();
        let apart = cluster.directory().join(format!("attempt-{attempt}"));
        fs::create_dir(&apart).unwrap();
        fs::rename(mem::replace(&mut copy.data_dir, apart.join("data")), &copy.data_dir).unwrap();
        let was_killed = kill_recovery(&copy, changes);
        was_ever_halfway |= copy.data_dir.join("raftwright-staged").exists();
        offline(&copy, &["recover", "--yes"]).success();

        cluster[C] = copy;
        cluster.allow_a_new_cluster();
        cluster[C].start().unwrap();
        cluster.wait_for_voters(1).unwrap();
        cluster.verify(&ledger).unwrap_or_else(|why| panic!("after {changes} changes: {why:?}"));
        cluster[C].end(Signal::KILL).unwrap();
        if !was_killed && was_ever_halfway {
            return;
        }
        changes = if was_killed { changes + 1 + changes / 4 } else { 0 };
    }
    panic!("no kill came between the start of the work and its end");
}
