//! The released README's four programs. Each counts on the released build, and then goes on counting
//! on the current one, in the same data directory.

use std::{
    fs::{self, File},
    process::Command,
};

use raftwright::testing::Port;
use raftwright_cli::{
    Program,
    local::{self, Problem, Running, wait_for},
};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::builds::Build::{self, Current, Released};

/// The working directory and the port that the runs of one program share.
struct Counter {
    language: &'static str,
    directory: TempDir,
    port: Port,
}

impl Counter {
    fn new(language: &'static str) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
        let config =
            format!("name = 'n1'\ndata_dir = 'n1'\nlisten = '{}'\nexpect = 1", port.address());
        fs::write(directory.path().join("node.toml"), config).unwrap();
        fs::write(directory.path().join("input"), "1\n").unwrap();
        Self { language, directory, port }
    }

    /// The program as it was built against one build, with the shared libraries of another.
    fn command(&self, built_against: Build, loads: Build) -> Command {
        let program = built_against.path(&format!("counters/{}", self.language));
        let mut command = local::command(&Program::new(program));
        command.current_dir(&self.directory);
        command.env("LD_LIBRARY_PATH", loads.path("lib")).env("PYTHONPATH", loads.path("python"));
        command.stdin(File::open(self.directory.path().join("input")).unwrap());
        command
    }

    /// Runs a program that counts once and ends. Gives what it printed.
    fn run(&self, built_against: Build, loads: Build) -> String {
        let ended = Running::start(self.command(built_against, loads).arg("node.toml")).wait();
        assert_eq!(ended.status, Some(0), "{ended:?}");
        ended.stdout
    }
}

/// Runs each of these programs, which count every second, and kills it once it has counted. Each
/// must go on from where the last one was.
fn assert_count_on(commands: &mut [Command]) {
    let count_in = |line: &str| line.strip_prefix("the count is ")?.parse::<u64>().ok();
    let mut last = 0;
    for command in commands {
        let running = Running::start(command);
        let first = wait_for("the first count", || {
            let first = running.stdout()?.lines().find_map(count_in);
            first.ok_or(Problem(running.stderr()?))
        });
        let first = first.unwrap();
        running.process.signal(Signal::KILL).unwrap();
        // The last program may have been killed between a write and its line.
        assert!([last + 1, last + 2].contains(&first), "{command:?}: {first} came after {last}");
        last = running.wait().stdout.lines().rev().find_map(count_in).unwrap();
    }
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn rust_compiles_and_counts_on() {
    let counter = Counter::new("rust");
    assert_count_on(&mut [Released, Current].map(|build| {
        let mut command = counter.command(build, build);
        command.args(["n1", &counter.port.address().to_string()]);
        command
    }));
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn c_counts_on_as_the_old_binary_and_when_compiled_again() {
    let counter = Counter::new("c");
    assert_count_on(&mut [
        counter.command(Released, Released),
        counter.command(Released, Current),
        counter.command(Current, Current),
    ]);
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn go_compiles_and_counts_on() {
    let counter = Counter::new("go");
    assert_eq!(counter.run(Released, Released), "1 <nil>\n");
    assert_eq!(counter.run(Current, Current), "2 <nil>\n");
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn python_counts_on() {
    let counter = Counter::new("python");
    assert_eq!(counter.run(Released, Released), "1\n");
    assert_eq!(counter.run(Current, Current), "2\n");
}
