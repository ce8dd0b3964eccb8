//! The directories, ports and configs of a test cluster.

use std::{path::PathBuf, process};

use serde::Serialize;
use tempfile::TempDir;

use super::Port;
use crate::{Config, Error, ErrorCode, limits::MAX_MEMBERS};

/// Where the nodes of a test cluster live. It starts none, so a test can start its whole service
/// from each [`NodeLayout`], in any language. [`Cluster`](super::Cluster) is built on it.
///
/// Nodes are numbered from 0 and named from `n1`. Dropping it deletes their data and frees their
/// ports.
#[derive(Debug)]
pub struct Layout {
    nodes: Vec<NodeLayout>,
    ports: Vec<Port>,
    directory: TempDir,
    process: u32,
}

/// The config keys that place one node in a test cluster. They stay the same across restarts.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeLayout {
    /// `n1` for node 0.
    pub name: String,
    /// A directory inside the cluster's temporary one.
    pub data_dir: PathBuf,
    /// A reserved [`Port`].
    pub listen: String,
    /// The founders' addresses.
    pub seeds: Vec<String>,
    /// How many founders there are.
    pub expect: u32,
}

impl Layout {
    /// Makes a temporary directory, and reserves a port for each of `size` founders.
    pub fn new(size: usize) -> Result<Self, Error> {
        if !(1..=MAX_MEMBERS).contains(&size) {
            let message = format!(
                "a cluster needs at least one node and has at most {MAX_MEMBERS}, not {size}"
            );
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
        let directory =
            tempfile::Builder::new().prefix("raftwright-").tempdir().map_err(|error| {
                let message = format!("cannot make a temporary directory: {error}; check TMPDIR");
                Error::new(ErrorCode::Storage, message)
            })?;
        let ports: Vec<_> = (0..size).map(|_| Port::reserve()).collect::<Result<_, _>>()?;
        let seeds: Vec<_> = ports.iter().map(|port| port.address().to_string()).collect();
        let mut layout =
            Self { nodes: Vec::new(), ports: Vec::new(), directory, process: process::id() };
        for port in ports {
            layout.push(port, seeds.clone());
        }
        Ok(layout)
    }

    /// Makes room for one more node, which will join the founders, and gives its number.
    pub fn add(&mut self) -> Result<usize, Error> {
        self.push(Port::reserve()?, self.nodes[0].seeds.clone());
        Ok(self.nodes.len() - 1)
    }

    /// Every node, by its number.
    pub fn nodes(&self) -> &[NodeLayout] {
        &self.nodes
    }

    fn push(&mut self, port: Port, seeds: Vec<String>) {
        let name = format!("n{}", self.nodes.len() + 1);
        self.nodes.push(NodeLayout {
            data_dir: self.directory.path().join(&name),
            name,
            listen: port.address().to_string(),
            expect: seeds.len() as u32,
            seeds,
        });
        self.ports.push(port);
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // A forked child that exits must leave its parent's data alone.
        self.directory.disable_cleanup(self.process != process::id());
    }
}

impl NodeLayout {
    /// A config with these keys.
    pub fn config(&self) -> Config {
        Config::new(&self.data_dir, &self.listen)
            .name(&self.name)
            .seeds(&self.seeds)
            .expect(self.expect)
    }
}
