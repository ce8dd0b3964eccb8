//! The two builds, and clusters of them.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
};

use raftwright_cli::{
    Program,
    local::{self, Cluster, Ended, Ledger, Node, Running, Writers},
};

pub const VOTERS: usize = 3;
/// The nodes snapshot this often and keep no log behind it, so a newcomer always needs a snapshot.
const SNAPSHOT_EVERY: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Released,
    Current,
}

impl Build {
    /// A path under the prefix that `./install` has filled for this build.
    pub fn path(self, path: &str) -> PathBuf {
        let variable = match self {
            Self::Released => "UPGRADE_RELEASED",
            Self::Current => "UPGRADE_CURRENT",
        };
        let prefix = env::var_os(variable);
        PathBuf::from(prefix.expect("the builds are not installed; run `make test-upgrade`"))
            .join(path)
    }

    pub fn program(self) -> Program {
        Program::new(self.path("bin/raftwright"))
    }

    pub fn command(self, words: &[&str]) -> Command {
        let mut command = local::command(&self.program());
        command.args(words).stdin(Stdio::null());
        command
    }

    /// Starts an online command of this build, through this node.
    pub fn start_online(self, node: &Node, words: &[&str]) -> Running {
        let mut command = self.command(words);
        Running::start(command.args(["--addr", &node.address()]).args(node.keys.flags()))
    }

    pub fn online(self, node: &Node, words: &[&str]) -> Ended {
        self.start_online(node, words).wait()
    }

    /// Runs an offline command of this build on this node's directory.
    pub fn offline(self, node: &Node, words: &[&str]) -> Ended {
        Running::start(self.command(words).arg("--data-dir").arg(&node.data_dir)).wait()
    }
}

/// Three ready voters of these builds, with a secret. A fourth node is not started.
pub fn form(builds: [Build; VOTERS]) -> Cluster {
    let mut cluster = Cluster::new(&Build::Current.program(), VOTERS + 1).unwrap();
    cluster.share_a_secret().unwrap();
    cluster.add_flags(&["--snapshot-every", &SNAPSHOT_EVERY.to_string(), "--keep-log", "0"]);
    cluster.add_flags(&["--stable-for", "100ms"]);
    for (node, build) in builds.into_iter().enumerate() {
        cluster[node].program = build.program();
    }
    cluster.start(0..VOTERS).unwrap();
    cluster.wait_for_health(cluster.wait_for_voters(VOTERS).unwrap()).unwrap();
    cluster
}

/// Writers through all voters, once the voters have had cause to take snapshots.
pub fn start_writing(cluster: &Cluster) -> Writers {
    let writers = Writers::start(cluster.clients(0..VOTERS)).unwrap();
    write_past_a_snapshot(cluster, &writers);
    writers
}

pub fn write_past_a_snapshot(cluster: &Cluster, writers: &Writers) {
    cluster.wait_for_writes(writers, 3 * SNAPSHOT_EVERY).unwrap();
}

/// Stops the writers. Checks that no write failed, that none was lost or doubled, that no term had
/// two leaders, and that all running nodes hold equal data and membership.
pub fn finish_writing(cluster: &Cluster, writers: Writers) -> Ledger {
    write_past_a_snapshot(cluster, &writers);
    let ledger = writers.finish().unwrap();
    ledger.tally().ensure_none_failed().unwrap();
    cluster.verify(&ledger).unwrap();
    ledger
}
