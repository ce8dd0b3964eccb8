//! Restarts and crashes, as clients of the other nodes see them.

use raftwright_cli::local::{Cluster, Writers, ensure};
use rustix::process::Signal;

use crate::{
    reader::Reader,
    run::{conclude, formed, formed_with, online, writing},
};

#[test]
fn on_patch_day_no_request_through_another_node_fails_and_the_membership_stays() {
    let mut cluster = formed(3);
    let history = cluster[0].history().unwrap();
    let writers = writing(&cluster, 0..3);
    // Whoever leads at first still does when its turn comes, so each round has a handover.
    for node in (0..3).cycle().take(6) {
        writers.go_through(cluster.clients_without(node));
        let reader = Reader::linearizable(cluster.clients_without(node));
        let safe = cluster.wait_for("a stop to be safe", || {
            let ended = online(&cluster[node], &["safe-to-stop"]);
            ensure(ended.status == Some(0), || ended.stderr)
        });
        safe.unwrap();
        cluster.restart(node, 3).unwrap();
        cluster.wait_for_writes(&writers, 50).unwrap();
        reader.finish();
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
}

/// Clients of every kind, through the two nodes that do not lead.
struct Bystanders {
    writers: Writers,
    readers: [Reader; 2],
}

impl Bystanders {
    fn start(cluster: &Cluster, leader: usize) -> Self {
        let nodes = || cluster.clients_without(leader);
        let writers = writing(cluster, (0..3).filter(|node| *node != leader));
        Self { writers, readers: [Reader::linearizable(nodes()), Reader::stale(nodes())] }
    }

    fn assert_none_failed(self, cluster: &Cluster) {
        cluster.wait_for_voters(3).unwrap();
        self.readers.into_iter().for_each(Reader::finish);
        conclude(cluster, self.writers).ensure_none_failed().unwrap();
    }
}

#[test]
fn no_request_through_another_node_fails_when_the_leader_is_killed() {
    let mut cluster = formed(3);
    let leader = cluster.wait_for_voters(3).unwrap();
    let clients = Bystanders::start(&cluster, leader);
    cluster[leader].end(Signal::KILL).unwrap();
    cluster.wait_for_writes(&clients.writers, 100).unwrap();
    cluster[leader].start().unwrap();
    clients.assert_none_failed(&cluster);
}

#[test]
fn no_request_through_another_node_fails_when_the_leader_is_paused() {
    // Long enough that even a busy machine fits a read between the pause and the election.
    let cluster = formed_with(3, &["--election-timeout", "3s"]);
    let leader = cluster.wait_for_voters(3).unwrap();
    let follower = (leader + 1) % 3;
    let clients = Bystanders::start(&cluster, leader);
    let term = cluster.status(leader).unwrap().term;

    cluster[leader].process().unwrap().signal(Signal::STOP).unwrap();
    Reader::read_stale(&cluster[follower].client).unwrap();
    assert_eq!(cluster.status(follower).unwrap().term, term, "the stale read waited for a leader");
    cluster.wait_for_writes(&clients.writers, 100).unwrap();
    assert!(cluster.status(follower).unwrap().term > term);

    // It wakes believing that it leads, and must not answer from what it knew.
    let path = "/kv/moved-on?timeout=20s";
    cluster[follower].client.send("PUT", path, "yes").unwrap().success().unwrap();
    cluster[leader].process().unwrap().signal(Signal::CONT).unwrap();
    assert_eq!(cluster[leader].client.get(path).unwrap().text(), "yes");
    clients.assert_none_failed(&cluster);
}
