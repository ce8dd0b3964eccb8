//! Directories that were cloned, rolled back, wiped or moved.

use std::{fs, mem};

use raftwright::{State, testing::Port};
use raftwright_cli::local::{Cluster, Node, ensure};
use rustix::process::Signal;

use crate::{
    run::{
        assert_says, assert_takes_no_write, conclude, cure, ending, formed, formed_with, offline,
        run, wait_for_replacement, wait_for_state, writing,
    },
    terminal::agree,
};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// Stops a node for as long as it takes to copy its disk.
fn clone_of(cluster: &mut Cluster, node: usize) -> Node {
    cluster[node].end(Signal::TERM).unwrap();
    let clone = cluster[node].cloned("clone").unwrap();
    cluster[node].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    clone
}

fn wipe(node: &mut Node) {
    node.end(Signal::KILL).unwrap();
    fs::remove_dir_all(&node.data_dir).unwrap();
}

#[test]
fn a_renamed_clone_is_refused_and_joins_as_a_new_member_after_the_printed_reset() {
    let mut cluster = formed_with(4, &[]);
    let writers = writing(&cluster, [A, B]);
    let mut clone = clone_of(&mut cluster, C);
    clone.name = "n4".into();
    let refused = run(clone.arguments());
    refused.assert_error(78, "name_mismatch", &["n3", "n4", &cluster[C].address()]);

    agree(cure(&refused.stderr, "reset"));
    cluster[3] = clone;
    cluster[3].start().unwrap();
    let leader = cluster.wait_for_voters(3).unwrap();
    assert_eq!(cluster.wait_for_health(leader).unwrap().members.len(), 4);
    assert_ne!(cluster.status(3).unwrap().id, cluster.status(C).unwrap().id);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn a_clone_of_a_running_member_is_refused_each_time_and_the_leader_reports_it() {
    let mut cluster = formed(3);
    let mut clone = clone_of(&mut cluster, C);
    let writers = writing(&cluster, 0..3);
    let history = cluster[A].history().unwrap();
    let refused = run(clone.arguments());
    refused.assert_error(78, "duplicate_identity", &[&clone.address(), &cluster[C].address()]);
    assert_eq!(cure(&refused.stderr, "reset")[2], clone.data_dir.to_str().unwrap());
    let leader = cluster.wait_for_voters(3).unwrap();
    let reported = || {
        let log = cluster[leader].log();
        let is_report = |line: &str| line.contains("copy") && line.contains(&clone.address());
        ensure(log.lines().any(is_report), || log.clone())
    };
    cluster.wait_for("the leader to log the copy's address", reported).unwrap();

    run(clone.arguments()).assert_error(78, "duplicate_identity", &[&cluster[C].address()]);
    // Not even an operator's word lets it displace an original that answers.
    offline(&clone, &["vouch", "--yes"]).success();
    clone.start().unwrap();
    let says = [&cluster[C].address(), "No `vouch` overrides that"];
    ending(&mut clone).assert_error(78, "duplicate_identity", &says);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[A].history().unwrap(), history);
}

#[test]
fn a_clone_that_starts_first_gives_way_to_an_original_that_is_back_in_time() {
    let mut cluster = formed_with(3, &["--replace-after", "1h"]);
    let writers = writing(&cluster, [A, B]);
    let original = cluster.status(C).unwrap().id;
    cluster[C].end(Signal::TERM).unwrap();
    let mut clone = cluster[C].cloned("clone").unwrap();
    clone.start().unwrap();
    let admitted = || {
        let members = cluster.status(A)?.membership.map_or(Vec::new(), |m| m.members);
        let is_heir = members.iter().any(|m| m.address == clone.address() && m.healthy && !m.voter);
        ensure(is_heir, || format!("{members:?}"))
    };
    cluster.wait_for("the copy to be a learner", admitted).unwrap();
    assert_eq!(clone.client.get("/readyz").unwrap().status, 503);

    cluster[C].start().unwrap();
    ending(&mut clone).assert_error(78, "duplicate_identity", &[&cluster[C].address()]);
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster.status(C).unwrap().id, original);
    assert_eq!(cluster.wait_for_health(A).unwrap().members.len(), 3);
    let history = cluster[A].history().unwrap();
    assert!(history.iter().all(|change| change.outgoing.is_empty()), "{history:#?}");
}

#[test]
fn a_clone_that_starts_first_supersedes_an_original_that_is_back_too_late() {
    let mut cluster = formed_with(3, &["--replace-after", "2s"]);
    let writers = writing(&cluster, [A, B]);
    let before = cluster.status(C).unwrap();
    cluster[C].end(Signal::TERM).unwrap();
    let clone = cluster[C].cloned("clone").unwrap();
    let original = mem::replace(&mut cluster[C], clone);
    cluster[C].start().unwrap();
    wait_for_replacement(&cluster, C, &before);

    let history = cluster[C].history().unwrap();
    run(original.arguments()).assert_error(78, "superseded", &[&cluster[C].address(), "reset"]);
    run(original.arguments()).assert_error(78, "superseded", &["reset"]);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[C].history().unwrap(), history);
    assert_eq!(history.iter().filter(|change| !change.outgoing.is_empty()).count(), 1);
}

/// Twenty writes reach only A and C. Then A is killed, and C comes back without them.
fn only_a_remembers(mut cluster: Cluster, state: State, forget: impl FnOnce(&mut Node)) {
    let writers = writing(&cluster, [A]);
    let before = cluster.status(C).unwrap();
    cluster[B].end(Signal::TERM).unwrap();
    let keys: Vec<_> = (0..20).map(|n| format!("/kv/precious/{n}?timeout=30s")).collect();
    for key in &keys {
        cluster[A].client.send("PUT", key, key).unwrap().success().unwrap();
    }
    cluster[A].end(Signal::KILL).unwrap();
    forget(&mut cluster[C]);

    cluster.start([B, C]).unwrap();
    wait_for_state(&cluster, C, state, &["leader"]);
    wait_for_state(&cluster, B, State::NoLeader, &[&cluster[A].address()]);
    // Two elections' worth of time, for a leader that must not come.
    [B, C].into_iter().for_each(|node| assert_takes_no_write(&cluster, node, "2100ms"));
    assert_eq!([B, C].map(|node| cluster.status(node).unwrap().leader), [None, None]);

    cluster[A].start().unwrap();
    wait_for_replacement(&cluster, C, &before);
    for client in cluster.clients(0..3) {
        let kept = keys.iter().filter(|key| client.get(key).unwrap().text() == **key);
        assert_eq!(kept.count(), 20);
    }
    conclude(&cluster, writers);
}

#[test]
fn an_old_copy_loses_none_of_twenty_writes_and_heals_when_the_leader_returns() {
    let mut cluster = formed(3);
    let old = clone_of(&mut cluster, C);
    only_a_remembers(cluster, State::InDoubt, |node| {
        wipe(node);
        fs::rename(&old.data_dir, &node.data_dir).unwrap();
    });
}

#[test]
fn a_wiped_member_and_one_that_is_behind_wait_for_the_one_that_remembers() {
    only_a_remembers(formed(3), State::Joining, wipe);
}

#[test]
fn a_member_that_is_wiped_three_times_replaces_itself_and_leaves_no_ghost() {
    let mut cluster = formed(3);
    let writers = writing(&cluster, [A, B]);
    for _ in 0..3 {
        let before = cluster.status(C).unwrap();
        wipe(&mut cluster[C]);
        cluster[C].start().unwrap();
        wait_for_replacement(&cluster, C, &before);
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert!(!cluster[C].log().contains("Set `advertise`"), "{}", cluster[C].log());
    let history = cluster[C].history().unwrap();
    assert!(history.iter().all(|change| change.voters == ["n1", "n2", "n3"]), "{history:#?}");
}

#[test]
fn an_empty_node_with_a_running_members_name_is_refused() {
    let cluster = formed(3);
    let writers = writing(&cluster, 0..3);
    let history = cluster[A].history().unwrap();
    let duplicate = cluster[C].namesake("duplicate").unwrap();
    run(duplicate.arguments()).assert_error(
        78,
        "name_in_use",
        &[&duplicate.address(), &cluster[C].address()],
    );
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[A].history().unwrap(), history);
}

#[test]
fn a_member_that_is_marked_restored_replaces_itself() {
    let mut cluster = formed(3);
    let writers = writing(&cluster, [A, B]);
    let before = cluster.status(C).unwrap();
    cluster[C].end(Signal::TERM).unwrap();
    assert_says(&offline(&cluster[C], &["mark-restored"]).success(), &["Start the node"]);
    assert_eq!(offline(&cluster[C], &["mark-restored", "--json"]).json()["in_doubt"], true);
    cluster[C].start().unwrap();
    wait_for_replacement(&cluster, C, &before);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

/// Stops all three, and gives them new addresses and seeds. `resume` must get them running again.
fn all_move(resume: impl FnOnce(&mut Cluster)) {
    let mut cluster = formed(3);
    let writers = writing(&cluster, 0..3);
    let ids = |cluster: &Cluster| [A, B, C].map(|node| cluster.status(node).unwrap().id);
    let before = ids(&cluster);
    let _old_addresses_stay_silent: [Port; 3] = [A, B, C].map(|node| {
        cluster[node].end(Signal::KILL).unwrap();
        cluster[node].change_address().unwrap()
    });
    let addresses = [A, B, C].map(|node| cluster[node].address());
    for node in [A, B, C] {
        cluster[node].flags =
            ["--expect", "3", "--seeds", &addresses.join(",")].map(Into::into).into();
    }
    resume(&mut cluster);

    cluster.wait_for_voters(3).unwrap();
    let followed = || {
        let members = cluster.wait_for_health(A)?.members;
        ensure(members.iter().map(|m| &m.address).eq(&addresses), || format!("{members:?}"))
    };
    cluster.wait_for("the membership to have the new addresses", followed).unwrap();
    assert_eq!(ids(&cluster), before);
    conclude(&cluster, writers);
}

#[test]
fn movable_members_resume_when_all_move() {
    all_move(|cluster| {
        cluster.add_flags(&["--movable"]);
        cluster.start(0..3).unwrap();
    });
}

#[test]
fn members_that_are_vouched_for_resume_when_all_move() {
    all_move(|cluster| {
        (0..3).for_each(|node| drop(offline(&cluster[node], &["vouch", "--yes"]).success()));
        cluster.start(0..3).unwrap();
    });
}

#[test]
fn members_that_all_moved_unannounced_wait_and_name_a_cure_that_works() {
    all_move(|cluster| {
        cluster.start(0..3).unwrap();
        let reasons = [A, B, C].map(|node| {
            wait_for_state(cluster, node, State::InDoubt, &["vouch", "movable"]).reason.unwrap()
        });
        assert_takes_no_write(cluster, A, "3s");
        for node in [A, B, C] {
            assert_eq!(cluster.status(node).unwrap().state, State::InDoubt);
            cluster[node].end(Signal::TERM).unwrap();
            agree(cure(&reasons[node], "vouch"));
        }
        cluster.start(0..3).unwrap();
    });
}
