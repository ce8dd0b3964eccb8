//! An admin client behind a node's handle.

use std::time::Duration;

use raftwright::{Admin, security::Credentials};

use crate::{
    argument::{Text, optional_duration, required},
    code::Code,
    config::Config,
    error::{ErrorOut, Result, give, guard},
    node::Node,
};

fn open(
    make: impl FnOnce(&str, &Credentials, Option<Duration>) -> Result<Admin>,
    (address, credentials, timeout_ms): (Text, Option<&Config>, u64),
    node: Option<&mut *mut Node>,
) -> Result<()> {
    let (address, out) = (address.get("address")?, required(node, "node")?);
    let admin = make(address, &Config::credentials(credentials)?, optional_duration(timeout_ms))?;
    *out = give(Node::for_admin(admin)?);
    Ok(())
}

/// Connects to a running node as a client that is no member. The handle takes `raftwright_request`
/// and the requests from `raftwright_status` to `raftwright_backup`. It carries out those that change
/// anything one at a time and in order, and the others wait for none of them. `credentials` is NULL,
/// or a config with a secret or certificates. `timeout_ms` is for this and each later request; with 0,
/// it is 5 seconds, or 60 if the leader is needed. Free the handle with `raftwright_node_free`. Any
/// thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_admin_connect(
    address: Text,
    credentials: Option<&Config>,
    timeout_ms: u64,
    node: Option<&mut *mut Node>,
    error: ErrorOut<'_>,
) -> Code {
    let connect = |address: &str, credentials: &Credentials, timeout| {
        let mut admin = Admin::connect_with(address, credentials, timeout)?;
        admin.order_writes();
        Ok(admin)
    };
    guard(error, || open(connect, (address, credentials, timeout_ms), node))
}

/// As `raftwright_admin_connect`, but it leaves connecting to the first request, and so never waits
/// for the network. All of its requests may overlap, in no order. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_admin_new(
    address: Text,
    credentials: Option<&Config>,
    timeout_ms: u64,
    node: Option<&mut *mut Node>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || open(Admin::new, (address, credentials, timeout_ms), node))
}
