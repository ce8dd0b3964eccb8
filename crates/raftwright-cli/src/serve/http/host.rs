//! The state that the routes share.

use std::sync::Arc;

use raftwright::{Node, kv::Store};

use super::body;

/// What every request can reach.
pub struct Host {
    pub node: Arc<Node<Store>>,
    pub bodies: body::Budget,
}
