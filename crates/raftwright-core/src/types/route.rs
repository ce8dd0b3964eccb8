//! A member's way to its leader.

use super::ids::{LinkId, NodeId};

/// The way to the leader. When it changes, whatever was sent along it is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub leader: NodeId,
    pub term: u64,
    /// `None` when this node leads.
    pub link: Option<LinkId>,
}
