//! Requests at and past the stated limits.

use std::{
    io::{Read, Write},
    net::TcpStream,
    pin::Pin,
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use raftwright::{
    Command, Consistency, Error, ErrorCode, Fatal, Handle, Node, Publication, Snapshot,
    StateMachine,
    limits::{MAX_COMMAND_BYTES, MAX_PUBLISHED_BYTES, MAX_WAITING_BYTES},
    testing::Cluster,
};
use raftwright_core::{admin, limits::REQUEST_OVERHEAD};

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
        match Pin::new(&mut handle).poll(&mut Context::from_waker(Waker::noop())) {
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

/// With `apply` blocked, small requests must be refused after a bounded number. The node keeps up
/// with them, so that it is not merely their speed that fills it.
fn flood_a_blocked_node<T, R>(request: impl Fn(&Node<Ledger>) -> R)
where
    R: Future<Output = Result<T, Error>> + Unpin,
{
    const BATCH: usize = 2048;
    let (site, gate) = (Site::new(), Gate::default());
    let node = ready(site.config().request_timeout(Duration::MAX), Ledger::holding(&gate));
    drop(node.propose("hold"));
    gate.await_reached();
    let refusal = (0..3 * MAX_WAITING_BYTES / REQUEST_OVERHEAD / BATCH).find_map(|_| {
        (1..BATCH).for_each(|_| drop(request(&node)));
        let mut last = request(&node);
        node.status();
        match Pin::new(&mut last).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result.map(drop)),
            Poll::Pending => None,
        }
    });
    gate.open();
    assert_fails(refusal.expect("nothing pushed back"), ErrorCode::Overloaded, &[]);
    eventually("there is room again", || block_on(request(&node)).is_ok());
}

#[test]
fn a_blocked_apply_pushes_back_on_the_smallest_writes() {
    flood_a_blocked_node(|node| node.propose("x"));
}

#[test]
fn a_blocked_apply_pushes_back_on_reads() {
    flood_a_blocked_node(|node| node.read(Consistency::Linearizable, |_| ()));
}

/// Keeps the first line of each command, so that the rest can be large.
#[derive(Default)]
struct Labels(Vec<String>);

impl StateMachine for Labels {
    type Output = ();

    fn apply(&mut self, command: Command<'_>) -> Result<(), Fatal> {
        let label = command.bytes().split(|byte| *byte == b'\n').next().unwrap_or_default();
        self.0.push(std::str::from_utf8(label)?.into());
        Ok(())
    }

    fn snapshot(&self) -> Result<Snapshot, Fatal> {
        Ok(Snapshot::bytes(self.0.join("\n")))
    }

    fn restore(&mut self, from: &mut dyn Read) -> Result<(), Fatal> {
        self.0 = std::io::read_to_string(from)?.lines().map(String::from).collect();
        Ok(())
    }
}

/// Writes until one is refused, and gives the labels of those that were accepted.
fn flood_until_refused(node: &Node<Labels>) -> Vec<String> {
    let (name, padding) = (node.status().name, "x".repeat(256 << 10));
    let (mut open, mut ended) = (Vec::new(), Vec::new());
    let wait = |(label, handle): (String, Handle<()>)| handle.wait().map(|()| label);
    while ended.iter().all(Result::is_ok) {
        let sent = open.len() + ended.len();
        assert!(sent < 8192, "nothing pushed back");
        let label = format!("{name} {sent}");
        open.push((label.clone(), node.propose(format!("{label}\n{padding}"))));
        ended.extend(open.extract_if(.., |(_, handle)| handle.is_finished()).map(wait));
    }
    ended.extend(open.into_iter().map(wait));
    for error in ended.iter().filter_map(|result| result.as_ref().err()) {
        assert_eq!(error.code(), ErrorCode::Overloaded, "{error}");
    }
    ended.into_iter().flatten().collect()
}

#[test]
fn a_flood_is_pushed_back_with_no_election_and_each_accepted_write_applies_once() {
    // A busy machine can keep a thread waiting for seconds, and a disk for longer.
    let cluster = Cluster::start_with(3, Labels::default, |config| {
        let config = config.election_timeout(Duration::from_secs(10));
        config.stall_after(5 * PATIENCE).request_timeout(5 * PATIENCE)
    })
    .unwrap();
    let leader = cluster.leader().unwrap();
    let (term, flooded) = (cluster.node(leader).status().term, [leader, (leader + 1) % 3]);
    let mut accepted = thread::scope(|scope| {
        let nodes = flooded.map(|number| cluster.node(number));
        let floods = nodes.map(|node| scope.spawn(|| flood_until_refused(node)));
        floods.map(|flood| flood.join().unwrap()).concat()
    });
    for node in cluster.nodes() {
        let label = format!("{} afterwards", node.status().name);
        node.propose(&label).wait().unwrap();
        accepted.push(label);
    }
    accepted.sort();
    for node in cluster.nodes() {
        let applied = node.read(Consistency::Linearizable, |labels| labels.0.clone());
        let mut applied = applied.wait().unwrap();
        applied.sort();
        assert_eq!((&applied, node.status().term), (&accepted, term));
    }
}

#[test]
fn a_publication_that_is_too_large_is_refused_before_it_is_queued() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    let token = await_token(&mut node.events());
    let handle = node.publish(token, Publication::new().set("k", "v".repeat(MAX_PUBLISHED_BYTES)));
    assert!(handle.is_finished());
    assert_fails(handle.wait(), ErrorCode::TooLarge, &[&MAX_PUBLISHED_BYTES.to_string()]);
}

#[test]
fn the_seventeenth_backup_at_once_is_refused_and_the_others_are_saved() {
    let (site, gate) = (Site::new(), Gate::default());
    let held = gate.clone();
    let node = site.start(Ledger::on_stream(move || held.pass()));
    node.propose("a").wait().unwrap();
    let backup = |number: usize| node.backup(site.root.path().join(number.to_string()));
    let (open, refused): (Vec<_>, _) = ((0..16).map(backup).collect(), backup(16).wait());
    gate.open();
    assert_fails(refused, ErrorCode::Overloaded, &["16 backups"]);
    open.into_iter().for_each(|handle| assert!(handle.wait().unwrap().path.exists()));
    eventually("there is room again", || backup(16).wait().is_ok());
}

#[test]
fn a_client_that_reads_nothing_is_dropped_when_its_queue_is_full() {
    let site = Site::new();
    // Only the queue may end the connection, however long the test is kept waiting.
    let node = ready(site.config().election_timeout(PATIENCE), Ledger::default());
    let quarter_mib = Publication::new().set("k", "v".repeat(MAX_PUBLISHED_BYTES - 1));
    node.publish(await_token(&mut node.events()), quarter_mib).wait().unwrap();

    let mut stream = TcpStream::connect(&site.address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(b"RAFTWRT\n").unwrap();
    let mut send = |frame: &[u8]| {
        let header = [frame.len() as u32, crc32fast::hash(frame)].map(u32::to_be_bytes);
        stream.write_all(&[header.as_flattened(), frame].concat())
    };
    send(&admin::hello()).unwrap();
    let asked = admin::Request::Published { stale: true, max_age: None };
    let sent = (0..1024).position(|id| {
        // One for each turn, since a burst meets another limit first.
        node.status();
        send(&admin::request(id, &asked, PATIENCE)).is_err()
    });
    assert!(sent.is_some_and(|sent| sent >= 128), "{sent:?}");
    assert_eq!(node.propose("a").wait(), Ok(1));
}

#[test]
fn the_longest_and_the_shortest_timeouts_work() {
    let (site, seed) = (Site::new(), Site::new());
    let waiting = site.start_waiting_for(&seed);
    let at_once = waiting.with_timeout(Duration::ZERO);
    assert_fails(at_once.propose("a").wait(), ErrorCode::NoLeader, &[]);
    eventually("a wait names the missing seed", || {
        at_once.ready().wait().unwrap_err().message().contains(&seed.address)
    });

    let site = Site::new();
    let node = site.start(Ledger::default());
    assert_eq!(node.with_timeout(Duration::MAX).propose("a").wait(), Ok(1));
}
