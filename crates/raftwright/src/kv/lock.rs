//! Locks. They have their own names, so no write to a key can break one.

use std::{
    future,
    sync::Arc,
    time::{Duration, Instant},
};

use raftwright_core::{Error, ErrorCode};

use super::{
    Client, Handle, Store,
    handle::Caller,
    hub::Hub,
    limits::check_name,
    operation::{Kind, Operation},
};
use crate::Consistency;

/// A lock to be [acquired](Client::acquire).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "nothing is acquired until this is given to `Client::acquire`"]
pub struct Acquire {
    name: Vec<u8>,
    ttl: Duration,
    owner: Vec<u8>,
    patience: Duration,
}

impl Acquire {
    /// The lock of this name, if it is free, to be held for `ttl` unless it is renewed.
    pub fn new(name: impl AsRef<[u8]>, ttl: Duration) -> Self {
        Self { name: name.as_ref().into(), ttl, owner: Vec::new(), patience: Duration::ZERO }
    }

    /// What [`Client::holder`] shows while the lock is held, such as an address. It grants nothing.
    pub fn owner(self, owner: impl AsRef<[u8]>) -> Self {
        Self { owner: owner.as_ref().into(), ..self }
    }

    /// Waits this long for a lock that is held. `Duration::MAX` is for ever.
    pub fn wait_up_to(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub(super) fn operation(&self) -> Operation<'_> {
        let (value, ttl) = (Some(&self.owner[..]), Some(self.ttl));
        Operation { value, ttl, ..Operation::new(Kind::Acquire, &self.name) }
    }
}

/// One holding of a lock. It is a plain value that works on any node, and dropping it releases
/// nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lock {
    name: Vec<u8>,
    fence: u64,
}

impl Lock {
    /// A holding whose name and number were kept, or were passed from another process.
    pub fn new(name: impl AsRef<[u8]>, fence: u64) -> Self {
        Self { name: name.as_ref().into(), fence }
    }

    /// The lock's name.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// The fencing number, greater than that of every earlier holding. A holder can stall past its
    /// time to live, so whatever the lock guards should refuse a lower number than it has seen.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    fn operation(&self, kind: Kind, ttl: Option<Duration>) -> Operation<'_> {
        Operation { ttl, lock: Some((&self.name, self.fence)), ..Operation::new(kind, b"") }
    }
}

/// Who holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// What was given to [`Acquire::owner`].
    pub owner: Vec<u8>,
    /// The holding's fencing number.
    pub fence: u64,
    /// About how long it has left.
    pub ttl: Duration,
    /// The read's age, as in [`Aged`](crate::Aged).
    pub age: Option<Duration>,
}

impl Client<'_> {
    /// Takes a lock, or gives `None` if another still holds it when the wait is over.
    ///
    /// When the lock is freed, the call that has waited longest on each node tries again, if its
    /// handle is waited for. Any of those may win, and so may a newcomer. Each try has the client's
    /// timeout, and one that finds no leader is repeated while the wait lasts. After
    /// `outcome_unknown`, or if the handle is dropped, the lock may be held until it expires. Past
    /// [`MAX_LOCK_WAITS`](super::MAX_LOCK_WAITS), a call that would wait fails with `overloaded`.
    pub fn acquire(&self, acquire: Acquire) -> Handle<Option<Lock>> {
        let caller = self.caller();
        let steps = acquire.operation().encode().map(|command| {
            let Acquire { name, patience, .. } = acquire;
            let (caller, until) = (caller.clone(), Instant::now().checked_add(patience));
            let may_wait = move || until.is_none_or(|until| Instant::now() < until);
            let mut attempt = caller.propose(&command);
            async move {
                let mut wait = Wait { name, until, place: None };
                loop {
                    match attempt.await {
                        Ok(got) if got.is_done() => return Ok(Some(wait.win(got.fence))),
                        Ok(_) if may_wait() => match wait.for_turn(&caller).await {
                            Ok(()) if !may_wait() => return Ok(None),
                            Err(error) if !is_passing(&error) => return Err(error),
                            _ => {}
                        },
                        Ok(_) => return Ok(None),
                        Err(error) if is_passing(&error) && may_wait() => {}
                        Err(error) => return Err(error),
                    }
                    attempt = caller.propose(&command);
                }
            }
        });
        Handle::for_write(&caller.shared, steps)
    }

    /// Makes a lock expire `ttl` from now. Gives `false`, and changes nothing, if it has expired or
    /// been released, whether or not another has taken it.
    pub fn renew(&self, lock: &Lock, ttl: Duration) -> Handle<bool> {
        self.send(lock.operation(Kind::Renew, Some(ttl)), |written| written.is_done())
    }

    /// Frees a lock. Gives `false`, and changes nothing, if it has expired or been released.
    pub fn release(&self, lock: &Lock) -> Handle<bool> {
        self.send(lock.operation(Kind::Release, None), |written| written.is_done())
    }

    /// Who holds the lock of this name, if anyone does.
    pub fn holder(&self, name: impl AsRef<[u8]>) -> Handle<Option<Holder>> {
        let name = name.as_ref().to_vec();
        let checked = check_name("lock's name", &name);
        let look = move |store: &Store| {
            let holder = store.data.lock(&name).map(|record| Holder {
                owner: record.value.to_vec(),
                fence: record.created,
                ttl: record.deadline.unwrap_or_default().saturating_sub(store.estimate()),
                age: None,
            });
            let ttl = holder.as_ref().map(|holder| holder.ttl);
            (holder, ttl)
        };
        self.read(checked, look, |holder, age| holder.map(|holder| Holder { age, ..holder }))
    }
}

/// Whether a request ran out of time without applying.
fn is_passing(error: &Error) -> bool {
    matches!(error.code(), ErrorCode::NoLeader | ErrorCode::Timeout)
}

/// One call's waits for a lock. It has a place in the hub from the first until it is dropped.
struct Wait {
    name: Vec<u8>,
    until: Option<Instant>,
    place: Option<(Arc<Hub>, u64)>,
}

impl Wait {
    /// Ends when it is this call's turn to try again, at `until`, or with the node.
    async fn for_turn(&mut self, caller: &Caller) -> Result<(), Error> {
        let joined = caller.requests().read(Consistency::Stale, |store: &Store| self.join(store));
        joined.await??;
        if let Some((hub, id)) = &self.place {
            future::poll_fn(|context| hub.poll_waiter(*id, context.waker())).await;
        }
        Ok(())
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

    fn win(self, fence: u64) -> Lock {
        self.place.iter().for_each(|(hub, id)| hub.waiter_has_won(*id));
        Lock::new(&self.name, fence)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.place.iter().for_each(|(hub, id)| hub.remove_waiter(*id));
    }
}
