//! Runs the counter as its documentation says to.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use raftwright::testing::Port;
use raftwright::{Admin, Change};
use rustix::process::{Pid, Signal, kill_process};

const TIMEOUT: Duration = Duration::from_secs(60);

struct Counter {
    process: Child,
    lines: Receiver<String>,
}

impl Counter {
    fn start(directory: &Path, name: &str, listen: &str, seeds: &[String]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_counter"));
        command.current_dir(directory).args([name, listen]).args(seeds).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { process, lines }
    }

    fn next_count(&self) -> u64 {
        let line = self.lines.recv_timeout(TIMEOUT).unwrap();
        line.strip_prefix("the count is ").unwrap().parse().unwrap()
    }

    fn wait(&mut self) -> ExitStatus {
        let began = Instant::now();
        loop {
            if let Some(status) = self.process.try_wait().unwrap() {
                return status;
            }
            assert!(began.elapsed() < TIMEOUT, "the counter is still running");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn one_counter_counts_alone_and_stops_its_node_on_a_signal() {
    for signal in [Signal::TERM, Signal::INT] {
        let directory = tempfile::tempdir().unwrap();
        let mut counter = Counter::start(directory.path(), "n1", "127.0.0.1:0", &[]);
        assert_eq!([counter.next_count(), counter.next_count()], [1, 2]);
        kill_process(Pid::from_child(&counter.process), signal).unwrap();
        assert_eq!(counter.wait().code(), Some(0));
        // Only a node that stops cleanly seals its log.
        assert!(directory.path().join("data/n1/log/SEAL").exists());
    }
}

#[test]
fn three_counters_share_a_count_that_survives_killing_them_all_and_a_removed_one_exits() {
    let directory = tempfile::tempdir().unwrap();
    let ports = [(); 3].map(|()| Port::reserve().unwrap());
    let seeds = ports.each_ref().map(|port| port.address().to_string());
    let mut highest = 0;
    for is_restart in [false, true] {
        let mut counters = [0, 1, 2]
            .map(|n| Counter::start(directory.path(), &format!("n{}", n + 1), &seeds[n], &seeds));
        let counts: BTreeSet<u64> = counters.iter().map(Counter::next_count).collect();
        assert_eq!(counts.len(), 3, "two nodes were given the same count");
        assert!(counts.iter().all(|&count| count > highest), "{counts:?} after {highest}");
        highest = *counts.last().unwrap();
        if is_restart {
            let mut admin = Admin::connect(&seeds[0]).unwrap();
            admin.change(Change::new().remove("n3").force(true)).unwrap();
            assert_eq!(counters[2].wait().code(), Some(1));
        }
    }
}
