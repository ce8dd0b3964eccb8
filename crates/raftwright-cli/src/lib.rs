//! What the `raftwright` command shares with its tests. Nothing here is a stable API.

#[doc(hidden)]
pub mod local;
