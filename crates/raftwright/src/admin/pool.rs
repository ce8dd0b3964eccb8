//! A bounded number of threads for calls that block. It has no thread while it has no call.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::{Condvar, Mutex, MutexGuard};
use raftwright_core::{Error, ErrorCode};

use super::deadline::Deadline;
use crate::thread;

/// Each call that runs has a thread here, and a connection to the node.
const MAX_RUNNING: usize = 32;
const MAX_WAITING: usize = 1024;

/// What a job is told when it is called.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Run,
    /// Its deadline passed while it waited. It must only say so, and not block.
    TooLate,
}

struct Job {
    deadline: Deadline,
    work: Box<dyn FnOnce(Turn) + Send>,
}

/// It starts up to one thread more than may run jobs. That one keeps the waiting jobs' deadlines.
#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    running: usize,
    threads: usize,
}

impl Pool {
    /// Calls `work` once on another thread, unless this fails. `work` must not panic.
    pub fn submit(
        self: &Arc<Self>,
        deadline: Deadline,
        work: impl FnOnce(Turn) + Send + 'static,
    ) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.waiting.len() + state.running >= MAX_WAITING + MAX_RUNNING {
            let message = format!(
                "{MAX_WAITING} requests are waiting on this admin client, so this one was not sent; \
                 wait for earlier results before sending more"
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        if state.threads <= MAX_RUNNING {
            let pool = self.clone();
            thread::spawn("admin", move || pool.serve())?;
            state.threads += 1;
        }
        state.waiting.push_back(Job { deadline, work: Box::new(work) });
        self.changed.notify_all();
        Ok(())
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        while let Some(first) = state.first_due() {
            match state.waiting[first].deadline.left() {
                _ if state.running < MAX_RUNNING => {
                    let job = state.waiting.pop_front().expect("a job is waiting");
                    state.running += 1;
                    self.changed.notify_all();
                    MutexGuard::unlocked(&mut state, || (job.work)(Turn::Run));
                    state.running -= 1;
                }
                Ok(left) => drop(self.changed.wait_for(&mut state, left)),
                Err(_) => {
                    let job = state.waiting.remove(first).expect("it was just found");
                    MutexGuard::unlocked(&mut state, || (job.work)(Turn::TooLate));
                }
            }
        }
        state.threads -= 1;
    }
}

impl State {
    /// The position of the waiting job with the earliest deadline.
    fn first_due(&self) -> Option<usize> {
        (0..self.waiting.len()).min_by_key(|&position| self.waiting[position].deadline)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crossbeam_channel::unbounded;

    use super::*;

    #[test]
    fn a_full_pool_keeps_deadlines_refuses_the_excess_and_ends_with_no_thread() {
        let (pool, later) = (Arc::<Pool>::default(), Deadline::after(Duration::from_secs(600)));
        let ((release, released), (tell, told)) = (unbounded::<()>(), unbounded());
        let submit = |deadline| {
            let (released, tell) = (released.clone(), tell.clone());
            pool.submit(deadline, move |turn| {
                let runs = turn == Turn::Run;
                tell.send(turn).unwrap();
                if runs {
                    let _ = released.recv();
                }
            })
        };
        (0..MAX_RUNNING).for_each(|_| submit(later).unwrap());
        assert!(told.iter().take(MAX_RUNNING).all(|turn| turn == Turn::Run));

        submit(later).unwrap();
        submit(Deadline::after(Duration::from_millis(20))).unwrap();
        assert_eq!(told.recv(), Ok(Turn::TooLate));
        (1..MAX_WAITING).for_each(|_| submit(later).unwrap());
        assert_eq!(submit(later).unwrap_err().code(), ErrorCode::Overloaded);
        assert_eq!(pool.state.lock().threads, MAX_RUNNING + 1);

        drop(release);
        assert!(told.iter().take(MAX_WAITING).all(|turn| turn == Turn::Run));
        while pool.state.lock().threads > 0 {
            later.left().expect("the threads end");
            std::thread::yield_now();
        }
    }
}
