//! The demo: that it passes, that it can fail, and that it leaves nothing behind.

use std::fs;

use raftwright_cli::local::{Client, ensure, wait_for};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::run::{Ended, Running, command};

struct Demo {
    running: Running,
    scratch: TempDir,
}

impl Demo {
    fn start() -> Self {
        let scratch = TempDir::new().unwrap();
        // Neither the user's own node settings nor a proxy may reach the demo's nodes and clients.
        let hostile = [("RAFTWRIGHT_ROLE", "learner"), ("ALL_PROXY", "http://127.0.0.1:1")];
        let running = Running::start(command(["demo"]).env("TMPDIR", scratch.path()).envs(hostile));
        Self { running, scratch }
    }

    /// Pauses the demo, though not its nodes, once four of them run. Gives the story so far.
    fn pause_midway(&self) -> String {
        let words = "waits as a standby";
        let story = wait_for(words, || {
            let (story, errors) = (self.running.stdout()?, self.running.stderr()?);
            ensure(story.contains(words), || format!("{story}{errors}"))?;
            Ok(story)
        });
        self.signal(Signal::STOP);
        story.unwrap()
    }

    fn signal(&self, signal: Signal) {
        self.running.process.signal(signal).unwrap();
    }
}

/// Waits for the end for as long as the story goes on, since a busy machine tells it slowly.
fn follow(demo: Running) -> Ended {
    let has_ended = || demo.process.ended().unwrap().is_some();
    while !has_ended() {
        let told = demo.stdout().unwrap();
        let goes_on = || ensure(has_ended() || demo.stdout()? != told, || told.clone());
        wait_for("the story to go on", goes_on).unwrap();
    }
    demo.wait()
}

/// The addresses that follow a flag in the commands that the story shows.
fn addresses<'a>(story: &'a str, flag: &str) -> Vec<&'a str> {
    let words: Vec<_> = story.split_whitespace().collect();
    let found: Vec<_> =
        words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1]).collect();
    assert!(found.len() >= 3, "{story}");
    found
}

/// Goes by the IDs in the story's tables, since another test may be given a port once it is free.
fn no_node_answers(story: &str) -> bool {
    !addresses(story, "--http").into_iter().any(|address| {
        let status = Client::new(address.parse().unwrap()).status();
        status.is_ok_and(|status| story.contains(&status.id.to_string()))
    })
}

#[track_caller]
fn assert_nothing_is_left(scratch: &TempDir, story: &str) {
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
    assert!(no_node_answers(story));
}

#[test]
fn the_demo_passes_its_checks_and_cleans_up() {
    let Demo { running, scratch } = Demo::start();
    let story = follow(running).success();
    let mut rest = story.as_str();
    for words in [
        "error[unauthenticated]",
        "3 voters; failure tolerance 1",
        "3 voters, 1 learner",
        "5 voters; failure tolerance 2",
        "s after n5 started",
        "never four voters",
        "It led, and now",
        "the membership is still at version",
        "5 voters; failure tolerance 1",
        "5 voters; failure tolerance 2",
        "error[duplicate_identity]",
        "The voters did not change",
        "none failed, none lost, none doubled",
        "Every check passed",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in\n{story}")).1;
    }
    assert_nothing_is_left(&scratch, &story);
}

#[test]
fn the_demo_fails_when_the_data_is_not_what_its_clients_wrote() {
    let demo = Demo::start();
    let story = demo.pause_midway();
    let node = Client::new(addresses(&story, "--http")[0].parse().unwrap());
    node.send("DELETE", "/kv/tokens/0?timeout=30s", "").unwrap().success().unwrap();
    demo.signal(Signal::CONT);
    let ended = follow(demo.running);
    ended.assert_error(1, "demo_failed", &["acknowledged writes are lost"]);
    assert!(!ended.stdout.contains("none lost"));
    assert_nothing_is_left(&demo.scratch, &ended.stdout);
}

#[test]
fn the_demo_cleans_up_on_ctrl_c() {
    let demo = Demo::start();
    demo.pause_midway();
    demo.signal(Signal::INT);
    demo.signal(Signal::CONT);
    let ended = demo.running.wait();
    ended.assert_error(130, "stopped", &["interrupted"]);
    assert_nothing_is_left(&demo.scratch, &ended.stdout);
}

#[test]
fn the_demos_nodes_end_when_it_is_killed() {
    let demo = Demo::start();
    let story = demo.pause_midway();
    assert!(!no_node_answers(&story));
    demo.signal(Signal::KILL);
    let story = demo.running.wait().stdout;
    wait_for("the nodes to end", || ensure(no_node_answers(&story), || "one answers".into()))
        .unwrap();
}
