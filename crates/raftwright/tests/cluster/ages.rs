//! Barriers, and how old a read may be.

use std::time::{Duration, Instant};

use raftwright::{
    Consistency::{Linearizable, MaxAge, Stale},
    ErrorCode,
};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

fn count(ledger: &Ledger) -> usize {
    ledger.lines.len()
}

#[test]
fn a_node_that_never_met_a_leader_has_no_age() {
    let (site, seed) = (Site::new(), Site::new());
    let node = site.start_waiting_for(&seed);
    assert_eq!(node.read(Stale, count).with_age().wait().unwrap().age, None);
    assert_eq!(metric(&node, "raftwright_state_age_seconds"), f64::INFINITY);
    // It fails without waiting for a deadline, since it has none.
    let patient = node.with_timeout(Duration::MAX);
    let read = block_on(patient.read(MaxAge(PATIENCE), count));
    assert_fails(read, ErrorCode::TooStale, &["not been confirmed", "60s"]);
    assert_fails(block_on(patient.published(MaxAge(PATIENCE))), ErrorCode::TooStale, &[]);
}

#[test]
fn the_age_is_renewed_under_a_leader_and_grows_without_one() {
    let mut cluster = cluster(3);
    lead(cluster.node(1));
    cluster.node(1).propose("a").wait().unwrap();
    let (node, acknowledged) = (cluster.node(0), Instant::now());
    eventually("the age is renewed unasked", || {
        let since = acknowledged.elapsed();
        let read = node.read(Stale, count).with_age().wait().unwrap();
        let is_renewed = read.age.is_some_and(|age| age < since);
        assert!(!is_renewed || read.value == 1, "{read:?} lacks a write of {since:?} ago");
        is_renewed
    });
    for (total, consistency) in [(2, Linearizable), (3, MaxAge(Duration::ZERO))] {
        cluster.node(1).propose("more").wait().unwrap();
        let read = block_on(node.read(consistency, count).with_age()).unwrap();
        assert_eq!((read.value, read.age), (total, Some(Duration::ZERO)));
    }

    cluster.stop(2).unwrap();
    cluster.stop(1).unwrap();
    let (node, limit) = (cluster.node(0), Duration::from_millis(300));
    eventually("the state is too old", || node.age() > Some(limit));
    assert_fails(node.read(MaxAge(limit), count).wait(), ErrorCode::TooStale, &["old", "300ms"]);
    assert_fails(node.published(MaxAge(limit)).wait(), ErrorCode::TooStale, &["old", "300ms"]);
    for consistency in [Stale, MaxAge(10 * PATIENCE)] {
        let read = node.read(consistency, count).with_age().wait().unwrap();
        assert!(read.value == 3 && read.age > Some(limit), "{read:?}");
        assert!(node.published(consistency).wait().is_ok());
    }
}

#[test]
fn a_barrier_and_the_age_wait_for_the_state_machine() {
    let gate = Gate::default();
    let machines = [Ledger::default(), Ledger::holding(&gate), Ledger::default()];
    let cluster = trio(machines, |config| config);
    let [leader, slow, _] = [0, 1, 2].map(|number| cluster.node(number));
    slow.barrier().wait().unwrap();
    leader.propose("hold").wait().unwrap();
    let acknowledged = Instant::now();
    gate.await_reached();

    let barrier = slow.barrier();
    let second = slow.with_timeout(Duration::from_secs(1));
    assert_fails(second.barrier().wait(), ErrorCode::Timeout, &[]);
    assert_fails(second.read(MaxAge(SHORT), count).wait(), ErrorCode::TooStale, &[]);
    let since = acknowledged.elapsed();
    assert!(slow.age() >= Some(since) && !barrier.is_finished());
    gate.open();
    assert_eq!(block_on(barrier), Ok(()));
}
