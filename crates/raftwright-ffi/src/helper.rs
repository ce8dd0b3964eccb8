//! A thread for the few submitted requests that the Rust library can only block on: a stop, and an
//! admin client's calls. It runs them in order, and exists only while there are some.

use std::{
    collections::VecDeque,
    future,
    mem::MaybeUninit,
    ptr,
    sync::Arc,
    task::{Poll, Waker},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use raftwright::{Error, ErrorCode};

use crate::{
    error::{Result, catch},
    reply::Reply,
    request::Work,
};

/// Each may take a minute, so more than this would wait for hours.
const MAX_JOBS: usize = 1024;

#[derive(Default)]
pub(crate) struct Helper(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    /// If the work is dropped before its turn, `job` never runs.
    pub fn run(&self, job: impl FnOnce() -> Result<Reply> + Send + 'static) -> Result<Work> {
        let mut state = self.0.lock();
        if state.jobs.len() == MAX_JOBS {
            let message = format!("{MAX_JOBS} requests wait on this handle; let some end first");
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        if !state.is_running {
            let shared = self.0.clone();
            if let Some(finished) = state.thread.replace(spawn(move || serve(&shared))?) {
                let _ = finished.join();
            }
            state.is_running = true;
        }
        let slot = Arc::new(Mutex::new((None, None::<Waker>)));
        let wanted = Arc::downgrade(&slot);
        state.jobs.push_back(Box::new(move || {
            let Some(slot) = wanted.upgrade() else { return };
            let result = catch(job);
            let (_, waker) = std::mem::replace(&mut *slot.lock(), (Some(result), None));
            waker.into_iter().for_each(Waker::wake);
        }));
        Ok(Box::pin(future::poll_fn(move |context| {
            let mut slot = slot.lock();
            slot.1 = slot.0.is_none().then(|| context.waker().clone());
            slot.0.take().map_or(Poll::Pending, Poll::Ready)
        })))
    }

    pub fn join(&self) {
        let thread = self.0.lock().thread.take();
        thread.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn serve(state: &Mutex<State>) {
    loop {
        let mut state = state.lock();
        let Some(job) = state.jobs.pop_front() else {
            state.is_running = false;
            return;
        };
        drop(state);
        job();
    }
}

/// The thread inherits a mask that blocks every signal but the faults, as the library's others do.
fn spawn(run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both pointers are to local sets, for which zeros are valid contents.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name("raft-helper".into()).spawn(run);
    // SAFETY: the set is the one that was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map_err(|error| {
        let message =
            format!("cannot start a thread: {error}; check the limits on threads and memory");
        Error::new(ErrorCode::Internal, message)
    })
}
