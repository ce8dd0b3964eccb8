//! Requests at and past the stated limits.

use std::task::{Context, Poll, Waker};

use raftwright::{
    Consistency, ErrorCode,
    limits::{MAX_COMMAND_BYTES, MAX_WAITING_BYTES},
};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

#[test]
fn the_largest_command_applies_and_one_more_byte_is_refused() {
    let mut cluster = cluster(3);
    let follower = (cluster.leader().unwrap() + 1) % 3;
    let command = "x".repeat(MAX_COMMAND_BYTES + 1);
    let refused = cluster.node(follower).propose(&command).wait();
    assert_fails(refused, ErrorCode::TooLarge, &[&MAX_COMMAND_BYTES.to_string()]);
    assert_eq!(cluster.node(follower).propose(&command[1..]).wait(), Ok(1));
    cluster.restart(follower).unwrap();
    assert!(cluster.nodes().all(|node| lines(node) == [&command[1..]]));
}

#[test]
fn a_node_without_a_leader_holds_a_bounded_amount() {
    let (site, seed) = (Site::new(), Site::new());
    let node = site.start_waiting_for(&seed);
    let command = "x".repeat(1 << 20);
    let handles: Vec<_> =
        (0..3 * (MAX_WAITING_BYTES >> 20)).map(|_| node.propose(&command)).collect();
    node.stop().unwrap();
    let codes: Vec<_> =
        handles.into_iter().map(|handle| handle.wait().unwrap_err().code()).collect();
    let held = codes.iter().filter(|&&code| code != ErrorCode::Overloaded).count();
    assert!((1..=MAX_WAITING_BYTES >> 20).contains(&held), "{held} MiB were held");
    assert!(!codes.contains(&ErrorCode::OutcomeUnknown));
}

#[test]
fn a_blocked_apply_pushes_back_and_exactly_the_accepted_writes_apply() {
    let (site, gate) = (Site::new(), Gate::default());
    let node = site.start(Ledger::holding(&gate));
    let mut accepted = vec![node.propose("hold")];
    gate.await_reached();
    let command = "x".repeat(1 << 20);
    loop {
        assert!(accepted.len() < 4 * (MAX_WAITING_BYTES >> 20), "nothing pushed back");
        let mut handle = node.propose(&command);
        // After a turn of the node's, a refusal is in the handle.
        node.status();
        match std::pin::Pin::new(&mut handle).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => accepted.push(handle),
            Poll::Ready(result) => break assert_fails(result, ErrorCode::Overloaded, &[]),
        }
    }
    gate.open();
    let results: Vec<_> = accepted.into_iter().map(|handle| handle.wait()).collect();
    let refused = results.iter().filter_map(|result| result.as_ref().err());
    assert!(refused.clone().all(|error| error.code() == ErrorCode::Overloaded), "{results:?}");
    let applied = node.read(Consistency::Linearizable, |ledger| ledger.lines.len()).wait();
    assert_eq!(applied, Ok(results.len() - refused.count()));
}

#[test]
fn the_longest_and_the_shortest_timeouts_work() {
    let (site, seed) = (Site::new(), Site::new());
    let waiting = site.start_waiting_for(&seed);
    let at_once = waiting.with_timeout(std::time::Duration::ZERO);
    assert_fails(at_once.propose("a").wait(), ErrorCode::NoLeader, &[]);
    eventually("a wait names the missing seed", || {
        at_once.ready().wait().unwrap_err().message().contains(&seed.address)
    });

    let site = Site::new();
    let node = site.start(Ledger::default());
    assert_eq!(node.with_timeout(std::time::Duration::MAX).propose("a").wait(), Ok(1));
}
