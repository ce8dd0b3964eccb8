//! A client that reads without a pause, and checks each answer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use raftwright_cli::local::{Client, Result, ensure};

const LINEARIZABLE: &str = "/kv/read?timeout=20s";

pub struct Reader {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result>>,
}

impl Reader {
    /// Writes a number through one node, and must read it through the next.
    pub fn linearizable(nodes: Vec<Client>) -> Self {
        Self::start(move |turn| {
            let [writer, reader] = [turn, turn + 1].map(|turn| &nodes[turn % nodes.len()]);
            writer.send("PUT", LINEARIZABLE, turn.to_string())?.success()?;
            let read = String::from_utf8(reader.get(LINEARIZABLE)?.success()?)?;
            ensure(read == turn.to_string(), || format!("wrote {turn}, and then read {read}"))
        })
    }

    /// Reads a value that every node has, from each node's own state.
    pub fn stale(nodes: Vec<Client>) -> Self {
        nodes[0].send("PUT", "/kv/settled?timeout=20s", "yes").unwrap().success().unwrap();
        for node in &nodes {
            node.get("/kv/settled?timeout=20s").unwrap().success().unwrap();
        }
        Self::start(move |turn| Self::read_stale(&nodes[turn % nodes.len()]))
    }

    /// One read of [`stale`](Self::stale).
    pub fn read_stale(node: &Client) -> Result {
        let read = node.get("/kv/settled?stale")?.success()?;
        ensure(read == b"yes", || format!("a stale read gave {read:?}"))
    }

    fn start(read: impl Fn(usize) -> Result + Send + 'static) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let is_done = done.clone();
        read(0).unwrap();
        let thread = thread::spawn(move || {
            (1..).take_while(|_| !is_done.load(Ordering::Relaxed)).try_for_each(read)
        });
        Self { done, thread: Some(thread) }
    }

    /// Fails if any read has failed.
    #[track_caller]
    pub fn finish(mut self) {
        self.done.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap().unwrap();
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Relaxed);
    }
}
