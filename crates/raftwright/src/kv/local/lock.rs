//! Waiting in this node's line for a lock.

use std::{
    future,
    sync::Arc,
    time::{Duration, Instant},
};

use raftwright_core::Error;

use super::requests;
use crate::{
    kv::{
        Store,
        backend::{LockWait, Steps},
        hub::Hub,
    },
    protocol::Shared,
    request::Consistency,
};

/// One call's waits for a lock. It has a place in the hub from the first until it is dropped.
pub(super) struct Wait {
    shared: Arc<Shared<Store>>,
    name: Vec<u8>,
    until: Option<Instant>,
    place: Option<(Arc<Hub>, u64)>,
}

impl Wait {
    pub fn new(shared: Arc<Shared<Store>>, name: Vec<u8>, until: Option<Instant>) -> Self {
        Self { shared, name, until, place: None }
    }

    /// Gets in line, unless the lock has been freed meanwhile.
    fn join(&mut self, store: &Store) -> Result<(), Error> {
        if store.data.lock(&self.name).is_some() {
            let (hub, id) = match &mut self.place {
                Some(place) => place,
                none => none.insert((store.hub.clone(), store.hub.add_waiter(&self.name)?)),
            };
            hub.line_up(*id, self.until);
        }
        Ok(())
    }
}

impl LockWait for Wait {
    fn next_turn(&mut self, timeout: Duration) -> Steps<'_, ()> {
        Box::pin(async move {
            let shared = self.shared.clone();
            let joined =
                requests(&shared, timeout).read(Consistency::Stale, |store| self.join(store));
            joined.await??;
            if let Some((hub, id)) = &self.place {
                future::poll_fn(|context| hub.poll_waiter(*id, context.waker())).await;
            }
            Ok(())
        })
    }

    fn won(&self) {
        self.place.iter().for_each(|(hub, id)| hub.waiter_has_won(*id));
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.place.iter().for_each(|(hub, id)| hub.remove_waiter(*id));
    }
}
