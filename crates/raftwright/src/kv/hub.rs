//! Where the apply thread leaves word for this node's watches, its waits for locks, and its timer.
//!
//! The apply thread never waits for any of them. Each joins from inside a read of the store, so
//! that no command falls between what it saw there and what it is told here.

use std::{
    collections::VecDeque,
    task::{Poll, Waker},
    thread::Thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use raftwright_core::{Error, ErrorCode};
use slab::Slab;

use super::{
    MAX_WATCH_BYTES, MAX_WATCHES,
    data::{Change, Effect},
    table::Key,
};
use crate::{fork, request::Wakers};

/// What a queued change takes besides its key and value.
const CHANGE_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Hub(Mutex<State>);

// Wakers are woken and dropped only once the lock is free: either can drop a task, and with it a
// watch.
#[derive(Default)]
struct State {
    watchers: Slab<Watcher>,
    waiters: Slab<Waiter>,
    /// When the store next needs a command to bring it the time.
    due: Option<Instant>,
    timer: Option<Thread>,
    ended: Option<Error>,
}

#[derive(Default)]
struct Watcher {
    prefix: Vec<u8>,
    queue: VecDeque<Queued>,
    bytes: usize,
    /// It has missed a change, and gets no more until it starts again.
    lagged: bool,
    waker: Option<Waker>,
}

/// It shares its value with the store.
pub(super) struct Queued {
    pub key: Key,
    pub revision: u64,
    pub change: Change,
    /// The store's time at the change.
    pub applied: Duration,
}

pub(super) enum Next {
    Change(Queued),
    Lagged,
    Ended(Error),
}

struct Waiter {
    lock: Vec<u8>,
    until: Option<Instant>,
    is_over: bool,
    waker: Option<Waker>,
}

impl Hub {
    pub fn tell(&self, effect: Effect<'_>) {
        let mut wakers = Wakers::default();
        let mut state = self.0.lock();
        match effect {
            Effect::Key { key, revision, change, applied } => {
                let mut shared = None;
                for (_, watcher) in &mut state.watchers {
                    if !watcher.lagged && key.starts_with(&watcher.prefix) {
                        let key = shared.get_or_insert_with(|| Key::from(key)).clone();
                        watcher.push(Queued { key, revision, change: change.clone(), applied });
                        wake(&mut watcher.waker, &mut wakers);
                    }
                }
            }
            Effect::Freed { lock } => state.end_waits(|waiter| waiter.lock == lock, &mut wakers),
        }
    }

    /// The store is about to take a snapshot's state, without the changes that led there.
    pub fn skip_ahead(&self) {
        let mut wakers = Wakers::default();
        let mut state = self.0.lock();
        for (_, watcher) in &mut state.watchers {
            watcher.lagged = true;
            wake(&mut watcher.waker, &mut wakers);
        }
        state.end_waits(|_| true, &mut wakers);
    }

    pub fn end(&self, cause: Error) {
        let mut wakers = Wakers::default();
        let mut state = self.0.lock();
        state.ended = Some(cause);
        state.watchers.iter_mut().for_each(|(_, watcher)| wake(&mut watcher.waker, &mut wakers));
        state.end_waits(|_| true, &mut wakers);
        state.wake_timer();
    }

    pub fn add_watcher(&self, prefix: &[u8]) -> Result<usize, Error> {
        let watchers = &mut self.0.lock().watchers;
        if watchers.len() == MAX_WATCHES {
            let message = format!(
                "this node has {MAX_WATCHES} watches, which is its limit; drop some, or watch one \
                 prefix in place of several"
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        Ok(watchers.insert(Watcher { prefix: prefix.into(), ..Watcher::default() }))
    }

    pub fn resume_watcher(&self, id: usize) {
        self.0.lock().watchers[id].lagged = false;
    }

    pub fn poll_watcher(&self, id: usize, waker: &Waker) -> Poll<Next> {
        let mut state = self.0.lock();
        let State { watchers, ended, .. } = &mut *state;
        let watcher = &mut watchers[id];
        if let Some(queued) = watcher.queue.pop_front() {
            watcher.bytes -= queued.weight();
            return Poll::Ready(Next::Change(queued));
        }
        if watcher.lagged {
            return Poll::Ready(Next::Lagged);
        }
        if let Some(cause) = ended {
            return Poll::Ready(Next::Ended(cause.clone()));
        }
        let old = watcher.waker.replace(waker.clone());
        drop((state, old));
        Poll::Pending
    }

    pub fn remove_watcher(&self, id: usize) {
        if !fork::is_child() {
            let watcher = self.0.lock().watchers.remove(id);
            drop(watcher);
        }
    }

    /// Begins a wait, which is over once the lock may be free or `until` has come.
    pub fn add_waiter(&self, lock: &[u8], until: Option<Instant>) -> usize {
        let mut state = self.0.lock();
        state.wake_timer();
        let is_over = state.ended.is_some();
        state.waiters.insert(Waiter { lock: lock.into(), until, is_over, waker: None })
    }

    pub fn poll_waiter(&self, id: usize, waker: &Waker) -> Poll<()> {
        let mut state = self.0.lock();
        let waiter = &mut state.waiters[id];
        if waiter.is_over {
            return Poll::Ready(());
        }
        let old = waiter.waker.replace(waker.clone());
        drop((state, old));
        Poll::Pending
    }

    pub fn remove_waiter(&self, id: usize) {
        if !fork::is_child() {
            let waiter = self.0.lock().waiters.remove(id);
            drop(waiter);
        }
    }

    pub fn set_due(&self, due: Option<Instant>) {
        let mut state = self.0.lock();
        let before = std::mem::replace(&mut state.due, due);
        // The timer finds a later time by itself, when it wakes for the earlier one.
        if due.is_some_and(|due| before.is_none_or(|before| due < before)) {
            state.wake_timer();
        }
    }

    pub fn set_timer(&self, timer: Thread) {
        self.0.lock().timer = Some(timer);
    }

    /// Ends the waits whose time is up. Gives what is still to come, or `None` after the node's end.
    pub fn pass_time(&self, now: Instant) -> Option<Agenda> {
        let mut wakers = Wakers::default();
        let mut state = self.0.lock();
        state.end_waits(|waiter| waiter.until.is_some_and(|until| until <= now), &mut wakers);
        let waiting = state.waiters.iter().filter(|(_, waiter)| !waiter.is_over);
        let wait_ends = waiting.filter_map(|(_, waiter)| waiter.until).min();
        state.ended.is_none().then_some(Agenda { due: state.due, wait_ends })
    }
}

pub(super) struct Agenda {
    pub due: Option<Instant>,
    pub wait_ends: Option<Instant>,
}

impl State {
    fn end_waits(&mut self, which: impl Fn(&Waiter) -> bool, wakers: &mut Wakers) {
        for (_, waiter) in self.waiters.iter_mut().filter(|(_, waiter)| which(waiter)) {
            waiter.is_over = true;
            wake(&mut waiter.waker, wakers);
        }
    }

    fn wake_timer(&self) {
        self.timer.iter().for_each(Thread::unpark);
    }
}

impl Watcher {
    fn push(&mut self, queued: Queued) {
        self.bytes += queued.weight();
        if self.bytes <= MAX_WATCH_BYTES {
            self.queue.push_back(queued);
        } else {
            (self.queue, self.bytes, self.lagged) = (VecDeque::new(), 0, true);
        }
    }
}

impl Queued {
    fn weight(&self) -> usize {
        let value = if let Change::Stored(record) = &self.change { record.value.len() } else { 0 };
        CHANGE_OVERHEAD + self.key.len() + value
    }
}

fn wake(waker: &mut Option<Waker>, wakers: &mut Wakers) {
    if let Some(waker) = waker.take() {
        wakers.push(waker);
    }
}
