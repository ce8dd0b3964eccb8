//! The log of `serve`.

use raftwright_cli::local::ensure;
use rustix::process::Signal;
use serde_json::Value;

use crate::run::{conclude, formed_with, run, writing};

fn records(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|why| panic!("{why}: {line}"));
    log.lines().map(parse).collect()
}

#[test]
fn a_json_log_has_nothing_but_records_up_to_the_error_that_ends_it() {
    let mut cluster = formed_with(1, &["--log-format", "json"]);
    cluster[0].end(Signal::TERM).unwrap();
    let log = records(&cluster[0].log());
    for record in &log {
        humantime::parse_rfc3339(record["time"].as_str().unwrap()).unwrap();
        assert!(record["level"].is_string() && record["message"].is_string(), "{record}");
    }
    assert!(log.iter().any(|record| record["fields"]["cause"] == "SIGTERM"), "{log:?}");

    cluster.add_flags(&["--name", "other"]);
    let refused = run(cluster[0].arguments());
    let last = records(&refused.stderr).pop().unwrap();
    assert_eq!((refused.status, &last["fields"]["code"]), (Some(78), &"name_mismatch".into()));
}

#[test]
fn a_healthy_node_has_nothing_to_say_at_the_level_of_warnings() {
    let mut cluster = formed_with(1, &["--log-level", "warn"]);
    cluster[0].end(Signal::TERM).unwrap();
    assert_eq!(cluster[0].log(), "");
}

#[test]
fn the_debug_level_tells_of_elections_links_admissions_snapshots_and_trims() {
    let flags = ["--log-level", "debug", "--snapshot-every", "20", "--keep-log", "0"];
    let mut cluster = formed_with(4, &flags);
    conclude(&cluster, writing(&cluster, 0..3));
    cluster.start([3]).unwrap();
    cluster.wait_for_health(3).unwrap();
    cluster[3].end(Signal::TERM).unwrap();
    for words in [
        "election: this node is now a leader",
        "its pre-vote",
        "its vote",
        "link opened: dialled 127.",
        "link closed",
        "admission: asking",
        "proposed a change of membership: n4 joined",
        "admission: n4 is admitted",
        "taking a snapshot",
        "sent a snapshot",
        "trimming the log",
    ] {
        let logged = cluster.wait_for(words, || {
            let logs: String = (0..4).map(|node| cluster[node].log()).collect();
            let tells = |line: &str| line.contains("DEBUG") && line.contains(words);
            ensure(logs.lines().any(tells), || "no node has logged it".into())
        });
        logged.unwrap();
    }
}
