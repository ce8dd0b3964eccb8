//! Recovery from a lost quorum.

use std::{fs, net::TcpListener};

use raftwright::{ErrorCode, Node, offline, testing::Cluster};

use crate::{ledger::Ledger, rig::*};

#[test]
fn recovery_keeps_every_write_raises_the_term_and_supersedes_the_old_members() {
    let configure =
        |config: raftwright::Config| config.request_timeout(PATIENCE).snapshot_every(30);
    let mut cluster = Cluster::start_with(3, Ledger::default, configure).unwrap();
    let mut written = write(cluster.node(2), 0..50);
    eventually("a snapshot is taken", || !files(&cluster.data_dir(2).join("snapshots")).is_empty());
    // More of the log than is carried over at once.
    for n in 0..5 {
        written.push(n.to_string().repeat(500_000));
        cluster.node(2).propose(written.last().unwrap()).wait().unwrap();
    }
    let old = cluster.node(2).status();
    (0..3).for_each(|number| cluster.stop(number).unwrap());

    let outcome = offline::recover(cluster.data_dir(2)).unwrap();
    assert_eq!(offline::inspect(outcome.set_aside.unwrap()).unwrap().id, Some(old.id));
    let again = offline::recover(cluster.data_dir(2)).unwrap();
    assert_eq!((again.set_aside, again.now), (None, outcome.now));

    cluster.restart(2).unwrap();
    let node = cluster.node(2);
    assert!(lines(node) == written);
    let new = node.status();
    assert!(
        new.term > old.term + 1_000_000 && new.cluster_id != old.cluster_id && new.id != old.id
    );
    assert_eq!(voters(&membership(node)), ["n3"]);

    let sites = [Site::new(), Site::new()];
    let join =
        |at: usize, name| ready(sites[at].joiner(name, &[node.address()]), Ledger::default());
    let others = [join(0, "n4"), join(1, "n5")];
    await_voters(node, &["n3", "n4", "n5"]);
    for number in 0..2 {
        cluster.restart(number).unwrap();
        let ended = block_on(cluster.node(number).stopped());
        assert_fails(ended, ErrorCode::Superseded, &["raftwright reset"]);
    }
    assert!(others.iter().all(|node| lines(node) == written));
}

#[test]
fn recovery_is_refused_while_the_old_cluster_works_or_could() {
    let mut cluster = cluster(3);
    write(cluster.node(2), 0..5);
    cluster.stop(2).unwrap();
    let (path, before) = (cluster.data_dir(2), tree(&cluster.data_dir(2)));
    let assert_refused = |code, words: &[&str]| {
        assert_fails(offline::plan_recovery(&path), code, words);
        assert_fails(offline::recover(&path), code, words);
        assert!(tree(&path) == before);
    };
    cluster.leader().unwrap();
    assert_refused(ErrorCode::Misuse, &["split this cluster"]);

    cluster.stop(1).unwrap();
    eventually("n1 has no leader", || cluster.node(0).status().leader.is_none());
    assert_refused(ErrorCode::Misuse, &["with n1, which answers"]);

    cluster.stop(0).unwrap();
    // The kernel takes connections for a paused process, too.
    let paused = TcpListener::bind(cluster.address(0)).unwrap();
    assert_refused(ErrorCode::Unreachable, &[cluster.address(0), "\"n1\"", "paused"]);
    drop(paused);

    // A node of another cluster at that address is no member.
    let site = Site::new();
    let config = raftwright::Config::new(site.data_dir(), cluster.address(0)).expect(1);
    let _stranger: Node<_> = ready(config, Ledger::default());
    offline::recover(&path).unwrap();
}

#[test]
fn a_damaged_snapshot_is_not_recovered() {
    let site = Site::used();
    site.start(Ledger::default()).backup(site.root.path().join("backup")).wait().unwrap();
    let snapshot = files(&site.data_dir().join("snapshots")).remove(0);
    let mut bytes = fs::read(&snapshot).unwrap();
    bytes[1000] ^= 1;
    fs::write(snapshot, bytes).unwrap();
    let before = tree(&site.data_dir());
    assert_fails(offline::plan_recovery(site.data_dir()), ErrorCode::Corrupt, &["checksum"]);
    assert_fails(offline::recover(site.data_dir()), ErrorCode::Corrupt, &["checksum"]);
    assert!(tree(&site.data_dir()) == before);
}
