//! The leader's wall clock jumps eight hours ahead, then back.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant, SystemTime};

use raftwright_cli::local::{Client, ensure};
use rustix::process::Signal;

use super::{ask, done};
use crate::preload::Preload;

const JUMP: u64 = 8 * 3600;
const DAY: u64 = 24 * 3600;
const SHORT: Duration = Duration::from_secs(2);

/// How many hours the time of day `HH:MM:SS` is ahead of this machine's, to the nearest.
fn hours_ahead(time: &str) -> u64 {
    let theirs = time.split(':').fold(0, |sum, part| sum * 60 + part.parse::<u64>().unwrap());
    let ours = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY;
    (theirs + DAY - ours + 1800) % DAY / 3600
}

/// Makes a key and a lock.
fn hold(node: &Client, name: &str, ttl: Duration) -> Instant {
    let began = Instant::now();
    for route in ["kv", "lock"] {
        done(node, &format!("PUT /{route}/{name}?ttl={}s&timeout=30s", ttl.as_secs()), "");
    }
    began
}

#[test]
fn keys_and_locks_expire_when_they_would_have() {
    let clocks = Preload::compile(include_str!("wall_clock.c"));
    let mut cluster = clocks.cluster(3);
    // Leadership must stay with the node whose clock moves, however busy the machine.
    cluster.add_flags(&["--election-timeout", "3s"]);
    cluster.start(0..3).unwrap();
    let leader = cluster.wait_for_voters(3).unwrap();
    let (node, term) = (cluster[leader].client.clone(), cluster.status(leader).unwrap().term);
    hold(&node, "long", Duration::from_secs(3600));

    for (name, seconds) in [("ahead", JUMP), ("back", 0)] {
        let began = hold(&node, name, SHORT);
        clocks.control(&cluster[leader], &seconds.to_string());
        if seconds == JUMP {
            let date = done(&node, "GET /healthz", "").headers["date"].clone();
            assert_eq!(hours_ahead(date.to_str().unwrap().split(' ').nth(4).unwrap()), 8);
        }
        for route in ["kv", "lock"] {
            // Stale reads propose nothing, so it is the leader that brings the expiry.
            let path = format!("/{route}/{name}?stale");
            let gone = || ensure(node.get(&path)?.status == 404, || "it is there".into());
            cluster.wait_for(&format!("{path} to expire"), gone).unwrap();
            assert!(began.elapsed() >= SHORT, "{path} expired early");
            for other in cluster.clients(0..3) {
                ask(&other, &format!("GET /{route}/{name}?timeout=30s"), "", 404, "not_found");
                done(&other, &format!("GET /{route}/long?timeout=30s"), "");
            }
        }
        let left = super::header(&done(&node, "GET /kv/long", ""), "ttl").unwrap();
        assert!((3000.0..3600.0 - SHORT.as_secs_f64()).contains(&left), "{left} s are left");
    }

    assert_eq!(cluster.status(leader).unwrap().term, term);
    cluster[leader].end(Signal::TERM).unwrap();
    let log = cluster[leader].log();
    let last_time = log.lines().last().unwrap().split_once('T').unwrap().1;
    assert_eq!(hours_ahead(&last_time[..8]), 0, "the clock did not go back");
}
