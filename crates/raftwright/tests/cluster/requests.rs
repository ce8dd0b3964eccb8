//! Writes and reads, on any node and across changes of leader.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use raftwright::{Consistency, ErrorCode, Handle, Node, State};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

#[test]
fn every_node_takes_writes_and_every_node_reads_them_at_once() {
    let cluster = cluster(3);
    for count in 1..=30 {
        assert_eq!(cluster.node(count % 3).propose(count.to_string()).wait(), Ok(count));
        let read = cluster.node((count + 1) % 3).read(Consistency::Linearizable, |l| l.lines.len());
        assert_eq!(read.wait(), Ok(count));
    }
    let positions = |node: &Node<Ledger>| {
        node.read(Consistency::Linearizable, |ledger| ledger.positions.clone()).wait().unwrap()
    };
    let first = positions(cluster.node(0));
    assert!(first.is_sorted_by(|a, b| a < b));
    assert_eq!(Some(first[0].cluster_id()), cluster.node(0).status().cluster_id);
    assert!(cluster.nodes().all(|node| positions(node) == first));
}

#[test]
fn pipelined_writes_keep_their_order_and_get_their_own_results() {
    let cluster = cluster(3);
    let node = cluster.node((cluster.leader().unwrap() + 1) % 3);
    let sent: Vec<String> = (0..20_000).map(|n| "x".repeat(n % 7)).collect();
    let handles: Vec<_> = sent.iter().map(|line| node.propose(line)).collect();
    for (before, handle) in handles.into_iter().enumerate() {
        assert_eq!(handle.wait(), Ok(before + 1));
    }
    assert!(cluster.nodes().all(|node| lines(node) == sent));
}

#[test]
fn writes_apply_exactly_once_across_changes_of_leader() {
    let mut cluster = cluster(3);
    let mut sent = Vec::new();
    for _ in 0..4 {
        let leader = cluster.leader().unwrap();
        let mut handles = Vec::new();
        let mut burst = |node: &Node<Ledger>| {
            for _ in 0..2000 {
                sent.push(format!("{:0100}", sent.len()));
                handles.push((sent.len(), node.propose(sent.last().unwrap())));
            }
        };
        burst(cluster.node((leader + 1) % 3));
        cluster.stop(leader).unwrap();
        burst(cluster.node((leader + 1) % 3));
        for (count, handle) in handles {
            assert_eq!(handle.wait(), Ok(count));
        }
        cluster.restart(leader).unwrap();
        cluster.ready().unwrap();
    }
    assert!(cluster.nodes().all(|node| lines(node) == sent));
}

#[test]
fn writes_in_flight_survive_a_leader_that_fails_without_warning() {
    let sites = [(); 3].map(|()| Site::new());
    let doomed = [(); 3].map(|()| Arc::new(AtomicBool::new(false)));
    let nodes = [0, 1, 2].map(|n| {
        let seeds = sites.iter().map(|site| &site.address);
        let config = sites[n].config().name(format!("n{n}")).seeds(seeds).expect(3);
        let doomed = doomed[n].clone();
        let ledger = Ledger::on_apply(move |line| match line {
            "500" if doomed.load(Ordering::SeqCst) => Err(raftwright::Fatal::new("doomed")),
            _ => Ok(()),
        });
        Node::start(config, ledger).unwrap()
    });
    nodes.iter().for_each(|node| node.with_timeout(PATIENCE).ready().wait().unwrap());
    let leads = |node: &Node<Ledger>| node.status().leader == Some(node.status().name);
    let mut leader = None;
    eventually("a node leads", || {
        leader = nodes.iter().position(leads);
        leader.is_some()
    });
    let leader = leader.unwrap();
    doomed[leader].store(true, Ordering::SeqCst);

    let (writer, other) = (&nodes[(leader + 1) % 3], &nodes[(leader + 2) % 3]);
    let sent: Vec<String> = (0..2000).map(|n| n.to_string()).collect();
    let mut window = std::collections::VecDeque::new();
    for line in &sent {
        window.push_back(writer.propose(line));
        if window.len() == 50 {
            window.pop_front().unwrap().wait().unwrap();
        }
    }
    window.into_iter().map(Handle::wait).for_each(|result| assert!(result.is_ok(), "{result:?}"));
    assert_fails(block_on(nodes[leader].stopped()), ErrorCode::StateMachine, &["doomed"]);
    assert!(lines(writer) == sent && lines(other) == sent);
}

#[test]
fn handles_can_be_awaited_and_sent_to_other_threads() {
    let site = Site::new();
    let node = Arc::new(site.try_start().unwrap());
    let task = {
        let node = node.clone();
        async move {
            node.ready().await?;
            let (first, second) = (node.propose("a"), node.propose("b"));
            assert_eq!((second.await?, first.await?), (2, 1));
            node.read(Consistency::Linearizable, |ledger| ledger.lines.concat()).await
        }
    };
    assert_eq!(thread::spawn(move || block_on(task)).join().unwrap().unwrap(), "ab");
}

#[test]
fn dropping_a_handle_does_not_withdraw_the_write() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    drop(node.propose("kept"));
    assert_eq!(node.propose("").wait(), Ok(2));
    assert_eq!(lines(&node), ["kept", ""]);
}

#[test]
fn without_a_majority_only_stale_reads_succeed() {
    let mut cluster = cluster(3);
    cluster.node(0).propose("a").wait().unwrap();
    cluster.stop(1).unwrap();
    cluster.stop(2).unwrap();
    let node = cluster.node(0);
    eventually("the node knows that it has no leader", || node.status().state == State::NoLeader);

    let hurried = node.with_timeout(SHORT);
    assert_fails(hurried.propose("b").wait(), ErrorCode::NoLeader, &[]);
    assert_fails(hurried.read(Consistency::Linearizable, |_| ()).wait(), ErrorCode::NoLeader, &[]);
    assert_fails(block_on(hurried.ready()), ErrorCode::Timeout, &[]);
    assert_eq!(node.read(Consistency::Stale, |ledger| ledger.lines.len()).wait(), Ok(1));

    cluster.restart(1).unwrap();
    cluster.node(0).propose("c").wait().unwrap();
    assert_eq!(lines(cluster.node(1)), ["a", "c"]);
}

#[test]
fn reads_run_side_by_side() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    let inside = [(); 2].map(|()| AtomicBool::new(false));
    thread::scope(|scope| {
        for (me, other) in [(&inside[0], &inside[1]), (&inside[1], &inside[0])] {
            let read = node.read(Consistency::Stale, |_| {
                me.store(true, Ordering::SeqCst);
                eventually("both reads are running", || other.load(Ordering::SeqCst));
            });
            scope.spawn(|| read.wait().unwrap());
        }
    });
}

#[test]
fn a_backlog_of_slow_writes_does_not_starve_reads() {
    const BACKLOG: usize = 200;
    let (site, gate, hurry) = (Site::new(), Gate::default(), Arc::new(AtomicBool::new(false)));
    let node = site.start(Ledger::on_apply({
        let (gate, hurry) = (gate.clone(), hurry.clone());
        move |_| {
            if !hurry.load(Ordering::SeqCst) {
                thread::sleep(Duration::from_millis(50));
            }
            gate.pass()
        }
    }));
    for _ in 0..BACKLOG {
        let before = node.status().commit_index;
        drop(node.propose("slow"));
        eventually("the write has an entry of its own", || node.status().commit_index > before);
    }
    gate.await_reached();
    gate.open();
    let seen = block_on(node.read(Consistency::Stale, |ledger| ledger.lines.len())).unwrap();
    hurry.store(true, Ordering::SeqCst);
    assert!(seen < BACKLOG, "the read ran only when all writes were done");
}

#[test]
fn a_restart_keeps_the_identity_and_every_write() {
    let mut cluster = cluster(3);
    let sent: Vec<String> = (0..100).map(|n| n.to_string()).collect();
    for (n, line) in sent.iter().enumerate() {
        cluster.node(n % 3).propose(line).wait().unwrap();
    }
    let before = cluster.node(0).status();
    (0..3).for_each(|n| cluster.stop(n).unwrap());
    (0..3).for_each(|n| cluster.restart(n).unwrap());
    assert!(cluster.nodes().all(|node| lines(node) == sent));
    let after = cluster.node(0).status();
    assert_eq!((after.id, after.cluster_id), (before.id, before.cluster_id));
    assert_eq!(after.membership.unwrap().version, before.membership.unwrap().version);
}

#[test]
fn a_stop_finishes_the_writes_that_came_before_it_and_refuses_the_rest() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    node.propose("first").wait().unwrap();
    let (accepted, stopped) = (node.propose("accepted"), node.stopped());
    assert_eq!((node.stop(), node.stop(), stopped.wait()), (Ok(()), Ok(()), Ok(())));
    assert_eq!(accepted.wait(), Ok(2));
    assert_fails(node.propose("late").wait(), ErrorCode::Stopped, &["did not apply"]);
    assert_fails(node.read(Consistency::Stale, |_| ()).wait(), ErrorCode::Stopped, &[]);
    assert_fails(node.ready().wait(), ErrorCode::Stopped, &[]);
    assert_eq!(node.status().state, State::Stopped);
    // The port and the directory are free, though the first node has not been dropped.
    assert_eq!(lines(&site.start(Ledger::default())), ["first", "accepted"]);
}

#[test]
fn three_grow_to_five_without_ever_being_four() {
    let mut cluster = cluster(3);
    cluster.node(0).propose("before").wait().unwrap();
    let added = [cluster.add().unwrap(), cluster.add().unwrap()];
    let newest = cluster.node(added[1]);
    eventually("five nodes vote", || {
        newest
            .history()
            .last()
            .is_some_and(|last| last.voters.len() == 5 && last.outgoing.is_empty())
    });
    assert!(newest.history().iter().all(|entry| entry.voters.len() != 4));
    assert_eq!(lines(newest), ["before"]);
}
