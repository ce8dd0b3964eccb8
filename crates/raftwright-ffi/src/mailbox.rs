//! For `callbacks_in_poll`: the library's threads leave each callback here, and wait while one of
//! the host's threads runs it.
//!
//! Every call that waits on the node serves the mailbox, so none can wait for itself.

use std::{collections::VecDeque, mem, sync::mpsc, task::Waker};

use parking_lot::Mutex;

pub(crate) struct Mailbox {
    state: Mutex<State>,
    /// Held while a callback runs, so that two never do.
    turn: Mutex<()>,
    /// Makes the node's descriptor readable.
    notify: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    blocked: Vec<Waker>,
    /// A host that only ever blocks must not collect a notification for each callback.
    has_notified: bool,
    is_closed: bool,
}

struct Job {
    run: *mut dyn FnMut(),
    /// Dropping it lets the job's thread go on.
    _done: mpsc::Sender<()>,
}

// SAFETY: the thread that owns the closure is blocked until the job is dropped, and what the closure
// borrows (a file, a batch) is tied to no thread.
unsafe impl Send for Job {}

impl Mailbox {
    pub fn new(notify: impl Fn() + Send + Sync + 'static) -> Self {
        Self { state: Mutex::default(), turn: Mutex::default(), notify: Box::new(notify) }
    }

    /// Has the host run `callback`, or gives `None` if the node was freed first.
    pub fn call<T>(&self, callback: impl FnOnce() -> T) -> Option<T> {
        let (mut callback, mut result) = (Some(callback), None);
        let mut run = || result = callback.take().map(|callback| callback());
        let (done, ended) = mpsc::channel();
        // SAFETY: only the lifetime changes, and this function outlasts the job.
        let run = unsafe { mem::transmute::<*mut dyn FnMut(), *mut dyn FnMut()>(&raw mut run) };
        let mut state = self.state.lock();
        if state.is_closed {
            return None;
        }
        state.jobs.push_back(Job { run, _done: done });
        state.blocked.drain(..).for_each(Waker::wake);
        if !mem::replace(&mut state.has_notified, true) {
            (self.notify)();
        }
        drop(state);
        let _ = ended.recv();
        result
    }

    /// For a poll that has taken the notification from the queue.
    pub fn serve_notified(&self) {
        self.serve(|state| state.has_notified = false);
    }

    /// For a poll that has taken the notification, and leaves it to the next.
    pub fn notify_again(&self) {
        (self.notify)();
    }

    /// For a blocking call, which `waker` wakes for the next callback.
    pub fn serve_blocked(&self, waker: &Waker) {
        self.serve(|state| {
            state.blocked.retain(|other| !other.will_wake(waker));
            state.blocked.push(waker.clone());
        });
    }

    pub fn forget_blocked(&self, waker: &Waker) {
        self.state.lock().blocked.retain(|other| !other.will_wake(waker));
    }

    /// Runs only what is there now, so that steady writes cannot keep the host in here.
    fn serve(&self, prepare: impl FnOnce(&mut State)) {
        let _turn = self.turn.lock();
        let mut state = self.state.lock();
        prepare(&mut state);
        let jobs = mem::take(&mut state.jobs);
        drop(state);
        for job in jobs {
            // SAFETY: its owner waits in `call` until the job is dropped.
            unsafe { (*job.run)() };
        }
    }

    pub fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
    }
}
