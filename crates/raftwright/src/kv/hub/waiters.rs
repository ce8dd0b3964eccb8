//! Those who wait for locks on this node, in one line for each lock.
//!
//! When a lock is freed, only the first in its line gets a turn to try for it. The turn is over once
//! the lock is seen to be held, since it will then be freed again. If it ends in any other way, it
//! passes to the next in line.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    task::Waker,
    time::{Duration, Instant},
};

use raftwright_core::{Error, ErrorCode};

use crate::{
    kv::{MAX_LOCK_WAITS, table::Key},
    request::Wakers,
};

/// A handle that nobody polls takes no turn, and holds up its line for this long.
const TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Waiters {
    /// IDs rise, and are the order of each line. So one who loses a turn keeps its place.
    all: BTreeMap<u64, Waiter>,
    last_id: u64,
    lines: BTreeMap<Key, BTreeSet<u64>>,
    alarms: BTreeSet<(Instant, u64)>,
}

struct Waiter {
    lock: Key,
    stage: Stage,
    waker: Option<Waker>,
}

#[derive(Clone, Copy)]
enum Stage {
    InLine { until: Option<Instant> },
    HasTurn { until: Instant },
    Aside,
}

impl Waiters {
    pub fn add(&mut self, lock: &[u8]) -> Result<u64, Error> {
        if self.all.len() == MAX_LOCK_WAITS {
            let message = format!(
                "the lock is held, and {MAX_LOCK_WAITS} calls are waiting for locks on this node, \
                 which is its limit; try again later"
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.last_id += 1;
        let waiter = Waiter { lock: lock.into(), stage: Stage::Aside, waker: None };
        self.all.insert(self.last_id, waiter);
        Ok(self.last_id)
    }

    /// Gives its waker, to be dropped once the hub is free.
    pub fn remove(&mut self, id: u64, now: Instant, wakers: &mut Wakers) -> Option<Waker> {
        self.give_way(id, now, wakers);
        self.all.remove(&id)?.waker
    }

    /// The lock is held by another.
    pub fn line_up(&mut self, id: u64, until: Option<Instant>) {
        self.enter(id, Stage::InLine { until });
    }

    pub fn has_won(&mut self, id: u64) {
        self.enter(id, Stage::Aside);
    }

    /// Where to leave a waker, unless the wait is over.
    pub fn waker_in_line(&mut self, id: u64) -> Option<&mut Option<Waker>> {
        let waiter = self.get(id);
        matches!(waiter.stage, Stage::InLine { .. }).then_some(&mut waiter.waker)
    }

    /// The lock may be free.
    pub fn give_turn(&mut self, lock: &[u8], now: Instant, wakers: &mut Wakers) {
        if let Some(&id) = self.lines.get(lock).and_then(BTreeSet::first) {
            self.enter(id, Stage::HasTurn { until: now + TURN });
            self.get(id).wake(wakers);
        }
    }

    /// Any lock may be free.
    pub fn give_turns(&mut self, now: Instant, wakers: &mut Wakers) {
        let locks: Vec<_> = self.lines.keys().cloned().collect();
        locks.iter().for_each(|lock| self.give_turn(lock, now, wakers));
    }

    pub fn wake_all(&mut self, wakers: &mut Wakers) {
        self.all.values_mut().for_each(|waiter| waiter.wake(wakers));
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Ends the waits and the turns whose time is up.
    pub fn pass_time(&mut self, now: Instant, wakers: &mut Wakers) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.give_way(id, now, wakers);
            self.get(id).wake(wakers);
        }
    }

    fn give_way(&mut self, id: u64, now: Instant, wakers: &mut Wakers) {
        if let Stage::HasTurn { .. } = self.enter(id, Stage::Aside) {
            let lock = self.get(id).lock.clone();
            self.give_turn(&lock, now, wakers);
        }
    }

    /// Keeps the lines and the alarms true to the stages, and gives the stage before.
    fn enter(&mut self, id: u64, stage: Stage) -> Stage {
        let waiter = self.get(id);
        let (before, lock) = (mem::replace(&mut waiter.stage, stage), waiter.lock.clone());
        if let Some(at) = before.alarm() {
            self.alarms.remove(&(at, id));
        }
        self.alarms.extend(stage.alarm().map(|at| (at, id)));
        if let Stage::InLine { .. } = stage {
            self.lines.entry(lock).or_default().insert(id);
        } else if let Some(line) = self.lines.get_mut(&lock)
            && line.remove(&id)
            && line.is_empty()
        {
            self.lines.remove(&lock);
        }
        before
    }

    fn get(&mut self, id: u64) -> &mut Waiter {
        self.all.get_mut(&id).expect("a waiter stays until its owner removes it")
    }
}

impl Waiter {
    fn wake(&mut self, wakers: &mut Wakers) {
        self.waker.take().into_iter().for_each(|waker| wakers.push(waker));
    }
}

impl Stage {
    fn alarm(self) -> Option<Instant> {
        match self {
            Self::InLine { until } => until,
            Self::HasTurn { until } => Some(until),
            Self::Aside => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// They have the IDs from 1, and wait for ever.
    fn lined_up(locks: &str) -> Waiters {
        let mut waiters = Waiters::default();
        for lock in locks.bytes() {
            let id = waiters.add(&[lock]).unwrap();
            waiters.line_up(id, None);
        }
        waiters
    }

    fn turns(waiters: &Waiters) -> Vec<u64> {
        let all = waiters.all.iter();
        all.filter(|(_, it)| matches!(it.stage, Stage::HasTurn { .. })).map(|(id, _)| *id).collect()
    }

    #[test]
    fn a_freed_lock_gives_one_turn_and_a_loser_keeps_its_place() {
        let (mut waiters, now, wakers) = (lined_up("abbb"), Instant::now(), &mut Wakers::default());
        waiters.give_turn(b"b", now, wakers);
        assert_eq!(turns(&waiters), [2]);
        waiters.line_up(2, None);
        assert_eq!((turns(&waiters).len(), waiters.next_alarm()), (0, None));
        waiters.give_turns(now, wakers);
        assert_eq!(turns(&waiters), [1, 2]);
        waiters.has_won(2);
        waiters.remove(2, now, wakers);
        assert_eq!(turns(&waiters), [1]);
    }

    #[test]
    fn a_turn_passes_on_if_it_is_dropped_or_not_taken() {
        let (mut waiters, now, wakers) = (lined_up("aaaa"), Instant::now(), &mut Wakers::default());
        waiters.give_turn(b"a", now, wakers);
        waiters.remove(2, now, wakers);
        assert_eq!(turns(&waiters), [1]);
        waiters.remove(1, now, wakers);
        assert_eq!(turns(&waiters), [3]);
        waiters.pass_time(now + TURN, wakers);
        assert_eq!(turns(&waiters), [4]);
        [3, 4].into_iter().for_each(|id| drop(waiters.remove(id, now, wakers)));
        assert!(waiters.lines.is_empty() && waiters.alarms.is_empty());
    }

    #[test]
    fn a_wait_whose_time_is_up_ends_alone() {
        let (mut waiters, now) = (lined_up("aa"), Instant::now());
        waiters.line_up(1, Some(now));
        waiters.pass_time(now, &mut Wakers::default());
        assert_eq!([1, 2].map(|id| waiters.waker_in_line(id).is_some()), [false, true]);
    }
}
