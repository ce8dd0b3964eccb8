//! `change`, `leave` and `safe-to-stop`.

use raftwright::{State, testing::Port};
use raftwright_cli::local::Cluster;
use serde_json::{Value, json};

use crate::{
    run::{
        assert_says, conclude, cure, ending, formed, formed_with, kill, offline, online, run,
        voters, wait_for_state, writing,
    },
    terminal::{agree, at_terminal},
};

/// Three voters, and further nodes that know no seed and so wait to be added.
fn with_strangers(size: usize, flags: &[&str]) -> Cluster {
    let mut cluster = formed_with(size, flags);
    for node in 3..size {
        cluster[node].flags.clear();
        cluster[node].start().unwrap();
        wait_for_state(&cluster, node, State::Joining, &[]);
    }
    cluster
}

#[test]
fn a_dry_run_changes_nothing_and_its_version_makes_the_change_once() {
    let mut cluster = with_strangers(5, &[]);
    let writers = writing(&cluster, [2]);
    let history = cluster[2].history().unwrap();
    let (d, e) = (cluster[3].address(), cluster[4].address());
    let change = |cluster: &Cluster, more: &[&str]| {
        let steps = ["change", "--add", &d, "--add", &e, "--remove", "n1,N2"];
        online(&cluster[2], &[&steps, more].concat())
    };

    let plan = change(&cluster, &["--dry-run", "--json"]).json();
    assert_eq!(plan["voters_after"], json!(["n3", "n4", "n5"]));
    assert_eq!(plan["refusal"], Value::Null);
    let version = plan["version"].to_string();
    assert_says(
        &change(&cluster, &["--dry-run"]).success(),
        &["n1, n2, n3 -> n3, n4, n5", "tolerance: 1 -> 1", &format!("--if-version {version}")],
    );
    change(&cluster, &["--if-version", "999"]).assert_error(1, "version_conflict", &["999"]);
    assert_eq!(cluster[2].history().unwrap(), history);
    assert_eq!(cluster.status(3).unwrap().state, State::Joining);

    let ended = change(&cluster, &["--if-version", &version]);
    assert!(ended.stderr.contains("... n") && !ended.stderr.contains('\u{1b}'), "{ended:?}");
    assert_says(&ended.completed(), &["n5", "3 voters;", "complete", "raftwright reset"]);
    for removed in [0, 1] {
        ending(&mut cluster[removed]).assert_error(78, "removed", &["reset"]);
    }
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(voters(&cluster, 4), ["n3", "n4", "n5"]);
    let history = cluster[4].history().unwrap();
    assert_eq!(history.iter().filter(|change| !change.outgoing.is_empty()).count(), 1);
}

#[test]
fn a_learner_is_added_with_live_progress_and_swapped_with_a_voter() {
    let cluster = with_strangers(4, &[]);
    let writers = writing(&cluster, 0..3);
    let added = ["change", "--add-learner", &cluster[3].address(), "--addr", &cluster[0].address()];
    let screen = at_terminal(added, "");
    assert_eq!(screen.status, Some(0), "{screen:?}");
    let (progress, result) = screen.stdout.rsplit_once("\u{1b}[2K").expect("a cleared line");
    assert!(progress.contains("n4 has caught up") && !progress.contains("... "), "{progress:?}");
    assert_says(result, &["3 voters, 1 learner", "complete"]);

    let swap = ["change", "--promote", "n4", "--demote", "n1", "--json"];
    let membership = online(&cluster[3], &swap).json();
    let votes: Vec<_> = (0..4).map(|node| &membership["members"][node]["voter"]).collect();
    assert_eq!(json!(votes), json!([false, true, true, true]));
    assert_eq!(membership["joint"], false);
    assert_eq!(online(&cluster[1], &swap).json()["version"], membership["version"]);

    let table = online(&cluster[3], &["members"]).success();
    assert_says(&run(cure(&table, "change")).completed(), &["4 voters;"]);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn a_change_that_cannot_be_meant_is_refused_and_changes_nothing() {
    let cluster = formed(3);
    let writers = writing(&cluster, 0..3);
    let history = cluster[0].history().unwrap();
    let mut duplicate = cluster[2].namesake("duplicate").unwrap();
    duplicate.flags.clear();
    duplicate.start().unwrap();
    cluster.wait_for("the duplicate", || duplicate.client.status()).unwrap();
    for (flags, status, code, word) in [
        (&["--force"][..], 2, "invalid_config", "--add"),
        (&["--add", "127.0.0.1"], 2, "invalid_config", "no port"),
        (&["--remove", "n9"], 1, "unknown_member", "n1, n2, n3"),
        (&["--promote", "n1", "--remove", "n1"], 1, "misuse", "two different things"),
        (&["--remove", "n1,n2,n3", "--force"], 1, "would_lose_quorum", "no voter"),
        (&["--demote", "n1"], 1, "needs_force", "--force"),
        (&["--add", &duplicate.address()], 1, "name_in_use", &cluster[2].address()),
    ] {
        let ended = online(&cluster[0], &[&["change", "--json"], flags].concat());
        ended.assert_json_error(status, code, &[word]);
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn a_newcomer_that_is_not_caught_up_by_the_timeout_gets_no_vote() {
    let cluster = with_strangers(4, &["--stable-for", "1h"]);
    let writers = writing(&cluster, 0..3);
    let add = ["change", "--add", &cluster[3].address(), "--force", "--timeout", "3s"];
    let ended = online(&cluster[0], &add);
    ended.assert_error(1, "not_caught_up", &["n4", "longer timeout"]);
    cluster.wait_for_voters(3).unwrap();
    assert_says(&run(cure(&ended.stderr, "members")).success(), &["3 voters, 1 learner"]);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn a_member_of_another_cluster_cannot_be_added_and_neither_side_changes() {
    let mut other = crate::run::cluster(1);
    other[0].name = "foreigner".into();
    other[0].start().unwrap();
    other.wait_for_voters(1).unwrap();
    let clusters = [formed(3), other];
    let writers = clusters.each_ref().map(|cluster| writing(cluster, [0]));
    let histories = || clusters.each_ref().map(|cluster| cluster[0].history().unwrap());
    let before = histories();
    let [ours, theirs] =
        clusters.each_ref().map(|c| c.status(0).unwrap().cluster_id.unwrap().to_string());
    for (asked, added) in [(0, 1), (1, 0)] {
        let ended =
            online(&clusters[asked][0], &["change", "--add", &clusters[added][0].address()]);
        ended.assert_error(1, "wrong_cluster", &[&ours, &theirs]);
    }
    for (cluster, writers) in clusters.iter().zip(writers) {
        conclude(cluster, writers).ensure_none_failed().unwrap();
    }
    assert_eq!(histories(), before);
}

fn typo(cluster: Cluster) {
    let writers = writing(&cluster, [0]);
    let (history, nobody) = (cluster[0].history().unwrap(), Port::reserve().unwrap());
    let nobody = &nobody.address().to_string();
    online(&cluster[0], &["change", "--add", nobody]).assert_error(1, "unreachable", &[nobody]);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn a_mistyped_address_is_unreachable_and_leaves_the_quorum_as_it_was() {
    typo(formed(3));
}

#[test]
fn a_mistyped_address_does_not_stop_a_cluster_with_a_dead_voter() {
    let mut cluster = formed(3);
    kill(&mut cluster, 2);
    typo(cluster);
}

#[test]
fn a_mistyped_address_does_not_stop_a_single_node() {
    typo(formed(1));
}

#[test]
fn an_unsafe_removal_is_refused_with_the_arithmetic_and_a_cure_that_works() {
    let mut cluster = formed_with(3, &["--min-voters", "1"]);
    let writers = writing(&cluster, [0]);
    assert_says(&online(&cluster[1], &["safe-to-stop"]).success(), &["n2 can stop"]);
    assert_eq!(online(&cluster[1], &["safe-to-stop", "--json"]).json()["failure_tolerance"], 1);
    kill(&mut cluster, 2);
    let history = cluster[0].history().unwrap();
    online(&cluster[1], &["safe-to-stop", "--json"]).assert_json_error(
        1,
        "would_lose_quorum",
        &["stopping n2", "1 of 3 voters healthy"],
    );

    let arithmetic = ["1 of 2 voters healthy (not n3)", "a quorum of 2"];
    let [forced, _, plan, json] = [
        &["change", "--remove", "n2", "--force"][..],
        &["leave", "--force"],
        &["change", "--remove", "n2", "--dry-run"],
        &["change", "--remove", "n2", "--dry-run", "--json"],
    ]
    .map(|words| {
        let ended = online(&cluster[1], words);
        ended.assert_error(1, "would_lose_quorum", &arithmetic);
        ended
    });
    assert_says(&plan.stdout, &["n1, n2, n3 -> n1, n3", "would be refused"]);
    let json: Value = serde_json::from_str(&json.stdout).unwrap();
    assert_eq!(json["refusal"]["code"], "would_lose_quorum");
    assert_eq!(cluster[0].history().unwrap(), history);

    run(cure(&forced.stderr, "change")).completed();
    cluster.wait_for_voters(2).unwrap();
    assert_eq!(voters(&cluster, 0), ["n1", "n2"]);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn leave_as_a_stop_script_is_refused_and_points_to_a_plain_stop() {
    let cluster = formed(3);
    let writers = writing(&cluster, 0..3);
    let history = cluster[0].history().unwrap();
    for node in 0..3 {
        online(&cluster[node], &["leave"]).assert_error(1, "needs_force", &["SIGTERM", "--force"]);
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn a_leader_that_leaves_exits_0_and_returns_only_as_a_new_node() {
    let mut cluster = formed(3);
    let leader = cluster.wait_for_voters(3).unwrap();
    let writers = writing(&cluster, (0..3).filter(|node| *node != leader));
    let before = cluster.status(leader).unwrap();
    let text = online(&cluster[leader], &["leave", "--force"]).completed();
    assert_says(&text, &["2 voters;", &format!("{} has left", before.name)]);
    assert_eq!(ending(&mut cluster[leader]).status, Some(0));
    cluster.wait_for_voters(2).unwrap();

    run(cluster[leader].arguments()).assert_error(78, "removed", &[&before.name]);
    let refused = offline(&cluster[leader], &["vouch", "--yes"]);
    refused.assert_error(78, "removed", &["never returns"]);
    agree(cure(&refused.stderr, "reset"));
    cluster[leader].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    assert_ne!(cluster.status(leader).unwrap().id, before.id);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn a_follower_that_left_rejoins_as_a_new_node_if_it_is_told_to() {
    let mut cluster = formed_with(3, &["--on-removed", "rejoin"]);
    let leader = cluster.wait_for_voters(3).unwrap();
    let node = (leader + 1) % 3;
    let writers = writing(&cluster, [leader]);
    let before = cluster.status(node).unwrap().id;
    let membership = online(&cluster[node], &["leave", "--force", "--json"]).json();
    assert_eq!(membership["members"].as_array().unwrap().len(), 2);
    assert_eq!(ending(&mut cluster[node]).status, Some(0));
    cluster[node].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    assert_ne!(cluster.status(node).unwrap().id, before);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}
