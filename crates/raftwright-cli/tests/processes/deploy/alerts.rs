//! `GET /metrics`, against the alert rules and the manual.

use std::collections::BTreeSet;

use raftwright_cli::local::{Client, ensure};
use rustix::process::Signal;

use super::read;
use crate::run::{formed, online};

fn metrics(node: &Client) -> String {
    let answer = node.get("/metrics").unwrap();
    assert_eq!(answer.headers["content-type"], raftwright::METRICS_CONTENT_TYPE);
    String::from_utf8(answer.success().unwrap()).unwrap()
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("raftwright_")).collect()
}

#[test]
fn every_metric_that_the_rules_name_is_served_and_the_manual_lists_them_all() {
    let cluster = formed(3);
    cluster[0].client.send("PUT", "/kv/k?timeout=20s", "v").unwrap().success().unwrap();
    let (rules, manual) = (read("deploy/alerts.yml"), read("docs/observability.md"));
    let served = metrics(&cluster[0].client);
    let [comments, samples] = [true, false].map(|is_comment| {
        served
            .lines()
            .filter(|line| line.starts_with('#') == is_comment)
            .collect::<Vec<_>>()
            .join("\n")
    });
    let (wanted, sampled) = (names(&rules), names(&samples));
    assert!(!wanted.is_empty() && wanted.is_subset(&sampled), "{:?}", &wanted - &sampled);
    assert_eq!(names(&manual), names(&comments));
}

#[test]
fn the_metrics_follow_a_transfer_and_a_crash() {
    let mut cluster = formed(3);
    let wait_for_samples = |node: &Client, samples: &[&str]| {
        let found = raftwright_cli::local::wait_for(&format!("{samples:?}"), || {
            let served = metrics(node);
            let has = |sample: &&str| served.lines().any(|line| line == *sample);
            ensure(samples.iter().all(has), || served.clone())
        });
        found.unwrap();
    };
    online(&cluster[0], &["transfer", "n1"]).completed();
    let [first, second] = [0, 1].map(|node| cluster[node].client.clone());
    let ready = r#"raftwright_state{state="ready"} 1"#;
    wait_for_samples(&first, &["raftwright_is_leader 1", "raftwright_failure_tolerance 1", ready]);
    wait_for_samples(&second, &["raftwright_is_leader 0", "raftwright_has_leader 1"]);
    cluster[2].end(Signal::KILL).unwrap();
    wait_for_samples(&first, &["raftwright_failure_tolerance 0", "raftwright_voters 3"]);
    cluster[1].end(Signal::KILL).unwrap();
    wait_for_samples(&first, &["raftwright_has_leader 0", r#"raftwright_state{state="ready"} 0"#]);
}
