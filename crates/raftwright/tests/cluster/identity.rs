//! Data directories that were copied, moved, restored, reset or removed.

use std::path::Path;

use raftwright::{
    Change, Config, ErrorCode, Node, NodeId, OnRemoved, State, offline, testing::Cluster,
};

use crate::{ledger::Ledger, rig::*};

const THREE: &[&str] = &["n1", "n2", "n3"];

fn start(data_dir: &Path, site: &Site, configure: impl Fn(Config) -> Config) -> Node<Ledger> {
    let config = Config::new(data_dir, &site.address).request_timeout(PATIENCE);
    Node::start(configure(config), Ledger::default()).unwrap()
}

/// Waits until n3 is a voter under another ID than `old`, and the old one is gone.
fn await_replaced(cluster: &Cluster<Ledger>, old: NodeId) {
    cluster.ready().unwrap();
    eventually("the old ID is gone", || {
        membership(cluster.node(0)).members.iter().all(|member| member.id != old)
    });
    assert_eq!(await_voters(cluster.node(0), THREE).members.len(), 3);
}

#[test]
fn a_copy_of_a_running_member_is_refused_and_joins_once_it_is_reset() {
    let (mut cluster, site) = (cluster(3), Site::new());
    let written = write(cluster.node(2), 0..5);
    cluster.stop(2).unwrap();
    copy_tree(&cluster.data_dir(2), &site.data_dir());
    cluster.restart(2).unwrap();
    cluster.ready().unwrap();
    let config = |name| site.joiner(name, &[cluster.address(0)]);

    let renamed = Node::start(config("n4"), Ledger::default());
    let cure = format!("raftwright reset --data-dir {}", site.data_dir().display());
    assert_fails(renamed, ErrorCode::NameMismatch, &["\"n3\"", &cure]);
    let ended = block_on(Node::start(config("n3"), Ledger::default()).unwrap().stopped());
    assert_fails(ended, ErrorCode::DuplicateIdentity, &[cluster.address(2), &site.address, &cure]);

    offline::reset(site.data_dir()).unwrap();
    assert_eq!(lines(&ready(config("n4"), Ledger::default())), written);
    assert_eq!(voters(&membership(cluster.node(0))), THREE);
}

#[test]
fn a_member_that_was_reset_replaces_itself_and_its_old_data_never_votes() {
    let mut cluster = cluster(3);
    let (written, old) = (write(cluster.node(2), 0..5), cluster.node(2).status().id);
    cluster.stop(2).unwrap();
    let set_aside = offline::reset(cluster.data_dir(2)).unwrap().set_aside.unwrap();
    cluster.restart(2).unwrap();
    await_replaced(&cluster, old);
    assert_eq!(lines(cluster.node(2)), written);

    (0..3).for_each(|number| cluster.stop(number).unwrap());
    let ghost = Node::start(Config::new(set_aside, cluster.address(2)), Ledger::default()).unwrap();
    assert_eq!(ghost.status().state, State::InDoubt);
}

#[test]
fn a_member_marked_as_restored_takes_a_new_id() {
    let mut cluster = cluster(3);
    let (written, old) = (write(cluster.node(2), 0..5), cluster.node(2).status().id);
    cluster.stop(2).unwrap();
    assert!(!offline::inspect(cluster.data_dir(2)).unwrap().in_doubt);
    assert!(offline::mark_restored(cluster.data_dir(2)).unwrap().in_doubt);
    cluster.restart(2).unwrap();
    await_replaced(&cluster, old);
    assert_eq!(lines(cluster.node(2)), written);
}

#[test]
fn members_that_all_move_resume_if_they_are_movable_or_vouched_for() {
    let mut cluster = cluster(3);
    let written = write(cluster.node(0), 0..5);
    let ids: Vec<_> = cluster.nodes().map(|node| node.status().id).collect();
    (0..3).for_each(|number| cluster.stop(number).unwrap());
    let start_all = |sites: &[Site; 3], movable| {
        let seeds = sites.each_ref().map(|site| &site.address);
        let configure = |config: Config| config.seeds(seeds).movable(movable);
        [0, 1, 2].map(|number| start(&cluster.data_dir(number), &sites[number], configure))
    };
    let assert_resumed = |nodes: [Node<Ledger>; 3]| {
        assert!(nodes.iter().all(|node| lines(node) == written));
        assert!(nodes.iter().map(|node| node.status().id).eq(ids.iter().copied()));
        eventually("the addresses follow", || {
            let members = membership(&nodes[0]).members;
            members.iter().map(|member| &*member.address).eq(nodes.iter().map(Node::address))
        });
    };
    let [first, second] = [(); 2].map(|()| [(); 3].map(|()| Site::new()));
    assert_resumed(start_all(&first, true));

    for node in start_all(&second, false) {
        let status = node.status();
        assert_eq!(status.state, State::InDoubt);
        assert!(status.reason.unwrap().contains("raftwright vouch"));
    }
    for number in 0..3 {
        assert!(offline::vouch(cluster.data_dir(number)).unwrap().verdict.contains("vouched for"));
    }
    assert_resumed(start_all(&second, false));
}

#[test]
fn a_removed_member_rejoins_as_a_new_one_if_its_config_says_so() {
    let configure = |config: Config| config.request_timeout(PATIENCE).on_removed(OnRemoved::Rejoin);
    let mut cluster = Cluster::start_with(3, Ledger::default, configure).unwrap();
    let (written, old) = (write(cluster.node(2), 0..5), cluster.node(2).status().id);
    cluster.node(0).change(Change::new().remove("n3").force(true)).wait().unwrap();
    assert_fails(block_on(cluster.node(2).stopped()), ErrorCode::Removed, &[]);
    assert_fails(offline::vouch(cluster.data_dir(2)), ErrorCode::Removed, &["raftwright reset"]);

    cluster.restart(2).unwrap();
    await_replaced(&cluster, old);
    assert_eq!(lines(cluster.node(2)), written);
    let mut set_aside = files(&cluster.data_dir(2));
    set_aside.retain(|path| path.join("identity").exists());
    assert_eq!(set_aside.len(), 1);
    assert_eq!(offline::inspect(&set_aside[0]).unwrap().id, Some(old));
}
