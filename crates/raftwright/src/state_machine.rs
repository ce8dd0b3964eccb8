//! What the user implements, and the values that it is given and gives back.

use std::{
    fmt,
    io::{Read, Write},
    time::Duration,
};

use raftwright_core::ClusterId;

/// The state that a cluster replicates.
///
/// Give [`Node::start`](crate::Node::start) the machine in its empty state, the same on every node
/// and at every start. The node restores its latest snapshot and replays the commands after it.
///
/// All three methods run on one thread. A [`Fatal`] or a panic in any of them stops this node with
/// the code `state_machine`, and leaves the host running.
pub trait StateMachine: Send + Sync + 'static {
    /// What a command's proposer gets back. A refusal by the application's own rules, such as an
    /// overdrawn account or a malformed command, is an `Output`.
    type Output: Send + 'static;

    /// Applies a committed command.
    ///
    /// The new state must depend only on the old state and on `command`, so read no clock and no
    /// random number here. A request made of the node from here fails with `misuse`.
    fn apply(&mut self, command: Command<'_>) -> Result<Self::Output, Fatal>;

    /// Captures the state. Commands wait while this runs, so a large state should return a
    /// [`Snapshot::stream`] over a cheap copy of itself.
    fn snapshot(&self) -> Result<Snapshot, Fatal>;

    /// Replaces the whole state with a snapshot's, which may come from another node. Its checksum
    /// has been verified.
    fn restore(&mut self, from: &mut dyn Read) -> Result<(), Fatal>;
}

/// A committed command. It is the same on every node and in every replay.
#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) position: Position,
    pub(crate) elapsed: Duration,
}

impl<'a> Command<'a> {
    /// What was proposed.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The command's place in the cluster's history.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The cluster's elapsed time. Each leader advances it by its monotonic clock, so it never goes
    /// back and no wall clock can move it.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

/// A command's place in its cluster's history. Within a cluster, a later command's is greater.
///
/// It is shown as `index.offset@cluster`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub(crate) cluster_id: ClusterId,
    pub(crate) index: u64,
    pub(crate) offset: u32,
}

impl Position {
    /// The cluster whose history this is.
    pub fn cluster_id(&self) -> ClusterId {
        self.cluster_id
    }

    /// The log entry that holds the command. One entry can hold many.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The command's place in that entry, from 0.
    pub fn offset(&self) -> u32 {
        self.offset
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}@{}", self.index, self.offset, self.cluster_id)
    }
}

/// Why a state machine cannot go on. Any error converts into it, so `?` works.
///
/// It stops the node. A command that is fatal everywhere stops every node, until they are started
/// with a state machine that can apply it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal(String);

impl Fatal {
    /// A failure with this message.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Fatal {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for source in std::iter::successors(error.source(), |source| source.source()) {
            message = format!("{message}: {source}");
        }
        Self(message)
    }
}

type Stream = Box<dyn FnOnce(&mut dyn Write) -> Result<(), Fatal> + Send>;

/// A state machine's state at one moment, ready to be written.
pub struct Snapshot(Stream);

impl Snapshot {
    /// A state that is already in bytes.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self::stream(move |to| Ok(to.write_all(&bytes)?))
    }

    /// A state that `write` writes out on another thread, while commands go on being applied. It
    /// need not fit in memory. The writer is buffered, and fails once the node stops.
    pub fn stream(
        write: impl FnOnce(&mut dyn Write) -> Result<(), Fatal> + Send + 'static,
    ) -> Self {
        Self(Box::new(write))
    }

    /// Writes the bytes that [`StateMachine::restore`] would be given. With it a test can check
    /// that a state survives a snapshot, without a node.
    pub fn write_to(self, to: &mut dyn Write) -> Result<(), Fatal> {
        self.0(to)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
