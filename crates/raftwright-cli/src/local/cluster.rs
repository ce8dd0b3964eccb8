//! The nodes, and the checks that hold for any cluster.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    ops::{Index, IndexMut},
    path::Path,
};

use raftwright::{ClusterId, Membership, State, Status, security};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Client, Keys, Ledger, Node, Problem, Process, Result, Writers, ensure, wait};
use crate::Program;

const FOUNDERS: usize = 3;

/// Nodes `n1`, `n2` and so on, at indexes from 0. Dropping it kills them and deletes their files.
pub struct Cluster {
    /// Before `directory`, so that no process is left to write when that is deleted.
    nodes: Vec<Node>,
    directory: TempDir,
    /// Every leader that any status has named, by term.
    leaders: RefCell<BTreeMap<(ClusterId, u64), Vec<String>>>,
}

impl Cluster {
    /// Starts nothing. Every node gets the same flags: the first three are the seeds, and `expect`
    /// is their number.
    pub fn new(program: &Program, size: usize) -> Result<Self> {
        Self::new_in(&std::env::temp_dir(), program, size)
    }

    /// As [`new`](Self::new), with its files in a new directory under `parent`.
    pub fn new_in(parent: &Path, program: &Program, size: usize) -> Result<Self> {
        let directory = TempDir::with_prefix_in("raftwright-", parent)?;
        let node = |number| Node::new(program, directory.path(), format!("n{number}"));
        let nodes = (1..=size).map(node).collect::<Result<_>>()?;
        let mut cluster = Self { nodes, directory, leaders: RefCell::default() };
        let seeds: Vec<_> = cluster.nodes.iter().take(FOUNDERS).map(Node::address).collect();
        cluster.add_flags(&["--seeds", &seeds.join(","), "--expect", &seeds.len().to_string()]);
        Ok(cluster)
    }

    /// Adds to every node's flags, for its next start.
    pub fn add_flags(&mut self, flags: &[&str]) {
        self.nodes.iter_mut().for_each(|node| node.flags.extend(flags.iter().map(|&f| f.into())));
    }

    /// Gives every node one new secret, for its next start. It is in the file `secret`.
    pub fn share_a_secret(&mut self) -> Result<String> {
        let secret = security::keygen()?;
        let keys = Keys::secret(&self.directory().join("secret"), &[&secret])?;
        self.nodes.iter_mut().for_each(|node| node.keys = keys.clone());
        Ok(secret)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn start(&mut self, nodes: impl IntoIterator<Item = usize>) -> Result {
        nodes.into_iter().try_for_each(|node| self.nodes[node].start())
    }

    pub fn clients(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<Client> {
        nodes.into_iter().map(|node| self[node].client.clone()).collect()
    }

    /// The clients of the running nodes but one.
    pub fn clients_without(&self, node: usize) -> Vec<Client> {
        self.clients(self.running().into_iter().filter(|other| *other != node))
    }

    /// The nodes that were started, and not killed or stopped since.
    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| self[*node].is_running()).collect()
    }

    pub fn status(&self, node: usize) -> Result<Status> {
        let status = self[node].client.status();
        let status =
            status.map_err(|Problem(why)| Problem(format!("{}: {why}", self[node].name)))?;
        if let (Some(cluster), Some(leader)) = (status.cluster_id, &status.leader) {
            let mut leaders = self.leaders.borrow_mut();
            let leaders = leaders.entry((cluster, status.term)).or_default();
            if !leaders.contains(leader) {
                leaders.push(leader.clone());
            }
        }
        Ok(status)
    }

    /// Tries until `attempt` succeeds, but fails at once if a node ends by itself, or if the statuses
    /// seen so far show two clusters, or two leaders in one term.
    pub fn wait_for<T>(&self, what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        wait::wait_while(|| self.ensure_sound(), what, attempt)
    }

    /// From here on the nodes may report another cluster ID, though again only one.
    pub fn allow_a_new_cluster(&mut self) {
        self.leaders.get_mut().clear();
    }

    fn ensure_sound(&self) -> Result {
        for node in &self.nodes {
            if let Some(status) = node.process().ok().map(Process::ended).transpose()?.flatten() {
                return Err(Problem(format!("{} ended by itself ({status})", node.name)));
            }
        }
        let leaders = self.leaders.borrow();
        let first = leaders.keys().next().map(|(cluster, _)| *cluster);
        leaders.iter().try_for_each(|((cluster, term), names)| {
            ensure(Some(*cluster) == first, || format!("a second cluster formed, {cluster}"))?;
            ensure(names.len() == 1, || format!("term {term} had the leaders {names:?}"))
        })
    }

    /// Waits until every running node is ready under one leader, and all report this many voters
    /// and no change under way. Gives the leader.
    pub fn wait_for_voters(&self, voters: usize) -> Result<usize> {
        self.wait_for(&format!("{voters} voters"), || {
            let mut leaders = Vec::new();
            for node in self.running() {
                let status = self.status(node)?;
                let is_settled = |membership: &Membership| {
                    !membership.joint
                        && membership.members.iter().filter(|m| m.voter).count() == voters
                };
                let settled = status.membership.as_ref().is_some_and(is_settled);
                ensure(status.state == State::Ready && settled, || format!("{status:?}"))?;
                leaders.push(status.leader);
            }
            let all_name =
                |node: &usize| leaders.iter().all(|l| l.as_ref() == Some(&self[*node].name));
            let leader = self.running().into_iter().find(all_name);
            leader.ok_or_else(|| Problem(format!("the nodes name these leaders: {leaders:?}")))
        })
    }

    /// Waits until, as a node sees it, the running nodes are healthy members and all others are not.
    pub fn wait_for_health(&self, node: usize) -> Result<Membership> {
        self.wait_for("the running nodes, and no others, to count as healthy", || {
            let membership =
                self.status(node)?.membership.ok_or(Problem("no members yet".into()))?;
            let is_healthy =
                |name: &str| membership.members.iter().any(|m| m.name == name && m.healthy);
            let fits = self.nodes.iter().all(|node| is_healthy(&node.name) == node.is_running());
            ensure(fits, || format!("{membership:?}"))?;
            Ok(membership)
        })
    }

    /// Stops a node as a supervisor would and starts it again, and waits until it counts as healthy.
    pub fn restart(&mut self, node: usize, voters: usize) -> Result {
        let status = self[node].end(Signal::TERM)?;
        ensure(status.success(), || format!("{} did not stop well ({status})", self[node].name))?;
        self[node].start()?;
        self.wait_for_health(self.wait_for_voters(voters)?).map(drop)
    }

    /// Waits until this many more writes have been acknowledged.
    pub fn wait_for_writes(&self, writers: &Writers, more: usize) -> Result {
        let wanted = writers.tally().acknowledged + more;
        self.wait_for(&format!("{more} more writes"), || {
            let tally = writers.tally();
            ensure(tally.acknowledged >= wanted, || format!("{tally:?}"))
        })
    }

    /// Checks every running node: it has lost and doubled nothing, and its own data, members and
    /// history come to equal the others'. Gives the number of tokens that each holds.
    pub fn verify(&self, ledger: &Ledger) -> Result<usize> {
        let running = self.running();
        // A linearizable read must be right the first time that it is answered.
        for node in running.iter().map(|node| &self[*node]) {
            let tokens = self.wait_for("a read", || ledger.read(&node.client, ""))?;
            ledger
                .audit(&tokens)
                .map_err(|Problem(why)| Problem(format!("on {}, {why}", node.name)))?;
        }
        let tokens = self.wait_for("equal data and membership", || {
            let mut views = running.iter().map(|&node| {
                let members = self.status(node)?.membership.map(|membership| {
                    let rows = membership.members.into_iter();
                    let rows: Vec<_> =
                        rows.map(|m| (m.id, m.name, m.address, m.voter, m.tags)).collect();
                    (membership.version, membership.joint, rows)
                });
                let membership = (members, self[node].history()?);
                Ok::<_, Problem>((
                    &self[node].name,
                    membership,
                    ledger.read(&self[node].client, "?stale")?,
                ))
            });
            let (first, membership, tokens) =
                views.next().ok_or(Problem("no node runs".into()))??;
            for view in views {
                let (name, other_membership, other_tokens) = view?;
                ensure(other_tokens == tokens, || format!("{first} and {name} hold other data"))?;
                ensure(other_membership == membership, || {
                    format!("{first}: {membership:?}; {name}: {other_membership:?}")
                })?;
            }
            Ok(tokens)
        })?;
        ledger.audit(&tokens).map(|()| tokens.len())
    }

    /// The last lines of each node's log.
    pub fn log_tails(&self, lines: usize) -> String {
        let tail = |node: &Node| {
            let log = node.log();
            let all: Vec<_> = log.lines().map(|line| format!("{}: {line}\n", node.name)).collect();
            all[all.len().saturating_sub(lines)..].concat()
        };
        self.nodes.iter().map(tail).collect()
    }

    /// As dropping it, but says if a file remains.
    pub fn remove(mut self) -> Result {
        self.nodes.clear();
        Ok(fs::remove_dir_all(self.directory())?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log_tails(40));
        }
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, node: usize) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node]
    }
}
