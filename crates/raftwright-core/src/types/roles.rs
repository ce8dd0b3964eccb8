//! Who votes, as of one log entry.

use super::ids::NodeId;

/// The members' roles as of one entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roles {
    /// The log index that they hold from.
    pub index: u64,
    /// The membership version.
    pub version: u64,
    /// The voters, in order.
    pub voters: Vec<NodeId>,
    /// The old voters while joint, in order.
    pub outgoing: Vec<NodeId>,
    /// The other members, in order.
    pub learners: Vec<NodeId>,
}
