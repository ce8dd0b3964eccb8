//! Connections to a node's Raft port that never become a peer.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use raftwright::thread::spawn;

use super::{Node, Problem, Result};

/// Between two rounds of replacing the connections that the node has closed.
const PAUSE: Duration = Duration::from_millis(100);

/// Each is silent, speaks another protocol, or begins something large and never finishes it. Those
/// that are hung up on come back.
pub struct Strangers {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result>>,
}

#[derive(Default)]
struct Shared {
    made: AtomicUsize,
    done: AtomicBool,
}

impl Strangers {
    pub fn start(node: &Node, count: usize) -> Result<Self> {
        let (address, shared) = (node.address(), Arc::<Shared>::default());
        let theirs = shared.clone();
        let thread = spawn("strangers", move || theirs.run(&address, count))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// How many connections have been made so far.
    pub fn made(&self) -> usize {
        self.shared.made.load(Ordering::Relaxed)
    }

    pub fn finish(mut self) -> Result {
        self.shared.done.store(true, Ordering::Relaxed);
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.map_err(|_| Problem("a stranger panicked".into()))?
    }
}

impl Drop for Strangers {
    fn drop(&mut self) {
        self.shared.done.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn run(&self, address: &str, count: usize) -> Result {
        let unfinished = |start: &[u8], len| [start, &vec![0; len]].concat();
        let openings = [
            Vec::new(),
            b"GET / HTTP/1.1\r\n\r\n".into(),
            vec![0xff; 4096],
            // Most of the largest hello, and of the largest TLS record.
            unfinished(b"RAFTWRT\n\0\x01\0\0\0\0\0\0", 65_000),
            unfinished(b"\x16\x03\x03\x40\x00\x01\x00\xff\x00", 16_000),
        ];
        let mut streams = Vec::new();
        while !self.done.load(Ordering::Relaxed) {
            streams.retain(is_open);
            while streams.len() < count {
                let mut stream = TcpStream::connect(address)?;
                stream.set_nonblocking(true)?;
                let number = self.made.fetch_add(1, Ordering::Relaxed);
                // The node may have hung up already.
                let _ = stream.write(&openings[number % openings.len()]);
                streams.push(stream);
            }
            thread::sleep(PAUSE);
        }
        Ok(())
    }
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream
        .read(&mut [0; 4096])
        .map_or_else(|why| why.kind() == ErrorKind::WouldBlock, |len| len > 0)
}
