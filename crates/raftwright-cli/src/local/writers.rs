//! Clients that append unique tokens as fast as the cluster answers.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use raftwright::thread::spawn;

use super::{Client, Ledger, Problem, Result, Tally, ledger::Outcome};

/// Leaves room for a few elections on a busy machine.
const WRITE_TIMEOUT: &str = "20s";
/// A node that is down refuses at once, and should not be asked in a tight loop.
const AFTER_FAILURE: Duration = Duration::from_millis(20);

/// Each writer sends one write at a time, through each node in turn, and never sends one again.
pub struct Writers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    /// A writer holds this for the length of a request.
    nodes: RwLock<Vec<Client>>,
    ledger: Mutex<Ledger>,
    done: AtomicBool,
}

impl Writers {
    pub const COUNT: usize = 4;

    pub fn start(nodes: Vec<Client>) -> Result<Self> {
        Self::start_with(nodes, Self::COUNT, WRITE_TIMEOUT)
    }

    /// `timeout` is each write's, as `?timeout=` takes it.
    pub fn start_with(nodes: Vec<Client>, count: usize, timeout: &'static str) -> Result<Self> {
        let shared = Shared { nodes: nodes.into(), ledger: Mutex::default(), done: false.into() };
        let mut writers = Self { shared: Arc::new(shared), threads: Vec::new() };
        for writer in 0..count {
            let shared = writers.shared.clone();
            writers.threads.push(spawn("writer", move || shared.write(writer, timeout))?);
        }
        Ok(writers)
    }

    /// Returns once no write is on its way through any other node.
    pub fn go_through(&self, nodes: Vec<Client>) {
        *self.shared.nodes.write().unwrap_or_else(PoisonError::into_inner) = nodes;
    }

    pub fn tally(&self) -> Tally {
        self.shared.ledger().tally().clone()
    }

    /// The longest time in which no write was acknowledged, since the last call.
    pub fn take_longest_gap(&self) -> Duration {
        self.shared.ledger().take_longest_gap()
    }

    /// Waits for the answers that are still owed.
    pub fn finish(mut self) -> Result<Ledger> {
        self.shared.done.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().map_err(|_| Problem("a writer panicked".into()))?;
        }
        Ok(self.shared.ledger().clone())
    }
}

/// Does not wait, since after a failure an answer may be long in coming.
impl Drop for Writers {
    fn drop(&mut self) {
        self.shared.done.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, writer: usize, timeout: &str) {
        for turn in (writer..).take_while(|_| !self.done.load(Ordering::Relaxed)) {
            let nodes = self.nodes.read().unwrap_or_else(PoisonError::into_inner);
            let token = self.ledger().begin(writer);
            let path = format!("{}?timeout={timeout}", Ledger::path(token));
            let answer = nodes[turn % nodes.len()].send("POST", &path, format!("{token},"));
            let outcome = match answer.as_ref().map(|answer| answer.status) {
                Ok(200) => Outcome::Acknowledged,
                Ok(504) | Err(_) => Outcome::Unknown,
                Ok(_) => Outcome::Refused,
            };
            let failure = answer.and_then(|answer| answer.success()).err();
            self.ledger().end(token, outcome, failure.map(|Problem(why)| why));
            drop(nodes);
            if outcome != Outcome::Acknowledged {
                thread::sleep(AFTER_FAILURE);
            }
        }
    }
}
