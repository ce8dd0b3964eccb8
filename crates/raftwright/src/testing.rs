//! A whole cluster in one process, for tests. Its nodes are real: they sync to a temporary
//! directory and talk over loopback TCP.
//!
//! ```
//! # use raftwright::{Command, Fatal, Snapshot, StateMachine};
//! # #[derive(Default)]
//! # struct Counter(u64);
//! # impl StateMachine for Counter {
//! #     type Output = u64;
//! #     fn apply(&mut self, _: Command<'_>) -> Result<u64, Fatal> { self.0 += 1; Ok(self.0) }
//! #     fn snapshot(&self) -> Result<Snapshot, Fatal> { Ok(Snapshot::bytes(self.0.to_string())) }
//! #     fn restore(&mut self, from: &mut dyn std::io::Read) -> Result<(), Fatal> {
//! #         self.0 = std::io::read_to_string(from)?.parse()?;
//! #         Ok(())
//! #     }
//! # }
//! let mut cluster = raftwright::testing::Cluster::start(3, Counter::default)?;
//! cluster.node(0).propose("+1").wait()?;
//!
//! let old = cluster.leader()?;
//! cluster.stop(old)?;
//! let new = cluster.leader()?;
//! assert_eq!(cluster.node(new).propose("+1").wait()?, 2);
//! # Ok::<(), raftwright::Error>(())
//! ```

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::{Admin, Config, Error, ErrorCode, Node, State, StateMachine};

/// Long enough for a machine that runs many tests at once.
const PATIENCE: Duration = Duration::from_secs(60);

/// Nodes that are numbered from 0 and named from `n1`. Dropping it stops them and deletes their
/// data.
///
/// Methods that take a number panic if there is no such node. Those that wait fail after a minute.
pub struct Cluster<M: StateMachine> {
    places: Vec<Place<M>>,
    founders: usize,
    machine: Box<dyn Fn() -> M + Send + Sync>,
    configure: Box<dyn Fn(Config) -> Config + Send + Sync>,
    directory: TempDir,
}

struct Place<M: StateMachine> {
    node: Option<Arc<Node<M>>>,
    port: Port,
}

impl<M: StateMachine> Cluster<M> {
    /// Starts `size` nodes and waits until all are ready. `machine` makes an empty state machine
    /// each time that a node starts.
    pub fn start(
        size: usize,
        machine: impl Fn() -> M + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::start_with(size, machine, |config| config)
    }

    /// As [`start`](Self::start), and `configure` may change each node's config before it starts,
    /// as to give all a [`secret`](Config::secret).
    pub fn start_with(
        size: usize,
        machine: impl Fn() -> M + Send + Sync + 'static,
        configure: impl Fn(Config) -> Config + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        if size == 0 {
            return Err(Error::new(ErrorCode::InvalidConfig, "a cluster needs at least one node"));
        }
        let directory =
            tempfile::Builder::new().prefix("raftwright-").tempdir().map_err(|error| {
                let message = format!("cannot make a temporary directory: {error}; check TMPDIR");
                Error::new(ErrorCode::Storage, message)
            })?;
        let mut cluster = Self {
            places: (0..size).map(|_| Place::new()).collect::<Result<_, _>>()?,
            founders: size,
            machine: Box::new(machine),
            configure: Box::new(configure),
            directory,
        };
        (0..size).try_for_each(|number| cluster.restart(number))?;
        cluster.ready()?;
        Ok(cluster)
    }

    /// How many nodes there are, running or not.
    pub fn size(&self) -> usize {
        self.places.len()
    }

    /// A node. Panics if it is stopped.
    #[track_caller]
    pub fn node(&self, number: usize) -> &Node<M> {
        match &self.places[number].node {
            Some(node) => node,
            None => panic!("node {number} is stopped; restart it first"),
        }
    }

    /// A node that another thread can keep, or `None` if it is stopped. The cluster still stops it,
    /// and a restart makes another.
    pub fn share(&self, number: usize) -> Option<Arc<Node<M>>> {
        self.places[number].node.clone()
    }

    /// The nodes that are not stopped.
    pub fn nodes(&self) -> impl Iterator<Item = &Node<M>> {
        self.places.iter().filter_map(|place| place.node.as_deref())
    }

    /// A node's address, which it keeps across restarts.
    pub fn address(&self, number: usize) -> &str {
        &self.places[number].port.address
    }

    /// A node's data directory.
    pub fn data_dir(&self, number: usize) -> PathBuf {
        self.directory.path().join(name(number))
    }

    /// Waits until every node that is not stopped is ready.
    pub fn ready(&self) -> Result<(), Error> {
        self.nodes().try_for_each(|node| node.with_timeout(PATIENCE).ready().wait())
    }

    /// Waits until a running node leads, and gives its number.
    pub fn leader(&self) -> Result<usize, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let statuses: Vec<_> = (self.places.iter().enumerate())
                .filter_map(|(number, place)| Some((number, place.node.as_ref()?.status())))
                .collect();
            // A deposed leader may not know it yet, but another node then has a later term.
            let term = statuses.iter().map(|(_, status)| status.term).max();
            let leader = statuses.iter().find(|(_, status)| {
                let leads = status.leader.as_ref() == Some(&status.name);
                leads && status.state == State::Ready && Some(status.term) == term
            });
            if let Some((number, _)) = leader {
                return Ok(*number);
            }
            if statuses.is_empty() || Instant::now() > deadline {
                let mut message = format!("none of the {} running nodes leads", statuses.len());
                for (_, status) in statuses {
                    let reason = status.reason.unwrap_or_else(|| status.state.to_string());
                    message += &format!("; {}: {reason}", status.name);
                }
                return Err(Error::new(ErrorCode::NoLeader, message));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Starts one more node from the founders' config, waits until it is ready, and gives its
    /// number. It joins as a learner, and autopilot decides whether it votes.
    pub fn add(&mut self) -> Result<usize, Error> {
        let number = self.places.len();
        self.places.push(Place::new()?);
        self.restart(number)?;
        self.node(number).with_timeout(PATIENCE).ready().wait()?;
        Ok(number)
    }

    /// Stops a node, if it runs, and gives the result of [`Node::stop`]. It stays a member.
    pub fn stop(&mut self, number: usize) -> Result<(), Error> {
        self.places[number].node.take().map_or(Ok(()), |node| node.stop())
    }

    /// Starts a node again from its data directory, stopping it first if need be. It does not wait
    /// for the node to be [`ready`](Self::ready), since that may need others to be restarted.
    pub fn restart(&mut self, number: usize) -> Result<(), Error> {
        let _ = self.stop(number);
        let node = Node::start(self.config(number), (self.machine)())?;
        self.places[number].node = Some(Arc::new(node));
        Ok(())
    }

    /// An admin client of a node, with that node's secret or certificates if it has any.
    pub fn admin(&self, number: usize) -> Result<Admin, Error> {
        let credentials = self.config(number).credentials();
        Admin::connect_with(self.address(number), &credentials, Some(PATIENCE))
    }

    fn config(&self, number: usize) -> Config {
        let config = Config::new(self.data_dir(number), self.address(number))
            .name(name(number))
            .seeds((0..self.founders).map(|founder| self.address(founder)))
            .expect(self.founders as u32);
        (self.configure)(config)
    }
}

impl<M: StateMachine> Drop for Cluster<M> {
    /// Stops the nodes together, so that none waits for a quorum that the others have taken away.
    fn drop(&mut self) {
        self.nodes().for_each(Node::begin_stop);
        self.nodes().for_each(|node| _ = node.stop());
    }
}

impl<M: StateMachine> fmt::Debug for Cluster<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.places.iter().map(|place| &place.node)).finish()
    }
}

fn name(number: usize) -> String {
    format!("n{}", number + 1)
}

impl<M: StateMachine> Place<M> {
    fn new() -> Result<Self, Error> {
        let port = Port::reserve().map_err(|error| {
            let message = format!("cannot find a free port on 127.0.0.1: {error}");
            Error::new(ErrorCode::InvalidConfig, message)
        })?;
        Ok(Self { node: None, port })
    }
}

/// A loopback port that nobody else will be given, even while its node is stopped.
pub(crate) struct Port {
    pub address: String,
    _holder: Option<Socket>,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let holder = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        holder.set_reuse_address(true)?;
        holder.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = holder.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        // Only Linux lets a listener share its port with a socket that is merely bound.
        let holder = cfg!(target_os = "linux").then_some(holder);
        Ok(Self { address: address.to_string(), _holder: holder })
    }
}
