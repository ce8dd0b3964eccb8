//! Formation and growth.

use std::{collections::BTreeSet, fs};

use raftwright::{State, Status, testing::Port};
use raftwright_cli::local::{Cluster, Problem, Writers, ensure};
use rustix::process::Signal;

use crate::run::{
    assert_takes_no_write, cluster, conclude, formed, run, wait_for_replacement, wait_for_state,
};

fn slow_start(order: [usize; 3]) {
    let mut cluster = cluster(3);
    let writers = Writers::start(cluster.clients(0..3)).unwrap();
    for started in 1..3 {
        cluster[order[started - 1]].start().unwrap();
        let missing: Vec<_> =
            order[started..].iter().map(|node| cluster[*node].address()).collect();
        let missing: Vec<_> = missing.iter().map(String::as_str).collect();
        wait_for_state(&cluster, order[started - 1], State::Forming, &missing);
        // Longer than an election timeout can be, so that a node which would go it alone has.
        assert_takes_no_write(&cluster, order[started - 1], "2100ms");
        for node in &order[..started] {
            assert_eq!(wait_for_state(&cluster, *node, State::Forming, &missing).cluster_id, None);
        }
    }
    cluster[order[2]].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers);
    assert_eq!(cluster[0].client.get("/kv/early").unwrap().status, 404);
}

macro_rules! slow_starts {
    ($($name:ident: $order:expr,)*) => {$(
        #[test]
        fn $name() {
            slow_start($order);
        }
    )*};
}

slow_starts! {
    a_slow_start_in_order_123_forms_one_cluster: [0, 1, 2],
    a_slow_start_in_order_132_forms_one_cluster: [0, 2, 1],
    a_slow_start_in_order_213_forms_one_cluster: [1, 0, 2],
    a_slow_start_in_order_231_forms_one_cluster: [1, 2, 0],
    a_slow_start_in_order_312_forms_one_cluster: [2, 0, 1],
    a_slow_start_in_order_321_forms_one_cluster: [2, 1, 0],
}

/// Five start at once, and `victim` is killed as soon as its status shows `moment`.
fn crowd(victim: usize, moment: fn(&Status) -> bool) {
    let mut cluster = cluster(5);
    let writers = Writers::start(cluster.clients(0..5)).unwrap();
    cluster.start((0..5).map(|node| (victim + node) % 5)).unwrap();
    let reached = || cluster.status(victim).and_then(|s| ensure(moment(&s), || format!("{s:?}")));
    cluster.wait_for("the moment to kill", reached).unwrap();
    cluster[victim].end(Signal::KILL).unwrap();
    cluster[victim].start().unwrap();

    let leader = cluster.wait_for_voters(5).unwrap();
    assert_eq!(cluster.wait_for_health(leader).unwrap().members.len(), 5);
    conclude(&cluster, writers);
}

#[test]
fn a_crowd_forms_one_cluster_though_a_seed_is_killed_as_it_comes_up() {
    crowd(0, |_| true);
}

#[test]
fn a_crowd_forms_one_cluster_though_a_seed_is_killed_as_it_finds_the_cluster() {
    crowd(1, |status| status.state != State::Forming);
}

#[test]
fn a_crowd_forms_one_cluster_though_another_node_is_killed_as_it_finds_the_cluster() {
    crowd(4, |status| status.state != State::Forming);
}

fn three_to_five(flags: &[&str]) {
    let mut cluster = cluster(5);
    cluster.add_flags(flags);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    let writers = Writers::start(cluster.clients(0..3)).unwrap();
    cluster.wait_for_writes(&writers, 500).unwrap();

    cluster[3].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    for asked in 0..4 {
        let says_why = || {
            let members = cluster.wait_for_health(asked)?.members;
            let note = members[3].note.as_deref().unwrap_or_default();
            ensure(!members[3].voter && note.contains("standby"), || format!("{members:?}"))
        };
        cluster.wait_for("n4 to be a standby that says why", says_why).unwrap();
    }
    writers.go_through(cluster.clients(0..4));
    cluster.wait_for_writes(&writers, 500).unwrap();

    cluster[4].start().unwrap();
    let leader = cluster.wait_for_voters(5).unwrap();
    writers.go_through(cluster.clients(0..5));
    assert_eq!(cluster.wait_for_health(leader).unwrap().failure_tolerance, 2);
    conclude(&cluster, writers).ensure_none_failed().unwrap();

    let history = cluster[4].history().unwrap();
    let sizes: BTreeSet<_> = history.iter().map(|change| change.voters.len()).collect();
    assert_eq!(sizes, [3, 5].into(), "{history:#?}");
    let joint: Vec<_> = history.iter().filter(|change| !change.outgoing.is_empty()).collect();
    assert_eq!(joint.len(), 1, "{history:#?}");
    assert_eq!(joint[0].outgoing, ["n1", "n2", "n3"]);
    assert_eq!(joint[0].voters, ["n1", "n2", "n3", "n4", "n5"]);
}

#[test]
fn three_become_five_by_one_joint_change_with_no_failed_write() {
    three_to_five(&[]);
}

#[test]
fn three_become_five_when_the_newcomers_need_a_snapshot() {
    three_to_five(&["--snapshot-every", "100", "--keep-log", "10"]);
}

#[test]
fn a_single_node_is_ready_alone_and_grows_to_three() {
    let mut cluster = cluster(3);
    cluster[0].flags = ["--expect", "1"].map(String::from).into();
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    let writers = Writers::start(cluster.clients([0])).unwrap();
    for node in [1, 2] {
        cluster[node].flags = vec!["--seeds".into(), cluster[0].address()];
        cluster[node].start().unwrap();
    }
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

fn wiped_founder(pause_the_others: bool) {
    let mut cluster = formed(3);
    let wiped = cluster.wait_for_voters(3).unwrap();
    let others = [(wiped + 1) % 3, (wiped + 2) % 3];
    let writers = Writers::start(cluster.clients(others)).unwrap();
    cluster.wait_for_writes(&writers, 100).unwrap();
    let (before, history) = (cluster.status(wiped).unwrap(), cluster[wiped].history().unwrap());
    let signal_others = |cluster: &Cluster, signal| {
        others.iter().for_each(|node| cluster[*node].process().unwrap().signal(signal).unwrap());
    };

    if pause_the_others {
        signal_others(&cluster, Signal::STOP);
    }
    cluster[wiped].end(Signal::KILL).unwrap();
    fs::remove_dir_all(&cluster[wiped].data_dir).unwrap();
    cluster[wiped].start().unwrap();
    if pause_the_others {
        let [a, b] = others.map(|node| cluster[node].address());
        wait_for_state(&cluster, wiped, State::Forming, &[&a, &b]);
        assert_takes_no_write(&cluster, wiped, "4s");
        assert_eq!(wait_for_state(&cluster, wiped, State::Forming, &[&a, &b]).cluster_id, None);
        signal_others(&cluster, Signal::CONT);
    }

    wait_for_replacement(&cluster, wiped, &before);
    writers.go_through(cluster.clients(0..3));
    conclude(&cluster, writers);
    assert_eq!(cluster[wiped].history().unwrap()[..history.len()], history);
}

#[test]
fn a_wiped_founder_joins_and_never_founds_while_the_others_run() {
    wiped_founder(false);
}

#[test]
fn a_wiped_founder_waits_while_the_others_are_paused_and_then_joins() {
    wiped_founder(true);
}

#[test]
fn a_wildcard_is_refused_before_anything_is_written_and_the_cluster_goes_on() {
    let mut cluster = cluster(4);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    let writers = Writers::start(cluster.clients(0..3)).unwrap();
    let port = cluster[3].address().replace("127.0.0.1", "");
    for flag in ["--advertise", "--listen"] {
        for host in ["0.0.0.0", "[::]"] {
            let wildcard = ["--insecure".into(), flag.into(), format!("{host}{port}")];
            let ended = run(cluster[3].arguments().into_iter().chain(wildcard));
            ended.assert_error(2, "invalid_config", &[flag, host, "wildcard"]);
            assert!(!cluster[3].data_dir.exists());
        }
    }
    assert_eq!(cluster.wait_for_health(0).unwrap().members.len(), 3);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn a_waiting_node_names_each_seed_and_what_is_wrong_with_it() {
    let mut cluster = cluster(4);
    let (nobody, silent) = (Port::reserve().unwrap(), Port::reserve().unwrap());
    let _never_accepts = std::net::TcpListener::bind(silent.address()).unwrap();
    cluster[1].flags = ["--cluster", "blue", "--expect", "1"].map(String::from).into();
    cluster[2].flags = ["--expect", "5"].map(String::from).into();
    cluster[3].flags.clear();
    let wrong = [
        (nobody.address().to_string(), "refused"),
        (silent.address().to_string(), "no answer"),
        (cluster[1].address(), "blue"),
        (cluster[2].address(), "other expect"),
        (cluster[3].http_address(), "not a Raftwright node"),
    ];
    let seeds = wrong.each_ref().map(|(seed, _)| seed.as_str()).join(",");
    cluster[0].flags = ["--expect", "3", "--seeds", &seeds].map(String::from).into();
    cluster.start(0..4).unwrap();

    let names_each = || {
        let reason = cluster[0].client.status()?.reason.unwrap_or_default();
        wrong.iter().try_for_each(|(seed, what)| {
            // What is said of a seed runs up to the next one.
            let (_, said) =
                reason.split_once(seed).ok_or(Problem(format!("no {seed} in {reason:?}")))?;
            let said = said.split("seed 127.0.0.1").next().unwrap_or_default();
            ensure(said.contains(what), || format!("no {what:?} for {seed} in {reason:?}"))
        })
    };
    cluster.wait_for("every seed to be explained", names_each).unwrap();
    let shown = run(["status", "--addr", &cluster[0].address()]).success();
    assert!(
        shown.contains("forming") && wrong.iter().all(|(seed, _)| shown.contains(seed)),
        "{shown}"
    );
}
