//! Changes of membership and of policy, asked of a node in this process.

use std::{
    sync::{Arc, OnceLock, Weak, mpsc},
    time::Duration,
};

use raftwright::{Change, ErrorCode, Node, PolicyChange, Voters, testing::Cluster};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

const THREE: &[&str] = &["n1", "n2", "n3"];

/// A cluster of three in which nothing changes unasked, with its leader and a follower.
fn manual() -> (Cluster<Ledger>, usize, usize) {
    let cluster = Cluster::start_with(3, Ledger::default, |config| {
        config.request_timeout(PATIENCE).voters(Voters::Manual).stable_for(SHORT)
    });
    let cluster = cluster.unwrap();
    for node in cluster.nodes() {
        await_voters(node, THREE);
    }
    let leader = cluster.leader().unwrap();
    (cluster, leader, (leader + 1) % 3)
}

#[test]
fn a_follower_adds_two_voters_in_one_joint_change_and_the_plan_changed_nothing() {
    let (cluster, _, follower) = manual();
    let (node, sites) = (cluster.node(follower), [Site::new(), Site::new()]);
    let written = write(node, 0..20);
    let start = |at: usize, name| Node::start(sites[at].joiner(name, &[]), Ledger::default());
    let newcomers = [start(0, "n4").unwrap(), start(1, "n5").unwrap()];
    let change = Change::new().add(&sites[0].address).add(&sites[1].address);

    let history = node.history();
    let plan = node.plan(&change).wait().unwrap();
    assert_eq!((plan.failure_tolerance_before, plan.failure_tolerance_after), (1, 2));
    assert_eq!(plan.refusal, None);
    assert_eq!(lines(node), written);
    assert_eq!(node.history(), history);
    assert!(newcomers.iter().all(|newcomer| newcomer.status().cluster_id.is_none()));

    let after = block_on(node.change(change.if_version(plan.version))).unwrap();
    assert_eq!(voters(&after), plan.voters_after);
    assert!(node.history().iter().all(|entry| matches!(entry.voters.len(), 3 | 5)));
    assert_eq!(lines(&newcomers[1]), written);
}

#[test]
fn a_newcomer_that_has_not_applied_the_log_is_waited_for_and_never_promoted() {
    let (cluster, _, follower) = manual();
    let (node, site, gate) = (cluster.node(follower), Site::new(), Gate::default());
    let _newcomer = Node::start(site.joiner("n4", &[]), Ledger::holding(&gate)).unwrap();
    let admitted = node.change(Change::new().add_learner(&site.address)).wait().unwrap();
    assert_eq!((voters(&admitted).len(), admitted.members.len()), (3, 4));
    node.propose("hold").wait().unwrap();
    gate.await_reached();
    eventually("n4 is behind", || {
        membership(node).members[3].note.as_deref() == Some("catching up")
    });
    let change = Change::new().promote("n4");

    let refused = node.with_timeout(Duration::from_secs(2)).change(change.clone()).wait();
    assert_fails(refused, ErrorCode::NotCaughtUp, &["n4", "voters were not changed"]);
    let handle = node.change(change);
    eventually("it tells of its progress", || {
        handle.progress().is_some_and(|p| p.step == "n4 is catching up" && p.done < p.total)
    });
    assert!(!handle.is_finished());
    assert_eq!(voters(&membership(node)), THREE);
    gate.open();
    eventually("it ends", || handle.is_finished());
    assert_eq!(handle.progress(), None);
    assert_eq!(voters(&handle.wait().unwrap()), ["n1", "n2", "n3", "n4"]);
}

#[test]
fn each_guard_refuses_with_its_reason_and_changes_nothing() {
    let (mut cluster, leader, follower) = manual();
    let (dead, nowhere) = ((leader + 2) % 3, Site::new());
    let version = membership(cluster.node(leader)).version;
    let node = cluster.node(follower);
    for (change, code, words) in [
        (Change::new().remove("n9"), ErrorCode::UnknownMember, "n1, n2, n3"),
        (Change::new().add(&nowhere.address), ErrorCode::Unreachable, &nowhere.address),
        (Change::new().add("nowhere"), ErrorCode::InvalidConfig, "no port"),
        (Change::new().demote("n1"), ErrorCode::NeedsForce, "from 1 to 0"),
        (Change::new().demote("n1").if_version(version + 1), ErrorCode::VersionConflict, "history"),
        (Change::new(), ErrorCode::Misuse, "steps"),
    ] {
        assert_eq!(node.plan(&change).wait().unwrap().refusal.unwrap().code(), code);
        assert_fails(node.change(change).wait(), code, &[words]);
    }
    assert_eq!(node.safe_to_stop().wait().unwrap().failure_tolerance, 1);

    cluster.stop(dead).unwrap();
    let node = cluster.node(follower);
    let removal = Change::new().remove(THREE[follower]).force(true);
    assert_fails(node.change(removal).wait(), ErrorCode::WouldLoseQuorum, &["1 of 2", THREE[dead]]);
    assert_fails(node.safe_to_stop().wait(), ErrorCode::WouldLoseQuorum, &["1 of 3"]);
    assert_eq!(membership(node).version, version);
}

#[test]
fn the_leader_can_remove_itself_and_is_answered_before_it_stops() {
    let (mut cluster, leader, follower) = manual();
    cluster.add().unwrap();
    let written = write(cluster.node(leader), 0..20);
    let change = Change::new().promote("n4").remove(THREE[leader]);
    let after = cluster.node(leader).change(change).wait().unwrap();
    assert_eq!(voters(&after).len(), 3);
    assert!(!voters(&after).contains(&THREE[leader]));
    assert_fails(cluster.node(leader).stopped().wait(), ErrorCode::Removed, &["raftwright reset"]);
    assert_eq!(cluster.node(follower).propose("after").wait(), Ok(written.len() + 1));
}

#[test]
fn a_node_that_leaves_ends_without_an_error_and_never_returns() {
    let (mut cluster, leader, follower) = manual();
    assert_fails(cluster.node(follower).leave(false).wait(), ErrorCode::NeedsForce, &["just stop"]);
    for (number, left) in [(follower, 2), (leader, 1)] {
        assert_eq!(cluster.node(number).leave(true).wait().map(|m| voters(&m).len()), Ok(left));
        assert_eq!(cluster.node(number).stopped().wait(), Ok(()));
        assert_fails(cluster.node(number).policy(), ErrorCode::Stopped, &[]);
        assert_fails(cluster.restart(number), ErrorCode::Removed, &["raftwright reset"]);
    }
    let last = cluster.node((leader + 2) % 3);
    assert_fails(last.leave(true).wait(), ErrorCode::WouldLoseQuorum, &["no voter"]);
    assert_eq!(last.propose("a").wait(), Ok(1));
}

#[test]
fn the_voters_follow_the_policy_up_and_down() {
    let (mut cluster, _, follower) = manual();
    cluster.add().and_then(|_| cluster.add()).unwrap();
    let node = cluster.node(follower);
    let founded = node.policy().unwrap();
    assert_eq!(
        (founded.voters, founded.min_voters, founded.stable_for),
        (Voters::Manual, 3, SHORT)
    );

    let scale = |voters_wanted, force| {
        node.scale(voters_wanted, force).wait().map(|membership| voters(&membership).len())
    };
    assert_eq!(scale(Voters::Auto, false), Ok(5));
    assert_eq!(scale(Voters::Exactly(3), false), Ok(3));
    assert_fails(scale(Voters::Exactly(1), false), ErrorCode::NeedsForce, &["`min_voters`"]);
    assert_eq!(scale(Voters::Exactly(1), true), Ok(1));

    let policy = node.set_policy(PolicyChange::new().replace_after(PATIENCE)).wait().unwrap();
    assert_eq!((policy.voters, policy.min_voters), (Voters::Exactly(1), 1));
    assert_eq!(policy.replace_after, PATIENCE);
    eventually("all have it", || cluster.nodes().all(|node| node.policy() == Ok(policy)));
    let floor = node.set_policy(PolicyChange::new().min_voters(2)).wait();
    assert_fails(floor, ErrorCode::InvalidConfig, &["above `voters`"]);
}

#[test]
fn a_stop_ends_a_change_that_waits_and_says_whether_it_may_be_made() {
    let (site, seed) = (Site::new(), Site::new());
    let alone = site.start_waiting_for(&seed);
    assert_fails(alone.policy(), ErrorCode::NoLeader, &["not in a cluster"]);
    let unsent = alone.change(Change::new().remove("n1"));
    alone.stop().unwrap();
    assert_fails(unsent.wait(), ErrorCode::Stopped, &[]);

    let (cluster, _, follower) = manual();
    let sent = cluster.node(follower).scale(Voters::Exactly(5), false);
    eventually("the leader has it", || sent.progress().is_some());
    cluster.node(follower).stop().unwrap();
    assert_fails(sent.wait(), ErrorCode::OutcomeUnknown, &["raftwright history"]);
}

#[test]
fn a_state_machine_cannot_change_the_members() {
    let (site, (results, result)) = (Site::new(), mpsc::channel());
    let own = Arc::new(OnceLock::<Weak<Node<Ledger>>>::new());
    let node = Arc::new(site.start(Ledger::on_apply({
        let own = own.clone();
        move |_| {
            let node = own.wait().upgrade().unwrap();
            Ok(results.send(node.scale(Voters::Manual, false).wait())?)
        }
    })));
    own.set(Arc::downgrade(&node)).unwrap();
    node.propose("a").wait().unwrap();
    assert_fails(result.recv().unwrap(), ErrorCode::Misuse, &["its state machine"]);
    assert_eq!(node.policy().unwrap().voters, Voters::Auto);
}

#[test]
fn a_follower_that_has_set_the_policy_shows_it() {
    let (cluster, _, follower) = manual();
    let node = cluster.node(follower);
    for time in (1..=20).map(Duration::from_secs) {
        node.set_policy(PolicyChange::new().replace_after(time)).wait().unwrap();
        assert_eq!(node.policy().unwrap().replace_after, time);
    }
}
