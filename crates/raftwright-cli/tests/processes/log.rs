//! The log of `serve`.

use rustix::process::Signal;
use serde_json::Value;

use crate::run::{formed_with, run};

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
