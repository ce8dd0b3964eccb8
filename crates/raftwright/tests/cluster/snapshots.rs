//! Snapshots: taking them, trimming behind them, sending them and starting from them.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use raftwright::{Config, Consistency, ErrorCode, Fatal, Handle, Node, testing::Cluster};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

fn short_log(config: Config) -> Config {
    config.snapshot_every(100).keep_log(10).request_timeout(PATIENCE)
}

fn write(node: &Node<Ledger>, sent: &mut Vec<String>, count: usize, width: usize) {
    for _ in 0..count / 10 {
        let from = sent.len();
        sent.extend((from..from + 10).map(|n| format!("{n:0width$}")));
        let handles: Vec<_> = sent[from..].iter().map(|line| node.propose(line)).collect();
        handles.into_iter().map(Handle::wait).collect::<Result<Vec<_>, _>>().unwrap();
    }
}

/// A stopped node whose log starts from a snapshot, and what it holds.
fn site_with_snapshot() -> (Site, Vec<String>) {
    let (site, mut sent) = (Site::new(), Vec::new());
    let streams = Arc::new(AtomicUsize::new(0));
    let ledger = Ledger::on_stream({
        let streams = streams.clone();
        move || {
            streams.fetch_add(1, Ordering::SeqCst);
            Ok(())
        }
    });
    let node = ready(short_log(site.config()), ledger);
    // The second begins only when the first is on record.
    eventually("a second snapshot begins", || {
        write(&node, &mut sent, 50, 10);
        streams.load(Ordering::SeqCst) >= 2
    });
    (site, sent)
}

fn counting_restores(restores: &Arc<AtomicUsize>) -> impl Fn() -> Ledger + use<> {
    let restores = restores.clone();
    move || {
        let restores = restores.clone();
        Ledger::on_restore(move || {
            restores.fetch_add(1, Ordering::SeqCst);
            Ok(())
        })
    }
}

#[test]
fn a_late_joiner_and_a_returning_member_get_a_large_state_by_snapshot() {
    let (restores, mut sent) = (Arc::new(AtomicUsize::new(0)), Vec::new());
    let mut cluster = Cluster::start_with(3, counting_restores(&restores), short_log).unwrap();
    cluster.stop(2).unwrap();
    write(cluster.node(0), &mut sent, 600, 20_000);

    let before = restores.load(Ordering::SeqCst);
    let joiner = cluster.add().unwrap();
    assert!(lines(cluster.node(joiner)) == sent);
    assert!(restores.load(Ordering::SeqCst) > before, "the joiner was sent the whole log");
    cluster.restart(2).unwrap();
    write(cluster.node(joiner), &mut sent, 20, 10);
    cluster.restart(joiner).unwrap();
    assert!(cluster.nodes().all(|node| lines(node) == sent));
    for number in 0..cluster.size() {
        let snapshots = cluster.data_dir(number).join("snapshots");
        eventually("old snapshots are deleted", || files(&snapshots).len() == 1);
    }
}

#[test]
fn trimming_frees_the_disk() {
    struct Forgetful;

    impl raftwright::StateMachine for Forgetful {
        type Output = ();

        fn apply(&mut self, _: raftwright::Command<'_>) -> Result<(), Fatal> {
            Ok(())
        }

        fn snapshot(&self) -> Result<raftwright::Snapshot, Fatal> {
            Ok(raftwright::Snapshot::bytes([]))
        }

        fn restore(&mut self, _: &mut dyn std::io::Read) -> Result<(), Fatal> {
            Ok(())
        }
    }

    let mib = |log: &Path| {
        files(log).iter().filter_map(|file| file.metadata().ok()).map(|m| m.len()).sum::<u64>()
            >> 20
    };
    let site = Site::new();
    let node = Node::start(site.config().snapshot_every(200).keep_log(1), Forgetful).unwrap();
    let (log, command) = (site.data_dir().join("log"), vec![b'x'; 1 << 20]);
    (0..190).for_each(|_| node.propose(&command).wait().unwrap());
    assert!(mib(&log) >= 190);
    (0..10).for_each(|_| node.propose("").wait().unwrap());
    eventually("the log shrinks with no further writes", || mib(&log) < 10);
}

#[test]
fn writes_go_on_while_a_snapshot_is_being_written() {
    let (site, gate, mut sent) = (Site::new(), Gate::default(), Vec::new());
    let held = gate.clone();
    let node = ready(short_log(site.config()), Ledger::on_stream(move || held.pass()));
    write(&node, &mut sent, 110, 10);
    gate.await_reached();
    write(&node, &mut sent, 200, 10);
    assert_eq!(lines(&node), sent);
    gate.open();
    drop(node);
    assert_eq!(lines(&site.start(Ledger::default())), sent);
}

#[test]
fn no_read_sees_the_machine_before_its_snapshot_is_restored() {
    let ((site, sent), gate) = (site_with_snapshot(), Gate::default());
    let held = gate.clone();
    let node = Node::start(site.config(), Ledger::on_restore(move || held.pass())).unwrap();
    let count = |ledger: &Ledger| ledger.lines.len();
    let early = || node.with_timeout(SHORT).read(Consistency::Stale, count).wait();
    assert_fails(early(), ErrorCode::Timeout, &[]);
    gate.await_reached();
    assert_fails(early(), ErrorCode::Timeout, &[]);
    gate.open();
    assert!(node.read(Consistency::Stale, count).wait().unwrap() >= 100);
    assert_eq!(lines(&node), sent);
}

#[test]
fn a_failed_restore_shows_nothing_and_loses_nothing() {
    let (site, sent) = site_with_snapshot();
    let node = Node::start(site.config(), Ledger::on_restore(|| Err(Fatal::new("no")))).unwrap();
    assert_fails(
        node.read(Consistency::Stale, |_| ()).wait(),
        ErrorCode::StateMachine,
        &["`restore`"],
    );
    drop(node);
    assert_eq!(lines(&site.start(Ledger::default())), sent);
}

#[test]
fn a_damaged_snapshot_never_reaches_restore() {
    let (site, sent) = site_with_snapshot();
    // A start leaves only the file that is in use.
    drop(site.start(Ledger::default()));
    let [path] = &files(&site.data_dir().join("snapshots"))[..] else { panic!("not one file") };
    let sound = fs::read(path).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() - 20] ^= 1;

    let restores = Arc::new(AtomicUsize::new(0));
    for damaged in [Some(&flipped[..]), Some(&sound[..sound.len() - 1]), None] {
        damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
        let started = Node::start(site.config(), counting_restores(&restores)());
        let result = started.and_then(|node| block_on(node.ready()));
        assert_fails(result, ErrorCode::Corrupt, &[path.to_str().unwrap()]);
    }
    assert_eq!(restores.load(Ordering::SeqCst), 0);
    fs::write(path, sound).unwrap();
    assert_eq!(lines(&site.start(Ledger::default())), sent);
}

#[test]
fn a_node_that_falls_idle_frees_the_space_of_what_it_has_trimmed() {
    let (site, mut sent) = (Site::new(), Vec::new());
    let node = ready(short_log(site.config()), Ledger::default());
    write(&node, &mut sent, 1000, 4000);
    let size = |file: &std::path::PathBuf| file.metadata().map_or(0, |found| found.len());
    eventually("the log has shrunk", || {
        files(&site.data_dir().join("log")).iter().map(size).sum::<u64>() < 2_000_000
    });
}
