//! What a node tells Prometheus.

use raftwright::{Consistency, limits::MAX_COMMAND_BYTES};

use crate::{ledger::Ledger, rig::*};

fn requests(kind: &str, outcome: &str) -> String {
    format!(r#"raftwright_requests_total{{kind="{kind}",outcome="{outcome}"}}"#)
}

#[test]
fn metrics_follow_the_leader_the_members_and_the_requests() {
    let mut cluster = cluster(3);
    let old = lead(cluster.node(1));
    let changes = metric(cluster.node(1), "raftwright_leader_changes_total");
    let token = lead(cluster.node(0));
    let (leader, follower) = (cluster.node(0), cluster.node(1));
    await_voters(leader, &["n1", "n2", "n3"]);
    write(follower, 0..100);
    assert!(follower.propose_fenced(old, "late").wait().is_err());
    assert!(follower.propose(vec![0; MAX_COMMAND_BYTES + 1]).wait().is_err());
    follower.read(Consistency::Linearizable, |_| ()).wait().unwrap();

    for (series, value) in [
        ("raftwright_has_leader", 1.0),
        ("raftwright_is_leader", 0.0),
        ("raftwright_leader_changes_total", changes + 1.0),
        ("raftwright_term", token.fence() as f64),
        (r#"raftwright_state{state="ready"}"#, 1.0),
        (r#"raftwright_state{state="no_leader"}"#, 0.0),
        ("raftwright_voters", 3.0),
        ("raftwright_stalled", 0.0),
        ("raftwright_refused_peers_total", 0.0),
        ("raftwright_applied_commands_total", 100.0),
        (&requests("write", "ok"), 100.0),
        (&requests("write", "not_leader"), 1.0),
        (&requests("write", "too_large"), 1.0),
        (&requests("write", "outcome_unknown"), 0.0),
        (&requests("read", "ok"), 1.0),
    ] {
        assert_eq!(metric(follower, series), value, "{series}");
    }
    assert_eq!(metric(leader, "raftwright_is_leader"), 1.0);
    assert_eq!(metric(leader, "raftwright_failure_tolerance"), 1.0);
    assert_eq!(metric(leader, &requests("write", "ok")), 0.0);
    leader.barrier().wait().unwrap();
    for step in ["sync", "commit", "apply"] {
        assert!(metric(leader, &format!("raftwright_{step}_duration_seconds_sum")) > 0.0, "{step}");
    }

    let labels = format!(r#"{{id="{}",member="n3"}}"#, cluster.node(2).status().id);
    cluster.stop(2).unwrap();
    let leader = cluster.node(0);
    write(leader, 0..1);
    eventually("the loss shows", || {
        metric(leader, &format!("raftwright_member_healthy{labels}")) == 0.0
            && metric(leader, &format!("raftwright_member_lag_entries{labels}")) > 0.0
    });
    assert_eq!(metric(leader, "raftwright_failure_tolerance"), 0.0);
    leader.stop().unwrap();
    assert_eq!(metric(leader, r#"raftwright_state{state="stopped"}"#), 1.0);
    assert_eq!(metric(leader, "raftwright_is_leader"), 0.0);
}

#[test]
fn names_follow_the_rules_and_the_manual_lists_each() {
    let site = Site::new();
    let node = ready(site.config().name("größe-1.a"), Ledger::default());
    let text = node.metrics();
    assert!(text.contains(r#"member="größe-1.a""#), "{text}");
    let manual = include_str!("../../../../docs/observability.md");
    let families: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    assert!(families.len() > 20);
    for (name, kind) in families {
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
        assert!(kind != "histogram" || name.ends_with("_seconds"), "{name}");
        assert!(name.starts_with("raftwright_"), "{name}");
        assert!(manual.contains(&format!("`{name}")), "the manual lacks {name}");
    }
}
