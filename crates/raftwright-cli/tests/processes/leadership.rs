//! `transfer`, `publish`, `published` and tags.

use raftwright::State;
use raftwright_cli::local::{Cluster, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::run::{
    assert_says, cluster, conclude, formed, formed_with, online, wait_for_state, writing,
};

/// Moves leadership through a node that is not the target. Gives the new leader's fencing number.
fn transfer_to(cluster: &Cluster, node: usize) -> String {
    let name = &cluster[node].name;
    let text = online(&cluster[(node + 1) % 3], &["transfer", name]).completed();
    assert!(text.ends_with(&format!("\n{name} leads.\n")), "{text}");
    assert_eq!(cluster.wait_for_voters(3).unwrap(), node);
    cluster.status(node).unwrap().term.to_string()
}

#[test]
fn leadership_moves_to_the_named_or_the_best_voter_and_no_write_fails() {
    let cluster = formed(3);
    let history = cluster[0].history().unwrap();
    let writers = writing(&cluster, 0..3);
    for node in [0, 1, 2] {
        transfer_to(&cluster, node);
    }
    let term = cluster.status(2).unwrap().term.to_string();
    assert_eq!(transfer_to(&cluster, 2), term, "naming the leader caused an election");

    let membership = online(&cluster[2], &["transfer", "--json"]).json();
    let leader = cluster.wait_for_voters(3).unwrap();
    assert_ne!(leader, 2);
    assert_eq!(membership["members"][leader]["leader"], true, "{membership}");
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
}

#[test]
fn a_transfer_to_one_who_cannot_lead_is_refused_and_the_leader_stays() {
    let mut cluster = formed_with(4, &[]);
    cluster[3].start().unwrap();
    let term = transfer_to(&cluster, 0);
    cluster[2].end(Signal::KILL).unwrap();
    cluster.wait_for_health(0).unwrap();
    online(&cluster[1], &["transfer", "n9"]).assert_error(1, "unknown_member", &["n9"]);
    online(&cluster[1], &["transfer", "n3"]).assert_error(1, "unreachable", &["n1 still leads"]);
    online(&cluster[1], &["transfer", "n4"]).assert_error(1, "misuse", &["n4 is not a voter"]);
    assert_eq!(cluster.wait_for_voters(3).unwrap(), 0);
    assert_eq!(cluster.status(0).unwrap().term.to_string(), term);
}

#[test]
fn every_node_reads_the_new_leaders_data_and_the_old_leaders_token_is_refused() {
    // The newcomer gets the data from a snapshot.
    let mut cluster = formed_with(4, &["--snapshot-every", "20", "--keep-log", "5"]);
    let writers = writing(&cluster, 0..3);
    let old = transfer_to(&cluster, 0);
    online(&cluster[0], &["publish", "members", "n1,n2,n3", "--token", &old]).success();
    let new = transfer_to(&cluster, 2);
    online(&cluster[2], &["publish", "members", "n1,n2,n3,n4", "--token", &new]).success();
    cluster.wait_for_writes(&writers, 200).unwrap();
    cluster[3].start().unwrap();
    cluster.wait_for_voters(3).unwrap();

    for node in (0..4).map(|node| &cluster[node]) {
        let refused = online(node, &["publish", "members", "n1", "--token", &old]);
        refused.assert_error(1, "not_leader", &[&old, &new]);
        let text = online(node, &["published"]).success();
        let words: Vec<_> = text.split_whitespace().collect();
        assert_eq!(words, ["KEY", "TERM", "VALUE", "members", &new, "n1,n2,n3,n4"]);
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn several_keys_are_set_and_deleted_at_once_and_values_stay_text() {
    let cluster = formed(3);
    assert_eq!(online(&cluster[0], &["published", "--json"]).json(), json!({}));
    let odd = "a b\n\u{1b}[2J\u{9b} `raftwright status` 節点";
    online(&cluster[0], &["publish", "gone", "1", "odd", odd, "empty", ""]).success();
    let done = online(&cluster[1], &["publish", "number", "-5", "--delete", "gone", "--json"]);
    assert_eq!(done.json(), json!({"set": ["number"], "deleted": ["gone"]}));
    let expected = json!({"empty": "", "number": "-5", "odd": odd});

    let long = "k".repeat(257);
    for (words, status, code, says) in [
        (&["publish"][..], 2, "invalid_config", "KEY VALUE"),
        (&["publish", "a=b"], 2, "invalid_config", "has no value"),
        (&["publish", "a", "1", "--delete", "a"], 2, "invalid_config", "twice"),
        (&["publish", "a", "1", "--token", "0"], 2, "invalid_config", "term"),
        (&["publish", "a", "1", "", "2"], 1, "misuse", "empty"),
        (&["publish", "a", "1", &long, "2"], 1, "too_large", "256"),
    ] {
        online(&cluster[2], words).assert_error(status, code, &[says]);
    }
    assert_eq!(online(&cluster[2], &["published", "--json"]).json(), expected);
    for words in [&["published"][..], &["published", "--json"]] {
        let text = online(&cluster[2], words).success();
        assert_says(&text, &["`raftwright status` 節点"]);
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{text:?}");
    }
}

#[test]
fn without_a_leader_only_a_stale_read_of_the_published_data_answers() {
    let mut cluster = formed(3);
    online(&cluster[0], &["publish", "primary", "db1"]).success();
    (1..3).for_each(|node| _ = cluster[node].end(Signal::KILL).unwrap());
    wait_for_state(&cluster, 0, State::NoLeader, &[]);
    online(&cluster[0], &["published", "--timeout", "1s"]).assert_error(1, "no_leader", &[]);
    let stale = online(&cluster[0], &["published", "--stale", "--json"]).json();
    assert_eq!(stale, json!({"primary": "db1"}));
}

#[test]
fn members_shows_the_tags_that_each_node_last_started_with() {
    let mut cluster = cluster(3);
    cluster.add_flags(&["--tag=version=1"]);
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    cluster[1].flags.pop();
    cluster[1].flags.extend(["--tag=zone=b", "--tag=version=2"].map(String::from));
    cluster.restart(1, 3).unwrap();
    let shown = cluster.wait_for("the new tags", || {
        let text = online(&cluster[0], &["members"]).success();
        let tags =
            text.lines().take(4).map(|row| row.split_whitespace().nth(6).unwrap_or_default());
        ensure(tags.eq(["TAGS", "version=1", "version=2,zone=b", "version=1"]), || text.clone())
    });
    shown.unwrap();
}
