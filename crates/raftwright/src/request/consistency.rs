//! How fresh a read must be, and how old what it saw may be.

use std::time::Duration;

/// How fresh a read must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// The read sees every write that was acknowledged before it began, by any node. It needs a
    /// leader with a majority.
    Linearizable,
    /// The read sees what this node has applied, which may be behind. It needs no leader.
    ///
    /// After a restart it waits until the node has replayed its log. On a new node it fails with
    /// `too_stale` until the node is first ready.
    Stale,
    /// The read sees every write that was acknowledged at least this long before it began.
    ///
    /// It asks nobody if the local state is young enough, and a healthy node renews that twice a
    /// second. Otherwise it asks the leader, and fails with `too_stale` if none confirms.
    MaxAge(Duration),
}

/// What was read, and how old it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aged<T> {
    /// What the read gave.
    pub value: T,
    /// It saw every write that was acknowledged at least this long before it began. `None` if no
    /// leader has confirmed the node's state since it started.
    pub age: Option<Duration>,
}
