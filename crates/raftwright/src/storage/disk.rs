//! The disk thread. Writes that arrive during one sync share the next.

use std::{
    collections::VecDeque,
    mem,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use prometheus::Histogram;
use raftwright_core::{Error, Write};

use super::{
    DataDir, Log, exit,
    presence::Presence,
    replacement,
    shortage::{self, Shortage},
    upkeep::Upkeep,
};
use crate::{
    notice::{Notice, Notifier},
    polling::{self, Polling},
    thread::Worker,
};

/// After this long without work on entries, the space of deleted entries is freed without waiting for more.
const QUIET: Duration = Duration::from_secs(2);
/// How often the thread looks whether the node's files are still there, and measures the disk.
const PRESENCE_CHECK: Duration = Duration::from_secs(1);

pub(crate) enum Task {
    Write {
        writes: Vec<Write>,
        /// As [`Core::may_fill_log`](raftwright_core::Core::may_fill_log) says.
        may_fill: bool,
    },
    Fetch {
        indexes: Range<u64>,
        max_bytes: usize,
    },
    /// Finish the writes that came before, and close the log.
    Close,
}

/// The way to the disk thread. Dropping it closes the log.
pub(crate) struct Queue(Sender<Task>);

impl Queue {
    pub fn send(&self, task: Task) {
        let _ = self.0.send(task);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.send(Task::Close);
    }
}

pub(crate) fn spawn(
    log: Log,
    syncs: Histogram,
    polling: Arc<Polling>,
    notifier: &Notifier,
) -> Result<(Queue, Worker), Error> {
    let presence = Presence::new(&log)?;
    let (sender, tasks) = crossbeam_channel::unbounded();
    let registration = exit::register(sender.clone());
    let worker = Worker::spawn("disk", notifier, move |notifier| {
        let _registration = registration;
        run(log, presence, &tasks, &syncs, &polling, notifier)
    })?;
    Ok((Queue(sender), worker))
}

fn run(
    mut log: Log,
    mut presence: Presence,
    tasks: &Receiver<Task>,
    syncs: &Histogram,
    polling: &Polling,
    notifier: &Notifier,
) -> Result<(), Error> {
    let (mut writes, mut fetches) = (Vec::new(), VecDeque::new());
    let (mut base, mut has_deleted) = (0, false);
    let (mut checked_at, mut worked_at) = (Instant::now(), Instant::now());
    let (mut upkeep, mut fetch_at) = (Upkeep::new(tasks, notifier), Instant::now());
    upkeep.measure(log.directory());
    loop {
        let mut first = upkeep.held.pop_front();
        if first.is_none() {
            let deadline = if fetches.is_empty() { checked_at + PRESENCE_CHECK } else { fetch_at };
            polling.poll(|| !tasks.is_empty());
            first = match polling::receive(tasks, Some(deadline)) {
                Ok(task) => Some(task),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Task::Close),
            };
        }
        let now = Instant::now();
        if now >= checked_at + PRESENCE_CHECK {
            presence.check(&log)?;
            upkeep.measure(log.directory());
            checked_at = now;
        }
        let mut may_fill = false;
        for task in first.into_iter().chain(upkeep.held.drain(..)).chain(tasks.try_iter()) {
            match task {
                Task::Write { writes: more, may_fill: may } => {
                    writes.extend(more);
                    may_fill = may;
                }
                Task::Fetch { indexes, max_bytes } => fetches.push_back((indexes, max_bytes)),
                Task::Close => upkeep.is_closing = true,
            }
        }
        // An idle node still stores its counter, so a write alone is no sign of work.
        let has_entries = writes.iter().any(|it| !it.entries.is_empty() || !it.delete.is_empty());
        if !fetches.is_empty() || has_entries {
            worked_at = now;
        }
        if let Some(last) = writes.last() {
            let began = Instant::now();
            let (number, last_base) = (last.number, last.base);
            if let Some(place) = writes.iter().position(|write| write.sets_aside) {
                let later = writes.split_off(place + 1);
                log = set_aside(log, mem::replace(&mut writes, later), notifier)?;
                presence = Presence::new(&log)?;
            }
            log = upkeep.persist(log, |log| log.write(&writes))?;
            if writes.iter().any(|write| write.sync) {
                syncs.observe(began.elapsed().as_secs_f64());
            }
            if has_entries {
                polling.expect_work();
            }
            notifier.send(Notice::Written(number));
            if has_entries && may_fill && !upkeep.is_closing {
                log = upkeep.persist(log, Log::fill)?;
            }
            upkeep.measure_after(log.directory(), &writes);
            base = last_base;
            has_deleted |= writes.iter().any(|write| !write.delete.is_empty());
            writes.clear();
        }
        if upkeep.is_closing {
            return log.close();
        }
        // This needs new files, and for lack of a descriptor would break a log that works.
        if has_deleted && now >= worked_at + QUIET && !upkeep.is_short {
            has_deleted = false;
            log = upkeep.persist(log, |log| log.reclaim(base))?;
        }
        // One at a time, so that peers who are catching up delay a write by one read at most.
        if let Some((indexes, max_bytes)) = fetches.pop_front_if(|_| now >= fetch_at) {
            match log.fetch(indexes.clone(), max_bytes) {
                Ok(entries) => notifier.send(Notice::Fetched { first: indexes.start, entries }),
                Err(error) if Shortage::of(&error).is_some() => {
                    notifier.send(Notice::Shortage(error));
                    fetches.push_front((indexes, max_bytes));
                    fetch_at = now + shortage::PAUSE;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// Finishes the old directory with all these writes but the last, which begins a new one. Its
/// files have the same paths, so the other threads need not know.
fn set_aside(log: Log, mut writes: Vec<Write>, notifier: &Notifier) -> Result<Log, Error> {
    let (lock, first) = (log.directory().lock().clone(), writes.pop());
    log.write(&writes)?;
    log.close()?;
    let place = replacement::replace(&lock, |new| first.map_or(Ok(()), |write| new.store(write)))?;
    let directory = Arc::new(DataDir::open(lock)?);
    let (place, fingerprint) = (place.unwrap_or_default(), directory.fingerprint());
    notifier.send(Notice::SetAside { place: place.display().to_string(), fingerprint });
    directory.open_log()
}
