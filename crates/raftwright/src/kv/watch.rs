//! Following the keys with a prefix.

use std::{
    fmt, future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use raftwright_core::Error;

use super::{
    Client, Entry, Handle, Store,
    data::Change,
    handle::Caller,
    hub::{Hub, Next, Queued},
    limits::check_length,
    table::{Key, Table},
};
use crate::{Consistency, fork, request::block_until};

/// What a [`Watch`] gives: `Present` for each key in order, `Synced`, and then every change in
/// order of revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A key of the starting state.
    Present(Entry),
    /// The starting state is complete.
    #[non_exhaustive]
    Synced {
        /// The store's revision in that state.
        revision: u64,
    },
    /// A key was set, appended to or touched, and this is the whole of it afterwards.
    Put(Entry),
    /// A key was deleted.
    #[non_exhaustive]
    Deleted {
        /// The key.
        key: Vec<u8>,
        /// The revision of this change.
        revision: u64,
    },
    /// A key's time to live ran out.
    #[non_exhaustive]
    Expired {
        /// The key.
        key: Vec<u8>,
        /// The revision of this change.
        revision: u64,
    },
    /// Changes were missed, since the watch fell [too far](super::MAX_WATCH_BYTES) behind or its
    /// node caught up by a snapshot. Forget every key: a new starting state follows.
    Lagged,
}

impl Client<'_> {
    /// Follows the keys that start with `prefix`, as this node applies their changes. The starting
    /// state is as fresh as this client's reads. Past [`MAX_WATCHES`](super::MAX_WATCHES) it fails
    /// with `overloaded`.
    pub fn watch(&self, prefix: impl AsRef<[u8]>) -> Handle<Watch> {
        let (caller, prefix) = (self.caller(), prefix.as_ref());
        let steps = check_length("prefix", prefix).map(|()| {
            let (prefix, for_ever) = (prefix.to_vec(), Duration::MAX);
            let own = Caller { timeout: for_ever, ..caller.clone() };
            let begun = caller.requests().read(caller.consistency, move |store: &Store| {
                let (id, hub) = (store.hub.add_watcher(&prefix)?, store.hub.clone());
                Ok(Watch { caller: own, hub, id, prefix, phase: Phase::Starting(Start::of(store)) })
            });
            async { begun.await? }
        });
        Handle::for_read(&caller.shared, steps)
    }
}

/// The keys with a prefix and then their changes, with none left out in between. It never holds up
/// the node, and ends with it.
///
/// As an [`Iterator`] it blocks. Inside a read or a waker, where that could deadlock, it gives
/// `None` instead.
pub struct Watch {
    caller: Caller,
    hub: Arc<Hub>,
    id: usize,
    prefix: Vec<u8>,
    phase: Phase,
}

enum Phase {
    Starting(Start),
    Following,
    StartingAgain(Handle<Start>),
    Ended(Error),
}

/// The keys at one revision. Those that are due but not yet removed are among them, since their
/// expiry is a change still to come.
struct Start {
    keys: Table,
    revision: u64,
    now: Duration,
    last_given: Option<Key>,
}

impl Start {
    fn of(store: &Store) -> Self {
        let (keys, revision) = (store.data.keys.clone(), store.revision());
        Self { keys, revision, now: store.estimate(), last_given: None }
    }

    fn next(&mut self, prefix: &[u8]) -> Option<Entry> {
        let (key, record) = self.keys.range(prefix, self.last_given.as_deref()).next()?;
        self.last_given = Some(key.clone());
        Some(Entry::new(key, record, self.now))
    }
}

impl Watch {
    /// The next event, if one is there.
    ///
    /// # Errors
    ///
    /// Once the node has ended and its last event is taken: `stopped`, or the node's failure.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        self.next_timeout(Duration::ZERO)
    }

    /// As [`try_next`](Self::try_next), but blocks up to `timeout` for an event. That is `misuse`
    /// inside a read or a waker.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Event>, Error> {
        match self.caller.shared.machine.instance().within() {
            Some(within) if !timeout.is_zero() => Err(within.misuse()),
            _ => block_until(Instant::now().checked_add(timeout), |cx| self.poll(cx)).transpose(),
        }
    }

    /// The next event, on any executor, or `None` at the end. Dropping the future loses no event.
    pub async fn next_async(&mut self) -> Option<Event> {
        future::poll_fn(|context| self.poll_next(context)).await
    }

    /// What a `Stream` is made of.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.poll(context).map(Result::ok)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        fork::check()?;
        loop {
            let (event, phase) = match &mut self.phase {
                Phase::Starting(start) => match start.next(&self.prefix) {
                    Some(entry) => return Poll::Ready(Ok(Event::Present(entry))),
                    None => (Some(Event::Synced { revision: start.revision }), Phase::Following),
                },
                Phase::Following => match ready!(self.hub.poll_watcher(self.id, context.waker())) {
                    Next::Change(queued) => return Poll::Ready(Ok(event(queued))),
                    Next::Lagged => (Some(Event::Lagged), Phase::StartingAgain(self.start_again())),
                    Next::Ended(cause) => (None, Phase::Ended(cause)),
                },
                Phase::StartingAgain(start) => {
                    let start = ready!(Pin::new(start).poll(context));
                    (None, start.map_or_else(Phase::Ended, Phase::Starting))
                }
                Phase::Ended(cause) => return Poll::Ready(Err(cause.clone())),
            };
            self.phase = phase;
            if let Some(event) = event {
                return Poll::Ready(Ok(event));
            }
        }
    }

    fn start_again(&self) -> Handle<Start> {
        let id = self.id;
        let start = self.caller.requests().read(Consistency::Stale, move |store: &Store| {
            store.hub.resume_watcher(id);
            Start::of(store)
        });
        Handle::for_read(&self.caller.shared, Ok(start))
    }
}

fn event(Queued { key, revision, change, applied }: Queued) -> Event {
    match change {
        Change::Stored(record) => Event::Put(Entry::new(&key, &record, applied)),
        Change::Deleted => Event::Deleted { key: key.to_vec(), revision },
        Change::Expired => Event::Expired { key: key.to_vec(), revision },
    }
}

impl Iterator for Watch {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.next_timeout(Duration::MAX).ok().flatten()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.hub.remove_watcher(self.id);
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
