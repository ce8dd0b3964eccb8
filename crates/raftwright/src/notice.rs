//! What other threads tell the protocol thread, and how they wake it.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use raftwright_core::{Error, FileId, LinkId, LogEntry, SnapshotFile};

/// Nearly all of these answer one of the core's outputs, so the core bounds their number.
pub(crate) enum Notice {
    Written(u64),
    Fetched { first: u64, entries: Vec<LogEntry> },
    Applied(u64),
    SnapshotSaved(SnapshotFile),
    ChunkRead { link: LinkId, file: FileId, offset: u64, data: Bytes },
    ChunkWritten(FileId),
    Sealed { file: FileId, sound: bool },
    Resolved { address: String, answers: Result<Vec<SocketAddr>, String> },
    Failed(Error),
    // Asks for a fresh report. The sender is dropped once there is one.
    Report(Sender<Infallible>),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Notifier {
    notices: Sender<Notice>,
    bell: Arc<Bell>,
}

struct Bell {
    waker: mio::Waker,
    /// While set, the protocol thread will look for work before it sleeps.
    awake: AtomicBool,
}

impl Notifier {
    pub fn new(waker: mio::Waker) -> (Self, Receiver<Notice>) {
        let (notices, receiver) = crossbeam_channel::unbounded();
        (Self { notices, bell: Arc::new(Bell { waker, awake: AtomicBool::new(true) }) }, receiver)
    }

    /// A node that has ended has no use for a notice, and it is dropped.
    pub fn send(&self, notice: Notice) {
        if self.notices.send(notice).is_ok() {
            self.wake();
        }
    }

    /// Makes the protocol thread take another turn. It costs a system call only if that sleeps.
    pub fn wake(&self) {
        if !self.bell.awake.swap(true, Ordering::AcqRel) {
            // Should this fail, the thread's next deadline wakes it.
            let _ = self.bell.waker.wake();
        }
    }

    /// The protocol thread calls this before its last look for work. A swap, unlike a store, makes
    /// that look see the work of everyone who found the thread awake.
    pub fn going_to_sleep(&self) {
        self.bell.awake.swap(false, Ordering::AcqRel);
    }

    pub fn woke(&self) {
        self.bell.awake.swap(true, Ordering::AcqRel);
    }
}
