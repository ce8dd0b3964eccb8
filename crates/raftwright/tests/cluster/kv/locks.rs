//! Locks: one holder at a time, and fencing numbers that only grow.

use std::{
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering},
    task::{Context, Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use raftwright::{
    ErrorCode, Node, Transfer,
    kv::{Acquire, Handle, Lock, MAX_LOCK_WAITS, Outcome, Store, Write},
    offline,
};

use super::{HOUR, cluster};
use crate::rig::{PATIENCE, SHORT, Site, assert_fails, block_on, eventually, metric};

fn acquire(node: &Node<Store>, ttl: Duration) -> Lock {
    block_on(node.kv().acquire(Acquire::new("l", ttl).wait_up_to(PATIENCE))).unwrap().unwrap()
}

#[test]
fn a_waiter_gets_an_expired_lock_and_its_old_holder_can_do_nothing() {
    let cluster = cluster(3);
    let (kv, ttl, began) = (cluster.node(0).kv(), Duration::from_millis(500), Instant::now());
    let old = acquire(cluster.node(0), ttl);
    let new = acquire(cluster.node(1), HOUR);
    assert!(began.elapsed() >= ttl && new.fence() > old.fence());

    assert_eq!((kv.renew(&old, HOUR).wait(), kv.release(&old).wait()), (Ok(false), Ok(false)));
    for write in [Write::put("k", ""), Write::delete_prefix("")] {
        assert_eq!(kv.write(write.if_holding(&old)).wait().unwrap().outcome, Outcome::LockLost);
        assert!(kv.write(write.if_holding(&new)).wait().unwrap().is_done());
    }
    assert_eq!(kv.renew(&new, HOUR * 2).wait(), Ok(true));
    let holder = kv.holder("l").wait().unwrap().unwrap();
    assert!(holder.fence == new.fence() && holder.ttl > HOUR);
    assert_eq!((kv.release(&new).wait(), kv.holder("l").wait()), (Ok(true), Ok(None)));
}

#[test]
fn a_wait_ends_at_its_limit_or_with_the_node() {
    let mut cluster = cluster(1);
    let (kv, asked) = (cluster.node(0).kv(), Acquire::new("l", HOUR));
    acquire(cluster.node(0), HOUR);
    assert_eq!(kv.acquire(asked.clone()).wait(), Ok(None));
    let began = Instant::now();
    assert_eq!(block_on(kv.acquire(asked.clone().wait_up_to(SHORT))), Ok(None));
    assert!(began.elapsed() >= SHORT);

    let for_ever = kv.acquire(asked.wait_up_to(Duration::MAX));
    let waiter = thread::spawn(|| block_on(for_ever));
    kv.put("after its first try", "").wait().unwrap();
    cluster.stop(0).unwrap();
    assert_fails(waiter.join().unwrap(), ErrorCode::Stopped, &[]);
}

/// Calls that are in line for the held lock, in this order.
fn line_up(node: &Node<Store>, count: usize) -> Vec<Handle<Option<Lock>>> {
    let asked = Acquire::new("l", HOUR).wait_up_to(Duration::MAX);
    let mut handles: Vec<_> = (0..count).map(|_| node.kv().acquire(asked.clone())).collect();
    node.kv().put("after their first tries", "").wait().unwrap();
    let reads = || metric(node, r#"raftwright_requests_total{kind="read",outcome="ok"}"#);
    let (before, mut context) = (reads(), Context::from_waker(Waker::noop()));
    // Each joins from inside a read, which has to wait if the store is busy.
    eventually("all are in line", || {
        let mut polls = handles.iter_mut().map(|handle| Pin::new(handle).poll(&mut context));
        assert!(polls.all(|poll| poll == Poll::Pending));
        reads() >= before + count as f64
    });
    handles
}

#[test]
fn waits_are_limited_and_a_release_does_not_make_them_all_try() {
    let cluster = cluster(1);
    let (node, kv) = (cluster.node(0), cluster.node(0).kv());
    let held = acquire(node, HOUR);
    let mut waits = line_up(node, MAX_LOCK_WAITS);
    let one_more = |name| kv.acquire(Acquire::new(name, HOUR).wait_up_to(PATIENCE)).wait();
    assert_fails(one_more("l"), ErrorCode::Overloaded, &["4096"]);
    assert!(one_more("free").unwrap().is_some());

    let writes = || metric(node, r#"raftwright_requests_total{kind="write",outcome="ok"}"#);
    let (before, mut context) = (writes(), Context::from_waker(Waker::noop()));
    assert_eq!(kv.release(&held).wait(), Ok(true));
    eventually("one has the lock", || {
        let polls = waits.iter_mut().map(|handle| Pin::new(handle).poll(&mut context));
        polls.filter(Poll::is_ready).count() == 1
    });
    kv.put("after their tries", "").wait().unwrap();
    // On a slow machine, each second adds a turn and a tick of the store's time.
    assert!(writes() - before < 500.0);
}

#[test]
fn a_waiter_that_is_dropped_or_no_longer_polled_does_not_keep_the_lock_from_the_next() {
    let cluster = cluster(1);
    let held = acquire(cluster.node(0), HOUR);
    let [dropped, _ignored, last] = [(); 3].map(|()| line_up(cluster.node(0), 1).remove(0));
    assert_eq!(cluster.node(0).kv().release(&held).wait(), Ok(true));
    drop(dropped);
    assert!(block_on(last).unwrap().is_some());
}

#[test]
fn contenders_exclude_each_other_while_leadership_moves() {
    let (cluster, done) = (cluster(3), AtomicBool::new(false));
    let (guarded, fences) = (Mutex::new(()), Mutex::new(Vec::new()));
    let contend = |node: &Node<Store>| {
        let (kv, began) = (node.kv(), Instant::now());
        while !done.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
            let lock = acquire(node, HOUR);
            let alone = guarded.try_lock().expect("two hold the lock");
            fences.lock().push(lock.fence());
            let mut count = kv.get("count").wait().unwrap().unwrap_or_default();
            count.push(0);
            assert!(
                kv.write(Write::put("count", &count).if_holding(&lock)).wait().unwrap().is_done()
            );
            drop(alone);
            assert_eq!(kv.release(&lock).wait(), Ok(true));
        }
    };
    thread::scope(|scope| {
        for node in (0..6).map(|number| cluster.node(number % 3)) {
            scope.spawn(move || contend(node));
        }
        for name in ["n1", "n2", "n3", "n1", "n2"] {
            cluster.node(0).transfer(Transfer::to(name)).wait().unwrap();
            let before = fences.lock().len();
            eventually("the lock has changed hands", || fences.lock().len() > before + 5);
        }
        done.store(true, Ordering::Relaxed);
    });
    let fences = fences.into_inner();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    assert_eq!(cluster.node(1).kv().get("count").wait().unwrap().unwrap().len(), fences.len());
}

#[test]
fn fencing_numbers_pass_those_that_a_restore_has_forgotten_and_grow_on_after_a_recovery() {
    let site = Site::new();
    let (start, backup) = (|| Node::start(site.config(), Store::new()), site.root.path().join("b"));
    let cycle = |node: &Node<Store>| {
        let lock = acquire(node, HOUR);
        assert_eq!(node.kv().release(&lock).wait(), Ok(true));
        lock.fence()
    };
    let node = start().unwrap();
    cycle(&node);
    node.backup(&backup).wait().unwrap();
    let forgotten = [(); 5].map(|()| cycle(&node))[4];
    drop(node);

    offline::restore(site.data_dir(), &backup).unwrap();
    let restored = cycle(&start().unwrap());
    assert!(restored > forgotten);
    offline::recover(site.data_dir()).unwrap();
    assert!(cycle(&start().unwrap()) > restored);
}
