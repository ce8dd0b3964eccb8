//! One node, which keeps its ports, directory and log from one process to the next.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use raftwright::{HistoryEntry, testing::Port};
use rustix::process::Signal;

use super::{Client, Keys, Problem, Process, Result, command, ensure};
use crate::Program;

pub struct Node {
    /// Before the ports, so that they stay reserved for as long as it runs.
    process: Option<Process>,
    pub name: String,
    pub data_dir: PathBuf,
    /// The flags besides its name, directory, ports and keys.
    pub flags: Vec<String>,
    pub keys: Keys,
    /// Its HTTP port.
    pub client: Client,
    /// What its next start runs.
    pub program: Program,
    log: PathBuf,
    raft: Port,
    http: Port,
}

impl Node {
    pub(super) fn new(program: &Program, directory: &Path, name: String) -> Result<Self> {
        let (raft, http) = (Port::reserve()?, Port::reserve()?);
        Ok(Self {
            process: None,
            data_dir: directory.join(&name),
            log: directory.join(format!("{name}.log")),
            flags: Vec::new(),
            keys: Keys::default(),
            client: Client::new(http.address()),
            program: program.clone(),
            name,
            raft,
            http,
        })
    }

    /// Another machine with its name and flags, other ports, and no data yet. `label` names its files.
    pub fn namesake(&self, label: &str) -> Result<Self> {
        let directory = self.log.parent().unwrap_or(&self.log);
        let mut node = Self::new(&self.program, directory, label.into())?;
        (node.name, node.flags) = (self.name.clone(), self.flags.clone());
        node.keys = self.keys.clone();
        Ok(node)
    }

    /// A [`namesake`](Self::namesake) with a copy of its data directory.
    pub fn cloned(&self, label: &str) -> Result<Self> {
        // Files that change under a copy would make it damaged, which is another matter.
        ensure(!self.is_running(), || format!("{} must stop to be copied", self.name))?;
        let node = self.namesake(label)?;
        copy_tree(&self.data_dir, &node.data_dir)?;
        Ok(node)
    }

    /// Gives it another Raft address, for its next start. Returns the old port, still reserved.
    pub fn change_address(&mut self) -> Result<Port> {
        Ok(std::mem::replace(&mut self.raft, Port::reserve()?))
    }

    /// Whether it was started, and not ended since.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Its Raft address.
    pub fn address(&self) -> String {
        self.raft.address().to_string()
    }

    pub fn http_address(&self) -> String {
        self.http.address().to_string()
    }

    /// The command line that starts it, after the program's name.
    pub fn arguments(&self) -> Vec<String> {
        let (listen, http) = (self.address(), self.http_address());
        let data_dir = self.data_dir.display().to_string();
        let own = [
            "serve",
            "--name",
            &self.name,
            "--data-dir",
            &data_dir,
            "--listen",
            &listen,
            "--http",
            &http,
        ];
        own.into_iter()
            .map(String::from)
            .chain(self.keys.flags())
            .chain(self.flags.iter().cloned())
            .collect()
    }

    pub fn start(&mut self) -> Result {
        ensure(self.process.is_none(), || format!("{} already runs", self.name))?;
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = command(&self.program);
        command.args(self.arguments()).arg("--stop-with-stdin");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        self.process = Some(Process::spawn(&mut command)?);
        Ok(())
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().ok_or_else(|| Problem(format!("{} does not run", self.name)))
    }

    /// Sends a signal, and waits for the process to end.
    pub fn end(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.process()?.signal(signal)?;
        self.wait()
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.process()?.wait()?;
        self.process = None;
        Ok(status)
    }

    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        Ok(self.keys.connect(&self.address())?.history()?)
    }

    /// What it has written to standard error, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result {
    if !from.is_dir() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_tree(&from.join(&name), &to.join(&name))
    })
}
