//! Running the command, and what is asked of every scenario at its end.

use std::{
    ffi::OsStr,
    fs::File,
    path::Path,
    process::{Command, Stdio},
};

use raftwright::{State, Status};
use raftwright_cli::local::{self, Cluster, Process, Result, Tally, Writers, ensure};
use tempfile::NamedTempFile;

fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_raftwright"))
}

pub fn command(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = local::command(program());
    command.args(arguments).stdin(Stdio::null());
    command
}

pub fn cluster(size: usize) -> Cluster {
    Cluster::new(program(), size).unwrap()
}

/// A cluster of up to three, started and ready.
pub fn formed(size: usize) -> Cluster {
    let mut cluster = cluster(size);
    cluster.start(0..size).unwrap();
    cluster.wait_for_voters(size).unwrap();
    cluster
}

/// Waits until a node is in this state, and its reason has all these words.
pub fn wait_for_state(cluster: &Cluster, node: usize, state: State, words: &[&str]) -> Status {
    let what = format!("{} to be {state}, saying {words:?}", cluster[node].name);
    let status = cluster.wait_for(&what, || {
        let status = cluster.status(node)?;
        let reason = status.reason.as_deref().unwrap_or_default();
        let fits = status.state == state && words.iter().all(|word| reason.contains(word));
        ensure(fits, || format!("{status:?}"))?;
        Ok(status)
    });
    status.unwrap()
}

/// Sees that writes still succeed, stops them, and checks that none was lost or doubled, that no
/// term had two leaders, and that all members hold equal state and rosters.
pub fn conclude(cluster: &Cluster, writers: Writers) -> Tally {
    cluster.wait_for_writes(&writers, 50).unwrap();
    let ledger = writers.finish().unwrap();
    cluster.verify(&ledger).unwrap();
    assert!(!cluster.log_tails(usize::MAX).contains("panicked"));
    ledger.tally().clone()
}

/// A command whose output goes to files, which never fill up as a pipe does.
pub struct Running {
    pub process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [out, err] = [&stdout, &stderr].map(|file| File::create(file).unwrap());
        Self { process: Process::spawn(command.stdout(out).stderr(err)).unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.stdout)?)
    }

    pub fn stderr(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.stderr)?)
    }

    pub fn wait(self) -> Ended {
        let status = self.process.wait();
        let (stdout, stderr) = (self.stdout().unwrap(), self.stderr().unwrap());
        let status = status.unwrap_or_else(|why| panic!("{why:?}\n{stdout}\n{stderr}")).code();
        Ended { status, stdout, stderr }
    }
}

pub fn run(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Ended {
    Running::start(&mut command(arguments)).wait()
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_error(&self, status: i32, code: &str, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        let error =
            self.stderr.find(&format!("error[{code}]: ")).map(|start| &self.stderr[start..]);
        assert!(
            error.is_some_and(|error| words.iter().all(|word| error.contains(word))),
            "{self:?}"
        );
        assert!(!self.stderr.contains("panicked"), "{self:?}");
    }
}
