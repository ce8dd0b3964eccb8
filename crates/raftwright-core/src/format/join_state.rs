//! How far a node has come towards membership.

use super::proto as pb;
use crate::types::ClusterId;

/// How far a node has come towards membership. It is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinState {
    /// It has never met a formed cluster, so it may help to found one.
    Unformed,
    /// It has met a formed cluster, so it never founds one.
    Joining,
    Member(ClusterId),
    /// It has a member's directory, which may be a copy or out of date.
    InDoubt(ClusterId),
}

impl JoinState {
    /// A join state from a later release counts as `Joining`, which neither founds nor votes.
    pub fn from_wire(join_state: u32, cluster: u64) -> Self {
        match (join_state, ClusterId::new(cluster)) {
            (0, _) => Self::Unformed,
            (2, Some(cluster)) => Self::Member(cluster),
            (3, Some(cluster)) => Self::InDoubt(cluster),
            _ => Self::Joining,
        }
    }

    pub fn to_wire(self) -> (u32, u64) {
        match self {
            Self::Unformed => (0, 0),
            Self::Joining => (1, 0),
            Self::Member(cluster) => (2, cluster.0),
            Self::InDoubt(cluster) => (3, cluster.0),
        }
    }

    pub fn of(metadata: &pb::NodeMetadata) -> Self {
        match Self::from_wire(metadata.join_state, metadata.cluster) {
            Self::Member(cluster) if metadata.has_doubt() => Self::InDoubt(cluster),
            // It must not help empty nodes to found an empty cluster.
            Self::Unformed if metadata.has_origin() => Self::Joining,
            join_state => join_state,
        }
    }

    /// The cluster that the node is a member of.
    pub fn cluster(self) -> Option<ClusterId> {
        match self {
            Self::Member(cluster) => Some(cluster),
            _ => None,
        }
    }

    /// The cluster whose data the node has, in doubt or not.
    pub fn bound_to(self) -> Option<ClusterId> {
        match self {
            Self::Member(cluster) | Self::InDoubt(cluster) => Some(cluster),
            _ => None,
        }
    }
}
