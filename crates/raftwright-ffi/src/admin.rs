//! An admin client behind a node's handle.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use raftwright::Admin;

use crate::{
    argument::{Text, optional_duration, required},
    code::Code,
    completions::Waiting,
    config::Config,
    error::{ErrorOut, Result, give, guard},
    inside::Owner,
    node::{Node, Target},
    reply::Reply,
    request::{Call, Work, ready},
};

pub(crate) struct Remote {
    pub address: String,
    timeout: Option<Duration>,
    admin: Mutex<Admin>,
}

/// Who answers a call. A client keeps the last timeout that it was given, so each call gives one.
pub(crate) enum Pace {
    Node,
    Leader,
}

impl Remote {
    pub fn attach(admin: Admin, address: &str, timeout: Option<Duration>) -> Result<Node> {
        let remote = Self { address: address.into(), timeout, admin: Mutex::new(admin) };
        Node::attach(Target::Admin(Arc::new(remote)), Owner::new())
    }

    pub fn is_busy(&self) -> bool {
        self.admin.is_locked()
    }

    pub fn ask<T: Into<Reply>>(
        self: &Arc<Self>,
        call: &Call<'_>,
        waiting: &Waiting,
        pace: Pace,
        ask: impl FnOnce(&mut Admin) -> Result<T> + Send + 'static,
    ) -> Result<Work> {
        let timeout = call.timeout.or(self.timeout).unwrap_or(match pace {
            Pace::Node => Duration::from_secs(5),
            Pace::Leader => Duration::from_secs(60),
        });
        let (remote, latest) = (self.clone(), Arc::new(Mutex::new(None)));
        let watched = latest.clone();
        let _ = waiting.progress.set(Box::new(move || watched.lock().clone()));
        let job = move || {
            let mut admin = remote.admin.lock();
            admin.set_timeout(timeout);
            admin.on_progress(move |progress| *latest.lock() = Some(progress.clone()));
            ask(&mut admin).map(Into::into)
        };
        if call.is_submitted() { call.node.helper.run(job) } else { ready(job()) }
    }
}

/// Connects to a running node as a client that is no member. The handle takes the requests from
/// `raftwright_status` to `raftwright_backup`, but for metrics, and carries them out one at a time.
/// `credentials` is NULL, or a config with a secret or certificates. `timeout_ms` is for this and each
/// later request; with 0, it is 5 seconds, or 60 if the leader is needed. Free the handle with
/// `raftwright_node_free`. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_admin_connect(
    address: Text,
    credentials: Option<&Config>,
    timeout_ms: u64,
    node: Option<&mut *mut Node>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let (address, out) = (address.get("address")?, required(node, "node")?);
        let timeout = optional_duration(timeout_ms);
        let admin = Admin::connect_with(address, &Config::credentials(credentials)?, timeout)?;
        *out = give(Remote::attach(admin, address, timeout)?);
        Ok(())
    })
}
