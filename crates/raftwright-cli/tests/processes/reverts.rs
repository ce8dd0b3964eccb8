//! Disks that are reverted in place with no word to the node, and the crashes that look alike.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use raftwright::{State, Status};
use raftwright_cli::local::{Cluster, Node, ensure, wait_for};
use rustix::process::Signal;

use crate::{
    run::{
        Running, assert_says, assert_takes_no_write, cluster, command, cure, ending, offline,
        online, run, wait_for_replacement, wait_for_state,
    },
    terminal::{agree, at_terminal},
};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// A node's counter takes at most one step in this time, and a witness covers ten steps.
const ELECTION_TIMEOUT: Duration = Duration::from_millis(300);
/// With room for steps that come late on a busy machine.
const PAST_ANY_WITNESS: u32 = 25;

/// Three voters with a secret, led by A.
fn trio() -> Cluster {
    let mut cluster = cluster(3);
    cluster.share_a_secret().unwrap();
    let timeout = format!("{ELECTION_TIMEOUT:?}");
    cluster.add_flags(&["--heartbeat", "30ms", "--election-timeout", &timeout]);
    cluster.add_flags(&["--stable-for", "300ms", "--snapshot-every", "30", "--keep-log", "5"]);
    start_all(&mut cluster);
    run_for(2);
    cluster
}

fn start_all(cluster: &mut Cluster) {
    cluster.start(0..3).unwrap();
    cluster.wait_for_health(cluster.wait_for_voters(3).unwrap()).unwrap();
    online(&cluster[A], &["transfer", "n1"]).completed();
}

fn run_for(election_timeouts: u32) {
    thread::sleep(ELECTION_TIMEOUT * election_timeouts);
}

/// Kills them all before it waits for any.
fn crash(cluster: &mut Cluster, nodes: &[usize]) {
    nodes.iter().for_each(|&node| cluster[node].process().unwrap().signal(Signal::KILL).unwrap());
    for &node in nodes {
        cluster[node].wait().unwrap();
    }
}

fn put(cluster: &Cluster, node: usize, prefix: &str, count: usize) {
    for number in 0..count {
        let path = format!("/kv/{prefix}/{number}?timeout=30s");
        cluster[node].client.send("PUT", &path, "v").unwrap().success().unwrap();
    }
}

/// The number of keys under the prefix, by a linearizable read.
fn count(cluster: &Cluster, node: usize, prefix: &str) -> usize {
    let page = cluster[node].client.get(&format!("/kv/{prefix}/?prefix&timeout=30s")).unwrap();
    let page: serde_json::Value = serde_json::from_slice(&page.success().unwrap()).unwrap();
    page["entries"].as_array().unwrap().len()
}

/// The contents of a node's files, as a snapshot of its disk would hold them.
struct Image(BTreeMap<PathBuf, Vec<u8>>);

impl Image {
    fn of(node: &Node) -> Self {
        let Ok(process) = node.process() else { return Self::read(&node.data_dir) };
        process.signal(Signal::STOP).unwrap();
        let has_paused = || {
            for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
                let status = fs::read_to_string(thread?.path().join("status"))?;
                ensure(status.contains("State:\tT"), || status.clone())?;
            }
            Ok(())
        };
        wait_for("every thread to pause", has_paused).unwrap();
        let image = Self::read(&node.data_dir);
        process.signal(Signal::CONT).unwrap();
        image
    }

    fn read(path: &Path) -> Self {
        if !path.is_dir() {
            return Self([(path.into(), fs::read(path).unwrap())].into());
        }
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        Self(entries.flat_map(|path| Self::read(&path).0).collect())
    }

    /// Writes over the files, which so keep their inodes, and deletes the newer ones.
    fn put_back(&self, node: &Node) {
        for path in Self::of(node).0.keys().filter(|path| !self.0.contains_key(*path)) {
            fs::remove_file(path).unwrap();
        }
        self.0.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

/// Twenty writes reach only A and C. Both crash, and C's disk goes back to the image.
fn lose_writes_on_c(cluster: &mut Cluster, image: &Image) {
    put(cluster, A, "precious", 20);
    run_for(5);
    crash(cluster, &[A, C]);
    image.put_back(&cluster[C]);
    cluster.start([B, C]).unwrap();
}

fn assert_b_and_c_elect_nobody(cluster: &Cluster) {
    [B, C].into_iter().for_each(|node| assert_takes_no_write(cluster, node, "1500ms"));
    assert_eq!([B, C].map(|node| cluster.status(node).unwrap().leader), [None, None]);
}

fn assert_a_brings_the_writes_back(cluster: &mut Cluster, old_c: &Status) {
    cluster[A].start().unwrap();
    wait_for_replacement(cluster, C, old_c);
    assert_eq!([A, B, C].map(|node| count(cluster, node, "precious")), [20; 3]);
}

/// Gives the reason, which must name the missing witness and the way out.
fn wait_until_c_is_held(cluster: &Cluster) -> String {
    let status = wait_for_state(cluster, C, State::NoLeader, &["n1", "vouch --addr"]);
    assert!(status.held, "{status:?}");
    status.reason.unwrap()
}

#[test]
fn a_disk_that_a_peer_saw_outgrown_is_in_doubt_and_replaces_itself() {
    let mut cluster = trio();
    let (old_c, image) = (cluster.status(C).unwrap(), Image::of(&cluster[C]));
    run_for(8);
    crash(&mut cluster, &[B]);
    lose_writes_on_c(&mut cluster, &image);
    wait_for_state(&cluster, C, State::InDoubt, &[]);
    assert_b_and_c_elect_nobody(&cluster);
    assert_a_brings_the_writes_back(&mut cluster, &old_c);
}

#[test]
fn a_reverted_disk_that_no_survivor_saw_is_held_until_a_witness_refutes_it() {
    let mut cluster = trio();
    crash(&mut cluster, &[B]);
    run_for(PAST_ANY_WITNESS);
    let (old_c, image) = (cluster.status(C).unwrap(), Image::of(&cluster[C]));
    lose_writes_on_c(&mut cluster, &image);
    wait_until_c_is_held(&cluster);
    assert_b_and_c_elect_nobody(&cluster);
    // A clean stop of a held node earns it nothing.
    assert!(cluster[C].end(Signal::TERM).unwrap().success());
    cluster[C].start().unwrap();
    wait_until_c_is_held(&cluster);
    assert_a_brings_the_writes_back(&mut cluster, &old_c);
}

#[test]
fn the_member_that_a_reverted_majority_left_behind_stops_and_can_be_recovered() {
    let mut cluster = trio();
    crash(&mut cluster, &[A, B, C]);
    let images = [B, C].map(|node| (node, Image::of(&cluster[node])));
    start_all(&mut cluster);
    put(&cluster, A, "precious", 20);
    run_for(4);
    crash(&mut cluster, &[A, B, C]);
    images.iter().for_each(|(node, image)| image.put_back(&cluster[*node]));
    // The two use terms again, which would pass for two leaders in one.
    cluster.allow_a_new_cluster();
    cluster.start([B, C]).unwrap();
    cluster.wait_for_voters(3).unwrap();
    put(&cluster, B, "later", 100);

    // It says the same at each start.
    for _ in 0..2 {
        run(cluster[A].arguments()).assert_error(78, "history_conflict", &["reset", "recover"]);
    }
    for node in [B, C] {
        assert_eq!(["precious", "later"].map(|prefix| count(&cluster, node, prefix)), [0, 100]);
    }

    crash(&mut cluster, &[B, C]);
    offline(&cluster[A], &["recover", "--yes"]).success();
    cluster.allow_a_new_cluster();
    cluster[A].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    assert_eq!(["precious", "later"].map(|prefix| count(&cluster, A, prefix)), [20, 0]);
}

#[test]
fn a_node_that_crashed_unseen_is_held_and_resumes_after_the_printed_vouch() {
    let mut cluster = trio();
    let id = cluster.status(C).unwrap().id;
    crash(&mut cluster, &[B]);
    run_for(PAST_ANY_WITNESS);
    put(&cluster, A, "precious", 20);
    crash(&mut cluster, &[A, C]);
    cluster.start([B, C]).unwrap();
    wait_until_c_is_held(&cluster);
    let metrics = cluster[C].client.get("/metrics").unwrap().text();
    assert_says(&metrics, &["raftwright_held 1\n", "raftwright_feature_level 2\n"]);

    let shown = online(&cluster[C], &["status"]).success();
    assert_says(&shown, &["Held", "Feature level"]);
    let vouch = cure(&shown, "vouch");
    run(&vouch).assert_error(1, "not_confirmed", &["no terminal", "--yes", "n3"]);
    at_terminal(&vouch, "no\n").assert_error(1, "not_confirmed", &["nothing was changed"]);
    assert_b_and_c_elect_nobody(&cluster);

    assert_says(&agree(vouch), &["n3", "can be lost", "Vouched"]);
    assert_eq!([B, C].map(|node| count(&cluster, node, "precious")), [20; 2]);
    let status = cluster.status(C).unwrap();
    assert_eq!((status.id, status.held), (id, false));
    // The witness that returns late finds nothing to refute.
    cluster[A].start().unwrap();
    cluster.wait_for_health(cluster.wait_for_voters(3).unwrap()).unwrap();
    assert_eq!(cluster.status(C).unwrap().id, id);
}

#[test]
fn any_two_serve_after_a_power_cut_and_after_stops_far_apart() {
    let mut cluster = trio();
    let ids = |cluster: &Cluster| [B, C].map(|node| cluster.status(node).unwrap().id);
    let before = ids(&cluster);
    put(&cluster, A, "precious", 20);
    crash(&mut cluster, &[A, B, C]);
    cluster.start([B, C]).unwrap();
    cluster.wait_for_voters(3).unwrap();
    assert_eq!(count(&cluster, B, "precious"), 20);

    cluster[A].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    let stop = |node: &mut Node| {
        node.process().unwrap().signal(Signal::TERM).unwrap();
        assert_eq!(ending(node).status, Some(0));
    };
    stop(&mut cluster[B]);
    run_for(PAST_ANY_WITNESS);
    put(&cluster, A, "later", 20);
    [C, A].into_iter().for_each(|node| stop(&mut cluster[node]));
    cluster.start([B, C]).unwrap();
    cluster.wait_for_voters(3).unwrap();
    assert_eq!((count(&cluster, B, "later"), ids(&cluster)), (20, before));
}

#[test]
fn vouch_takes_a_directory_before_the_address_in_the_environment() {
    let mut cluster = cluster(1);
    cluster.start([A]).unwrap();
    cluster.wait_for_voters(1).unwrap();
    let (address, directory) = (cluster[A].address(), cluster[A].data_dir.to_str().unwrap());
    let vouch = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = command([&["vouch", "--yes", "--json"], flags].concat());
        Running::start(command.envs(variables.iter().copied())).wait()
    };
    let (by_address, by_directory) =
        (("RAFTWRIGHT_ADDR", &*address), ("RAFTWRIGHT_DATA_DIR", directory));

    assert_eq!(vouch(&[], &[by_address]).json()["held"], false);
    assert_eq!(vouch(&["--addr", &address], &[by_directory]).json()["name"], "n1");
    // Only the offline form finds the running node in its way.
    vouch(&["--data-dir", directory], &[by_address]).assert_json_error(1, "data_dir_locked", &[]);
    vouch(&[], &[by_address, by_directory]).assert_json_error(1, "data_dir_locked", &[]);
    for flags in [&[][..], &["--addr", &address, "--data-dir", directory]] {
        vouch(flags, &[]).assert_json_error(2, "invalid_config", &["--addr", "--data-dir"]);
    }
}
