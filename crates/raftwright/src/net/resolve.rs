//! Name lookups. The system's resolver blocks and cannot be cancelled, so each lookup has a thread
//! of its own, which holds nothing of the node's and which nobody waits for.

use std::{
    collections::HashSet,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use raftwright_core::limits::{MAX_MEMBERS, MAX_SEEDS};

use crate::{
    notice::{Notice, Notifier},
    thread,
};

/// Enough for every seed and every member to hang at once.
const MAX_LOOKUPS: usize = MAX_SEEDS + MAX_MEMBERS;

pub(crate) type Lookup = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

pub(crate) fn system_lookup() -> Lookup {
    Arc::new(|address| Ok(address.to_socket_addrs()?.collect()))
}

pub(crate) struct Resolver {
    lookup: Lookup,
    notifier: Notifier,
    running: HashSet<String>,
}

impl Resolver {
    pub fn new(lookup: Lookup, notifier: Notifier) -> Self {
        Self { lookup, notifier, running: HashSet::new() }
    }

    /// The answer, if there is one at once. Otherwise a [`Notice::Resolved`] brings it.
    pub fn begin(&mut self, address: &str) -> Option<Result<Vec<SocketAddr>, String>> {
        if let Ok(literal) = address.parse() {
            return Some(Ok(vec![literal]));
        }
        if self.running.contains(address) {
            return None;
        }
        if self.running.len() >= MAX_LOOKUPS {
            return Some(Err(format!("{MAX_LOOKUPS} earlier lookups have not ended")));
        }
        let (lookup, notifier, name) =
            (self.lookup.clone(), self.notifier.clone(), address.to_owned());
        let spawned = thread::spawn("lookup", move || {
            let answers = thread::catch(|| lookup(&name).map_err(|error| error.to_string()));
            notifier.send(Notice::Resolved { address: name, answers: answers.flatten() });
        });
        match spawned {
            Ok(_) => {
                self.running.insert(address.to_owned());
                None
            }
            Err(error) => Some(Err(error.message().to_owned())),
        }
    }

    pub fn finished(&mut self, address: &str) {
        self.running.remove(address);
    }
}

#[cfg(test)]
mod tests;
