//! Who this process says that it is.

use crate::{state::Profile, types::NodeId};

/// This process.
pub struct Identity {
    pub id: NodeId,
    /// While in doubt, the directory's ID; `id` is then one that only this process has.
    pub claims: Option<NodeId>,
    pub nonce: u64,
    pub profile: Profile,
}
