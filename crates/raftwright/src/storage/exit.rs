//! Closes the logs of a host that exits without stopping its nodes.
//!
//! `exit` destroys RocksDB's static objects while other threads run on, and RocksDB can abort if
//! it is still in use then. Exit handlers run newest first, so one that is registered after RocksDB
//! has started gets in ahead.

use std::{
    process,
    sync::{
        Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use crossbeam_channel::Sender;

use super::disk::Task;

/// How long a hung disk may delay the host's exit.
const PATIENCE: Duration = Duration::from_secs(5);

// The standard library's locks need no thread-local storage, which is gone by then.
static OPEN: Mutex<Vec<Sender<Task>>> = Mutex::new(Vec::new());
static CLOSED_ONE: Condvar = Condvar::new();
/// The process whose threads those are. A forked child has the list, but not the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn open() -> MutexGuard<'static, Vec<Sender<Task>>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// To be dropped once the log has closed.
pub(super) struct Registration(Sender<Task>);

pub(super) fn register(disk: Sender<Task>) -> Registration {
    let mut open = open();
    if OWNER.swap(process::id(), Ordering::Relaxed) != process::id() {
        open.clear();
        // SAFETY: the handler is a plain function that does not unwind.
        unsafe { libc::atexit(close_all) };
    }
    open.push(disk.clone());
    Registration(disk)
}

impl Drop for Registration {
    fn drop(&mut self) {
        open().retain(|disk| !disk.same_channel(&self.0));
        CLOSED_ONE.notify_all();
    }
}

extern "C" fn close_all() {
    if OWNER.load(Ordering::Relaxed) == process::id() {
        let _ = crate::thread::catch(|| {
            let open = open();
            for disk in open.iter() {
                let _ = disk.send(Task::Close);
            }
            drop(CLOSED_ONE.wait_timeout_while(open, PATIENCE, |open| !open.is_empty()));
        });
    }
}
