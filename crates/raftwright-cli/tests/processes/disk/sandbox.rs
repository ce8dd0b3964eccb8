//! File systems with no birth times, or with new inode numbers at each start.

use std::{fs, path::Path, process::Command};

use raftwright::State;
use raftwright_cli::local::Cluster;
use rustix::process::Signal;

use crate::{
    preload::Preload,
    run::{assert_says, offline, wait_for_state},
};

fn formed() -> (Preload, Cluster) {
    let sandbox = Preload::compile(include_str!("sandbox.c"));
    let mut cluster = sandbox.cluster(3);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    (sandbox, cluster)
}

/// The original is kept, so that the copy cannot get its inode number.
fn replace_with_a_copy(directory: &Path, label: &str) {
    let original = directory.with_extension(label);
    fs::rename(directory, &original).unwrap();
    assert!(Command::new("cp").arg("-a").args([&original, directory]).status().unwrap().success());
}

#[test]
fn a_restart_in_another_sandbox_is_a_restart() {
    let (sandbox, mut cluster) = formed();
    let history = cluster[0].history().unwrap();
    for words in ["unborn", "unborn renumbered", "renumbered", ""] {
        for node in 0..3 {
            cluster[node].end(Signal::TERM).unwrap();
            sandbox.control(&cluster[node], words);
        }
        cluster.start(0..3).unwrap();
        cluster.wait_for_voters(3).unwrap();
        assert_eq!(cluster[0].history().unwrap(), history, "{words}");
    }
}

#[test]
fn a_copy_is_noticed_there_and_only_a_vouch_for_that_copy_is_honoured() {
    let (sandbox, mut cluster) = formed();
    let id = cluster.status(0).unwrap().id;
    for node in 0..3 {
        cluster[node].end(Signal::TERM).unwrap();
        sandbox.control(&cluster[node], "unborn renumbered");
    }
    replace_with_a_copy(&cluster[0].data_dir, "first");
    offline(&cluster[0], &["vouch", "--yes"]).success();
    replace_with_a_copy(&cluster[0].data_dir, "second");
    let refusal = ["`vouch` was not honoured", "copied afterwards"];
    assert_says(&offline(&cluster[0], &["inspect"]).success(), &refusal);
    // The reason outlasts a restart, as the doubt does.
    for _ in 0..2 {
        cluster.start(0..1).unwrap();
        wait_for_state(&cluster, 0, State::InDoubt, &refusal);
        assert_says(&cluster[0].log(), &refusal);
        cluster[0].end(Signal::TERM).unwrap();
    }

    // The command runs outside the sandbox.
    offline(&cluster[0], &["vouch", "--yes"]).success();
    cluster.start(0..2).unwrap();
    assert_eq!(wait_for_state(&cluster, 0, State::Ready, &[]).id, id);
}
