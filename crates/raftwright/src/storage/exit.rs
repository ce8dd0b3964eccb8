//! Lets a host exit without stopping its nodes, and a forked child exit at all.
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
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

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
            drop(CLOSED_ONE.wait_timeout_while(open, CLOSE_TIMEOUT, |open| !open.is_empty()));
        });
    }
}

/// One of those destructors joins RocksDB's threads, and so crashes a forked child, which has none.
/// There, `exit` ends before it, with the status that it was given. Call it once RocksDB has started.
#[cfg(target_env = "gnu")]
pub(super) fn spare_forked_children() {
    use std::{
        ffi::{c_int, c_void},
        ptr,
        sync::Once,
    };

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn finish(status: c_int, _: *mut c_void) {
        if crate::fork::is_child() {
            // SAFETY: the process is exiting already, and these are the steps that `exit` ends with.
            unsafe {
                libc::fflush(ptr::null_mut());
                libc::_exit(status);
            }
        }
    }

    static REGISTERED: Once = Once::new();
    // SAFETY: the handler is a plain function that does not unwind, and ignores its argument.
    REGISTERED.call_once(|| _ = unsafe { on_exit(finish, ptr::null_mut()) });
}

/// Only glibc tells an exit handler the status.
#[cfg(not(target_env = "gnu"))]
pub(super) fn spare_forked_children() {}
