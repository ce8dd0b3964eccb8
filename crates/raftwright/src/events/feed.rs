//! The events that some subscriber has yet to read. All share one copy.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
};

use parking_lot::Mutex;
use raftwright_core::{Event, Token};
use slab::Slab;

use crate::{fork, request::Wakers};

/// How many events a subscriber may leave unread before it has lagged. A later release may
/// raise it.
pub const MAX_UNREAD_EVENTS: usize = 256;

#[derive(Default)]
pub(crate) struct Feed {
    state: Mutex<State>,
    /// The token's fencing number, or zero.
    fence: AtomicU64,
}

#[derive(Default)]
struct State {
    /// What a new subscriber starts from. It is true as of the last of `unread`.
    current: Vec<Arc<Event>>,
    unread: VecDeque<Arc<Event>>,
    /// How many events there have ever been.
    end: u64,
    subscribers: Slab<Subscriber>,
    has_ended: bool,
}

struct Subscriber {
    /// The number of its next event.
    next: u64,
    waker: Option<Waker>,
}

impl Feed {
    pub fn token(&self) -> Option<Token> {
        Token::new(self.fence.load(Ordering::Acquire)).filter(|_| !fork::is_child())
    }

    pub fn set_token(&self, token: Option<Token>) {
        self.fence.store(token.map_or(0, |token| token.fence()), Ordering::Release);
    }

    /// Adds events, with the state that they lead to.
    pub fn send(&self, events: Vec<Event>, current: Vec<Event>, wakers: &mut Wakers) {
        let current = current.into_iter().map(Arc::new).collect();
        let state = &mut *self.state.lock();
        state.current = current;
        state.end += events.len() as u64;
        state.unread.extend(events.into_iter().map(Arc::new));
        let behind = state.subscribers.iter().map(|(_, subscriber)| state.end - subscriber.next);
        // One that has lagged will start afresh, and needs none of them.
        let needed = behind.filter(|behind| *behind <= MAX_UNREAD_EVENTS as u64).max();
        state.unread.drain(..state.unread.len() - needed.unwrap_or(0) as usize);
        state.wake_all(wakers);
    }

    pub fn current(&self) -> Vec<Event> {
        self.state.lock().current.iter().map(|event| Event::clone(event)).collect()
    }

    pub fn end(&self) {
        let mut wakers = Wakers::default();
        let mut state = self.state.lock();
        state.has_ended = true;
        state.wake_all(&mut wakers);
    }

    pub(super) fn subscribe(&self, into: &mut VecDeque<Arc<Event>>) -> usize {
        let state = &mut *self.state.lock();
        into.extend(state.current.iter().cloned());
        state.subscribers.insert(Subscriber { next: state.end, waker: None })
    }

    pub(super) fn unsubscribe(&self, key: usize) {
        // Dropping a waker can drop a task, and with it another subscriber.
        let subscriber = self.state.lock().subscribers.remove(key);
        drop(subscriber);
    }

    /// Gives a subscriber what comes next, or else keeps `waker`. Tells whether the node has ended.
    pub(super) fn read(
        &self,
        key: usize,
        into: &mut VecDeque<Arc<Event>>,
        waker: Option<&Waker>,
    ) -> bool {
        // Declared before the lock is taken, to be dropped after it is freed.
        let mut waker = waker.cloned();
        let state = &mut *self.state.lock();
        let subscriber = &mut state.subscribers[key];
        match state.end - subscriber.next {
            0 if waker.is_some() => mem::swap(&mut subscriber.waker, &mut waker),
            0 => {}
            behind if behind > MAX_UNREAD_EVENTS as u64 => {
                into.push_back(Arc::new(Event::Lagged));
                into.extend(state.current.iter().cloned());
                subscriber.next = state.end;
            }
            behind => {
                into.push_back(state.unread[state.unread.len() - behind as usize].clone());
                subscriber.next += 1;
            }
        }
        state.has_ended
    }
}

impl State {
    fn wake_all(&mut self, wakers: &mut Wakers) {
        let waiting = self.subscribers.iter_mut().filter_map(|(_, it)| it.waker.take());
        waiting.for_each(|waker| wakers.push(waker));
    }
}
