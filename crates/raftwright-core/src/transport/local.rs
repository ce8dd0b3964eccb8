//! This process, as it describes itself to its peers.

use crate::{
    state::Profile,
    types::{NodeId, Stall},
};

/// Only `lifecycle` changes the IDs.
pub struct LocalNode {
    pub id: NodeId,
    /// While in doubt, the directory's ID; `id` is then one that only this process has.
    pub claims: Option<NodeId>,
    /// Tells two processes with one ID apart.
    pub nonce: u64,
    pub profile: Profile,
    /// What makes no progress in it.
    pub stall: Option<Stall>,
}
